"""Carries out a Plan's changes, unit by unit and release by release."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence

from msgspec.structs import replace

from keyhaul.dialects.graph import Graph, Node
from keyhaul.helm.release import is_release
from keyhaul.kube.client import Client
from keyhaul.model import Object, ObjectId, Unit
from keyhaul.sync.board import Board
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.lineage import Lineage
from keyhaul.sync.namespaces import controllers_namespaces, ensure_namespace
from keyhaul.sync.plan import Change, Step
from keyhaul.sync.releases.reconcile import Releases
from keyhaul.sync.releases.session import acting_as
from keyhaul.sync.report import Action, UnitState, storable
from keyhaul.sync.schedule import Schedule, Verdict
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.targets import Target
from keyhaul.sync.tenancy import account_of, check_may_declare
from keyhaul.sync.unit_run import Shared, UnitRun, sequence_digest


class TreeRun:
    def __init__(
        self,
        client: Client,
        graph: Graph,
        board: Board,
        ledger: Ledger,
        lineage: Lineage,
        releases: Releases,
        settings: SyncSettings,
    ) -> None:
        self._client, self._graph, self._board, self._ledger = client, graph, board, ledger
        self._records, self._releases, self._settings = lineage.records, releases, settings
        self._targets: dict[str, list[Target]] = defaultdict(list)
        self._changes: dict[str, list[Change]] = defaultdict(list)
        self._runs: dict[str, UnitRun] = {}

    async def run(
        self,
        targets: Sequence[Target],
        changes: Sequence[Change],
        withheld: Collection[ObjectId],
        replan: Callable[[list[Target]], Awaitable[list[Change]]],
    ) -> None:
        for target in targets:
            self._targets[target.unit].append(target)
        for change in changes:
            self._changes[change.target.unit].append(change)
        sent, settings = [change.target for change in changes], self._settings
        synced_before = {name for name, record in self._records.items() if record.synced is not None}
        synced_before |= self._releases.installed()
        delegated = {target.id for target in sent if is_release(target.id)}
        seconds = 0 if settings.dry_run else settings.timeout
        schedule = Schedule(
            self._client, self._graph, self._board, self._ledger, synced_before, delegated, seconds
        )
        shared = Shared(self._board, self._ledger, schedule, settings, withheld, replan)
        units = [node.unit for node in self._graph.nodes.values() if node.unit]
        used = [
            name
            for each in self._releases.declared
            for name in (each.target_namespace, each.storage_namespace)
        ]
        for namespace in controllers_namespaces(units, sent, used):
            await self._ensure(self._client, namespace)
        await schedule.run(lambda node: self._run(shared, node))
        for name, run in self._runs.items():  # a dry run knows only now what the other units would have made
            run.applier.give_up_waiting()
            if name in self._ledger.troubled:
                self._ledger.units[name] = replace(self._ledger.units[name], state=UnitState.FAILED)

    async def _run(self, shared: Shared, node: Node) -> Verdict:
        if node.unit and (reason := node.unit.policy.paused):
            for target in self._targets[node.name]:
                if target.id not in shared.withheld:
                    self._ledger.note(target.entry(), Action.IGNORED, f"its unit is paused: {reason}")
            return UnitState.PAUSED, reason
        await check_may_declare(self._client, self._graph, node)
        if node.unit is None:
            assert node.id
            return await self._releases.reconcile(node.id, self._ledger)
        async with acting_as(
            self._client, self._client.transport.redactor, *account_of(self._graph, node)
        ) as client:
            return await self._run_unit(shared, client, node, node.unit)

    async def _run_unit(self, shared: Shared, client: Client, node: Node, unit: Unit) -> Verdict:
        targets, changes = self._targets[unit.name], self._changes[unit.name]
        if unit.policy.namespace_to_create:
            await self._ensure(client, unit.policy.namespace_to_create)
        await self._releases.create_namespaces(unit.name, self._ensure)
        record, digest = self._records.get(storable(unit.name)), sequence_digest(targets)
        is_new = record is None or record.synced != digest
        hooks = [each for each in targets if each.manifest.hook and not each.manifest.unsent]
        self._runs[unit.name] = run = UnitRun(shared, client, node, unit.policy)
        in_sequence = bool(digest) and (is_new or any(change.step is Step.CREATE for change in changes))
        if not await run.apply(changes, hooks if is_new else (), in_sequence=in_sequence):
            return UnitState.FAILED, "not all of its objects were applied"
        if record:
            self._records[record.name] = replace(record, synced=digest)
        return await run.judge_health()

    async def _ensure(self, client: Client, namespace: Object) -> None:
        if self._settings.dry_run:
            self._board.namespaces_to_come.add(namespace["metadata"]["name"])
        elif await ensure_namespace(client, namespace):
            self._board.changes += 1
