"""The steps of one pass: plan, record the intent, run the tree of units, wait, prune, record the result."""

import asyncio
import dataclasses
import time
from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from keyhaul.activity import doing
from keyhaul.apply.fluxd_marks import is_marked_by
from keyhaul.apply.plan import Change, Plan, Step, as_recorded, make_plan
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.rollout import Rollouts
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.delegate import delegate_releases, keyed_stamp
from keyhaul.dialects.helm.units import release_units, releases_of, stays_with_keyhaul
from keyhaul.dialects.paths import Rendered
from keyhaul.engine.claim import claim_namespace, claim_source
from keyhaul.engine.generated.keep import keep_generated
from keyhaul.engine.release import Releases
from keyhaul.engine.sweep import Sweep
from keyhaul.engine.tree_run import TreeRun
from keyhaul.errors import InputError
from keyhaul.health.wait import wait_until_ready
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.live import Live, read_live
from keyhaul.model import ObjectId, Unit
from keyhaul.problems import Problem, storable
from keyhaul.prune.fluxd_leftovers import record_leftovers
from keyhaul.prune.lineage import Lineage
from keyhaul.releases.claims import Declared
from keyhaul.state.inventory import Inventory, Outcome
from keyhaul.state.outcome import concluded
from keyhaul.state.report import Action, Report, SkippedFile, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.state.store import Store
from keyhaul.tree.graph import Graph
from keyhaul.tree.scope import withhold_outsiders
from keyhaul.tree.suspensions import Suspended
from keyhaul.tree.targets import Target, make_targets
from keyhaul.tree.tenancy import account_of
from keyhaul.tree.unseen import Unseen

_WRITES = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.PRUNED)
_NEW_CONTENT = (Step.CREATE, Step.UPDATE)


