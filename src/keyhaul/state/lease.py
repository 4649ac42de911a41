"""The Lease that admits one writer for each sync.

It is taken and released on the main event loop, and renewed by a thread with a loop and a connection of its
own, so that no work of the holder can delay that. Each renewal moves on `Cluster.writable_until`, the fence
that every write is checked against. The thread renews only for a main loop that still answers.
"""

import asyncio
import os
import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.cluster import Cluster
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import LEASES, NAMESPACES
from keyhaul.kube.transport import Transport
from keyhaul.model import Object, dig
from keyhaul.programs.priority import putting_first
from keyhaul.programs.threads import in_background
from keyhaul.redact import Redactor
from keyhaul.state.owners import HubOwnsError
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store
from keyhaul.waiting import is_set_within

DURATION_SECONDS = 15
# A holder that cannot renew stops writing well before anyone else may start.
GIVE_UP_SECONDS = 10.0
RENEW_SECONDS = 2.0
WEDGED_SECONDS = 60.0
"""A main loop that has not run for so long is given up. The chart's liveness probe allows as much."""
_SKEW_SECONDS = 600
"""No two API servers are further apart, so a Lease that ran out so long ago is taken at once."""
_ATTEMPT_SECONDS = 5.0
_LATE_SECONDS = 0.5
_POLL_SECONDS = 0.5
_RELEASE_SECONDS = 3
_AGENT = "agent_"
_SPOKE = "keyhaul.dev/spoke"

Onlooker = Callable[[Object | None, bool], Awaitable[None]]
"""Takes the Lease, and whether another holds it."""


@asynccontextmanager
async def sole_writer(
    client: Client, name: SyncName, patience: float, agent: Onlooker | None = None, spoke: str = ""
) -> AsyncIterator[None]:
    """If the Lease is lost, the block is cancelled and an UnavailableError takes its place.

    An `agent` is shown the Lease each time that it is read, since requests for it are written there.
    `spoke` is the name by which a hub knows this cluster.
    """
    identity = f"{_AGENT * bool(agent)}{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}"
    clock = asyncio.get_running_loop().time
    lease = _Lease(client.for_lease(), name, identity, clock, spoke)
    await lease.acquire(patience, agent)
    client.cluster.writable_until = lease.held_until

    def is_late() -> bool:
        return 0 < client.cluster.writable_until - clock() < GIVE_UP_SECONDS - RENEW_SECONDS - _LATE_SECONDS

    try:
        with putting_first(is_late):
            async with asyncio.timeout(None) as deadline, _Renewal(client.cluster, lease, deadline, agent):
                yield
    except TimeoutError:
        if not deadline.expired():
            raise
        raise UnavailableError(
            f"lost the Lease of the sync {name}, and stopped",
            hint="what was begun is in the inventory, and the next sync goes on from there",
        ) from None
    finally:
        client.cluster.writable_until = 0
        await lease.release()


def is_agent(holder: str | None) -> bool:
    return bool(holder and holder.startswith(_AGENT))


def current_holder(lease: Object | None, now: float) -> str | None:
    renewed = dig(lease, "spec", "renewTime")
    duration = dig(lease, "spec", "leaseDurationSeconds") or DURATION_SECONDS
    if not renewed or datetime.fromisoformat(renewed).timestamp() + duration < now:
        return None
    return dig(lease, "spec", "holderIdentity") or None


