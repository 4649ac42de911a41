"""The steps of one pass: plan, record the intent, run the tree of units, wait, prune, record the result."""

import asyncio
import time
from collections import defaultdict

from msgspec.structs import replace

from keyhaul.activity import doing
from keyhaul.dialects.graph import Graph
from keyhaul.errors import InputError
from keyhaul.helm.delegate import delegate_releases, keyed_stamp
from keyhaul.helm.found import Found, find_releases, stays_with_keyhaul
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import ObjectId, Unit
from keyhaul.render.tree import Rendered
from keyhaul.sync.apply.rollout import Rollouts
from keyhaul.sync.board import Board
from keyhaul.sync.fluxd_marks import is_marked_by
from keyhaul.sync.health.wait import wait_until_ready
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.live import read_live, unserved_but_stored
from keyhaul.sync.plan import Change, Plan, Step, as_recorded, make_plan
from keyhaul.sync.prune.fluxd_leftovers import record_leftovers
from keyhaul.sync.prune.holds import Holds
from keyhaul.sync.prune.lineage import Lineage
from keyhaul.sync.prune.pruner import Pruner
from keyhaul.sync.releases.entries import read_departed
from keyhaul.sync.releases.reconcile import Releases
from keyhaul.sync.report import Action, Problem, Report, SkippedFile, UnitState, storable
from keyhaul.sync.scope import why_entry_is_outside, withhold_outsiders
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.state.claim import claim_namespace, claim_source
from keyhaul.sync.state.inventory import Inventory, Outcome
from keyhaul.sync.state.outcome import concluded
from keyhaul.sync.state.store import Store
from keyhaul.sync.suspensions import Suspended
from keyhaul.sync.targets import Target, make_targets
from keyhaul.sync.tenancy import account_of
from keyhaul.sync.tree.run import TreeRun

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
        self._ledger = Ledger(report, {entry.id: entry for entry in self._inventory.entries})
        self._board = Board(client, discovery)
        self._lineage = Lineage(rendered.units, self._inventory.units)
        self._found = Found()
        self._saving = asyncio.Lock()
        self._was_replanned = False
        self._stage_started = time.monotonic()

    async def converge(self, suspended: Suspended) -> None:
        client, settings, ledger, board = self._client, self._settings, self._ledger, self._board
        targets, graph = self._prepare()
        if self._stored is None and not targets:  # a mistyped path should not take the name
            ledger.warn(InputError("the source declares no object"))
            return
        plan = await self._plan(targets)
        if self._stored is None and self._succeeds_fluxd(plan):
            ledger.entries |= plan.intent  # so that a mass loss is measured against everything
            await record_leftovers(client, board.discovery, self._rendered.units, targets, settings, ledger)
            plan = await self._plan(targets)
        self._report.warnings += map(Problem.of, plan.warnings)
        ledger.entries |= plan.intent
        ledger.move(targets)
        ledger.secret_paths.intend(each.target for each in plan.changes if each.step in _NEW_CONTENT)
        releases = Releases(
            client, board, graph, self._rendered, self._found, settings, self._inventory.digest_key
        )
        if preview := settings.preview:
            preview.entries = {entry.id: entry for entry in self._inventory.entries}
            preview.discovery, preview.targets, preview.declared = board.discovery, targets, releases.declared
        await releases.observe(ledger)
        await self._save_intent()
        self._end_stage("plan")
        rollouts = Rollouts(board, ledger, settings, self._inventory.digest_key)
        tree = TreeRun(client, graph, board, ledger, self._lineage, releases, rollouts, suspended, settings)
        await tree.run(targets, plan.changes, self._withheld(targets), self._replan)
        # A release may have taken over an object that was about to be pruned, or corrected a guess.
        if not settings.dry_run and (self._was_replanned or (plan.removals and board.has_changed_release)):
            plan = await self._plan(self._targets())
        if settings.wait and not settings.dry_run:
            await self._wait_for_the_rest()
        self._end_stage("apply")
        holds = Holds(graph, self._lineage, releases.declared, ledger.units)
        await Pruner(client, board.discovery, releases.declared, self._lineage, ledger, settings).prune(
            plan.removals, holds
        )
        self._report.units = [ledger.units[name] for name in graph.nodes]
        await self._conclude()
        self._end_stage("prune")

    def _succeeds_fluxd(self, plan: Plan) -> bool:
        fluxd = self._settings.fluxd
        return bool(fluxd and fluxd.is_certain) or any(
            is_marked_by(fluxd, each.target.id, each.live) for each in plan.changes
        )

    def _end_stage(self, name: str) -> None:
        started, self._stage_started = self._stage_started, time.monotonic()
        self._report.stages[name] = round(self._stage_started - started, 3)

    def _prepare(self) -> tuple[list[Target], Graph]:
        rendered, is_native = self._rendered, not self._settings.delegate_releases
        known = {id(error) for unit in rendered.units for error in unit.errors}
        if not is_native:
            delegate_releases(rendered, self._namespace, keyed_stamp(self._inventory.digest_key))
        targets, outside = self._targets(), {}
        if self._settings.allowed_namespaces:
            outside = withhold_outsiders(rendered.units, targets, self._settings, self._namespace)
            targets = self._targets()
        graph = Graph(rendered.units, self._namespace, with_releases=is_native)
        self._lineage.update(graph)
        if is_native:
            self._found = find_releases(rendered.units, self._namespace)
            self._found.act_as(lambda release: account_of(graph, graph.nodes[str(release.id)]).name)
        self._report.errors += [
            Problem.of(each) for unit in rendered.units for each in unit.errors if id(each) not in known
        ]
        for target in targets:
            self._report.warnings += map(Problem.of, target.warnings())
            is_source = is_native and stays_with_keyhaul(target.id) and target.id.kind != "HelmRelease"
            if target.id in outside:
                self._ledger.note(target.entry(), Action.IGNORED, outside[target.id])
            elif reason := target.manifest.unsent or (is_source and "a source, which keyhaul reads"):
                skipped = SkippedFile(storable(target.manifest.file), f"{target.id} is not sent: {reason}")
                self._report.skipped.append(skipped)
        self._inventory = claim_namespace(self._inventory, targets, self._settings)
        return targets, graph

    def _targets(self, units: list[Unit] | None = None) -> list[Target]:
        name, key = self._settings.name, self._inventory.digest_key
        return make_targets(units or self._rendered.units, self._board.discovery, self._namespace, name, key)

    def _withheld(self, targets: list[Target]) -> set[ObjectId]:
        is_native = not self._settings.delegate_releases
        return {
            each.id for each in targets if each.manifest.unsent or (is_native and stays_with_keyhaul(each.id))
        }

    async def _plan(self, targets: list[Target]) -> Plan:
        client, discovery, entries = self._client, self._board.discovery, list(self._ledger.entries.values())
        releases = [release for _, release in self._found.releases]
        unplanned = self._withheld(targets) | {
            each.id for each in targets if each.manifest.hook or each.policy.paused
        }
        wanted = {target.id for target in targets} | {release.stored_id for release in releases}
        departed = [
            entry
            for entry in entries
            if entry.id not in wanted and not why_entry_is_outside(self._settings, entry)
        ]
        objects = [entry.id for entry in departed if not entry.release]
        # The guards on pruning need to see everything.
        is_brief = self._settings.only_changes and not (departed and self._settings.prune)
        live = as_recorded(targets, self._ledger.entries, self._settings.name) if is_brief else {}
        live |= await read_live(
            client, discovery, [*(wanted - unplanned - live.keys()), *objects], metadata_only=True
        )
        live |= await unserved_but_stored(client, discovery, objects)
        live |= await read_departed(
            client, discovery, [entry for entry in departed if entry.release], releases
        )
        return make_plan(
            self._rendered.units,
            targets,
            entries,
            live,
            self._settings,
            self._found,
            unplanned,
            self._lineage,
        )

    async def _replan(self, guessed: list[Target]) -> list[Change]:
        """For objects of one unit."""
        self._was_replanned = True
        unit = Unit(guessed[0].unit, [each.manifest for each in guessed], policy=guessed[0].policy)
        targets = self._targets([unit])
        live = await read_live(
            self._client, self._board.discovery, [each.id for each in targets], metadata_only=True
        )
        known = [entry for target in targets if (entry := self._ledger.entries.get(target.id))]
        plan = make_plan([unit], targets, known, live, self._settings, Found(), (), Lineage())
        self._ledger.entries |= plan.intent
        await self._save_intent()
        return plan.changes

    async def _wait_for_the_rest(self) -> None:
        if self._has_written():
            await self._save(outcome=None)
        rest = [target for target in self._ledger.applied if not target.policy.wait]
        units = defaultdict(list)
        for target in rest:
            units[str(target.id)].append(target.unit)
        for error in await wait_until_ready(
            self._client, self._board.discovery, rest, self._settings.timeout, self._settings.interruption
        ):
            self._ledger.error(error)
            for name in units[error.subject or ""]:
                self._ledger.units[name] = replace(
                    self._ledger.units[name], state=UnitState.FAILED, reason=f"{error.subject} is not healthy"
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
        paths = self._ledger.secret_paths
        intents = paths.added_to({key: each for key, each in self._ledger.entries.items() if not each.uid})
        if paths.has_grown or not stored.issuperset(intents):
            await self._save(outcome=None)

    async def _save(self, outcome: Outcome | None) -> None:
        async with self._saving:
            entries = self._ledger.secret_paths.added_to(self._ledger.entries)
            inventory = replace(
                self._inventory, entries=entries, units=self._lineage.to_store(entries), outcome=outcome
            )
            if inventory != self._stored and not self._settings.dry_run:
                with doing("writing the inventory"):
                    await self._store.save(inventory)
                self._stored = inventory
