"""Connections that stay open between downloads, for those who ask one server many times."""

import http.client
import io
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, TypeVar
from urllib.error import URLError
from urllib.request import OpenerDirector, Request, getproxies, proxy_bypass

from keyhaul.programs.threads import in_background
from keyhaul.source.download import Access, opener_for, permitted
from keyhaul.source.proxy import Proxy
from keyhaul.source.tunnel import tunnel

T = TypeVar("T", http.client.HTTPConnection, http.client.HTTPResponse)

_LATE = "no answer in time"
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
        deadline = time.monotonic() + timeout
        if not self._can_keep(request):
            with _by(deadline, lambda: self._open_once(request, deadline)) as response:
                if response.fp:
                    response.fp = io.BufferedReader(_Timed(response.fp, deadline))
                yield response
            return
        connection, response = self._answered(request, deadline)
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

    def _open_once(self, request: Request, deadline: float) -> http.client.HTTPResponse:
        permitted(request.full_url, f"{request.type}://{request.host}")
        response: http.client.HTTPResponse = self._opener.open(request, timeout=_left(deadline))
        return response

    def _answered(
        self, request: Request, deadline: float
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        with self._lock:
            _close(self._idle, time.monotonic() - _IDLE_SECONDS)
            idle = self._idle.get((request.type, request.host))
            kept = idle.pop()[0] if idle else None
        if kept:
            try:
                return kept, _send(kept, request, deadline)
            except (ConnectionError, ssl.SSLError):
                pass  # the server has closed it meanwhile
        try:
            connection = _by(deadline, lambda: self._connect(request, _left(deadline)))
            return connection, _send(connection, request, deadline)
        except OSError as error:
            raise error if isinstance(error, URLError) else URLError(error) from None

    def _connect(self, request: Request, seconds: float) -> http.client.HTTPConnection:
        permitted(request.full_url, f"{request.type}://{request.host}")
        made = (
            http.client.HTTPSConnection(request.host, timeout=seconds, context=self._tls)
            if request.type == "https"
            else http.client.HTTPConnection(request.host, timeout=seconds)
        )
        try:
            if self._proxy:
                permitted(str(self._proxy), f"the proxy {self._proxy}")
                through = tunnel(self._proxy, made.host, made.port, seconds)
                made.sock = self._tls.wrap_socket(through, server_hostname=made.host)
            else:
                made.connect()
        except BaseException:
            made.close()
            raise
        made.auto_open = 0  # that would have no deadline, and go round the proxy
        return made


class _Timed(io.RawIOBase):
    """A socket's time-out covers one read, and a slow server can send a byte at a time."""

    def __init__(self, stream: io.BufferedReader, deadline: float, sock: socket.socket | None = None) -> None:
        self._stream, self._deadline, self._sock = stream, deadline, sock

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = _left(self._deadline)
        if self._sock:
            self._sock.settimeout(left)
        try:
            data = self._stream.read1(min(len(buffer), 2**16))
        except TimeoutError:
            raise URLError(_LATE) from None
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise URLError(_LATE)
    return left


def _by(deadline: float, work: Callable[[], T]) -> T:
    """Looking a name up has no time-out of its own."""

    def discard(late: Future[T]) -> None:
        if not late.exception():
            late.result().close()

    outcome = in_background(work)
    try:
        return outcome.result(max(deadline - time.monotonic(), 0))
    except TimeoutError:
        outcome.add_done_callback(discard)
        raise URLError(_LATE) from None


@cache
def _usual_tls(_roots: object) -> ssl.SSLContext:
    """Reading the machine's authorities takes longer than most requests."""
    return ssl.create_default_context()


def _send(
    connection: http.client.HTTPConnection, request: Request, deadline: float
) -> http.client.HTTPResponse:
    def timed(sock: socket.socket, method: str) -> http.client.HTTPResponse:
        response = http.client.HTTPResponse(sock, method=method)
        response.fp = io.BufferedReader(_Timed(response.fp, deadline, sock))
        return response

    connection.response_class = timed  # type: ignore[assignment]
    headers = dict(request.header_items())
    if request.data is not None:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    try:
        connection.sock.settimeout(_left(deadline))
        connection.request(request.get_method(), request.selector or "/", request.data, headers)
        return connection.getresponse()
    except BaseException:
        connection.close()
        raise


def _close(idle: _Idle, before: float) -> None:
    for connections in idle.values():
        while connections and connections[0][1] < before:
            connections.pop(0)[0].close()
