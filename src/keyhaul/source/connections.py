"""Connections that stay open between downloads, for those who ask one server many times."""

import http.client
import ssl
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from urllib.error import URLError
from urllib.request import OpenerDirector, Request, getproxies, proxy_bypass

from keyhaul.source.download import Access, opener_for, permitted
from keyhaul.source.proxy import Proxy
from keyhaul.source.tunnel import tunnel

_IDLE_SECONDS = 30.0
"""A gateway may drop an older one without a word, and a request on it would wait for its whole deadline."""
_Idle = dict[tuple[str, str], list[tuple[http.client.HTTPConnection, float]]]
_reading_authorities = threading.Lock()


class Connections:
    def __init__(self, tls: ssl.SSLContext | None, proxy: Proxy | None) -> None:
        self._own_tls, self._proxy = tls, proxy
        self._is_direct: dict[tuple[str, str], bool] = {}
        """Remembered, since urllib goes through the whole environment for each answer."""
        self._idle: _Idle = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._idle, float("inf"))

    @contextmanager
    def open(self, request: Request, timeout: float) -> Iterator[http.client.HTTPResponse]:
        if not self._can_keep(request):
            permitted(request.full_url, f"{request.type}://{request.host}")
            with self._opener.open(request, timeout=timeout) as response:
                yield response
            return
        connection, response = self._answered(request, timeout)
        is_reusable = False
        try:
            yield response
            if response.status // 100 == 3:
                response.read(2**16)
            is_reusable = response.isclosed() and not response.will_close
        finally:
            response.close()
            if is_reusable:
                with self._lock:
                    idle = self._idle.setdefault((request.type, request.host), [])
                    idle.append((connection, time.monotonic()))
            else:
                connection.close()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        with _reading_authorities:
            return self._own_tls or _usual_tls(ssl.get_default_verify_paths())

    @cached_property
    def _opener(self) -> OpenerDirector:
        return opener_for(Access({}, self._tls, self._proxy))

    def _can_keep(self, request: Request) -> bool:
        if self._proxy or request.type not in ("http", "https"):
            return request.type == "https"
        if (server := (request.type, request.host)) not in self._is_direct:
            self._is_direct[server] = request.type not in getproxies() or bool(proxy_bypass(request.host))
        return self._is_direct[server]

    def _answered(
        self, request: Request, seconds: float
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        with self._lock:
            _close(self._idle, time.monotonic() - _IDLE_SECONDS)
            idle = self._idle.get((request.type, request.host))
            kept = idle.pop()[0] if idle else None
        if kept:
            try:
                return kept, _send(kept, request, seconds)
            except (ConnectionError, ssl.SSLError):
                pass  # the server has closed it meanwhile
        try:
            connection = self._connect(request, seconds)
            return connection, _send(connection, request, seconds)
        except OSError as error:
            raise URLError(error) from None

    def _connect(self, request: Request, seconds: float) -> http.client.HTTPConnection:
        permitted(request.full_url, f"{request.type}://{request.host}")
        if request.type == "http":
            return http.client.HTTPConnection(request.host, timeout=seconds)
        made = http.client.HTTPSConnection(request.host, timeout=seconds, context=self._tls)
        if self._proxy:
            permitted(str(self._proxy), f"the proxy {self._proxy}")
            through = tunnel(self._proxy, made.host, made.port, seconds)
            made.sock = self._tls.wrap_socket(through, server_hostname=made.host)
            made.auto_open = 0  # it would go round the proxy
        return made


@cache
def _usual_tls(_roots: object) -> ssl.SSLContext:
    """Reading the machine's authorities takes longer than most requests."""
    return ssl.create_default_context()


def _send(
    connection: http.client.HTTPConnection, request: Request, seconds: float
) -> http.client.HTTPResponse:
    headers = dict(request.header_items())
    if request.data is not None:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    try:
        if connection.sock:
            connection.sock.settimeout(seconds)
        connection.request(request.get_method(), request.selector or "/", request.data, headers)
        return connection.getresponse()
    except BaseException:
        connection.close()
        raise


def _close(idle: _Idle, before: float) -> None:
    for connections in idle.values():
        while connections and connections[0][1] < before:
            connections.pop(0)[0].close()
