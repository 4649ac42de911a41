"""Takes word of a push, at /webhook or at a Receiver's path. No payload can name what is fetched."""

import asyncio
import codecs
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

from keyhaul.agent import log
from keyhaul.agent.alerts.receivers import Receivers
from keyhaul.agent.metrics import Metrics
from keyhaul.agent.web.senders import PROOFS, is_proven, is_push
from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId
from keyhaul.programs.threads import in_thread
from keyhaul.source.mounted import read_mounted

BODY_BYTES = 5 * 2**20
READ_SECONDS = 10.0
READS_AT_ONCE = 16
BURST = 20
PER_SECOND = 2.0
_SECRET_BYTES = 4096
_FILTERS_AT_ONCE = 2


class Receiving(NamedTuple):
    receivers: Receivers
    on_wanted: Callable[[Collection[ObjectId]], None]


class _RefusedError(Exception):
    def __init__(self, status: int, result: str, text: str) -> None:
        self.status, self.result, self.text = status, result, text


class _Allowance:
    """A token bucket."""

    def __init__(self) -> None:
        self._left, self._counted_at = float(BURST), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._counted_at = min(BURST, self._left + (now - self._counted_at) * PER_SECOND), now
        is_allowed = self._left >= 1
        self._left -= is_allowed
        return is_allowed


class Webhooks:
    def __init__(
        self,
        secret_file: Path | None,
        metrics: Metrics,
        on_push: Callable[[], None],
        receiving: Receiving | None = None,
    ) -> None:
        self._secret_file, self._metrics, self._on_push = secret_file, metrics, on_push
        # Apart, so that strangers cannot use up what the Git host needs.
        self._pushes, self._refusals = _Allowance(), _Allowance()
        self._reading: list[asyncio.Timeout] = []
        self._wanted_later: set[ObjectId] = set()
        self._deferred: asyncio.TimerHandle | None = None
        self._receiving, self._filtering = receiving, asyncio.Semaphore(_FILTERS_AT_ONCE)

    async def handle(self, request: web.Request) -> web.Response:
        try:
            take = self._receive if "digest" in request.match_info else self._take
            status, result, text = await take(request)
        except _RefusedError as refusal:
            status, result, text = refusal.status, refusal.result, refusal.text
            if self._refusals.take():
                log.warning("webhook refused", reason=text, sender=request.remote)
            else:
                status, result, text = 429, "throttled", "too many refused requests"
        self._metrics.webhooks.labels(result).inc()
        response = web.Response(status=status, text=text + "\n")
        if status == 429:
            response.headers["Retry-After"] = "1"
        if status >= 400:
            response.force_close()
        return response

    def close(self) -> None:
        if self._deferred:
            self._deferred.cancel()

    async def _take(self, request: web.Request) -> tuple[int, str, str]:
        secret = self._secret()
        if not any(name in request.headers for name in PROOFS):
            raise _RefusedError(401, "unauthorized", f"no proof of the secret in any of {', '.join(PROOFS)}")
        if not is_proven(request.headers, secret, await self._body(request)):
            raise _RefusedError(401, "unauthorized", "the signature or token does not match the secret")
        if not is_push(request.headers):
            return 200, "ignored", "not a push; nothing was started"
        return 202, *self._start(self._on_push)

    async def _receive(self, request: web.Request) -> tuple[int, str, str]:
        """With the statuses that Flux answers."""
        try:
            hook = self._receiving and await self._receiving.receivers.find(request.match_info["digest"])
        except KeyhaulError as error:
            raise _RefusedError(503, "disabled", error.message) from None
        if not (hook and self._receiving):
            raise _RefusedError(404, "unauthorized", "no Receiver has this path")
        name, headers = hook.declared.id, request.headers
        if not hook.is_usable:
            raise _RefusedError(503, "disabled", f"{name} is suspended or broken; see the warnings")
        if not hook.is_proven(headers, body := await self._body(request)):
            raise _RefusedError(400, "unauthorized", f"the signature or token does not match that of {name}")
        if not hook.wants(headers):
            raise _RefusedError(400, "ignored", f"the event is not among those of {name}")
        try:
            async with asyncio.timeout(READ_SECONDS), self._filtering:
                wanted = await in_thread(partial(hook.targets, headers, body))
        except TimeoutError:
            raise _RefusedError(503, "throttled", f"the filter of {name} took too long") from None
        except KeyhaulError as error:
            raise _RefusedError(400, "incomplete", f"{name}: {error.message}") from None
        if not wanted:
            return 200, "ignored", "no resource matches; nothing was started"
        result, text = self._start(partial(self._receiving.on_wanted, wanted))
        if result == "deferred":  # a fetch scans no image
            self._wanted_later.update(wanted)
        return 200, result, text

    def _start(self, fetch: Callable[[], None]) -> tuple[str, str]:
        if self._pushes.take():
            fetch()
            return "accepted", "fetching"
        # Git hosts do not send a refused webhook again, and GitLab disables one that fails often.
        self._deferred = self._deferred or asyncio.get_running_loop().call_later(1 / PER_SECOND, self._resume)
        return "deferred", "too many pushes; they will share one fetch"

    def _resume(self) -> None:
        self._deferred, wanted, self._wanted_later = None, self._wanted_later, set()
        self._on_push()
        if wanted and self._receiving:
            self._receiving.on_wanted(wanted)

    def _secret(self) -> bytes:
        if not self._secret_file:
            raise _RefusedError(403, "disabled", "webhooks are off; give the agent --webhook-secret-file")
        try:
            content = read_mounted(self._secret_file)
        except KeyhaulError:
            raise _RefusedError(503, "disabled", "--webhook-secret-file cannot be read") from None
        if len(content) > _SECRET_BYTES:
            raise _RefusedError(503, "disabled", f"--webhook-secret-file is over {_SECRET_BYTES} bytes")
        if not (secret := content.removeprefix(codecs.BOM_UTF8).strip()):
            raise _RefusedError(503, "disabled", "--webhook-secret-file is empty")
        return secret

    async def _body(self, request: web.Request) -> bytes:
        too_large = _RefusedError(413, "too-large", f"the body is over {BODY_BYTES // 2**20} MiB")
        if (request.content_length or 0) > BODY_BYTES:
            raise too_large
        deadline = asyncio.timeout(READ_SECONDS)
        try:
            async with deadline:
                self._admit(deadline)
                return await request.clone(client_max_size=BODY_BYTES).read()
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except TimeoutError:
            raise _RefusedError(408, "incomplete", "the body came too slowly") from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise _RefusedError(400, "incomplete", "the body is cut short or malformed") from None
        finally:
            if deadline in self._reading:
                self._reading.remove(deadline)

    def _admit(self, deadline: asyncio.Timeout) -> None:
        """Bounds memory. The oldest read gives way, so that stalled senders cannot keep others out."""
        self._reading.append(deadline)
        if len(self._reading) > READS_AT_ONCE and not (oldest := self._reading.pop(0)).expired():
            oldest.reschedule(0)
