"""The Lease that admits one writer for each sync."""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import LEASES, NAMESPACES
from keyhaul.model import Object, dig
from keyhaul.state.settings import SyncName

DURATION_SECONDS = 15
# A holder that cannot renew stops writing well before anyone else may start.
GIVE_UP_SECONDS = 10.0
RENEW_SECONDS = 2.0
_POLL_SECONDS = 0.5
_RELEASE_SECONDS = 3
_AGENT = "agent_"

Onlooker = Callable[[Object | None, bool], Awaitable[None]]
"""Takes the Lease, and whether another holds it."""


@asynccontextmanager
async def sole_writer(
    client: Client, name: SyncName, patience: float, agent: Onlooker | None = None
) -> AsyncIterator[None]:
    """If the Lease is lost, the block is cancelled and an UnavailableError takes its place.

    An `agent` is shown the Lease each time that it is read, since requests for it are written there.
    """
    lease = _Lease(client.for_lease(), name, agent)
    await lease.acquire(patience)
    try:
        async with asyncio.timeout_at(client.cluster.writable_until) as deadline:
            renewing = asyncio.create_task(lease.keep(deadline))
            try:
                yield
            finally:
                renewing.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
        raise UnavailableError(
            f"lost the Lease of the sync {name}, and stopped",
            hint="run again; what was begun is in the inventory",
        ) from None
    finally:
        await lease.release()


def is_agent(holder: str | None) -> bool:
    return bool(holder and holder.startswith(_AGENT))


def current_holder(lease: Object | None, now: float) -> str | None:
    renewed = dig(lease, "spec", "renewTime")
    duration = dig(lease, "spec", "leaseDurationSeconds") or DURATION_SECONDS
    if not renewed or datetime.fromisoformat(renewed).timestamp() + duration < now:
        return None
    return dig(lease, "spec", "holderIdentity") or None


class _Lease:
    def __init__(self, client: Client, name: SyncName, agent: Onlooker | None) -> None:
        self._client, self._cluster = client, client.cluster
        self._agent = agent
        self._name = name
        self._identity = f"{_AGENT * bool(agent)}{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}"

    async def acquire(self, patience: float) -> None:
        started = unchanged_since = time.monotonic()
        seen = None
        with doing(f"taking the Lease of the sync {self._name}") as activity:
            while True:
                lease = await self._read()
                if lease != seen:
                    seen, unchanged_since = lease, time.monotonic()
                holder = current_holder(lease, self._cluster.server_time())
                # The second test frees a Lease whose holder's clock ran ahead.
                is_free = (
                    holder in (None, self._identity) or time.monotonic() - unchanged_since > DURATION_SECONDS
                )
                if self._agent:
                    await self._agent(lease, not is_free)
                elif is_agent(holder) and not is_free and time.monotonic() - started > DURATION_SECONDS:
                    raise UnavailableError(
                        f"{holder} runs the sync {self._name}", hint="`keyhaul trigger` asks it for a pass"
                    )
                if is_free and await self._write(lease, self._identity):
                    return
                activity.description = f"waiting for {holder}, which holds the Lease of the sync {self._name}"
                if time.monotonic() - started > patience:
                    raise UnavailableError(
                        f"{holder} is already running the sync {self._name}",
                        hint="let it finish, raise --timeout, or use another --name for other objects",
                    )
                await asyncio.sleep(_POLL_SECONDS)

    async def keep(self, deadline: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            with suppress(KeyhaulError, TimeoutError):
                async with asyncio.timeout(2 * RENEW_SECONDS):
                    lease = await self._read()
                    if dig(lease, "spec", "holderIdentity") != self._identity:
                        self._cluster.writable_until = 0
                    else:
                        await self._write(lease, self._identity)
                        if self._agent:
                            await self._agent(lease, False)
            if not deadline.expired():
                deadline.reschedule(self._cluster.writable_until)

    async def release(self) -> None:
        with suppress(KeyhaulError, TimeoutError):  # it expires by itself
            async with asyncio.timeout(_RELEASE_SECONDS):
                while dig(lease := await self._read(), "spec", "holderIdentity") == self._identity:
                    if await self._write(lease, None):
                        return

    async def _read(self) -> Object | None:
        return await self._client.get(LEASES, self._name.state_namespace, self._name.object_name)

    async def _write(self, lease: Object | None, holder: str | None) -> bool:
        """False if someone else wrote first."""
        sent = asyncio.get_running_loop().time()
        now = datetime.fromtimestamp(self._cluster.server_time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        try:
            await (self._client.replace(LEASES, {**lease, "spec": spec}) if lease else self._create(spec))
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        self._cluster.writable_until = sent + GIVE_UP_SECONDS if holder else 0
        return True

    async def _create(self, spec: Object) -> None:
        namespace = self._name.state_namespace
        lease = {"metadata": {"name": self._name.object_name, "namespace": namespace}, "spec": spec}
        try:
            await self._client.create(LEASES, lease)
        except ApiError as error:
            if error.missing_kind != "namespaces":
                raise
            await self._client.create(NAMESPACES, {"metadata": {"name": namespace}})
            await self._client.create(LEASES, lease)
