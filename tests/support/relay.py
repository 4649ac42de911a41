"""Stands between keyhaul and the real API server, to record requests and to inject faults."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.cluster import connection_to
from tests.support.stand_in import RESET, reset


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def is_write(self):
        return self.method != "GET" and "dryRun=All" not in self.path and b'"dryRun":["All"]' not in self.body


def refusal(code, reason, message="injected", headers=None, **fields):
    return (
        code,
        headers or {},
        json.dumps({"kind": "Status", "reason": reason, "message": message, **fields}).encode(),
    )


class Relay(ThreadingHTTPServer):
    """`intercept` sees each request first, and may answer it with (status, headers, body) or RESET."""

    request_queue_size = 128

    def __init__(self, box):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.box = box
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.intercept = lambda request: None

    def writes(self):
        """Apart from the Lease, which every real pass takes."""
        return [each for each in self.requests if each.is_write and "/leases" not in each.path]

    def forward(self, request):
        connection = connection_to(self.box)
        try:
            headers = request.headers | {
                "Authorization": f"Bearer {self.box.token}",
                "Accept-Encoding": "identity",
            }
            connection.request(request.method, request.path, request.body or None, headers)
            response = connection.getresponse()
            kept = {
                name: value for name, value in response.getheaders() if name in ("Content-Type", "Warning")
            }
            return response.status, kept, response.read()
        finally:
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body)
        self.server.requests.append(request)
        answer = self.server.intercept(request) or self.server.forward(request)
        if answer is RESET:
            reset(self)
            return
        status, headers, payload = answer
        with suppress(OSError):  # the client may have been killed meanwhile
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(payload)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
