"""The base of the loopback servers that stand in for cloud services."""

import json
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

SILENCE = object()
"""The answer that never comes."""
RESET = object()
"""The connection is reset in place of an answer."""


def reset(handler: BaseHTTPRequestHandler) -> None:
    """The socket is closed here, since the server's own shutdown would send an orderly FIN first."""
    handler.close_connection = True
    with socket.socket(fileno=handler.connection.detach()) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode() or urlsplit(self.target).query))


@dataclass
class Answer:
    body: dict | str | bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class StandIn(ThreadingHTTPServer):
    """Subclasses give `answer`. `fault` may answer in its place, and `delay` holds every answer back."""

    request_queue_size = 256

    def __init__(self, certificate: Path | None = None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.fault: Callable[[Request], object] = lambda _: None
        self.delay = 0.0
        self.busy: list[Request] = []
        self.most_at_once = 0
        self.closing = threading.Event()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if certificate:
            self.tls.load_cert_chain(certificate)

    def answer(self, request: Request):
        return Answer(status=404)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients that give up are part of the tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_CONNECT(self):
        """As a proxy it answers for the named host itself, so the name is never resolved."""
        self.send_response(200)
        self.end_headers()
        self.wfile.flush()
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        server.requests.append(request := Request(self.command, self.path, self.headers, body))
        server.busy.append(request)
        server.most_at_once = max(server.most_at_once, len(server.busy))
        time.sleep(server.delay)
        answer = server.fault(request) or server.answer(request)
        server.busy.pop()
        if answer is RESET:
            reset(self)
            return
        if answer is SILENCE:
            server.closing.wait()
            self.close_connection = True
            return
        content = json.dumps(answer.body) if isinstance(answer.body, dict) else answer.body
        content = content.encode() if isinstance(content, str) else content
        kind = "application/json" if isinstance(answer.body, dict) else "text/plain"
        self.send_response(answer.status)
        for name, value in {"Content-Type": kind, **answer.headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

    def do_PUT(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def private_pem(key) -> bytes:
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*formats, serialization.NoEncryption())


def self_signed(file: Path, *hosts: str) -> Path:
    """A certificate and its key in one file."""
    key = rsa.generate_private_key(65537, 2048)
    name, now = x509.Name.from_rfc4514_string("CN=stand-in"), datetime.now(UTC)
    names = [*map(x509.DNSName, hosts), x509.IPAddress(ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    file.write_bytes(certificate.public_bytes(serialization.Encoding.PEM) + private_pem(key))
    return file
