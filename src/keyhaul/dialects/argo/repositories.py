"""Reaches what an Application names, with the credentials in Argo CD's own Secrets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from keyhaul.build.context import Context
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.place import Place
from keyhaul.build.sources.git import fetched_root, root_at_hand
from keyhaul.dialects.argo.spec import Destination
from keyhaul.dialects.kinds import THIS_CLUSTER, is_this_cluster
from keyhaul.errors import InputError, NotFollowedError, SourceError
from keyhaul.model import SECRET, ObjectId
from keyhaul.source.charts import Server
from keyhaul.source.download import basic
from keyhaul.source.login import Login
from keyhaul.source.refs import HEAD
from keyhaul.source.revision import WantedRevision

_TYPE_LABEL = "argocd.argoproj.io/secret-type"
_ANY_SECRET = ObjectId(*SECRET, "", "")
_KNOWN_HOSTS = "argocd-ssh-known-hosts-cm"
_VERSION_RANGE = re.compile(r"[*^~]|\|\||^[<>=]|^!=|\s")


def revision_of(written: str) -> WantedRevision:
    """A targetRevision of a Git repository is a ref, or a range of versions over its tags."""
    if _VERSION_RANGE.search(written):
        return WantedRevision(versions=written)
    return WantedRevision(written or HEAD)


class Repositories:
    def __init__(self, context: Context, lookup: Lookup) -> None:
        self._context = context
        self._lookup = lookup

    def git(self, url: str, written: str) -> Place:
        revision = revision_of(written)
        if root := root_at_hand(self._context, url, revision):
            return root
        return fetched_root(self._context, url, revision, lambda: self._login_for(url))

    def _login_for(self, url: str) -> Login:
        credentials = self._secret_for(url)
        for object_id in self._lookup.matching("ConfigMap") if "sshPrivateKey" in credentials else ():
            if object_id.name == _KNOWN_HOSTS:
                credentials["known_hosts"] = (self._lookup.data(object_id) or {}).get("ssh_known_hosts", b"")
        return Login.from_secret(credentials)

    def charts(self, url: str) -> Server:
        """To Argo CD, an address with no scheme is a registry."""
        secret = self._secret_for(url)
        return Server(
            url if "://" in url else f"oci://{url}",
            basic(_text(secret, "username"), _text(secret, "password")) if secret.get("password") else None,
            insecure=secret.get("insecureOCIForceHttp") == b"true",
            certificate=secret.get("tlsClientCertData"),
            key=secret.get("tlsClientCertKey"),
        )

    @contextmanager
    def awaiting_credentials(self) -> Iterator[None]:
        """A refused fetch is tried again when all other units are rendered: one may hold the Secret."""
        try:
            yield
        except SourceError:
            if not self._context.settings.offline:
                self._await_the_rest()
            raise

    def _await_the_rest(self) -> None:
        if not self._lookup.is_complete:
            raise AwaitedError(_ANY_SECRET)

    def require_this_cluster(self, destination: Destination) -> None:
        if bool(destination.server) == bool(destination.name):
            raise InputError("it needs either a server or a name", key_path=("spec", "destination"))
        server = destination.server
        if destination.name:
            named = (each for each in self._secrets("cluster") if _text(each, "name") == destination.name)
            default = THIS_CLUSTER[0] if destination.name == "in-cluster" else ""
            server = next((_text(each, "server") for each in named), default)
            if not server:
                self._await_the_rest()
        if not is_this_cluster(server):
            raise NotFollowedError("it is for another cluster", key_path=("spec", "destination"))

    def _secret_for(self, url: str) -> dict[str, bytes]:
        """The repository's own Secret, over the template with the longest prefix."""
        wanted = _normal(url)
        own = next(
            (each for each in self._secrets("repository") if _normal(_text(each, "url")) == wanted), {}
        )
        if any(map(own.get, ("password", "sshPrivateKey", "bearerToken", "githubAppPrivateKey"))):
            return own
        templates = [each for each in self._secrets("repo-creds") if _covers(_text(each, "url"), wanted)]
        return max(templates, key=lambda each: len(each["url"]), default={}) | own

    def _secrets(self, secret_type: str) -> Iterator[dict[str, bytes]]:
        for object_id in self._lookup.matching("Secret", (_TYPE_LABEL, secret_type)):
            if object_id.type == SECRET:
                yield self._lookup.data(object_id) or {}


def _text(secret: dict[str, bytes], key: str) -> str:
    return secret.get(key, b"").decode(errors="replace").strip()


def _normal(url: str) -> str:
    return url.lower().removeprefix("oci://").rstrip("/").removesuffix(".git")


def _covers(prefix: str, url: str) -> bool:
    """The host must be whole, or the credentials for example.com would go to example.com.evil."""
    return bool(prefix) and url.startswith(_normal(prefix)) and _host(url) == _host(_normal(prefix))


def _host(url: str) -> str:
    """With any user name: parsers differ on where that ends."""
    _, scheme_end, rest = url.partition("://")
    return re.sub(r":[0-9]+\Z", "", rest.partition("/")[0]) if scheme_end else re.split("[:/]", url)[0]
