"""HTTP to the API server: deadlines, retries and renewed credentials."""

import asyncio
import random
import re
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from keyhaul import __version__
from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError, SetupError, UnavailableError
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.credentials import Credential, Credentials
from keyhaul.kube.errors import ApiError, api_error
from keyhaul.kube.proxy import proxy_for
from keyhaul.model import Object
from keyhaul.redact import Redactor

REQUEST_SECONDS = 45.0  # an admission webhook may take 30
_CONNECT_SECONDS = 10.0
_RETRIES = 4
_THROTTLED_SECONDS = 120.0
JSON = "application/json"


class Transport:
    def __init__(self, config: ClusterConfig, redactor: Redactor) -> None:
        self.config = config
        self.warnings: dict[str, None] = {}
        self.redactor = redactor
        self._credentials = Credentials(config)
        self._server_date: tuple[str, float] | None = None
        self._proxy = proxy_for(config)
        self._network_errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError, EOFError)
        self._session = aiohttp.ClientSession(
            connector=self._connector(),
            timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS, connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"keyhaul/{__version__}"},
        )

    def _connector(self) -> aiohttp.BaseConnector:
        # Callers bound their own concurrency, so that a Lease renewal never waits in a queue.
        if not (self._proxy and self._proxy.startswith("socks")):
            return aiohttp.TCPConnector(limit=0)
        if self.config.cluster.get("tls-server-name"):
            raise SetupError("the kubeconfig's tls-server-name is not supported through a SOCKS proxy")
        import aiohttp_socks as socks

        self._network_errors += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
        proxy, self._proxy = self._proxy.replace("socks5h:", "socks5:"), None
        return socks.ProxyConnector.from_url(proxy, limit=0)

    async def close(self) -> None:
        await self._session.close()

    def scrub(self, text: str, public: Collection[str]) -> str:
        return self.redactor.scrub(text, public)

    def server_time(self) -> float:
        """The API server's clock, up to a second behind. Machines that share a Lease agree on it."""
        if self._server_date is None:
            return time.time()
        date, received = self._server_date
        return parsedate_to_datetime(date).timestamp() + time.monotonic() - received

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Object:
        url = URL(self.config.server + path, encoded=True).with_query(query)
        data = None if body is None else msgspec.json.encode(body)
        headers = [("Accept", accept), ("Content-Type", content_type)]
        failures, renewed, started = 0, False, time.monotonic()
        while True:
            credential = await self._credentials.get()
            answer, retry_after = await self._attempt(method, url, data, headers, credential)
            if not isinstance(answer, KeyhaulError):
                return answer
            status = answer.status if isinstance(answer, ApiError) else None
            if status == 401 and self._credentials.renewable and not renewed:
                self._credentials.refused(credential)
                renewed = True
                continue
            pause = (
                0.1 * 2 ** min(failures, 5) * random.uniform(1, 1.5) if retry_after is None else retry_after
            )
            failures += 1
            spent = time.monotonic() - started + pause
            if not answer.temporary or (
                spent > _THROTTLED_SECONDS
                if status == 429
                else failures > _RETRIES or spent > REQUEST_SECONDS
            ):
                raise answer
            with doing("waiting to ask the API server again"):
                await asyncio.sleep(pause)

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, headers: list[tuple[str, str]], data: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Another program's request, as it is. That program has its own deadline and retries."""
        url, credential = URL(self.config.server + path, encoded=True), await self._credentials.get()
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS)
        async with self._send(method, url, data or None, headers, credential, timeout=timeout) as response:
            yield response

    def _send(
        self,
        method: str,
        url: URL,
        data: bytes | None,
        headers: list[tuple[str, str]],
        credential: Credential,
        **options: Any,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.request(
            method,
            url,
            data=data,
            headers=headers + credential.headers,
            ssl=credential.tls,
            server_hostname=self.config.cluster.get("tls-server-name"),
            proxy=self._proxy,
            allow_redirects=False,
            **options,
        )

    async def _attempt(
        self,
        method: str,
        url: URL,
        data: bytes | None,
        headers: list[tuple[str, str]],
        credential: Credential,
    ) -> tuple[Object | KeyhaulError, float | None]:
        try:
            async with self._send(method, url, data, headers, credential) as response:
                payload = await response.read()
        except self._network_errors as error:
            return self._unreachable(error), None
        if date := response.headers.get("Date"):
            self._server_date = date, time.monotonic()

        def scrub(text: str) -> str:
            if method == "GET" and response.status == 404:
                return text  # it is common, holds only what the address did, and scrubbing is slow to start
            keys = re.findall(r'"(\w+)":', data.decode()) if data else ()
            return self.redactor.scrub(text, url.parts, keys)

        for warning in response.headers.getall("Warning", ()):
            self.warnings[scrub(warning.partition('"')[2].removesuffix('"').replace('\\"', '"'))] = None
        if response.status >= 300:
            wait = response.headers.get("Retry-After", "")
            return api_error(response.status, payload, scrub), max(
                float(wait), 0.1
            ) if wait.isdecimal() else None
        try:
            return msgspec.json.decode(payload, type=dict), None
        except msgspec.DecodeError:
            return SetupError(f"{self.config.server} does not answer as a Kubernetes API server does"), None

    def _unreachable(self, error: Exception) -> KeyhaulError:
        message = f"cannot reach the API server at {self.config.server}"
        if isinstance(error, aiohttp.ClientSSLError):
            return SetupError(message, details=[str(error)], hint="check the certificates in the kubeconfig")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            detail = f"the proxy answered {error.status} {error.message}"  # str() would show its password
        elif isinstance(error, aiohttp.InvalidURL):
            return SetupError(message, details=["the address of the server or of the proxy is not valid"])
        else:
            detail = (
                "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
            )
        return UnavailableError(
            message, details=[detail], hint="check the network, the kubeconfig and --context"
        )
