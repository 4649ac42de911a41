"""The one session with an API server: its connections, credentials and clock, and the right to write."""

import math
import time
from asyncio import sslproto
from contextlib import AbstractAsyncContextManager, suppress
from email.utils import parsedate_to_datetime
from typing import Protocol

import aiohttp
from yarl import URL

from keyhaul import __version__
from keyhaul.errors import SetupError
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.credentials import Credential, Credentials
from keyhaul.kube.proxy import proxy_for
from keyhaul.kube.slots import Slots

Headers = list[tuple[str, str]]

# asyncio gives each TLS connection a buffer of 256 KiB, though a record has at most 16.
sslproto.SSLProtocol.max_size = 32 * 1024


class Closable(Protocol):
    async def close(self) -> None: ...


class ServerClock:
    """The API server's clock, up to a second behind. Machines that share a Lease agree on it."""

    def __init__(self) -> None:
        self._date = ""
        self._offset: float | None = None

    def now(self) -> float:
        return time.time() if self._offset is None else time.monotonic() + self._offset

    def note(self, date: str, sent: float) -> None:
        """An answer that was read late must not set it back: others would take the Lease too early."""
        if date == self._date:
            return
        with suppress(ValueError):
            stamp = parsedate_to_datetime(date).timestamp()
            least, most = stamp - time.monotonic(), stamp + 1 - sent
            is_in_bounds = self._offset is not None and least <= self._offset <= most
            self._date, self._offset = date, self._offset if is_in_bounds else least


class Cluster:
    def __init__(self, config: ClusterConfig, beside: "Cluster | None" = None) -> None:
        """A session `beside` another is for another thread. They share only credentials and the clock."""
        self.config = config
        self.credentials: Credentials = beside.credentials if beside else Credentials(config)
        self.clock: ServerClock = beside.clock if beside else ServerClock()
        self.slots = Slots()
        """Not the connector's own limit, in whose queue a renewal of the Lease would have to wait."""
        self.writable_until = math.inf
        """On the event loop's clock. The holder of a Lease moves it on with each renewal."""
        self.network_errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError, EOFError)
        self.watcher: Closable | None = None
        """Made by `watcher_of`, when it is first needed."""
        self.is_closed = False
        self._proxy = proxy_for(config)
        self._session = aiohttp.ClientSession(
            connector=self._connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"keyhaul/{__version__}"},
        )

    def _connector(self) -> aiohttp.BaseConnector:
        if not (self._proxy and self._proxy.startswith("socks")):
            return aiohttp.TCPConnector(limit=0)
        if self.config.cluster.get("tls-server-name"):
            raise SetupError("the kubeconfig's tls-server-name is not supported through a SOCKS proxy")
        import aiohttp_socks as socks

        self.network_errors += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
        proxy, self._proxy = self._proxy.replace("socks5h:", "socks5:"), None
        return socks.ProxyConnector.from_url(proxy, limit=0)

    async def close(self) -> None:
        self.is_closed = True
        try:
            if self.watcher:
                await self.watcher.close()
        finally:
            await self._session.close()

    def server_time(self) -> float:
        return self.clock.now()

    def send(
        self,
        method: str,
        url: URL,
        data: bytes | None,
        headers: Headers,
        credential: Credential,
        timeout: aiohttp.ClientTimeout,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.request(
            method,
            url,
            data=data,
            headers=headers,
            ssl=credential.tls,
            server_hostname=self.config.cluster.get("tls-server-name"),
            proxy=self._proxy,
            allow_redirects=False,
            timeout=timeout,
        )
