"""HTTP to the API server: deadlines, retries and renewed credentials."""

import asyncio
import random
import re
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError, SetupError, UnavailableError
from keyhaul.kube.cluster import Cluster, Headers
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.credentials import Credential
from keyhaul.kube.errors import ApiError, api_error
from keyhaul.model import Object, dig
from keyhaul.programs.outages import why_unreachable
from keyhaul.redact import Redactor

REQUEST_SECONDS = 45.0  # an admission webhook may take 30
_CONNECT_SECONDS = 10.0
_RETRIES = 4
_THROTTLED_SECONDS = 120.0
JSON = "application/json"
_NOT_IN_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf[\xbe\xbf]")


@dataclass(frozen=True, repr=False)
class Transport:
    """One caller's use of a Cluster. It holds no connection, so it costs nothing to make."""

    cluster: Cluster
    redactor: Redactor
    user: str = ""
    """Whom it impersonates, in place of anyone that the kubeconfig does."""
    keeps_lease: bool = False
    """Its requests wait for no others, and may be sent although the Lease has run out."""
    warnings: dict[str, None] = field(default_factory=dict)

    @property
    def config(self) -> ClusterConfig:
        return self.cluster.config

    def scrub(self, text: str, public: Collection[str]) -> str:
        return self.redactor.scrub(text, public)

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
        data = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        if data and content_type.endswith("+yaml"):
            data = _fit_for_yaml(data)
        headers = [("Accept", accept), ("Content-Type", content_type)]
        failures, renewed, started = 0, False, time.monotonic()
        while True:
            credential = await self.cluster.credentials.get(cannot_wait=self.keeps_lease)
            answer, retry_after = await self._attempt(method, path, url, data, headers, credential)
            if not isinstance(answer, KeyhaulError):
                return answer
            status = answer.status if isinstance(answer, ApiError) else None
            if status == 401 and self.cluster.credentials.renewable and not renewed:
                self.cluster.credentials.refused(credential)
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
            if method == "POST" and status != 429 and "dryRun" not in url.query:
                await self._check_not_created(path, body, answer)

    async def _check_not_created(self, path: str, body: Any, failure: KeyhaulError) -> None:
        """Raises unless a create may be sent again. The server may have stored it, whatever it answered."""
        name = dig(body, "metadata", "name")
        if not name:
            if dig(body, "metadata", "generateName"):
                raise failure  # nothing could find it, and each attempt would make another
            return  # a review, which stores nothing
        try:
            await self.request("GET", f"{path}/{quote(name, safe='')}")
        except ApiError as error:
            if error.status in (403, 404):  # with no right to look, its name still keeps it from doubling
                return
            raise
        conflict = {"reason": "AlreadyExists", "message": f'"{name}" already exists'}
        raise api_error(409, msgspec.json.encode(conflict), str)

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, query: Mapping[str, str], headers: Headers, data: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A watch, or another program's request as it is. The caller has its own deadline and retries."""
        url = URL(self.config.server + path, encoded=True).with_query(query)
        credential = await self.cluster.credentials.get()
        is_endless = query.get("watch") in ("true", "1") or query.get("follow") == "true"
        async with (
            nullcontext() if is_endless else self.cluster.slots.one_for(method, path),
            self._send(method, url, data or None, headers, credential, None) as response,
        ):
            if response.status == 401:
                self.cluster.credentials.refused(credential)
            yield response

    def _send(
        self,
        method: str,
        url: URL,
        data: bytes | None,
        headers: Headers,
        credential: Credential,
        seconds: float | None,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        # A process that was frozen wakes with writes at hand, before any timer has told it of the loss.
        is_late = asyncio.get_running_loop().time() >= self.cluster.writable_until
        if is_late and method != "GET" and not self.keeps_lease:
            raise UnavailableError("not sent, because this process no longer holds the Lease")
        login = credential.headers
        if self.user:
            login = [each for each in login if not each[0].startswith("Impersonate-")]
            login.append(("Impersonate-User", self.user))
        timeout = aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS)
        return self.cluster.send(method, url, data, headers + login, credential, timeout)

    async def _attempt(
        self,
        method: str,
        path: str,
        url: URL,
        data: bytes | None,
        headers: Headers,
        credential: Credential,
    ) -> tuple[Object | KeyhaulError, float | None]:
        try:
            async with nullcontext() if self.keeps_lease else self.cluster.slots.one_for(method, path):
                sent = time.monotonic()
                async with self._send(method, url, data, headers, credential, REQUEST_SECONDS) as response:
                    payload = await response.read()
        except self.cluster.network_errors as error:
            return self._unreachable(error), None
        if date := response.headers.get("Date"):
            self.cluster.clock.note(date, sent)

        def scrub(text: str) -> str:
            if method == "GET" and response.status == 404:
                return text  # it is common, holds only what the address did, and scrubbing is slow to start
            keys = re.findall(r'"(\w+)":', data.decode(errors="replace")) if data else ()
            return self.redactor.scrub(text, url.parts, keys)

        for warning in response.headers.getall("Warning", ()):
            self.warnings[scrub(warning.partition('"')[2].removesuffix('"').replace('\\"', '"'))] = None
        if response.status >= 300:
            wait = response.headers.get("Retry-After", "")
            refusal = api_error(response.status, payload, scrub, self.user)
            return refusal, max(float(wait), 0.1) if wait.isdecimal() else None
        try:
            return msgspec.json.decode(payload, type=dict), None
        except msgspec.DecodeError:
            where = "its address" if self.config.is_secret else self.config.server
            return SetupError(f"{where} does not answer as a Kubernetes API server does"), None

    def _unreachable(self, error: Exception) -> KeyhaulError:
        if self.config.is_secret:
            return _unreachable_unnamed(error)
        message = f"cannot reach the API server at {self.config.server}"
        if isinstance(error, aiohttp.ClientSSLError):
            where = "the pod's service account" if self.config.is_of_this_pod else "the kubeconfig"
            return SetupError(
                message, details=[why_unreachable(error)], hint=f"check the certificates in {where}"
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            detail = f"the proxy answered {error.status} {error.message}"  # str() would show its password
        elif isinstance(error, aiohttp.InvalidURL):
            return SetupError(message, details=["the address of the server or of the proxy is not valid"])
        else:
            detail = why_unreachable(error)
            if isinstance(error, aiohttp.ClientProxyConnectionError):
                detail = f"its proxy: {detail}"
        hint = "check the network, and the server that the kubeconfig's context names"
        if self.config.is_of_this_pod:
            hint = "check the network, and that no NetworkPolicy keeps this pod from the API server"
        return UnavailableError(message, details=[detail], hint=hint)


def _fit_for_yaml(data: bytes) -> bytes:
    """JSON may hold these characters as they are. YAML refuses them, or folds them as line breaks."""
    if data.isascii() and b"\x7f" not in data:
        return data
    return _NOT_IN_YAML.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)


def _unreachable_unnamed(error: Exception) -> KeyhaulError:
    message, details = "cannot reach the API server", [why_unreachable(error)]
    if isinstance(error, aiohttp.ClientSSLError):
        return SetupError(message, details=details, hint="check the certificates in its Secret")
    return UnavailableError(message, details=details, hint="check the network, and the address in its Secret")
