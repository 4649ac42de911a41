"""Fetches one file that a repository names by URL. None of keyhaul's own credentials go with it."""

import base64
import ipaddress
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlencode, urljoin, urlsplit

from keyhaul import limits
from keyhaul.activity import ShownPlace, doing
from keyhaul.errors import SourceError, UnavailableError
from keyhaul.limits import check_size
from keyhaul.programs.outages import why_unreachable
from keyhaul.source.proxy import Proxy
from keyhaul.source.url import GitUrl

if TYPE_CHECKING:
    from ssl import SSLContext
    from urllib.request import OpenerDirector

_REDIRECTS = 10
_PAUSES = (0.25, 0.5, 1.0)
_OTHER_METADATA_NETWORKS = ("fd00:ec2::/64", "fd20:ce::/64", "100.100.100.200/32", "168.63.129.16/32")


class Opener(Protocol):
    """It checks each address with `permitted` before it connects, and `timeout` covers the whole answer."""

    def open(self, request: Any, /, *, timeout: float) -> Any: ...


@dataclass(frozen=True, repr=False)
class Access:
    authorizations: Mapping[str, str] = field(default_factory=dict)
    """By scheme, host and port: a redirect or an index cannot take a credential elsewhere."""
    tls: "SSLContext | None" = None
    proxy: Proxy | None = None
    """In place of the environment's, for every server."""
    connections: Opener | None = None
    """Made for this `tls` and `proxy`. Without them, each request has a connection of its own."""


@dataclass(frozen=True, repr=False)
class Download:
    url: str
    server: str
    """The one that answered, which after a redirect is not that of `url`."""
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def is_passing_failure(self) -> bool:
        return self.status >= 500 or self.status in (408, 429)

    def content(self) -> bytes:
        if self.status != 200:
            failure = UnavailableError if self.is_passing_failure else SourceError
            hint = "check the credentials" if self.status in (401, 403) else None
            raise failure(f"cannot fetch {self.url}: the server answered {self.status}", hint=hint)
        return self.body


def basic(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def download(
    url: str,
    seconds: float,
    access: Access | None = None,
    accept: str = "*/*",
    *,
    form: Mapping[str, str] | None = None,
    method: str | None = None,
    persists: bool = True,
) -> Download:
    """A `form` is posted. It may hold a credential, so it follows no redirect to another server."""
    parsed = GitUrl(url)
    shown = str(parsed)  # without a password or a query, which may hold a token
    access = access or Access()
    if parsed.username:
        access = replace(access, authorizations={parsed.server: basic(parsed.username, parsed.password)})
    body = urlencode(form).encode() if form is not None else None

    def ask() -> Download:
        return _follow(url, shown, seconds, access, accept, body, method)

    if access.connections and not persists:  # a thread would cost as much as the request
        return ask()
    outcome: Future[Download] = Future()

    def fetch() -> None:
        try:
            outcome.set_result(_persist(ask, seconds) if persists else ask())
        except Exception as error:
            outcome.set_exception(error)

    # A socket's time-out covers one read, and a slow server can send a byte at a time.
    threading.Thread(target=fetch, daemon=True).start()
    with doing("fetching", place=ShownPlace(shown, "a file")):
        try:
            return outcome.result(seconds)
        except TimeoutError:
            raise UnavailableError(
                f"cannot fetch {shown}: no answer within {seconds:g} s",
                hint="check the network, or raise --git-timeout",
            ) from None


def _persist(ask: Callable[[], Download], seconds: float) -> Download:
    """Asks a busy server again, unless the wait that it wants would pass the deadline."""
    deadline, answer = time.monotonic() + seconds, ask()
    for usual in _PAUSES:
        wanted = answer.headers.get("retry-after", "")
        pause = float(wanted) if wanted.isdecimal() else usual
        if not answer.is_passing_failure or time.monotonic() + pause >= deadline:
            break
        time.sleep(pause)
        answer = ask()
    return answer


def is_metadata_address(text: str) -> bool:
    """Where clouds hand out this machine's credentials."""
    address = ipaddress.ip_address(text.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_link_local or any(
        address in ipaddress.ip_network(each) for each in _OTHER_METADATA_NETWORKS
    )


def opener_for(access: Access) -> "OpenerDirector":
    """It has no handler for file: or ftp: addresses, and none that follows a redirect unchecked."""
    from urllib import request

    handlers: list[request.BaseHandler]
    if access.proxy:
        from keyhaul.source.tunnel import ThroughProxy

        permitted(str(access.proxy), f"the proxy {access.proxy}")
        handlers = [ThroughProxy(access.proxy, access.tls)]
    else:
        handlers = [request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler(context=access.tls)]
    opener = request.OpenerDirector()
    for handler in (*handlers, request.UnknownHandler()):
        opener.add_handler(handler)
    return opener


def _follow(
    url: str, shown: str, seconds: float, access: Access, accept: str, body: bytes | None, method: str | None
) -> Download:
    import http.client
    from urllib import request

    first_server, deadline = "", time.monotonic() + seconds
    try:
        opener = access.connections or opener_for(access)
        for _ in range(_REDIRECTS):
            address = _without_login(url) if access.connections else permitted(url, shown)
            server = GitUrl(address).server
            first_server = first_server or server
            if body is not None and server != first_server:
                raise SourceError(f"{shown} redirects a login to another server, which does not get it")
            authorization = access.authorizations.get(server)
            headers = {"Accept": accept, "User-Agent": "keyhaul"}
            headers |= {"Authorization": authorization} if authorization else {}
            left = deadline - time.monotonic() if access.connections else seconds + 1
            with opener.open(
                request.Request(address, body, headers, method=method), timeout=left
            ) as response:
                if response.status // 100 == 3:
                    url = urljoin(address, response.headers.get("Location", ""))
                    continue
                data: bytes = response.read(limits.FILE_BYTES + 1)
                check_size(shown, len(data))
                if response.length:
                    raise http.client.IncompleteRead(b"")
                answered = {name.lower(): value for name, value in response.headers.items()}
                if challenges := response.headers.get_all("WWW-Authenticate"):
                    answered["www-authenticate"] = ", ".join(challenges)
                return Download(shown, server, response.status, answered, data)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UnavailableError(f"cannot fetch {shown}: {why_unreachable(error)}") from None
    raise SourceError(f"cannot fetch {shown}: more than {_REDIRECTS} redirects")


def permitted(url: str, shown: str) -> str:
    parts = urlsplit(url)
    with suppress(socket.gaierror):  # a proxy may know names that we cannot look up
        if any(is_metadata_address(str(found[4][0])) for found in socket.getaddrinfo(parts.hostname, None)):
            raise SourceError(f"{shown} leads to a cloud's metadata service, which a repository may not read")
    return _without_login(url)


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
