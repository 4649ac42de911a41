"""Starts each unit and release when what it depends on is ready. Independent ones run side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.release import V2_GROUP
from keyhaul.dialects.kinds import KUSTOMIZATION
from keyhaul.errors import InterruptedWaitError, KeyhaulError, NotReadyError
from keyhaul.health.readiness import unready
from keyhaul.health.wait import wait_for_checks
from keyhaul.kube.client import Client
from keyhaul.model import ObjectId, dig
from keyhaul.problems import storable
from keyhaul.state.report import UnitResult, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Graph, Node

Verdict = tuple[UnitState, str | None]


class _BlockedError(NotReadyError):
    pass


class Schedule:
    def __init__(
        self,
        client: Client,
        graph: Graph,
        view: ClusterView,
        recorder: Recorder,
        synced_before: Collection[str],
        delegated: Collection[ObjectId],
        settings: SyncSettings,
    ) -> None:
        """`delegated` are the HelmReleases that this pass hands to a controller."""
        self.graph = graph
        self._client, self._view, self._recorder = client, view, recorder
        self._synced_before, self._delegated, self._settings = synced_before, delegated, settings
        loop = asyncio.get_running_loop()
        self._gates: dict[str, asyncio.Future[bool]] = {name: loop.create_future() for name in graph.nodes}
        self._verdicts: dict[str, asyncio.Future[Verdict]] = {
            name: loop.create_future() for name in graph.nodes
        }

    async def run(self, work: Callable[[Node], Awaitable[Verdict]]) -> None:
        tasks = [asyncio.create_task(self._run(node, work)) for node in self.graph.nodes.values()]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def let_start(self, child: Node, is_allowed: bool = True) -> None:
        if not self._gates[child.name].done():
            self._gates[child.name].set_result(is_allowed)

    async def state_of(self, name: str) -> UnitState:
        with self._view.idle():
            return (await asyncio.shield(self._verdicts[name]))[0]

    async def _run(self, node: Node, work: Callable[[Node], Awaitable[Verdict]]) -> None:
        with self._view.busy():
            try:
                verdict = await self._obstacle(node) or await work(node)
            except KeyhaulError as error:
                self._recorder.error(node.blame(error))
                verdict = (
                    UnitState.BLOCKED if isinstance(error, _BlockedError) else UnitState.FAILED,
                    error.message,
                )
            for child in self.graph.children.get(node.name, ()):
                # As under Flux, suspending a unit does not stop those that it has already made.
                carries_on = child.is_release or child.name in self._synced_before
                self.let_start(child, verdict[0] is UnitState.PAUSED and carries_on)
            self._verdicts[node.name].set_result(verdict)
            self._recorder.units[node.name] = UnitResult(
                name=storable(node.name),
                parent=node.parent and storable(node.parent),
                state=verdict[0],
                reason=verdict[1] and storable(verdict[1]),
                depends_on=tuple(storable(str(each)) for each in node.depends_on),
            )

    async def _obstacle(self, node: Node) -> Verdict | None:
        if node.unit.errors and not node.is_release:  # a release reports its own, unless it is paused
            return UnitState.FAILED, "it did not render"
        if node.name in self.graph.cycles:
            raise self.graph.cycles[node.name]
        with self._view.idle():
            may_start = node.parent is None or await asyncio.shield(self._gates[node.name])
        if not may_start:
            return UnitState.BLOCKED, f"{node.parent} did not get as far as this"
        if node.unit.policy.paused:
            return None
        for needed in node.depends_on:
            if not await self._is_ready(node, needed):
                raise _BlockedError(f"it depends on {needed}, which is not ready")
        return None

    async def _is_ready(self, node: Node, needed: ObjectId) -> bool:
        name = str(needed)
        if (other := self.graph.nodes.get(name)) and other.unit.is_followed:
            state = await self.state_of(name)
            return state is UnitState.SYNCED or (state is UnitState.PAUSED and name in self._synced_before)
        if other is None and needed in self.graph.unsent:  # a part of Flux itself
            return True
        as_release = needed._replace(group=V2_GROUP, kind="HelmRelease")
        if other is None and needed.type == KUSTOMIZATION and as_release in self._delegated:
            needed = as_release  # named with no kind, and the graph has no node for it
        if needed in self._delegated:
            if self._settings.dry_run:
                return True
            seconds, interruption = self._settings.timeout, self._settings.interruption
            errors = await wait_for_checks(
                self._client, self._view.discovery, [needed], (), seconds, interruption
            )
            if errors and isinstance(errors[0], InterruptedWaitError):
                raise errors[0]
            return not errors
        served = self._view.discovery.versions(*needed.type)
        if live := served and await self._client.get(served[0], needed.namespace, needed.name):
            return bool(dig(live, "status", "conditions")) and not unready(needed, live)
        if other or any(each.unit.errors and not each.is_release for each in self.graph.nodes.values()):
            return False
        raise self.graph.missing_error(node, needed, "the repository or the cluster")
