"""Carries out a Plan's changes, unit by unit and release by release."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from keyhaul.apply.applier import RoomMaker
from keyhaul.apply.plan import Change, Step
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.rollout import Rollouts, wants_rolling
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.namespaces import controllers_namespaces, ensure_namespace
from keyhaul.engine.release import Releases
from keyhaul.engine.schedule import Schedule, Verdict
from keyhaul.engine.unit import Shared, UnitRun, sequence_digest
from keyhaul.errors import RejectedError
from keyhaul.health.wait import wait_until_ready
from keyhaul.kube.client import Client
from keyhaul.model import NAMESPACE, Object, ObjectId, Unit
from keyhaul.problems import storable
from keyhaul.prune.lineage import Lineage
from keyhaul.releases.entries import entry_of
from keyhaul.state.report import Action, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Graph, Node
from keyhaul.tree.suspensions import Suspended
from keyhaul.tree.targets import Target
from keyhaul.tree.tenancy import account_of, acting_as, check_may_declare, tenants_of


class TreeRun:
    def __init__(
        self,
        client: Client,
        graph: Graph,
        view: ClusterView,
        recorder: Recorder,
        lineage: Lineage,
        releases: Releases,
        rollouts: Rollouts,
        suspended: Suspended,
        settings: SyncSettings,
    ) -> None:
        self._client, self._graph, self._view, self._recorder = client, graph, view, recorder
        self._lineage, self._records = lineage, lineage.records
        self._releases, self._settings = releases, settings
        self._new_namespaces: set[str] = set()
        self._targets: dict[str, list[Target]] = defaultdict(list)
        self._changes: dict[str, list[Change]] = defaultdict(list)
        self._runs: dict[str, UnitRun] = {}
        self._unadmitted: dict[str, str] = {}
        """What a dry run lets pass, since a binding that it only pretends to make may give the right."""
        self._suspended, self._rollouts = suspended, rollouts

    async def run(
        self,
        targets: Sequence[Target],
        changes: Sequence[Change],
        withheld: Collection[ObjectId],
        replan: Callable[[list[Target]], Awaitable[list[Change]]],
        make_room: RoomMaker,
    ) -> None:
        self._suspended.restore_prune_marks(self._recorder.entries)
        self._records.update(self._suspended.records)
        for target in targets:
            self._targets[target.unit].append(target)
        for change in changes:
            self._changes[change.target.unit].append(change)
        self._new_namespaces = {
            each.target.id.name
            for each in changes
            if each.target.id.type == NAMESPACE and each.step is Step.CREATE
        }
        sent, settings = [change.target for change in changes], self._settings
        synced_before = {name for name, record in self._records.items() if record.synced is not None}
        synced_before |= self._releases.installed()
        delegated = {target.id for target in sent if is_release(target.id)}
        schedule = Schedule(
            self._client, self._graph, self._view, self._recorder, synced_before, delegated, settings
        )
        shared = Shared(self._view, self._recorder, schedule, settings, withheld, replan, make_room)
        units = [  # a tenant has no namespace made with keyhaul's rights
            node.unit
            for node in self._graph.nodes.values()
            if not node.is_release and not tenants_of(self._graph, node.name)
        ]
        used = [
            name
            for each in self._releases.declared
            if str(each.id) not in self._suspended.reasons
            for name in (each.target_namespace, each.storage_namespace)
        ]
        for namespace in controllers_namespaces(units, sent, used):
            await self._ensure(self._client, namespace)
        await schedule.run(lambda node: self._run(shared, node))
        if self._view.written or self._view.has_changed_release:
            await asyncio.gather(*map(self._roll_late, self._runs))
        for name, run in self._runs.items():  # a dry run knows only now what the other units would have made
            run.applier.give_up_waiting()
            if name in self._recorder.troubled:
                self._recorder.units[name] = replace(self._recorder.units[name], state=UnitState.FAILED)

    async def _run(self, shared: Shared, node: Node) -> Verdict:
        if suspension := self._suspended.reasons.get(node.name):
            return self._leave_suspended(shared, node, suspension)
        if isinstance(node.unit, ReleaseUnit):
            return await self._run_release(node, node.unit)
        if reason := node.unit.policy.paused:
            if self._graph.children.get(node.name):  # they may carry on, with its rights
                await self._admit(node)
            for target in self._targets[node.name]:
                if target.id not in shared.withheld:
                    self._recorder.note(target.entry(), Action.IGNORED, f"its unit is paused: {reason}")
            return UnitState.PAUSED, reason
        await self._admit(node)
        client = self._acting_for(node)
        return await self._run_unit(shared, client, node, node.unit)

    def _leave_suspended(self, shared: Shared, node: Node, reason: str) -> Verdict:
        for child in self._graph.children.get(node.name, ()):  # to be shown as paused, and not as blocked
            shared.schedule.let_start(child)
        entries = [each.entry() for each in self._targets[node.name] if each.id not in shared.withheld]
        entries += [
            entry_of(str(node.parent), each) for each in self._releases.declared if each.id == node.id
        ]
        for entry in entries:
            self._recorder.note(
                entry, Action.IGNORED, reason if node.is_release else f"its unit is paused: {reason}"
            )
        return UnitState.PAUSED, reason

    async def _roll_late(self, name: str) -> None:
        """A unit or a release that ran later may have written what this unit's workloads use."""
        applied, node = self._runs[name].applier.applied, self._graph.nodes[name]
        if name in self._recorder.troubled or not any(map(wants_rolling, applied)):
            return
        client = self._acting_for(node)
        rolled = await self._rollouts.roll(client, applied)
        if rolled and rolled[0].policy.wait and not self._settings.dry_run:
            seconds, interruption = (
                rolled[0].policy.seconds or self._settings.timeout,
                self._settings.interruption,
            )
            for error in await wait_until_ready(client, self._view.discovery, rolled, seconds, interruption):
                self._recorder.error(node.blame(error), name)

    async def _admit(self, node: Node) -> None:
        try:
            await check_may_declare(self._client, self._graph, node)
        except RejectedError as error:
            if not (self._settings.dry_run and self._view.has_changed_binding):
                raise
            self._unadmitted[node.name] = error.message
        self._lineage.admit(node.name, account_of(self._graph, node))

    async def _run_release(self, node: Node, unit: ReleaseUnit) -> Verdict:
        if not unit.policy.paused:
            await self._admit(node)
            # Its values and its chart's lookups would be read with rights that the tenant may never get.
            if why := next(filter(None, map(self._unadmitted.get, self._graph.chain(node))), None):
                self._recorder.warn(node.blame(RejectedError(f"not tried: as the cluster is now, {why}")))
                return UnitState.SYNCED, "not tried"
            if release := unit.release:
                used = {release.target_namespace, release.storage_namespace}
                await self._await_namespaces(used & self._new_namespaces)
        return await self._releases.reconcile(unit)

    async def _await_namespaces(self, names: set[str]) -> None:
        """Those that another unit is about to make. helm is not tried again as an object is."""
        view = self._view
        while names - {each.id.name for each in view.written if each.id.type == NAMESPACE}:
            if not await view.has_news(view.changes):
                return

    async def _create_for_releases(self, unit: Unit) -> None:
        """Early, since a release may wait for an object that goes into its namespace."""
        for release in self._releases.creating_namespaces(unit.name):
            node = self._graph.nodes[str(release.id)]
            with suppress(RejectedError):  # the release's own turn will report it
                await self._admit(node)
                client = self._acting_for(node)
                await self._ensure(client, {"metadata": {"name": release.target_namespace}})

    def _acting_for(self, node: Node) -> Client:
        return acting_as(self._client, account_of(self._graph, node))

    async def _run_unit(self, shared: Shared, client: Client, node: Node, unit: Unit) -> Verdict:
        targets, changes = self._targets[unit.name], self._changes[unit.name]
        if unit.policy.namespace_to_create:
            await self._ensure(client, unit.policy.namespace_to_create)
        await self._create_for_releases(unit)
        record, digest = self._records.get(storable(unit.name)), sequence_digest(targets)
        is_new = record is None or record.synced != digest
        hooks = [each for each in targets if each.manifest.hook and not each.manifest.unsent]
        self._runs[unit.name] = run = UnitRun(shared, client, node, unit.policy)
        in_sequence = bool(digest) and (is_new or any(change.step is Step.CREATE for change in changes))
        await run.apply(changes, hooks if is_new else (), in_sequence=in_sequence)
        await self._rollouts.roll(client, run.applier.applied)
        if unit.name in self._recorder.troubled:
            return UnitState.FAILED, "not all of its objects were applied"
        if record:
            self._records[record.name] = replace(record, synced=digest)
        return await run.judge_health()

    async def _ensure(self, client: Client, namespace: Object) -> None:
        if self._settings.dry_run:
            self._view.namespaces_to_come.add(namespace["metadata"]["name"])
        elif await ensure_namespace(client, namespace):
            self._view.changes += 1
