"""The one session with an API server: its connections, credentials and clock, and the right to write."""

import asyncio
import math
import time
from contextlib import AbstractAsyncContextManager
from email.utils import parsedate_to_datetime
from typing import Protocol

import aiohttp
from yarl import URL

from keyhaul import __version__
from keyhaul.errors import SetupError
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.credentials import Credential, Credentials
from keyhaul.kube.proxy import proxy_for

_REQUESTS_AT_ONCE = 64

Headers = list[tuple[str, str]]


class Closable(Protocol):
    async def close(self) -> None: ...


class Cluster:
    def __init__(self, config: ClusterConfig) -> None:
        self.config = config
        self.credentials = Credentials(config)
        self.slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        """Not the connector's own limit, in whose queue a renewal of the Lease would have to wait."""
        self.writable_until = math.inf
        """On the event loop's clock. The holder of a Lease moves it on with each renewal."""
        self.network_errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError, EOFError)
        self.watcher: Closable | None = None
        """Made by `watcher_of`, when it is first needed."""
        self.is_closed = False
        self._server_date: tuple[str, float] | None = None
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
        """The API server's clock, up to a second behind. Machines that share a Lease agree on it."""
        if self._server_date is None:
            return time.time()
        date, received = self._server_date
        return parsedate_to_datetime(date).timestamp() + time.monotonic() - received

    def note_date(self, date: str) -> None:
        self._server_date = date, time.monotonic()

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
