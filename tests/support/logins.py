"""Trees that read one source, and a registry that asks for a login."""

import hashlib
import io
import tarfile

from tests.support.flux import kustomization
from tests.support.helm import source
from tests.support.manifests import config_map, secret
from tests.support.rendering import followed
from tests.support.stand_in import Answer, StandIn


def reading(repo, kind, url, spec=None, secrets=None, unit=None, **settings):
    """The names of the ConfigMaps that a Kustomization gets from the source, and all that is said."""
    spec = ({"ref": {"branch": "main"}} if kind == "GitRepository" else {}) | (spec or {})
    text = kustomization("app", ".", namespace=None, sourceRef={"kind": kind, "name": "charts"}, **unit or {})
    text += "".join(secret(name, **entries) for name, entries in (secrets or {}).items())
    result = followed(repo.write({"root/all.yaml": text + source(kind, url, **spec)}), "root", **settings)
    said = "\n".join("\n".join([str(each), *each.details, each.hint or ""]) for each in result.errors)
    return [each.id.name for each in result.manifests if each.id.kind == "ConfigMap"], said


def files_with(text, folder):
    return [each for each in folder.rglob("*") if each.is_file() and text.encode() in each.read_bytes()]


def _artifact():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        member, data = tarfile.TarInfo("a.yaml"), config_map("pulled").encode()
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


class PrivateRegistry(StandIn):
    """Every tag is `layer`. It wants `login` itself, or at its token service if it has a `realm`."""

    def __init__(self, certificate=None):
        super().__init__(certificate)
        if certificate:
            self.socket = self.tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.login = self.realm = None
        self.layer, self.media_type = _artifact(), "application/tar+gzip"

    def answer(self, request):
        given = request.headers["Authorization"]
        if request.path == "/token":
            return Answer({"token": "granted"}) if given == self.login else Answer({}, 401)
        if given != ("Bearer granted" if self.realm else self.login):
            challenge = f'Bearer realm="{self.realm}"' if self.realm else "Basic"
            return Answer({}, 401, {"WWW-Authenticate": challenge})
        if "/blobs/" in request.path:
            return Answer(self.layer)
        digest = f"sha256:{hashlib.sha256(self.layer).hexdigest()}"
        return Answer({"layers": [{"mediaType": self.media_type, "digest": digest}]})
