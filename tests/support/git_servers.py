"""Real Git servers on loopback. Each serves every repository below one folder."""

import base64
import datetime
import ipaddress
import os
import pwd
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.stand_in import RESET, reset
from tests.support.tools import call

_UNPRIVILEGED = 65534


@dataclass
class GitServer:
    address: str
    env: dict[str, str]
    """What a client needs to trust the server and, for SSH, to log in."""
    login: str = ""
    authorizations: list[str] = field(default_factory=list)
    """The Authorization headers that arrived."""
    bytes_sent: int = 0
    fault: Callable[[str], object] = lambda _: None
    """Over HTTP it sees the path of each request that has logged in, and may give a status or RESET."""

    def url(self, name: str, *, login: bool = True) -> str:
        address = self.address.replace("://", f"://{self.login}@") if login and self.login else self.address
        return f"{address}/{name}"


@contextmanager
def _serving(server: socketserver.BaseServer) -> Iterator[None]:
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    with server:
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def https_server(
    root: Path,
    state: Path,
    login: tuple[str, str] | None = None,
    *,
    token: str | None = None,
    tls: bool = True,
) -> Iterator[GitServer]:
    """git http-backend behind TLS, with Basic authentication if `login` is given, or a bearer `token`.

    Servers that share a `state` folder share a certificate.
    """
    expected = login and "Basic " + base64.b64encode(":".join(login).encode()).decode()
    expected = f"Bearer {token}" if token else expected

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers["Authorization"]
            served.authorizations += [given] if given else []
            request = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if expected and given != expected:
                self._answer(401, {"WWW-Authenticate": 'Basic realm="git"'}, b"")
                return
            if fault := served.fault(self.path):
                reset(self) if fault is RESET else self._answer(fault, {}, b"")
                return
            path, _, query = self.path.partition("?")
            env = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
                "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            }
            output = subprocess.run(
                ["git", "http-backend"], input=request, env=env, capture_output=True
            ).stdout
            head, _, body = output.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            self._answer(int(headers.pop("Status", "200")[:3]), headers, body)

        def do_POST(self):
            self.do_GET()

        def _answer(self, status, headers, body):
            served.bytes_sent += len(body)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    certificate = _certificate(state)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    served = GitServer(
        f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}",
        {"GIT_SSL_CAINFO": str(certificate)},
        ":".join(quote(part, safe="") for part in login or ()),
    )
    with _serving(server):
        yield served


@contextmanager
def tls_in_front_of(host: str, state: Path) -> Iterator[tuple[str, Path]]:
    """The address and certificate of a relay that adds TLS to a plain server on loopback."""
    certificate = _certificate(state)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(host.partition(":")[2])), 60) as plain:
                plain.sendall(self.request.recv(2**16))  # a GET that asks to close the connection
                while answer := plain.recv(2**16):
                    self.request.sendall(answer)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with _serving(server):
        yield f"127.0.0.1:{server.server_address[1]}", certificate


def _certificate(state: Path) -> Path:
    file = state / "tls.crt"
    if not file.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string("CN=keyhaul tests")
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
            .add_extension(loopback, critical=False)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        file.with_suffix(".key").write_bytes(private)
        file.write_bytes(certificate.public_bytes(pem))
    return file


@contextmanager
def ssh_server(root: Path, state: Path) -> Iterator[GitServer]:
    """sshd, started for each connection as inetd would, which lets the system choose the port."""
    for name in ("host", "client"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", state / name)
    (state / "gitconfig").write_text("[safe]\ndirectory = *\n")
    (state / "sshd_config").write_text(
        f"HostKey {state}/host\nAuthorizedKeysFile {state}/client.pub\nStrictModes no\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\nAcceptEnv GIT_PROTOCOL\n"
        f'SetEnv "PATH={os.environ["PATH"]}" GIT_CONFIG_GLOBAL={state}/gitconfig\n'
    )
    user, wrapper = _account(state)
    command = [*wrapper, shutil.which("sshd"), "-i", "-f", state / "sshd_config", "-E", state / "sshd.log"]

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run(command, stdin=self.request, stdout=self.request, timeout=120)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    port = server.server_address[1]
    (state / "known_hosts").write_text(f"[127.0.0.1]:{port} {(state / 'host.pub').read_text()}")
    client = f"ssh -F none -o IdentitiesOnly=yes -o UserKnownHostsFile={state}/known_hosts -i {state}/client"
    with _serving(server):
        yield GitServer(f"ssh://{user}@127.0.0.1:{port}{root}", {"GIT_SSH_COMMAND": client})


def _account(state: Path) -> tuple[str, list[str]]:
    """The user to log in as, and the command that starts sshd as that user."""
    if sys.platform != "linux":
        return pwd.getpwuid(os.getuid()).pw_name, []
    # A made-up account, since the real one may be locked or have no shell.
    candidates = (Path(folder).parent / "lib/libnss_wrapper.so" for folder in os.get_exec_path())
    library = next(file for file in candidates if file.exists())
    uid, gid = (os.getuid(), os.getgid()) if os.getuid() else (_UNPRIVILEGED, _UNPRIVILEGED)
    (state / "passwd").write_text(f"git:x:{uid}:{gid}::{state}:/bin/sh\n")
    (state / "group").write_text(f"git:x:{gid}:\n")
    account = [
        *("env", f"LD_PRELOAD={library}"),
        *(f"NSS_WRAPPER_PASSWD={state}/passwd", f"NSS_WRAPPER_GROUP={state}/group"),
    ]
    if os.getuid():
        return "git", account
    # As root, sshd would need a user and a folder set up on the system. So it gives up root, and keeps
    # only the right to reach the programs and repositories in root's private folders.
    return "git", [
        *("setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"),
        *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
        *account,
    ]


@contextmanager
def stalled_server() -> Iterator[int]:
    """The port of a server that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
