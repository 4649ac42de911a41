"""What a test of image automation needs: a real registry, and a real Git server that takes pushes."""

import hashlib
import http.client
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.git_servers import GitServer, https_server
from tests.support.helm import registry
from tests.support.repository import Repository
from tests.support.tools import call

LOGIN = ("bot", "push-password-4c1d")
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def _digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


class ImageRegistry:
    """It speaks plain HTTP."""

    def __init__(self, host: str) -> None:
        self.host = host

    def name(self, image: str) -> str:
        return f"{self.host}/{image}"

    def push(self, image: str, *tags: str, created: str = "2026-01-01T00:00:00Z") -> str:
        """An image with no layers, under each tag. The first tag and `created` decide its digest."""
        fields = {"architecture": "amd64", "os": "linux", "created": created, "author": tags[0]}
        config = json.dumps(fields | {"rootfs": {"type": "layers", "diff_ids": []}}).encode()
        kind = "application/vnd.oci.image.config.v1+json"
        described = {"mediaType": kind, "size": len(config), "digest": _digest(config)}
        manifest = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, "config": described, "layers": []})
        self._send("POST", f"/v2/{image}/blobs/uploads/?digest={_digest(config)}", config, kind)
        for tag in tags:
            self._send("PUT", f"/v2/{image}/manifests/{tag}", manifest.encode(), _MANIFEST)
        return _digest(manifest.encode())

    def _send(self, method: str, path: str, body: bytes, kind: str) -> None:
        with closing(http.client.HTTPConnection(self.host, timeout=60)) as connection:
            connection.request(method, path, body, {"Content-Type": kind})
            response = connection.getresponse()
            assert response.status == 201, response.read()


@contextmanager
def image_registry(folder: Path) -> Iterator[ImageRegistry]:
    with registry(folder) as host:
        yield ImageRegistry(host)


class Origin:
    """A bare repository on a Git server. `url` holds the login, and `public_url` does not."""

    def __init__(self, path: Path, server: GitServer) -> None:
        self.path, self.server, self.env = path, server, server.env
        self.url, self.public_url = server.url(path.name), server.url(path.name, login=False)

    def git(self, *arguments) -> str:
        return call("git", *arguments, cwd=self.path).decode().strip()

    def publish(self, repo: Repository) -> str:
        """Commits its files, and pushes them to main."""
        commit = repo.commit()
        repo.git("push", "--quiet", self.path, "HEAD:refs/heads/main")
        return commit

    def commits_since(self, commit: str, branch: str = "main") -> list[str]:
        return self.git("rev-list", "--reverse", f"{commit}..{branch}").split()

    def read(self, path: str, revision: str = "main") -> bytes:
        return call("git", "cat-file", "blob", f"{revision}:{path}", cwd=self.path)

    def allow_pushes(self, allowed: bool) -> None:
        self.git("config", "http.receivepack", str(allowed).lower())


@contextmanager
def writable_origin(folder: Path, login: tuple[str, str] | None = LOGIN) -> Iterator[Origin]:
    """git http-backend behind TLS. A client needs its `env`."""
    path = folder / "served" / "fleet.git"
    path.mkdir(parents=True)
    call("git", "init", "--quiet", "--bare", "--initial-branch=main", path)
    with https_server(path.parent, folder, login) as server:
        origin = Origin(path, server)
        origin.allow_pushes(True)
        origin.git("config", "receive.advertisePushOptions", "true")
        yield origin
