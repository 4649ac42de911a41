"""Images in a real registry, and a server before it that can log in, page, lag and fail."""

import hashlib
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

from tests.support.stand_in import Answer, StandIn

_IMAGE = "application/vnd.oci.image.manifest.v1+json"
_INDEX = "application/vnd.oci.image.index.v1+json"


def _descriptor(kind, content):
    return {
        "mediaType": kind,
        "size": len(content),
        "digest": f"sha256:{hashlib.sha256(content).hexdigest()}",
    }


class Pusher:
    """Far cheaper than a crane for each tag."""

    def __init__(self, host):
        self.host, self._connection = host, HTTPConnection(host, timeout=60)

    def close(self):
        self._connection.close()

    def image(self, name, *tags, created=None, platform="linux/amd64", labels=None):
        """Gives its descriptor."""
        where = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        config = json.dumps(where | {"created": created, "config": {"Labels": labels}}).encode()
        described = _descriptor("application/vnd.oci.image.config.v1+json", config)
        self._send("POST", f"{name}/blobs/uploads/?digest={described['digest']}", config)
        return self._manifest(name, tags, _IMAGE, config=described, layers=[]) | {"platform": where}

    def index(self, name, tag, *images):
        return self._manifest(name, [tag], _INDEX, manifests=images)

    def delete(self, name, tag):
        self._send("DELETE", f"{name}/manifests/{tag}")

    def _manifest(self, name, tags, kind, **fields):
        content = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        described = _descriptor(kind, content)
        for tag in tags or [described["digest"]]:
            self._send("PUT", f"{name}/manifests/{tag}", content, kind)
        return described

    def _send(self, method, path, content=b"", kind="application/octet-stream"):
        self._connection.request(method, f"/v2/{path}", content, {"Content-Type": kind})
        answer = self._connection.getresponse()
        said = answer.read()
        assert answer.status < 300, said


class Front(StandIn):
    def __init__(self, registry, certificate=None):
        super().__init__(certificate)
        self._registry, self.host = registry, f"127.0.0.1:{self.server_port}"
        self.login = None
        """With one, it asks for a token, which it gives for this Authorization."""
        self.token = "token-canary"
        self.page_size = None
        self.hidden = set()
        """Tags that its lists lack."""
        self.connections = 0
        if certificate:
            self.socket = self.tls.wrap_socket(self.socket, server_side=True)

        class WithHead(self.RequestHandlerClass):
            do_HEAD = self.RequestHandlerClass.do_GET  # noqa: N815

        self.RequestHandlerClass = WithHead

    def verify_request(self, *_):
        self.connections += 1
        return True

    def asked(self, part):
        return [each for each in self.requests if part in each.path]

    def answer(self, request):
        given = request.headers["Authorization"]
        if request.path == "/token":
            return Answer({"token": self.token}) if given == self.login else Answer(status=401)
        if self.login and given != f"Bearer {self.token}":
            return Answer(status=401, headers={"WWW-Authenticate": 'Bearer realm="/token",service="front"'})
        with closing(HTTPConnection(self._registry, timeout=60)) as connection:
            connection.request(request.method, request.target)
            answer = connection.getresponse()
            body, digest = answer.read(), answer.headers["Docker-Content-Digest"]
        if answer.status != 200 or not request.path.endswith("/tags/list"):
            return Answer(body, answer.status, {"Docker-Content-Digest": digest} if digest else {})
        tags = [tag for tag in json.loads(body)["tags"] if tag not in self.hidden]
        page = tags[: self.page_size]
        link = (
            {"Link": f'<{request.path}?{urlencode({"last": page[-1]})}>; rel="next"'} if page != tags else {}
        )
        return Answer({"tags": page}, headers=link)
