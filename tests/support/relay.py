"""Stands between keyhaul and the real API server, to record requests and to inject faults."""

import http.client
import json
import select
import socket
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.cluster import connection_to, kept_connection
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

    @property
    def query(self):
        return {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}

    @property
    def is_watch(self):
        return self.method == "GET" and self.query.get("watch") in ("true", "1")


def refusal(code, reason, message="injected", headers=None, **fields):
    return (
        code,
        headers or {},
        json.dumps({"kind": "Status", "reason": reason, "message": message, **fields}).encode(),
    )


_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "reason": "Expired", "code": 410}}


class Stream:
    """The body of an open watch."""

    def __init__(self, request, connection, response):
        self.request = request
        self.fault = None
        self._connection, self._response = connection, response
        self._socket = connection.sock

    def lines(self):
        with suppress(OSError, ValueError, http.client.HTTPException):
            for line in self._response:
                if self.fault:
                    return
                yield line

    def stop(self, fault):
        self.fault = self.fault or fault
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # ends a read in another thread

    def close(self):
        self._connection.close()


class Relay(ThreadingHTTPServer):
    """`intercept` sees each request first, and may answer it with (status, headers, body) or RESET.

    Requests go on with `token`, which at first is the administrator's.
    """

    request_queue_size = 128

    def __init__(self, box):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.box = box
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.intercept = lambda request: None
        self.token = box.token
        self.watches: list[Stream] = []
        """Those that are open."""
        self.is_forbidden_watch = lambda request: False

    def writes(self):
        """Apart from the Lease, which every real pass takes."""
        return [each for each in self.requests if each.is_write and "/leases" not in each.path]

    def cut_watches(self):
        """Resets the connection of each open watch."""
        self._stop_watches("cut")

    def silence_watches(self):
        """Each open watch keeps its connection, and never says anything again."""
        self._stop_watches("silent")

    def expire_watches(self):
        """Ends each open watch with a 410 event."""
        self._stop_watches("expired")

    def forbid_watches(self, which=lambda request: True):
        """Answers new watches with 403, until `allow_watches`, and cuts the open ones."""
        self.is_forbidden_watch = which
        for stream in list(self.watches):
            if which(stream.request):
                stream.stop("cut")

    def allow_watches(self):
        self.is_forbidden_watch = lambda request: False

    def _stop_watches(self, fault):
        for stream in list(self.watches):
            stream.stop(fault)

    def server_close(self):
        self.cut_watches()
        super().server_close()

    def forward(self, request):
        """The body of a watch is a Stream."""
        if request.is_watch and self.is_forbidden_watch(request):
            return refusal(403, "Forbidden", "this user cannot watch")
        if not request.is_watch:
            with kept_connection(self.box) as connection:
                response, headers = self._send(connection, request)
                return response.status, headers, response.read()
        with ExitStack() as unless_streamed:
            connection = unless_streamed.enter_context(closing(connection_to(self.box)))
            connection.timeout = None
            response, headers = self._send(connection, request)
            if response.status != 200:
                return response.status, headers, response.read()
            unless_streamed.pop_all()
            return 200, headers, Stream(request, connection, response)

    def _send(self, connection, request):
        headers = request.headers | {"Authorization": f"Bearer {self.token}", "Accept-Encoding": "identity"}
        connection.request(request.method, request.path, request.body or None, headers)
        response = connection.getresponse()
        kept = {name: value for name, value in response.getheaders() if name in ("Content-Type", "Warning")}
        return response, kept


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
        if isinstance(payload, Stream):
            self.stream(headers, payload)
            return
        with suppress(OSError):  # the client may have been killed meanwhile
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(payload)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(payload)

    def stream(self, headers, stream):
        has_ended = threading.Event()

        def notice_client_leaving():
            poller = select.poll()
            poller.register(self.connection, select.POLLIN)
            while not has_ended.is_set():
                if poller.poll(20):
                    stream.stop("left")
                    return

        self.close_connection = True
        noticing = threading.Thread(target=notice_client_leaving, daemon=True)
        noticing.start()
        self.server.watches.append(stream)
        if self.server.is_forbidden_watch(stream.request):  # since it was forwarded
            stream.stop("cut")
        with suppress(OSError):
            self.send_response(200)
            for name, value in (headers | {"Transfer-Encoding": "chunked", "Connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            for line in stream.lines():
                self.send_chunk(line)
            if stream.fault == "expired":
                self.send_chunk(json.dumps(_EXPIRED).encode() + b"\n")
            if stream.fault in (None, "expired"):
                self.send_chunk(b"")
        self.server.watches.remove(stream)
        if stream.fault == "silent":
            noticing.join()
        has_ended.set()
        noticing.join()
        stream.close()
        if stream.fault == "cut":
            reset(self)

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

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
