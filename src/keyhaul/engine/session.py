"""One sync's hold on one cluster: loads its inventory, feeds renders to the engine, stores statuses."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from keyhaul.activity import doing
from keyhaul.apply.fluxd_marks import is_marked_by
from keyhaul.apply.view import ClusterView
from keyhaul.build.rendered import Rendered
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.changes import changed_units
from keyhaul.engine.claim import claim_source, stale_clone
from keyhaul.engine.engine import Engine, Observer
from keyhaul.engine.exports import remember_exports
from keyhaul.engine.monitor import Monitor
from keyhaul.engine.namespaces import controllers_namespaces, namespaces_used
from keyhaul.engine.order import Site
from keyhaul.engine.pinned_reader import PinnedReader
from keyhaul.engine.prepare import Preparer
from keyhaul.engine.queue import Run, Trigger
from keyhaul.engine.reader import ClusterReader
from keyhaul.engine.records import Records
from keyhaul.engine.reporting import add_objects, add_render, add_units
from keyhaul.engine.revisions import Keeper
from keyhaul.engine.signers import SignersGate
from keyhaul.engine.status import UnitStatus
from keyhaul.engine.sweep import SWEEP
from keyhaul.engine.ties import ToHub, ToSpokes
from keyhaul.errors import BugError, InputError, KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.live import read_live
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.prune.fluxd_leftovers import record_leftovers
from keyhaul.prune.neighbours import Neighbour
from keyhaul.releases.preview import Preview
from keyhaul.state.control import read_control
from keyhaul.state.inventory import Inventory, Outcome
from keyhaul.state.outcome import with_outcome
from keyhaul.state.pins import Pin
from keyhaul.state.report import ClusterName, Report, UnitResult
from keyhaul.state.settings import SyncSettings
from keyhaul.state.store import Store
from keyhaul.tree.graph import Node
from keyhaul.tree.pending import outbound
from keyhaul.tree.pins import Pinning, pinning_of
from keyhaul.tree.suspensions import last_suspended
from keyhaul.tree.tree import Tree
from keyhaul.waiting import Coalesced, cancel_all

Render = Callable[[ClusterReader], Awaitable[Rendered]]
"""Renders the newest revision that is at hand."""

_PROGRESS_SECONDS = 0.3
_PROGRESS_ENTRIES_PER_SECOND = 5000
"""The whole inventory is written each time, so a large one is written less often."""


class Session(Observer):
    def __init__(
        self,
        client: Client,
        settings: SyncSettings,
        render: Render,
        preview: Preview | None = None,
        link: ToHub | None = None,
    ) -> None:
        """A spoke's session has a `link` to the hub's."""
        self._link = link
        self.open_fleet: Callable[[Session, SyncSettings, Preview | None], ToSpokes] | None = None
        """For a hub's."""
        self.fleet: ToSpokes | None = None
        """Once the hub's tree has named another cluster."""
        self._client, self._settings, self._render, self._preview = client, settings, render, preview
        self._view = ClusterView(client)
        self.health = Monitor(self._view, self)
        self._revisions = Keeper()
        self._reader = PinnedReader(client, settings, is_preview=preview is not None)
        self._signers = SignersGate(client, settings)
        self.engine: Engine | None = None
        self.rendered: Rendered | None = None
        self.errors: Sequence[KeyhaulError] = ()
        """Of the sync as a whole."""
        self.is_stored = True
        self.has_public_paths: bool | None = None
        """For the inventory. Only an agent knows."""
        self.inherited: Outcome | None = None
        """The statuses as they were first found. The agent tells only of what is news since."""
        self.stages: dict[str, float] = {}
        self._warnings: list[Problem] = []
        self._notices: list[Problem] = []
        """Warnings for one pass only."""
        self._updating = asyncio.Lock()
        self._check_inputs = Coalesced(self._check_inputs_now)
        self._check_suspensions = Coalesced(self._check_suspensions_now)
        self.suspensions: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._progress: asyncio.Task[None] | None = None
        self._told_at = 0.0
        self._has_news = self._is_concluding = False

    async def render(self) -> Rendered:
        started = time.monotonic()
        self._reader.emitted = self.engine.releases.emissions.known if self.engine else {}
        self.rendered = rendered = await self._render(self._reader)
        if all(unit.errors for unit in rendered.units) and await self._learns_of_pins():
            self.rendered = rendered = await self._render(self._reader)
        # A preview's caller has withheld them, and a dry run stores nothing.
        if rendered.may_hold_stand_ins and not (self._settings.dry_run and self._preview):
            raise BugError("a render that may hold stand-ins for secrets cannot be synced")
        self.stages["render"] = time.monotonic() - started
        return rendered

    async def _learns_of_pins(self) -> bool:
        """A single sync goes no further if no path renders, though that may be why one is pinned."""
        if self.engine or self._reader.pins or self._settings.spoke or self.is_continuous:
            return False
        with suppress(KeyhaulError):  # the render's own errors say more
            self._reader.pins = (await read_control(self._client, self._settings.name)).pinned
        return bool(self._reader.pins)

    async def update(self, trigger: Trigger, rendered: Rendered | None = None) -> list[Run]:
        """Takes in a new render, and returns the runs that it has woken."""
        async with self._updating:
            if rendered is None:
                await self._read_inputs_again(trigger)
            return await self._update(trigger, rendered)

    async def check_inputs(self) -> None:
        await self._check_inputs()

    def report(self, *, whole: bool = True) -> Report:
        """Unless it is `whole`, it has only the units and their errors."""
        settings, engine = self._settings, self.engine
        report = Report(
            name=settings.name.name,
            cluster=ClusterName.of(self._client.transport.config),
            dry_run=settings.dry_run,
            errors=list(map(Problem.of, self.errors)),
            warnings=[*self._warnings, *self._notices],
        )
        if engine and engine.tree:
            add_units(report, engine, engine.tree)
            if pinning := pinning_of(engine.tree.rendered.context):
                report.units = [_pinned(each, pinning, engine.tree) for each in report.units]
            self.health.add_to(report)
            if whole:
                add_objects(report, engine, engine.tree)
        elif self.rendered:
            report.errors += [Problem.of(each) for unit in self.rendered.units for each in unit.errors]
        if whole and self.rendered:
            add_render(report, self.rendered)
        if self.fleet:
            self.fleet.add_to(report, whole=whole)
        report.ok = not report.errors
        return report

    @property
    def is_under_way(self) -> bool:
        """Whether the sweep, or another cluster, has yet to finish. The units say for themselves."""
        engine = self.engine
        if self.fleet and self.fleet.is_busy:
            return True
        if not (engine and engine.tree):
            return False
        return (engine.needs_sweep or SWEEP in engine.queue.running) and bool(
            engine.sweep.departed(engine.tree)
        )

    async def conclude(self) -> Report:
        """Stores the statuses, and reports them."""
        failures = []
        try:
            await self.store()
        except KeyhaulError as error:
            failures.append(Problem.of(error))
        self.is_stored = not failures
        report, self._notices = self.report(), []
        known = {each.without_units for each in report.errors}
        report.errors += [each for each in failures if each not in known]
        report.ok = not report.errors
        return report

    async def store(self) -> None:
        await self.health.look()
        if self.engine and self.engine.tree:
            if not self.engine.queue.running:
                self._view.forget_writes()
            statuses = self.engine.statuses
            for recorder in statuses.recorders_of_waiting(self.engine.queue.running.values()):
                self.engine.has_written |= bool(statuses.untold(recorder))
                statuses.take_in(recorder)
            await self._store_outcome()

    async def _store_outcome(self) -> None:
        """The last unit may end during the write. Its end is then stored too, before anyone is told of it."""
        while True:
            self._is_concluding = True
            await self._records.store_status()
            if self._records.head.outcome or self.is_under_way or self.report(whole=False).running:
                return

    @property
    def has_changed_cluster(self) -> bool:
        return bool(self._view.written) or self._view.has_changed_release

    async def halt(self) -> None:
        """Ends all that may write. What was found so far can still be reported."""
        await self.health.close()
        await self._check_inputs.close()
        await self._check_suspensions.close()
        await cancel_all(self._tasks)
        if self.fleet:
            await self.fleet.close()
        if self.engine:
            await self.engine.close()
            await self._records.close()
        await cancel_all(self._tasks)

    async def close(self) -> None:
        await self.halt()
        await self._reader.objects.close()
        await self._view.close()

    def on_change(self) -> None:
        self.health.on_change()
        if self._progress is None and self.engine:
            self._progress = self._spawn(self._tell_progress())

    def on_start(self, attempt: Attempt) -> None:
        if self._link:
            self._link.on_start(attempt.node.name)

    def on_end(self, attempt: Attempt) -> None:
        if self._link:
            self._link.on_end(attempt)

    async def mirror(self, run: Run, node: Node) -> UnitStatus:
        assert self.fleet
        return await self.fleet.mirror(run, node)

    def site_of(self, node: Node) -> Site | None:
        return self.fleet.site_of(node) if self.fleet else None

    async def neighbours(self) -> list[Neighbour]:
        others = self._link or self.fleet
        return await others.neighbours() if others else []

    def on_spoke_news(self, runs: list[Run], *, is_drift: bool = False) -> None:
        """Another cluster has started work by itself, or has something to tell."""

    def of_spoke(
        self, client: Client, settings: SyncSettings, render: Render, preview: Preview | None, link: ToHub
    ) -> "Session":
        return Session(client, settings, render, preview, link)

    async def take(self, trigger: Trigger, *, is_request: bool = False) -> list[Run]:
        return await self.update(trigger)

    async def finish(self, runs: list[Run]) -> None:
        """What a spoke does once it has woken these. A single sync leaves that to its end."""

    def hold(self) -> None:
        """Until the next update, nothing new is begun: what was last rendered may no longer be wanted."""

    def stop(self) -> None:
        """Runs go on, but wait for nothing's health."""

    @property
    def is_held(self) -> bool:
        return False

    def follow_inputs(self) -> None:
        """After live objects have been read."""

    @property
    def records(self) -> Records:
        return self._records

    @property
    def reader(self) -> ClusterReader:
        return self._reader

    def on_progress(self, report: Report) -> None:
        """Between two passes' reports. It has only the units and their errors."""

    def on_woken(self, runs: list[Run]) -> None:
        """By a live object that a build had read."""

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _read_inputs_again(self, trigger: Trigger) -> None:
        values = [self.engine.values] if self.engine else []
        if trigger is Trigger.FULL:
            self._reader.forget()
            for each in values:
                each.forget()
        else:
            await asyncio.gather(self._reader.refresh(), *(each.refresh() for each in values))

    async def _check_inputs_now(self) -> None:
        async with self._updating:
            if await self._reader.refresh() or self._has_new_emissions:
                self.on_woken(await self._update(Trigger.CHANGE, None, is_asked_for=False))

    @property
    def _has_new_emissions(self) -> bool:
        return self.engine is not None and self.engine.releases.emissions.known != self._reader.emitted

    async def before_writes(self) -> None:
        if self._link:
            await self._link.before_writes()
        elif self.is_continuous:
            await self._check_suspensions()

    async def _check_suspensions_now(self) -> None:
        """Once `suspend` has returned, its user may edit by hand. The request for a pass comes later."""
        control = await read_control(self._client, self._settings.name)
        is_pinned_anew = any(each not in self._reader.pins for each in control.pinned)
        if is_pinned_anew or {each.unit for each in control.suspended} - self.suspensions:
            async with self._updating:
                self.on_woken(await self._update(Trigger.CHANGE, None, is_asked_for=False))

    async def _update(
        self, trigger: Trigger, rendered: Rendered | None, *, is_asked_for: bool = True
    ) -> list[Run]:
        """Unless it `is_asked_for` by the owner, a run may be waiting for it, so the engine must stay."""
        self._reader.refused = {}
        rendered = rendered or await self.render()
        started, client = time.monotonic(), self._client.scrubbing(rendered.redactor)
        self._view.client = client
        if not rendered.visit:  # the hub has judged the revision
            await self._signers.judge(rendered, self._reader)
        with doing("reading the inventory"):
            is_full = trigger is Trigger.FULL or self.engine is None
            (suspensions, pins), is_overtaken, _ = await asyncio.gather(
                self._read_suspensions(client, rendered),
                self._records.is_overtaken() if self.engine and is_asked_for else _no(),
                self._view.rediscover(always=is_full),
            )
            if is_overtaken:  # as when someone has deleted it, or restored a backup
                await self._drop_engine()
            engine = self.engine or await self._load(rendered)
        if engine.tree:
            self._records.head = claim_source(self._records.head, rendered, self._settings)
        has_other_pins, self._reader.pins = pins != list(self._reader.pins), pins
        if self._reader.catch_up(self._records.head) or has_other_pins:
            rendered = await self.render()
        self._notices += self._reader.remember(rendered, self._records)
        tree = await self._prepare(rendered, suspensions)
        # A mistyped path should not take the name.
        if self._records.stored is None and not (tree.targets or rendered.visit):
            if not any(unit.errors or unit.awaited for unit in rendered.units):
                self._warnings = [Problem.of(InputError("the source declares no object"))]
            await self._drop_engine()
            return []
        # A pinned unit has the repository's newest demands only while that revision of it builds.
        if not ((pinning := pinning_of(tree.rendered.context)) and pinning.unknown):
            await self._signers.remember()
        old = engine.tree
        known = {each.name for each in old.graph.releases} if old else set()
        new = [each for each in tree.graph.releases if each.name not in known]
        await engine.releases.recover([each for each in new if each.name not in engine.queue.running])
        if self._has_new_emissions:  # without them, their units would seem to have left
            return await self._update(trigger, None, is_asked_for=is_asked_for)
        remember_exports(tree.rendered, self._records)
        await self._find_spokes(tree)
        changed, redeclared = changed_units(old, tree)
        await self._before_units(engine, tree, None if is_full or old is None else changed)
        runs = engine.adopt(tree, Trigger.FULL if old is None else trigger, changed, redeclared)
        self.suspensions = set(suspensions)
        if self._link:
            self._link.on_adopted(runs)
        elif self.fleet:
            runs += self.fleet.follow(Trigger.FULL if old is None else trigger)
        self._has_news |= old is not None and old.rendered.origin.revision != rendered.origin.revision
        self.stages["plan"] = time.monotonic() - started
        return runs

    async def _read_suspensions(
        self, client: Client, rendered: Rendered
    ) -> tuple[Mapping[str, str], list[Pin]]:
        """With the pins. A spoke has those from the hub's render."""
        if self._link:
            return self._link.suspensions(rendered), []
        if self._settings.spoke:  # by hand, with no hub to ask
            return last_suspended(await Store(client, self._settings.name).load()), []
        control, pinning = await read_control(client, self._settings.name), pinning_of(rendered.context)
        wished = pinning and pinning.sync.wish and pinning.sync.wish.pin.unit
        return {each.unit: each.unit for each in control.suspended if each.unit != wished}, control.pinned

    async def _find_spokes(self, tree: Tree) -> None:
        if self.open_fleet and (outbound(tree.rendered.context) or self._records.head.spokes):
            self.fleet = self.fleet or self.open_fleet(self, self._settings, self._preview)
        if self.fleet:
            self._notices += await self.fleet.find(tree, self._reader)

    async def _load(self, rendered: Rendered) -> Engine:
        settings, store = self._settings, Store(self._client, self._settings.name)
        stored, self._warnings = await store.load(), []
        self.inherited = self.inherited or (stored.latest if stored else None)
        if stale := await stale_clone(stored, rendered, settings):
            if not self._preview:
                raise stale
            self._warnings.append(Problem.of(stale))
        head = claim_source(stored, rendered, settings)
        self._records = Records(None if settings.dry_run else store, stored, head, self._with_status)
        self._reader.records = self._records
        self._preparer = Preparer(self._view, self._records, settings)
        if self._preview:
            self._preview.entries, self._preview.written = dict(self._records.entries), self._view.previewed
        self.engine = Engine(
            self._client,
            self._view,
            self._records,
            self._reader,
            settings,
            self,
            self._preparer.place,
            self._check_inputs,
            self._updating,
            self._preview,
            self._link.clearance if self._link else None,
            self._link.busy if self._link else None,
        )
        return self.engine

    async def _drop_engine(self) -> None:
        if self.fleet:
            await self.fleet.close()
        engine, self.engine, self.fleet = self.engine, None, None
        if engine:
            await engine.close()
            await self._records.close()

    async def _prepare(self, rendered: Rendered, suspensions: Mapping[str, str]) -> Tree:
        tree = await self._preparer.prepare(rendered, suspensions)
        if refused := self._preparer.refused:  # others may have been built from what those declared
            self._reader.refused = refused
            tree = await self._preparer.prepare(await self.render(), suspensions)
        return tree

    async def _before_units(self, engine: Engine, tree: Tree, changed: Collection[str] | None) -> None:
        """With None for `changed`, every unit is about to run."""
        old, releases = engine.tree, tree.graph.releases
        if old is None and self._records.stored is None and self._settings.fluxd:
            await self._succeed_fluxd(tree)
        if self._preview:
            self._preview.targets += tree.targets.values()
            self._preview.declared = [each.release for each in releases if each.release]
            self._preview.discovery = self._view.discovery
        used = namespaces_used(tree, tree.graph.nodes if changed is None else changed)
        if old and changed is not None:
            used -= namespaces_used(old, changed)
        for name in sorted(used and used & controllers_namespaces(tree)):
            await engine.steps.ensure_namespace(self._view.client, {"metadata": {"name": name}})

    async def _succeed_fluxd(self, tree: Tree) -> None:
        """fluxd kept no list, so what it left is found by its marks."""
        client, discovery, settings = self._view.client, self._view.discovery, self._settings
        targets, fluxd = list(tree.targets.values()), settings.fluxd
        applied = [each.id for each in targets if tree.is_applied(each)]
        if not (fluxd and fluxd.is_certain):
            live = await read_live(client, discovery, applied, metadata_only=True)
            if not any(
                isinstance(found, dict) and is_marked_by(fluxd, key, found) for key, found in live.items()
            ):
                return
        recorder, records = self._records.recorder(), self._records
        await record_leftovers(client, discovery, tree.rendered.units, targets, settings, recorder)
        records.mark_lost(list(records.entries), len(records.entries) + len(applied))
        self._warnings += recorder.warnings

    def _with_status(self, head: Inventory, is_before_writes: bool) -> Inventory:
        assert self.engine
        report, is_final, self._is_concluding = self.report(whole=False), self._is_concluding, False
        is_running = (
            is_before_writes
            or bool(report.running)
            or self.is_under_way
            or (head.outcome is None and not is_final)
        )
        if self.has_public_paths is not None:
            head = structs.replace(head, has_public_paths=self.has_public_paths)
        lingering = self.engine.sweep.lingering()
        inventory = with_outcome(
            head, report, is_running=is_running, has_written=self.engine.has_written, lingering=lingering
        )
        self._has_news = is_running and (self._has_news or self.engine.has_written)
        self.engine.has_written = False
        if not self._settings.spoke:
            links = self.fleet.links.items() if self.fleet else ()
            spokes = {
                name: each.session.engine for name, each in links if each.session and each.session.engine
            }
            revisions = self._revisions.updated(head, report.units, self.engine, spokes)
            inventory = structs.replace(inventory, revisions=revisions)
        return inventory

    async def _tell_progress(self) -> None:
        """A sync that only finds all as it should be stores nothing, however long it takes."""
        pause = len(self._records.entries) / _PROGRESS_ENTRIES_PER_SECOND - (time.monotonic() - self._told_at)
        await asyncio.sleep(max(_PROGRESS_SECONDS, pause))
        self._progress, engine = None, self.engine
        if not (engine and engine.tree and engine.queue.running):
            return
        runs = engine.queue.running.values()
        if (
            self._has_news
            or engine.has_written
            or engine.tree.is_awaited
            or any(map(engine.statuses.is_under_way, runs))
        ):
            self._told_at = time.monotonic()
            self.on_progress(self.report(whole=False))
            with suppress(KeyhaulError):  # the end of the pass tries again, and tells
                await self._records.store_status()


def _pinned(unit: UnitResult, pinning: Pinning, tree: Tree) -> UnitResult:
    if (pin := pinning.pin_of(unit.name, tree.rendered)) is None:
        # One that is read from a folder has no revision, and must not show that of a pinned parent.
        node, is_folder = tree.graph.nodes.get(unit.name), tree.rendered.origin.revision is None
        has_none = is_folder and node and node.unit.source and not node.unit.revision
        return structs.replace(unit, revision=None) if has_none else unit
    reason, node = f"pinned to {short_revision(pin.revision)}", tree.graph.nodes.get(unit.name)
    if unit.name in pinning.unknown and node and not node.unit.awaited:
        reason += "; it does not build at the newest revision, so this sync prunes nothing"
    return structs.replace(unit, pinned_to=pin.revision, reason=unit.reason or reason)


async def _no() -> bool:
    return False
