"""A server on loopback that stands in for whatever a Provider names, and Flux's notification objects."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.manifests import manifest
from tests.support.relay import running

GROUP = "notification.toolkit.fluxcd.io"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        parsed = json.loads(body) if body and "json" in self.headers.get("Content-Type", "") else None
        got = SimpleNamespace(
            method=self.command, path=self.path, headers=self.headers, body=body, json=parsed
        )
        server.requests.append(got)
        if self.path.startswith("/hangs"):
            server.finished.wait()
            return
        status, answer = server.answer(got)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        for name, value in server.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_PUT = do_PATCH = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def running_inbox():
    """Below /hangs it never answers."""
    with running(ThreadingHTTPServer(("127.0.0.1", 0), _Handler)) as server:
        server.requests, server.finished, server.answer = [], threading.Event(), lambda _: (200, {})
        server.headers = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.at = lambda path: [each.json for each in list(server.requests) if each.path == path]
        try:
            yield server
        finally:
            server.finished.set()


def provider(name, kind="generic", metadata=None, **spec):
    return manifest(f"{GROUP}/v1beta3", "Provider", name, metadata, spec={"type": kind, **spec})


def alert(name, *sources, metadata=None, **spec):
    """Its Provider has its name."""
    spec = {"providerRef": {"name": name}, "eventSources": list(sources), **spec}
    return manifest(f"{GROUP}/v1beta3", "Alert", name, metadata, spec=spec)


def receiver(name, kind, *resources, metadata=None, **spec):
    spec = {"type": kind, "secretRef": {"name": "hook"}, "resources": list(resources), **spec}
    return manifest(f"{GROUP}/v1", "Receiver", name, metadata, spec=spec)


def every(kind, **more):
    return {"kind": kind, "name": "*", **more}


def hook_path(token, name, namespace):
    return "/hook/" + hashlib.sha256(f"{token}{name}{namespace}".encode()).hexdigest()