class _Renewal:
    """Keeps the Lease for the length of a block, and ends the block by its deadline if that fails."""

    def __init__(
        self, cluster: Cluster, lease: "_Lease", deadline: asyncio.Timeout, agent: Onlooker | None
    ) -> None:
        self._cluster, self._lease, self._deadline, self._agent = cluster, lease, deadline, agent
        self._main = asyncio.get_running_loop()
        self._answered_at = self._main.time()
        self._latest = lease.latest
        self._connected, self._renewed = asyncio.Event(), asyncio.Event()
        self._lock = threading.Lock()
        self._is_over = False
        self._stop_thread: Callable[[], object] = lambda: None

    async def __aenter__(self) -> None:
        self._timer = self._main.call_at(self._cluster.writable_until, self._check_fence)
        self._showing = asyncio.create_task(self._show_renewals())
        self._showing.add_done_callback(lambda _: self._lose())
        self._thread = in_background(lambda: asyncio.run(self._renew_until_stopped()))
        try:  # connecting takes many turns at the GIL, so it comes before the work that competes for them
            await is_set_within(self._connected, RENEW_SECONDS)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._stop()
        for each in (self._showing, self._thread):
            if each.done() and not each.cancelled() and (bug := each.exception()):
                raise bug
        self._showing.cancel()

    def _stop(self) -> None:
        self._timer.cancel()
        with self._lock:  # a renewal that is under way must not open the fence again
            self._is_over = True
            self._stop_thread()
            self._stop_thread = lambda: None

    def _lose(self) -> None:
        if not self._is_over:
            self._stop()
            self._cluster.writable_until = 0
            self._deadline.reschedule(self._main.time())

    def _check_fence(self) -> None:
        """A timer that fires after a long step looks first, since the thread has renewed meanwhile."""
        self._timer.cancel()
        self._answered_at = self._main.time()
        if self._answered_at >= self._cluster.writable_until:
            self._lose()
        elif not self._is_over:
            self._timer = self._main.call_at(self._cluster.writable_until, self._check_fence)

    async def _show_renewals(self) -> None:
        while True:
            await self._renewed.wait()
            self._renewed.clear()
            if self._agent:
                with suppress(KeyhaulError, TimeoutError):
                    async with asyncio.timeout(_ATTEMPT_SECONDS):
                        await self._agent(self._latest, False)

    # The rest runs in the thread.

    async def _renew_until_stopped(self) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        with self._lock:
            if self._is_over:
                return
            self._stop_thread = lambda: loop.call_soon_threadsafe(task.cancel)
        session = Cluster(self._cluster.config, beside=self._cluster)
        try:
            with suppress(asyncio.CancelledError):
                await self._renew(self._lease.through(Client(Transport(session, Redactor())).for_lease()))
        finally:
            with self._lock:
                self._stop_thread = lambda: None
            await session.close()

    async def _renew(self, lease: "_Lease") -> None:
        with suppress(KeyhaulError, TimeoutError):
            async with asyncio.timeout(RENEW_SECONDS):
                await lease.read()
        with self._lock:
            if not self._is_over:
                self._main.call_soon_threadsafe(self._connected.set)
        while lease.held_until:
            sent = lease.held_until - GIVE_UP_SECONDS
            await asyncio.sleep(max(sent + RENEW_SECONDS - self._main.time(), RENEW_SECONDS / 4))
            if self._main.time() - self._answered_at > WEDGED_SECONDS:
                continue
            with suppress(KeyhaulError, TimeoutError):
                async with asyncio.timeout(_ATTEMPT_SECONDS):
                    await lease.renew()
                self._publish(lease)

    def _publish(self, lease: "_Lease") -> None:
        with self._lock:
            if not self._is_over:
                self._cluster.writable_until, self._latest = lease.held_until, lease.latest
                self._main.call_soon_threadsafe(self._check_fence)
                if lease.held_until:
                    self._main.call_soon_threadsafe(self._renewed.set)


