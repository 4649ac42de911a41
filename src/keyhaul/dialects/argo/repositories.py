"""Reaches what an Application names, with the credentials in Argo CD's own Secrets."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager

from keyhaul.dialects.argo.spec import Destination
from keyhaul.errors import InputError, NotFollowedError, SourceError
from keyhaul.model import SECRET, ObjectId, dig
from keyhaul.render.charts.remote import Server
from keyhaul.render.context import Context
from keyhaul.render.lookup import AwaitedError, Lookup
from keyhaul.render.place import Place
from keyhaul.render.sources.git import git_root

_TYPE_LABEL = "argocd.argoproj.io/secret-type"
_ANY_SECRET = ObjectId(*SECRET, "", "")
_KNOWN_HOSTS = "argocd-ssh-known-hosts-cm"
_THIS_CLUSTER = ("kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")


class Repositories:
    def __init__(self, context: Context, lookup: Lookup) -> None:
        self._context = context
        self._lookup = lookup

    def git(self, url: str, revision: str) -> Place:
        credentials = self._secret_for(url)
        for object_id in list(self._lookup.rendered) if "sshPrivateKey" in credentials else ():
            if (object_id.kind, object_id.name) == ("ConfigMap", _KNOWN_HOSTS):
                credentials["known_hosts"] = (self._lookup.data(object_id) or {}).get("ssh_known_hosts", b"")
        return git_root(self._context, url, None if revision in ("", "HEAD") else revision, credentials)

    def charts(self, url: str) -> Server:
        """To Argo CD, an address with no scheme is a registry."""
        secret = self._secret_for(url)
        pair = b":".join(secret.get(key, b"") for key in ("username", "password"))
        return Server(
            url if "://" in url else f"oci://{url}",
            f"Basic {base64.b64encode(pair).decode()}" if secret.get("password") else None,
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
            default = _THIS_CLUSTER[0] if destination.name == "in-cluster" else ""
            server = next((_text(each, "server") for each in named), default)
            if not server:
                self._await_the_rest()
        if server.rpartition("://")[2].rstrip("/").removesuffix(":443") not in _THIS_CLUSTER:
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
        for object_id, manifest in list(self._lookup.rendered.items()):
            if (
                object_id.type == SECRET
                and dig(manifest.body, "metadata", "labels", _TYPE_LABEL) == secret_type
            ):
                yield self._lookup.data(object_id) or {}


def _text(secret: dict[str, bytes], key: str) -> str:
    return secret.get(key, b"").decode(errors="replace").strip()


def _normal(url: str) -> str:
    return url.lower().removeprefix("oci://").rstrip("/").removesuffix(".git")


def _covers(prefix: str, url: str) -> bool:
    """The host must be whole, or the credentials for example.com would go to example.com.evil."""
    return bool(prefix) and url.startswith(_normal(prefix)) and _host(url) == _host(_normal(prefix))


def _host(url: str) -> str:
    return url.split("://", 1)[-1].partition("/")[0].rpartition("@")[2].partition(":")[0]