class Pass:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        store: Store,
        stored: Inventory | None,
        rendered: Rendered,
        settings: SyncSettings,
        report: Report,
    ) -> None:
        self._client, self._store, self._stored = client, store, stored
        self._rendered, self._settings, self._report = rendered, settings, report
        self._namespace = settings.namespace or client.transport.config.namespace
        self._inventory = claim_source(stored, rendered, settings)
        self._recorder = Recorder(report, {entry.id: entry for entry in self._inventory.entries})
        self._view = ClusterView(client, discovery)
        self._lineage = Lineage(self._inventory)
        self._saving = asyncio.Lock()
        self._was_replanned = False
        self._stage_started = time.monotonic()

    async def converge(self, suspended: Suspended) -> None:
        known = {id(error) for unit in self._rendered.units for error in unit.errors}
        self._inventory = await keep_generated(
            self._client, self._view.discovery, self._rendered.units, self._inventory, self._settings
        )
        targets, graph = self._prepare(suspended, known)
        if self._stored is None and not targets:  # a mistyped path should not take the name
            self._recorder.warn(InputError("the source declares no object"))
            return
        view, recorder, settings, unseen = self._view, self._recorder, self._settings, Unseen(graph, targets)
        tree, key = self._declared(targets, graph), self._inventory.digest_key
        self._releases = Releases(
            view, graph, self._rendered, tree, unseen, recorder, settings, key, self._save_intent
        )
        self._sweep = Sweep(view, graph, self._lineage, unseen, self._releases, recorder, settings)
        try:
            await self._apply(targets, graph, suspended)
        finally:
            await self._releases.claims.close()
        if self._was_replanned:
            targets = self._targets()
        await self._sweep.finish(targets, partial(self._read, targets), was_replanned=self._was_replanned)
        self._report.units = [recorder.units[name] for name in graph.nodes]
        await self._conclude()
        self._end_stage("prune")

    async def _apply(self, targets: list[Target], graph: Graph, suspended: Suspended) -> None:
        client, settings, recorder, view = self._client, self._settings, self._recorder, self._view
        await self._releases.recover()
        plan = await self._plan(targets)
        if self._stored is None and self._succeeds_fluxd(plan):
            recorder.entries |= plan.intent  # so that a mass loss is measured against everything
            await record_leftovers(client, view.discovery, self._rendered.units, targets, settings, recorder)
            plan = await self._plan(targets)
        self._report.warnings += map(Problem.of, plan.warnings)
        recorder.entries |= plan.intent
        recorder.move(targets)
        recorder.secret_paths.intend(each.target for each in plan.changes if each.step in _NEW_CONTENT)
        if preview := settings.preview:
            preview.entries = {entry.id: entry for entry in self._inventory.entries}
            preview.targets = [*targets, *(change.target for change in plan.changes)]
            preview.discovery, preview.declared = view.discovery, self._releases.declared
        self._releases.intend()
        await self._save_intent()
        self._end_stage("plan")
        rollouts = Rollouts(view, recorder, settings, self._inventory.digest_key)
        tree = TreeRun(
            client, graph, view, recorder, self._lineage, self._releases, rollouts, suspended, settings
        )
        await tree.run(targets, plan.changes, self._withheld(targets), self._replan, self._sweep.make_room)
        if settings.wait and not settings.dry_run:
            await self._wait_for_the_rest()
        self._end_stage("apply")

    def _succeeds_fluxd(self, plan: Plan) -> bool:
        fluxd = self._settings.fluxd
        return bool(fluxd and fluxd.is_certain) or any(
            is_marked_by(fluxd, each.target.id, each.live) for each in plan.changes
        )

    def _end_stage(self, name: str) -> None:
        started, self._stage_started = self._stage_started, time.monotonic()
        self._report.stages[name] = round(self._stage_started - started, 3)

    def _prepare(self, suspended: Suspended, known: set[int]) -> tuple[list[Target], Graph]:
        """`known` identifies the errors that the report has already."""
        rendered, is_native = self._rendered, not self._settings.delegate_releases
        if not is_native:
            delegate_releases(rendered, self._namespace, keyed_stamp(self._inventory.digest_key))
        targets, outside = self._targets(), {}
        if self._settings.allowed_namespaces:
            outside = withhold_outsiders(rendered.units, targets, self._settings, self._namespace)
            targets = self._targets()
        graph = Graph(rendered.units, self._namespace, with_releases=is_native)
        for each in graph.releases:
            if each.release:
                account = account_of(graph, graph.nodes[each.name])
                each.release = dataclasses.replace(each.release, service_account=account.name)
            if each.name in suspended.reasons:
                each.policy = dataclasses.replace(each.policy, paused=suspended.reasons[each.name])
        self._lineage.update(graph)
        self._report.errors += [
            Problem.of(each) for unit in rendered.units for each in unit.errors if id(each) not in known
        ]
        for target in targets:
            self._report.warnings += map(Problem.of, target.warnings())
            is_source = is_native and stays_with_keyhaul(target.id) and target.id.kind != "HelmRelease"
            if target.id in outside:
                self._recorder.note(target.entry(), Action.IGNORED, outside[target.id])
            elif reason := target.manifest.unsent or (is_source and "a source, which keyhaul reads"):
                skipped = SkippedFile(storable(target.manifest.file), f"{target.id} is not sent: {reason}")
                self._report.skipped.append(skipped)
        self._inventory = claim_namespace(self._inventory, targets, self._settings)
        return targets, graph

    def _targets(self, units: list[Unit] | None = None) -> list[Target]:
        name, key = self._settings.name, self._inventory.digest_key
        return make_targets(units or self._rendered.units, self._view.discovery, self._namespace, name, key)

    def _withheld(self, targets: list[Target]) -> set[ObjectId]:
        is_native = not self._settings.delegate_releases
        return {
            each.id for each in targets if each.manifest.unsent or (is_native and stays_with_keyhaul(each.id))
        }

    def _declared(self, targets: list[Target], graph: Graph) -> Declared:
        units = graph.releases
        if self._settings.delegate_releases:
            units = release_units(self._rendered.units, self._namespace)
        withheld = self._withheld(targets)
        sent = {each.id: each for each in targets if each.id not in withheld and not each.manifest.hook}
        return Declared({each.id: each for each in targets}, sent, releases_of(units))

    def _unplanned(self, targets: list[Target]) -> set[ObjectId]:
        return self._withheld(targets) | {
            each.id for each in targets if each.manifest.hook or each.policy.paused
        }

    async def _read(self, targets: list[Target]) -> Live:
        # The guards on pruning need to see everything.
        is_brief = self._settings.only_changes and not self._sweep.may_delete(targets)
        live = as_recorded(targets, self._recorder.entries, self._settings.name) if is_brief else {}
        unread = {target.id for target in targets} - self._unplanned(targets) - live.keys()
        return live | await read_live(self._client, self._view.discovery, unread, metadata_only=True)

    async def _plan(self, targets: list[Target]) -> Plan:
        live = await self._read(targets)
        entries = self._recorder.entries | await self._sweep.outline(targets, live)
        targets = await self._releases.claims.with_handovers(targets, live)
        return make_plan(targets, list(entries.values()), live, self._settings, self._unplanned(targets))

    async def _replan(self, guessed: list[Target]) -> list[Change]:
        """For objects of one unit."""
        self._was_replanned = True
        unit = Unit(guessed[0].unit, [each.manifest for each in guessed], policy=guessed[0].policy)
        targets = self._targets([unit])
        live = await read_live(
            self._client, self._view.discovery, [each.id for each in targets], metadata_only=True
        )
        targets = await self._releases.claims.with_handovers(targets, live)
        known = [entry for target in targets if (entry := self._recorder.entries.get(target.id))]
        plan = make_plan(targets, known, live, self._settings, ())
        self._recorder.entries |= plan.intent
        await self._save_intent()
        return plan.changes

    async def _wait_for_the_rest(self) -> None:
        if self._has_written():
            await self._save(outcome=None)
        rest = [target for target in self._recorder.applied if not target.policy.wait]
        units = defaultdict(list)
        for target in rest:
            units[str(target.id)].append(target.unit)
        for error in await wait_until_ready(
            self._client, self._view.discovery, rest, self._settings.timeout, self._settings.interruption
        ):
            self._recorder.error(error)
            for name in units[error.subject or ""]:
                self._recorder.units[name] = replace(
                    self._recorder.units[name],
                    state=UnitState.FAILED,
                    reason=f"{error.subject} is not healthy",
                )

    def _has_written(self) -> bool:
        return any(each.action in _WRITES for each in self._report.objects)

    async def _conclude(self) -> None:
        report = self._report
        report.errors.sort(
            key=lambda error: (
                error.code == "prune-held",
                error.file or "",
                error.line or 0,
                error.object or "",
            )
        )
        self._inventory = concluded(self._inventory, report, has_written=self._has_written())
        await self._save(self._inventory.outcome)

    async def _save_intent(self) -> None:
        stored = set(self._stored.entries) if self._stored else set()
        paths = self._recorder.secret_paths
        intents = paths.added_to(
            {key: each for key, each in self._recorder.entries.items() if not each.uid or each.dropped}
        )
        has_drawn = self._inventory.generated != (self._stored.generated if self._stored else ())
        if has_drawn or paths.has_grown or not stored.issuperset(intents):
            await self._save(outcome=None)

    async def _save(self, outcome: Outcome | None) -> None:
        async with self._saving:
            entries = self._recorder.secret_paths.added_to(self._recorder.entries)
            inventory = replace(
                self._inventory, entries=entries, units=self._lineage.to_store(entries), outcome=outcome
            )
            if inventory != self._stored and not self._settings.dry_run:
                with doing("writing the inventory"):
                    await self._store.save(inventory)
                self._stored = inventory
