"""The agent's life: serve, wait for the Lease, lead, and stop cleanly."""

import asyncio
import math
import os
import signal
import time
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from typing import Literal

from keyhaul.agent import log
from keyhaul.agent.alerts.receivers import Receivers
from keyhaul.agent.leader import Leader
from keyhaul.agent.login import Logins
from keyhaul.agent.memory import use_one_heap
from keyhaul.agent.pulse import Doubt
from keyhaul.agent.renderer import Renderer
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.sinks import Sinks
from keyhaul.agent.standby import Standby
from keyhaul.agent.web.facts import Facts
from keyhaul.agent.web.server import serving
from keyhaul.agent.web.webhooks import Receiving
from keyhaul.engine.queue import retry_seconds
from keyhaul.engine.verifier import refuse_unused_keys
from keyhaul.errors import KeyhaulError, as_reportable
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import load_config
from keyhaul.model import Object, ObjectId
from keyhaul.programs.process import kill_all
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.state.lease import sole_writer
from keyhaul.state.requests import pending_request, request_sync
from keyhaul.state.store import Store
from keyhaul.state.unit_requests import pending_unit_requests

# Kubernetes waits 30 s for a pod to stop.
GRACE_SECONDS = 15.0
_UNWIND_SECONDS = 5.0
_PROBE_SECONDS = 3.0
_LONGEST_PAUSE = 10.0


def run_agent(settings: AgentSettings) -> None:
    """Returns after SIGTERM or Ctrl-C. Only a wrong setting raises."""
    use_one_heap()
    log.configure(settings)
    if settings.ignored_flags:
        log.warning("these flags of fluxd have no effect", flags=" ".join(settings.ignored_flags))
    refuse_unused_keys(settings.signatures)
    load_config(settings.kubeconfig, settings.context)
    with Keyring(settings.keys, attempt_seconds=settings.key_seconds) as keyring:
        agent = _Agent(settings, keyring)
        try:
            asyncio.run(agent.run())
        finally:
            kill_all()
        _end_render(agent.renderer)


def _end_render(renderer: Renderer) -> None:
    """Python would wait for an abandoned render, which goes on to start its other programs."""
    deadline = time.monotonic() + _UNWIND_SECONDS
    while renderer.is_rendering:
        kill_all()  # its threads then unwind, and remove what they staged
        if time.monotonic() > deadline:
            os._exit(0)
        time.sleep(0.02)


class _Agent:
    def __init__(self, settings: AgentSettings, keyring: Keyring) -> None:
        self._settings, self.renderer, self._logins = settings, Renderer(settings, keyring), Logins(settings)
        self._sinks = Sinks(settings)
        self._status = self._sinks.status
        self._leader: Leader | None = None
        self._standby: Standby | None = None
        self._has_push = False
        self._request = self._failures = 0
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        for ending in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(ending, self._stopping.set)
        async with serving(
            self._settings.web,
            self._status,
            self._look,
            self._sinks.metrics,
            self._on_push,
            lambda: self._logins.public_key,
            Receiving(Receivers(self._sinks.alerts, self._settings.sync), self._on_receiver),
        ):
            working = asyncio.create_task(self._work())
            working.add_done_callback(lambda _: self._stopping.set())
            await self._stopping.wait()
            log.info("stopping")
            if self._leader:
                self._leader.stop()
                await asyncio.wait([working], timeout=GRACE_SECONDS)
            working.cancel()  # what an abandoned pass began is in the inventory
            with suppress(asyncio.CancelledError):
                await working
            await self._sinks.close()

    async def _look(self) -> Facts:
        status = self._status
        if self._standby and status.role == "standby":
            await self._standby.refresh()
        if self._standby and status.role == "standby":
            return Facts.of_the_leader(status, self._standby)
        if self._leader:
            doubts = self._leader.pulse.doubts(status.revision, self.renderer.polls)
            return Facts.own(status, self._sinks.history, doubts)
        # It has just lost the cluster, and has yet to say why.
        return Facts.own(status, self._sinks.history, [Doubt("cluster")])

    async def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                async with connect(load_config(self._settings.kubeconfig, self._settings.context)) as client:
                    self._sinks.alerts.client = client
                    self._standby = Standby(client, self._settings.sync.name)
                    try:
                        await self._take_turn(client)
                    finally:
                        self._sinks.alerts.client = None
                        self._end_standby()
            except Exception as caught:  # a bug must not end the agent
                error = as_reportable(caught)
                self._failures += 1
                self._set_role("starting")
                self._sinks.cannot_lead(error, is_passing=self._failures == 1 and await self._is_reachable())
                await asyncio.sleep(min(retry_seconds(self._failures), _LONGEST_PAUSE))

    async def _is_reachable(self) -> bool:
        with suppress(KeyhaulError, TimeoutError):
            config = load_config(self._settings.kubeconfig, self._settings.context)
            async with connect(config) as client, asyncio.timeout(_PROBE_SECONDS):
                await client.transport.request("GET", "/api")
                return True
        return False

    async def _take_turn(self, client: Client) -> None:
        settings = self._settings

        async def on_lease(lease: Object | None, is_taken: bool) -> None:
            self._failures, self._request = 0, pending_request(lease)
            if self._leader:
                self._leader.on_request(self._request)
                self._leader.on_unit_requests(pending_unit_requests(lease))
            if not is_taken:
                return
            if self._standby:
                self._standby.saw(lease)
            self._set_role("standby")
            stored = await Store(client, settings.sync.name).load() if self._sinks.has_told_outage else None
            self._sinks.another_leads(is_synced=bool(stored and stored.latest and not stored.latest.errors))
            if self._has_push:  # a Service may send a webhook to either replica
                self._has_push = False  # first, so that one which arrives meanwhile is passed on too
                try:
                    await request_sync(client, settings.sync.name)
                except Exception:
                    self._has_push = True
                    raise

        async with AsyncExitStack() as stack:
            if not settings.sync.dry_run:
                await stack.enter_async_context(
                    sole_writer(client, settings.sync.name, math.inf, agent=on_lease)
                )
            self._end_standby()
            self._leader = Leader(settings, client, self._logins, self.renderer, self._sinks)
            self._has_push = False
            self._set_role("leader")
            try:
                await self._leader.run(self._request)
            finally:
                self._leader = self._status.next_pass_at = None

    def _end_standby(self) -> None:
        if self._standby:
            self._standby.close()
        self._standby = None

    def _set_role(self, role: Literal["starting", "standby", "leader"]) -> None:
        if role != self._status.role:
            log.info("role changed", role=role)
        self._status.role = role

    def _on_receiver(self, wanted: Collection[ObjectId]) -> None:
        if self._leader:
            self._leader.on_receiver(wanted)
        else:
            self._has_push = True

    def _on_push(self) -> None:
        if self._leader:
            self._leader.on_push()
        else:
            self._has_push = True
