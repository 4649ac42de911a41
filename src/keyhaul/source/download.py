"""Fetches one file that a repository names by URL. None of keyhaul's credentials go with it."""

import base64
import ipaddress
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

from keyhaul import limits
from keyhaul.activity import doing
from keyhaul.errors import SourceError, UnavailableError
from keyhaul.source.snapshot import check_size
from keyhaul.source.url import GitUrl

_REDIRECTS = 10
_OTHER_METADATA_NETWORKS = ("fd00:ec2::/64", "fd20:ce::/64", "100.100.100.200/32", "168.63.129.16/32")


def download(url: str, seconds: float) -> bytes:
    shown = str(GitUrl(url))  # without a password or a query, which may hold a token
    outcome: Future[bytes] = Future()

    def fetch() -> None:
        try:
            outcome.set_result(_follow(url, shown, seconds))
        except Exception as error:
            outcome.set_exception(error)

    # A socket's time-out covers one read, and a slow server can send a byte at a time.
    threading.Thread(target=fetch, daemon=True).start()
    with doing(f"fetching {shown}"):
        try:
            return outcome.result(seconds)
        except TimeoutError:
            raise UnavailableError(
                f"cannot fetch {shown}: no answer within {seconds:g} s",
                hint="check the network, or raise --git-timeout",
            ) from None


def is_metadata_address(text: str) -> bool:
    """Where clouds hand out this machine's credentials."""
    address = ipaddress.ip_address(text.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_link_local or any(
        address in ipaddress.ip_network(each) for each in _OTHER_METADATA_NETWORKS
    )


def _follow(url: str, shown: str, seconds: float) -> bytes:
    import http.client
    from urllib import request

    # No handler for file: or ftp: addresses, and none that follows a redirect unchecked.
    opener = request.OpenerDirector()
    for handler in (
        request.ProxyHandler(),
        request.HTTPHandler(),
        request.HTTPSHandler(),
        request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    try:
        for _ in range(_REDIRECTS):
            address, headers = _prepare(url, shown)
            with opener.open(request.Request(address, headers=headers), timeout=seconds) as response:
                if response.status == http.HTTPStatus.OK:
                    data: bytes = response.read(limits.FILE_BYTES + 1)
                    check_size(shown, len(data))
                    if response.length:
                        raise http.client.IncompleteRead(b"")
                    return data
                if response.status // 100 != 3:
                    failure = (
                        UnavailableError if response.status >= 500 or response.status == 429 else SourceError
                    )
                    raise failure(f"cannot fetch {shown}: the server answered {response.status}")
                url = urljoin(address, response.headers.get("Location", ""))
    except TimeoutError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", None) or type(error).__name__
        raise UnavailableError(f"cannot fetch {shown}: {reason}") from None
    raise SourceError(f"cannot fetch {shown}: more than {_REDIRECTS} redirects")


def _prepare(url: str, shown: str) -> tuple[str, dict[str, str]]:
    parts, login = urlsplit(url), GitUrl(url)
    with suppress(socket.gaierror):  # a proxy may know names that we cannot look up
        if any(is_metadata_address(str(found[4][0])) for found in socket.getaddrinfo(parts.hostname, None)):
            raise SourceError(f"{shown} leads to a cloud's metadata service, which a repository may not read")
    basic = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return address, {"Authorization": f"Basic {basic}"} if login.username else {}
