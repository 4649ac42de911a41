"""A proxy on loopback that leads only to loopback. It speaks HTTP, HTTP in TLS, or SOCKS5."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from keyhaul.source.download import basic

USER, PASSWORD = "guest", "proxy-canary:/@%s"


class ProxyServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, scheme, certificate=None):
        super().__init__(("127.0.0.1", 0), _Socks if scheme == "socks5" else _Http)
        address = f"{scheme}://127.0.0.1:{self.server_address[1]}"
        self.secret = {"address": address, "username": USER, "password": PASSWORD}
        self.ports = set()
        """Those that it has led to."""
        self.seen = bytearray()
        """All that clients have sent through it."""
        if scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def carry(self, client, host, port, first=b""):
        assert host == "127.0.0.1"
        self.ports.add(port)
        self.seen += first
        with suppress(OSError), socket.create_connection((host, port), 60) as target:
            unread = client.pending() if isinstance(client, ssl.SSLSocket) else 0  # select does not see it
            target.sendall(first + (client.recv(unread) if unread else b""))
            while ready := select.select([client, target], [], [], 60)[0]:
                if not (data := ready[0].recv(2**16)):
                    return
                self.seen += data if ready[0] is client else b""
                (target if ready[0] is client else client).sendall(data)


class _Http(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        method, target, _ = self.rfile.readline().decode().split()
        head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
        if basic(USER, PASSWORD).encode() not in head:
            self.wfile.write(
                b"HTTP/1.0 407 No\r\nProxy-Authenticate: Basic realm=a\r\nContent-Length: 0\r\n\r\n"
            )
        elif method == "CONNECT":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.server.carry(self.request, target.partition(":")[0], int(target.partition(":")[2]))
        else:
            url = urlsplit(target)
            line = f"{method} {url._replace(scheme='', netloc='').geturl()} HTTP/1.0\r\n".encode()
            self.server.carry(self.request, url.hostname, url.port, line + head + b"\r\n")


class _Socks(socketserver.StreamRequestHandler):
    def handle(self):
        read = self.rfile.read
        read(read(2)[1])
        self.wfile.write(b"\5\2")
        login = read(read(2)[1]).decode(), read(read(1)[0]).decode()
        if login != (USER, PASSWORD):
            self.wfile.write(b"\1\1")
            return
        self.wfile.write(b"\1\0")
        host = socket.inet_ntoa(read(4)) if read(4)[3] == 1 else read(read(1)[0]).decode()
        port = int.from_bytes(read(2))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.server.carry(self.request, host, port)
