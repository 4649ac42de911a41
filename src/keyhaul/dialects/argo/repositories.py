"""Reaches what an Application names, with the credentials in Argo CD's own Secrets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.sources.git import fetched_root, root_at_hand
from keyhaul.dialects.argo.installation import (
    KNOWN_HOSTS,
    SECRET_TYPE,
    counts,
    made_secrets,
    namespace_of,
    require_cleared,
    terms_of,
)
from keyhaul.dialects.argo.spec import Destination
from keyhaul.dialects.kinds import THIS_CLUSTER, is_this_cluster
from keyhaul.errors import InputError, SourceError, SourceOutageError
from keyhaul.model import SECRET, ObjectId
from keyhaul.source.charts import Server
from keyhaul.source.download import basic
from keyhaul.source.login import Login
from keyhaul.source.refs import HEAD
from keyhaul.source.revision import WantedRevision
from keyhaul.source.url import GitUrl
from keyhaul.source.versions import is_range

_Secret = tuple[ObjectId, dict[str, bytes]]
_IN_CLUSTER = "in-cluster"
_VERSION_RANGE = re.compile(r"[*^~]|\|\||^[<>=]|^!=|\s")
_WILDCARD = re.compile(r"v?(?:[0-9]+\.){0,2}[xX](?:\.|$)")
_SCP_STYLE = re.compile(r"[^/:]*@[^@]+")
_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_UNVERIFIED = ("insecure", "insecureIgnoreHostKey")


def revision_of(written: str) -> WantedRevision:
    """A targetRevision of a Git repository is a ref, or a range of versions over its tags."""
    if _VERSION_RANGE.search(written) or (_WILDCARD.match(written) and is_range(written)):
        return WantedRevision(versions=written, as_argo=True)
    return WantedRevision(written or HEAD)


class Repositories:
    def __init__(self, context: Context, lookup: Lookup, project: str = "") -> None:
        """With no project, only the Secrets that belong to none count."""
        self._context, self._lookup, self._project = context, lookup, project
        self._passed_over: dict[ObjectId, str] = {}

    def git(self, url: str, written: str) -> Place:
        revision = revision_of(written)
        project = terms_of(self._context, self._project).project if self._project else None
        if not (root := root_at_hand(self._context, url, revision)):
            require_cleared(self._context, self._project)
            root = fetched_root(self._context, url, revision, lambda: self.login_for(url))
        if project and (demand := project.signatures_for(url)):
            from keyhaul.dialects.argo.signatures import verify

            verify(self._context, root, revision, demand, project.name)
        return replace(root, files=edited(url, root.files)) if (edited := self._context.edited) else root

    def login_for(self, url: str) -> Login:
        return self.login_from(url, self._secret_for(url))

    def login_from(self, url: str, credentials: dict[str, bytes]) -> Login:
        for object_id in self._lookup.matching("ConfigMap") if "sshPrivateKey" in credentials else ():
            if object_id.name == KNOWN_HOSTS and self._counts(object_id, ""):
                credentials["known_hosts"] = (self._lookup.data(object_id) or {}).get("ssh_known_hosts", b"")
        if credentials.get("githubAppPrivateKey") and not _text(credentials, "githubAppInstallationID").strip(
            "0"
        ):
            credentials["githubAppInstallationOwner"] = GitUrl(url).path.strip("/").partition("/")[0].encode()
        login = Login.from_secret(credentials)
        # keyhaul's own SSH keys go only to a known host, whatever the Secret says.
        if any(_is_set(credentials, key) for key in _UNVERIFIED) and (
            login.identity or GitUrl(url).scheme == "https"
        ):
            return replace(login, is_unverified=True)
        return login

    def charts(self, url: str) -> Server:
        """To Argo CD, an address with no scheme is a registry."""
        require_cleared(self._context, self._project)
        secret = self._secret_for(url)
        return Server(
            url if "://" in url else f"oci://{url}",
            basic(_text(secret, "username"), _text(secret, "password")) if secret.get("password") else None,
            insecure=_is_set(secret, "insecureOCIForceHttp"),
            certificate=secret.get("tlsClientCertData"),
            key=secret.get("tlsClientCertKey"),
            is_unverified=_is_set(secret, "insecure"),
        )

    def named_charts(self, name: str) -> Server:
        """For a chart's dependency. As in Argo CD, a name counts only if the project permits its address."""
        secrets = [each for each in self._secrets("repository") if _text(each[1], "name") == name]
        usable = [each for each in secrets if _text(each[1], "type") in ("helm", "oci")]
        if not (url := _text(self._preferred(usable), "url")):
            self._lookup.await_the_rest()
            raise InputError(
                f"a dependency names the repository {name}, and no Secret of the type helm has that name",
                details=list(self._passed_over.values()),
                hint="declare that Secret in Argo CD's namespace, or write the URL in Chart.yaml",
            )
        project = terms_of(self._context, self._project).project if self._project else None
        if project and (refusal := project.refusal_of_source(url)):
            raise InputError(f"the project {project.name} may not use the repository {name}: {refusal}")
        return self.charts(url)

    @contextmanager
    def awaiting_credentials(self) -> Iterator[None]:
        """A refused fetch is tried again when all other units are rendered: one may hold the Secret."""
        try:
            yield
        except (SourceError, SourceOutageError) as error:
            if isinstance(error, SourceError) and not self._context.settings.offline:
                self._lookup.await_the_rest()
            error.details = (*error.details, *self._passed_over.values())
            raise

    def may_be_this_cluster(self, destination: Destination) -> bool:
        """Before the tree has been walked, when it is not known which Secrets count."""
        servers = [_text(data, "server") for _, data in self._clusters_called(destination.name)]
        if destination.name == _IN_CLUSTER and not servers:
            return not destination.server
        return any(map(is_this_cluster, servers or [destination.server]))

    def is_this_cluster(self, destination: Destination) -> bool:
        if bool(destination.server) == bool(destination.name):
            raise InputError("it needs either a server or a name", key_path=("spec", "destination"))
        server = destination.server
        if destination.name:
            named = self._clusters_called(destination.name)
            server = _text(self._preferred(named), "server")
            server = server or (THIS_CLUSTER[0] if destination.name == _IN_CLUSTER else "")
            if not server:
                self._lookup.await_the_rest()
            if not server and any(is_this_cluster(_text(data, "server")) for _, data in named):
                raise InputError(
                    "no Secret that counts gives a cluster this name",
                    key_path=("spec", "destination"),
                    details=list(self._passed_over.values()),
                )
        return is_this_cluster(server)

    def _clusters_called(self, name: str) -> list[_Secret]:
        return [each for each in self._secrets("cluster") if _text(each[1], "name") == name] if name else []

    def _secret_for(self, url: str) -> dict[str, bytes]:
        """The repository's own Secret, over the template with the longest prefix."""
        wanted = _normal(url)
        own = self._preferred(
            [each for each in self._secrets("repository") if _normal(_text(each[1], "url")) == wanted]
        )
        if any(map(own.get, ("password", "sshPrivateKey", "bearerToken", "githubAppPrivateKey"))):
            return own
        templates = [each for each in self._secrets("repo-creds") if _covers(_text(each[1], "url"), wanted)]
        # Argo CD lets no template turn verification off.
        return {
            key: value for key, value in self._preferred(templates).items() if key not in _UNVERIFIED
        } | own

    def _preferred(self, secrets: list[_Secret]) -> dict[str, bytes]:
        """The closest address, and then the project's own Secret before one that is for all."""
        usable = [data for object_id, data in secrets if self._counts(object_id, _text(data, "project"))]
        return max(
            usable, key=lambda each: (len(_normal(_text(each, "url"))), _text(each, "project")), default={}
        )

    def _counts(self, object_id: ObjectId, project: str) -> bool:
        if not counts(self._context, object_id):
            home = namespace_of(self._context)
            is_elsewhere = object_id.namespace != home
            reason = (
                f"it is not in Argo CD's namespace, {home}" if is_elsewhere else "its unit may not declare it"
            )
        elif project not in ("", self._project):
            reason = "it belongs to another project"
        else:
            return True
        self._passed_over[object_id] = f"{object_id} is passed over: {reason}"
        return False

    def _secrets(self, secret_type: str) -> Iterator[_Secret]:
        for object_id in self._lookup.matching("Secret", (SECRET_TYPE, secret_type)):
            if object_id.type == SECRET:
                yield object_id, self._lookup.data(object_id) or {}
        yield from made_secrets(self._context, secret_type).items()


def _text(secret: dict[str, bytes], key: str) -> str:
    return secret.get(key, b"").decode(errors="replace").strip()


def _is_set(secret: dict[str, bytes], key: str) -> bool:
    return _text(secret, key) in _TRUE


def _normal(url: str) -> str:
    """To Argo CD, git@host:path is ssh://git@host/path."""
    if _SCP_STYLE.fullmatch(url):
        url = "ssh://" + url.replace(":", "/", 1)
    return url.lower().removeprefix("oci://").rstrip("/").removesuffix(".git")


def _covers(prefix: str, url: str) -> bool:
    """The host must be whole, or the credentials for example.com would go to example.com.evil."""
    return bool(prefix) and url.startswith(_normal(prefix)) and _host(url) == _host(_normal(prefix))


def _host(url: str) -> str:
    """With any user name: parsers differ on where that ends."""
    _, scheme_end, rest = url.partition("://")
    return re.sub(r":[0-9]+\Z", "", rest.partition("/")[0]) if scheme_end else re.split("[:/]", url)[0]
