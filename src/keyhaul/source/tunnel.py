"""Connections through a source's proxy, for downloads and, as its ProxyCommand, for ssh."""

import base64
import http.client
import os
import selectors
import socket
import ssl
import sys
import threading
from contextlib import suppress
from typing import Any
from urllib.error import URLError
from urllib.request import AbstractHTTPHandler, Request

from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.programs.outages import why_unreachable
from keyhaul.source.proxy import Proxy, host_and_port

_REFUSED_HINT = "check the username and password in the Secret of proxySecretRef"
_SSH_SECONDS = 60.0


class ThroughProxy(AbstractHTTPHandler):
    """urllib's own handler heeds NO_PROXY, and knows neither SOCKS nor TLS to a proxy."""

    def __init__(self, proxy: Proxy, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._proxy, self._tls = proxy, tls

    http_request = https_request = AbstractHTTPHandler.do_request_

    def https_open(self, request: Request) -> http.client.HTTPResponse:
        return self._open(request, self._tls or ssl.create_default_context())

    def http_open(self, request: Request) -> http.client.HTTPResponse:
        if self._proxy.scheme == "socks5":
            return self._open(request)
        # Many proxies open tunnels only to port 443. What they have stored may be another's.
        request.selector = request.full_url.partition("#")[0]
        for name, value in (_login(self._proxy) | {"Cache-Control": "no-cache, no-store"}).items():
            request.add_header(name, value)
        response = self._open(request)
        if response.status == 407:
            response.close()
            raise _refusal(self._proxy, response.status)
        return response

    def _open(self, request: Request, tls: ssl.SSLContext | None = None) -> http.client.HTTPResponse:
        def connected(host: str, timeout: float, **_: Any) -> http.client.HTTPConnection:
            made = http.client.HTTPSConnection(host, context=tls) if tls else http.client.HTTPConnection(host)
            try:
                if tls or self._proxy.scheme == "socks5":
                    made.sock = tunnel(self._proxy, made.host, made.port, timeout)
                else:
                    made.sock = _reach(self._proxy, timeout)
            except OSError as error:
                raise URLError(_failure(self._proxy, error)) from None
            if tls:
                made.sock = tls.wrap_socket(made.sock, server_hostname=made.host)
            return made

        return self.do_open(connected, request)  # type: ignore[arg-type]


def tunnel(proxy: Proxy, host: str, port: int, seconds: float) -> socket.socket:
    if proxy.scheme == "socks5":
        return _socks_tunnel(proxy, host, port, seconds)
    target = host_and_port(host.encode("idna").decode(), port)
    headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": target, **_login(proxy)}.items())
    connection = _reach(proxy, seconds)
    try:
        connection.sendall(f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode())
        with http.client.HTTPResponse(connection, method="CONNECT") as answer:
            answer.begin()
        if answer.status in (401, 403, 407):
            raise _refusal(proxy, answer.status)
        if answer.status != 200:
            raise OSError(f"it answered {answer.status}")
    except BaseException:
        connection.close()
        raise
    return _as_plain(connection) if isinstance(connection, ssl.SSLSocket) else connection


def _login(proxy: Proxy) -> dict[str, str]:
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    return {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}


def _refusal(proxy: Proxy, status: int) -> SourceError:
    return SourceError(f"the proxy {proxy} answered {status}", hint=_REFUSED_HINT)


def _failure(proxy: Proxy, error: OSError) -> str:
    # What has no number is the SOCKS library's text, or keyhaul's own.
    why = why_unreachable(error) if error.errno or type(error) is not OSError else error
    return f"the proxy {proxy} failed: {why}"


def _reach(proxy: Proxy, seconds: float) -> socket.socket:
    connection = socket.create_connection((proxy.host, proxy.port), seconds)
    if proxy.scheme != "https":
        return connection
    return ssl.create_default_context().wrap_socket(connection, server_hostname=proxy.host)


def _socks_tunnel(proxy: Proxy, host: str, port: int, seconds: float) -> socket.socket:
    import python_socks as socks
    from python_socks.sync import Proxy as Socks

    login = proxy.username or None, proxy.password or None
    try:
        return Socks(socks.ProxyType.SOCKS5, proxy.host, proxy.port, *login, rdns=True).connect(
            host, port, seconds
        )
    except socks.ProxyError as error:
        if "authentication" in str(error).lower():
            raise SourceError(f"the proxy {proxy} refuses the login", hint=_REFUSED_HINT) from None
        raise OSError(str(error)) from None


def _as_plain(secure: ssl.SSLSocket) -> socket.socket:
    """Python cannot begin TLS on a socket that already has it, so a thread carries the bytes."""
    near, far = socket.socketpair()
    seconds = secure.gettimeout()
    near.settimeout(seconds)
    far.settimeout(seconds)

    def carry() -> None:
        with secure, far, selectors.DefaultSelector() as selector, suppress(OSError):
            selector.register(secure, selectors.EVENT_READ, (secure, far))
            selector.register(far, selectors.EVENT_READ, (far, secure))
            while ready := selector.select(seconds):
                for key, _ in ready:
                    origin, target = key.data
                    origin.setblocking(False)  # a TLS record need not hold data
                    try:
                        data = origin.recv(2**16)
                    except ssl.SSLWantReadError:
                        continue
                    finally:
                        origin.settimeout(seconds)
                    if not data:
                        return
                    target.sendall(data)

    threading.Thread(target=carry, daemon=True).start()
    return near


def _hand_to_ssh() -> None:
    """With ProxyUseFdpass. All comes by the environment, since ssh would give it to a shell."""
    address, host, port = (os.environ[f"KEYHAUL_SSH_{name}"] for name in ("PROXY", "HOST", "PORT"))
    proxy = Proxy.from_secret({"address": address.encode()})
    try:
        connection = tunnel(proxy, host, int(port), _SSH_SECONDS)
    except KeyhaulError as error:
        sys.exit(error.message)
    except OSError as error:
        sys.exit(_failure(proxy, error))
    connection.setblocking(True)
    socket.send_fds(socket.socket(fileno=sys.stdout.fileno()), [b"\0"], [connection.fileno()])


if __name__ == "__main__":
    _hand_to_ssh()