class _Lease:
    def __init__(
        self, client: Client, name: SyncName, identity: str, clock: Callable[[], float], spoke: str
    ) -> None:
        self._client, self._cluster, self._spoke = client, client.cluster, spoke
        self._name, self._identity, self._clock = name, identity, clock
        self.latest: Object | None = None
        """As it was last written."""
        self.held_until = 0.0

    def through(self, client: Client) -> "_Lease":
        other = _Lease(client, self._name, self._identity, self._clock, self._spoke)
        other.latest, other.held_until = self.latest, self.held_until
        return other

    async def acquire(self, patience: float, agent: Onlooker | None) -> None:
        started = unchanged_since = time.monotonic()
        seen, is_renewed = None, False
        with doing(f"taking the Lease of the sync {self._name}") as activity:
            while True:
                asked, lease = time.monotonic(), await self.read()
                if (spec := dig(lease, "spec")) != seen:
                    is_renewed, seen, unchanged_since = seen is not None, spec, time.monotonic()
                now = self._cluster.server_time()
                holder = current_holder(lease, now - _SKEW_SECONDS)
                # API servers' clocks may differ, so only our own can show that the holder has stopped.
                is_dated = not current_holder(lease, now)
                silence = GIVE_UP_SECONDS + RENEW_SECONDS if is_dated else DURATION_SECONDS
                is_free = holder in (None, self._identity) or asked - unchanged_since > silence
                is_alive = is_renewed or not is_dated
                await self._refuse_if_a_hubs(lease, is_held=is_alive and not is_free)
                if agent:
                    await agent(lease, not is_free)
                elif is_agent(holder) and is_alive and not is_free and asked - started > DURATION_SECONDS:
                    raise UnavailableError(
                        f"{holder} runs the sync {self._name}", hint="`keyhaul trigger` asks it for a pass"
                    )
                if is_free and await self._write(lease, self._identity):
                    return
                activity.description = f"waiting for {holder}, which holds the Lease of the sync {self._name}"
                if (is_alive or is_free) and time.monotonic() - started > patience:
                    raise UnavailableError(
                        f"{holder} is already running the sync {self._name}",
                        hint="let it finish, raise --timeout, or use another --name for other objects",
                    )
                await asyncio.sleep(_POLL_SECONDS)

    async def _refuse_if_a_hubs(self, lease: Object | None, *, is_held: bool) -> None:
        """Before it is taken. Otherwise a cluster's own agent would lock the hub out at its next restart."""
        marked = dig(lease, "metadata", "annotations", _SPOKE)
        if not marked or marked == self._spoke:
            return
        stored = None if is_held or self._spoke else await Store(self._client, self._name).load()
        if is_held or (stored and stored.spoke and stored.entries):
            raise HubOwnsError(self._name, str(marked))

    async def renew(self) -> None:
        """One request, unless someone has written to the Lease, as `trigger` does."""
        lease = self.latest
        while not await self._write(lease, self._identity):
            lease = await self.read()
            if dig(lease, "spec", "holderIdentity") != self._identity:
                self.held_until = 0
                return

    async def release(self) -> None:
        with suppress(KeyhaulError, TimeoutError):  # it expires by itself
            async with asyncio.timeout(_RELEASE_SECONDS):
                while dig(lease := await self.read(), "spec", "holderIdentity") == self._identity:
                    if await self._write(lease, None):
                        return

    async def read(self) -> Object | None:
        return await self._client.get(LEASES, self._name.state_namespace, self._name.object_name)

    async def _write(self, lease: Object | None, holder: str | None) -> bool:
        """False if someone else wrote first."""
        sent = self._clock()
        now = datetime.fromtimestamp(self._cluster.server_time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        try:
            if lease:
                self.latest = await self._client.replace(LEASES, self._marked({**lease, "spec": spec}))
            else:
                self.latest = await self._create(spec)
        except ApiError as error:
            if error.status != 409 and not (lease and error.status == 404):
                raise
            return False
        self.held_until = sent + GIVE_UP_SECONDS if holder else 0
        return True

    def _marked(self, lease: Object) -> Object:
        marks = {
            key: each for key, each in (lease["metadata"].get("annotations") or {}).items() if key != _SPOKE
        }
        marks |= {_SPOKE: self._spoke} if self._spoke else {}
        return {**lease, "metadata": {**lease["metadata"], "annotations": marks}}

    async def _create(self, spec: Object) -> Object:
        namespace = self._name.state_namespace
        lease = self._marked(
            {"metadata": {"name": self._name.object_name, "namespace": namespace}, "spec": spec}
        )
        try:
            return await self._client.create(LEASES, lease)
        except ApiError as error:
            if error.missing_kind != "namespaces":
                raise
            await self._client.create(NAMESPACES, {"metadata": {"name": namespace}})
            return await self._client.create(LEASES, lease)
