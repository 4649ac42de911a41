"""The engine: takes each new render, wakes the units that it changes, runs them, and reports.

`sync` runs it until it is idle. The agent never stops it, and adds retries and watches through `continuous`.
"""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from keyhaul.apply.former import Former
from keyhaul.apply.plan import is_as_recorded
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.clearance import Clearance, Home
from keyhaul.engine.order import AFTERCARE, BlockedError, Order, Site
from keyhaul.engine.permission import Permission
from keyhaul.engine.queue import NEWS, NEXT_TREE, REST, RETRY, Busy, Ending, Queue, Run, Trigger, settled
from keyhaul.engine.reader import ClusterReader, LiveObjects
from keyhaul.engine.records import Records
from keyhaul.engine.release import Releases
from keyhaul.engine.status import Statuses, UnitStatus
from keyhaul.engine.steps import Steps
from keyhaul.engine.sweep import SWEEP, Sweep
from keyhaul.engine.unit import Shared
from keyhaul.engine.waves import WaveError
from keyhaul.errors import InterruptedWaitError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.kube.live import MetadataReader
from keyhaul.model import Object, ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.prune.holds import Unsettled
from keyhaul.prune.neighbours import Neighbour
from keyhaul.releases.preview import Preview
from keyhaul.state.report import WRITES, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import OF_THE_HUB, Node
from keyhaul.tree.tenancy import tenants_of
from keyhaul.tree.tree import Tree
from keyhaul.waiting import Coalesced

_PATIENCE_SECONDS = 30.0
_HELD_UP = (UnitState.BLOCKED, UnitState.OUT_OF_SYNC)
_USED_BY_PODS = ("Secret", "ConfigMap", "HelmRelease")


class Observer:
    """What the engine tells its owner. A single sync needs little of it."""

    is_continuous = False
    longest_retry = RETRY.longest

    def on_change(self) -> None:
        """A run has begun or ended, or waits for something else."""

    def on_due(self, name: str) -> None:
        """A unit's back-off has run out."""

    async def before_writes(self) -> None:
        """It may supersede the run that asks."""

    def on_start(self, attempt: Attempt) -> None:
        """Before the run has read anything."""

    def on_applied(self, object_id: ObjectId, metadata: Object) -> None:
        """The live object is as it should be."""

    def on_end(self, attempt: Attempt) -> None:
        """Before the run's findings become its unit's status."""

    def on_removed(self, name: str) -> None:
        """The unit has left the tree."""

    async def mirror(self, run: Run, node: Node) -> UnitStatus:
        """Waits until a unit that runs on another cluster has settled there."""
        raise NotImplementedError

    def site_of(self, node: Node) -> Site | None:
        raise NotImplementedError

    async def neighbours(self) -> list[Neighbour]:
        """The sync's other logins to this cluster, once they have its newest tree."""
        return []


class Engine:
    def __init__(
        self,
        client: Client,
        view: ClusterView,
        records: Records,
        reader: ClusterReader,
        settings: SyncSettings,
        observer: Observer,
        place: Callable[[Tree], None],
        check_inputs: Coalesced[None],
        updating: asyncio.Lock,
        preview: Preview | None,
        hub: Clearance | None = None,
        busy: Busy | None = None,
    ) -> None:
        """`updating` is held while a newer tree is on its way."""
        self._client, self._view, self._records, self._settings = client, view, records, settings
        self._observer, self._place, self._updating = observer, place, updating
        is_continuous, latest = observer.is_continuous, records.head.latest
        on_due = observer.on_due if is_continuous else None
        self.queue = Queue(self._work, observer.on_change, on_due, observer.longest_retry, busy)
        view.on_change = lambda: self.queue.signal(NEWS)
        self.statuses = Statuses({each.name: each.revision for each in latest.units} if latest else {})
        self.values, self._metadata = LiveObjects(client, settings), MetadataReader()
        self._order = Order(self.queue, self.statuses, view, _PATIENCE_SECONDS if is_continuous else None)
        self._order.site_of = observer.site_of
        self.releases = Releases(
            view, records, self._order, self.values, settings, preview, check_inputs, observer.neighbours
        )
        self.permission = Permission(
            records, self.statuses, is_automatic=settings.is_automatic, is_preview=bool(preview)
        )
        self._hub = hub
        if hub:
            self.permission.at_home = hub.hold
        self.sweep = Sweep(
            view,
            records,
            self.releases,
            self.queue,
            preview,
            self._why_held,
            observer.neighbours,
            is_dry_run=settings.dry_run,
        )
        shared = Shared(
            view,
            records,
            self._order,
            self.permission,
            self.releases.claims,
            self._metadata,
            place,
            self._on_ready,
            lambda: reader.has_read,
            is_continuous,
            preview,
        )
        self.steps = Steps(shared, self.queue, self.releases, self.sweep, check_inputs, hub)
        self._former = Former(records.entries)
        self.tree: Tree | None = None
        self.needs_sweep = False
        self.has_written = False
        """Since the statuses were last stored."""
        self._vouched: set[str] = set()
        """The units whose objects were all as they should be, when they were last looked at."""

    @property
    def home(self) -> Home:
        assert self.tree
        return Home(self.tree, self._order, self.permission, self._view.client)

    @property
    def moved(self) -> set[ObjectId]:
        return self._records.moved

    @property
    def site(self) -> Site | None:
        return Site(self.tree, self._order, self._view) if self.tree else None

    def chart_of(self, release: ObjectId) -> Object | None:
        """The Chart.yaml of its last run."""
        attempted = self._order.attempted.get(release)
        return attempted.chart if attempted else None

    def adopt(self, tree: Tree, trigger: Trigger, changed: Set[str], redeclared: Set[str]) -> list[Run]:
        """Nothing here waits, so no run sees half of the change."""
        old, self.tree, records, queue = self.tree, tree, self._records, self.queue
        nodes, runs = tree.graph.nodes, list[Run]()
        records.lineage.update(tree.graph, changed)
        records.lineage.records.update(tree.suspended.records)
        self._former.follow(old, tree, changed)
        self.releases.follow(tree)
        self._order.checked = set()
        runs += filter(None, map(self._remove, old.graph.nodes.keys() - nodes.keys() if old else ()))
        for name in changed:
            if old and name in old.graph.nodes:
                self._leave_input(old, tree, old.graph.nodes[name])
            self._take_new_input(tree, name, is_redeclared=name in redeclared)
        records.mark_lost(records.entries.keys() - tree.wanted, len(records.entries))
        if SWEEP in queue.running:
            queue.remove(SWEEP)
        self.needs_sweep = True
        queue.signal(NEXT_TREE)
        for name, node in nodes.items():
            current, state = queue.running.get(name), self.statuses[name].state
            if tree.is_mirror(name):
                runs.append(self._mirror_anew(name))
            elif name in changed:
                runs.append(queue.wake(name, trigger, supersedes=True))
                if current and old and old.is_awaited:  # it had nothing to tell yet
                    current.successors.append(runs[-1])
            elif current:
                if node.is_release:
                    queue.wake(name, Trigger.CHANGE)
            elif state is UnitState.BLOCKED or (trigger is Trigger.FULL and not queue.is_resting(name)):
                runs.append(queue.wake(name, trigger))
            elif node.is_release:
                runs.append(queue.wake(name, Trigger.CHANGE))
        return runs

    def advance(self, tree: Tree, node: Node) -> None:
        """A unit that a tree has not changed is at that tree's revision. A release finds out in its run."""
        if not (node.is_release or node.unit.runs_on):
            self.statuses.advance(node.name, tree.revision_of(node.name))

    def request(self, name: str, token: object) -> Run:
        """Syncs one unit, whether or not it is automated, for as long as the request stands."""
        self.permission.requests[name] = token
        self.permission.hooks_due.add(name)
        del self.permission.hook_failures[name]
        self.queue.end_backoff(name)
        self.needs_sweep = True
        return self.queue.wake(name, Trigger.FULL)

    def check_releases(self) -> list[Run]:
        """After a change to values that only the cluster has."""
        assert self.tree
        self._order.checked = set()
        self.releases.follow(self.tree)
        names = [each.name for each in self.tree.graph.releases]
        idle = [name for name in names if name not in self.queue.running]
        runs = {name: self.queue.wake(name, Trigger.CHANGE) for name in names}
        return [runs[name] for name in idle]

    async def supersede_outdated_releases(self) -> list[Run]:
        """Only its chart and its values say whether a tree has changed a release that helm is waiting for."""
        tree, runs = self.tree, []
        for unit in tree.graph.releases if tree else ():
            run = self.queue.running.get(unit.name)
            is_outdated = unit.name in self.statuses.recorders and await self.releases.has_new_inputs(unit)
            if is_outdated and self.tree is tree and self.queue.running.get(unit.name) is run:
                self._begin_release_anew(unit)
                runs.append(self.queue.wake(unit.name, Trigger.CHANGE, supersedes=True))
        return runs

    def wake_rolling(self, writer: Attempt | None = None) -> list[Run]:
        assert self.tree
        return [
            self.queue.wake(name, Trigger.ROLL)
            for name in self.tree.graph.nodes
            if not (writer and name == writer.node.name)
            and (self.statuses[name].is_applied or name in self.queue.running)
            and self.steps.rolling.concerns(self.tree, name, writer)
        ]

    async def swept(self) -> list[Run]:
        """Sweeps if anything has happened that may matter to it."""
        if self.tree and self.needs_sweep:
            if self.sweep.has_work(self.tree) or self._settings.dry_run or SWEEP in self.queue.running:
                return await settled([self.queue.wake(SWEEP, Trigger.FULL)])
            self.needs_sweep = False
            self.statuses.forget(SWEEP)
            self.queue.remove(SWEEP)
        return []

    async def close(self) -> None:
        await self.queue.close()
        await self.releases.claims.close()
        await self.values.close()
        await self._metadata.close()

    def _remove(self, name: str) -> Run | None:
        self.statuses.forget(name)
        self._order.gates.pop(name, None)
        self._vouched.discard(name)
        del self.permission.hook_failures[name]
        self._observer.on_removed(name)
        return self.queue.remove(name)

    def _leave_input(self, old: Tree, new: Tree, node: Node) -> None:
        self.advance(old, node)
        # A request is for the revision that it found, and for none that comes later.
        if not node.unit.awaited or old.rendered.origin.revision != new.rendered.origin.revision:
            self.permission.requests.pop(node.name, None)

    def _take_new_input(self, tree: Tree, name: str, *, is_redeclared: bool) -> None:
        node, gates = tree.graph.nodes[name], self._order.gates
        self.statuses.begin_anew(name)
        del self.permission.hook_failures[name]
        if isinstance(node.unit, ReleaseUnit):
            self.releases.expect_change(node.unit)
        if is_redeclared:
            gates.pop(name, None)
        for child in tree.graph.children.get(name, ()):
            # A release may need what its unit is about to write, even if it is declared as before.
            if (child.id and is_release(child.id)) or not gates.get(child.name):
                gates.pop(child.name, None)
        # A tenant gets another's object only by writing it.
        tenants = tenants_of(tree.graph, name)
        targets = tree.by_unit.get(name, ())
        self._records.move(each for each in targets if all(t.namespace == each.id.namespace for t in tenants))

    def _begin_release_anew(self, unit: ReleaseUnit) -> None:
        self.statuses.begin_anew(unit.name)
        self.releases.expect_change(unit)
        self.queue.end_backoff(unit.name)

    async def _work(self, run: Run) -> Ending:
        tree = self.tree
        assert tree
        if run.name == SWEEP:
            return await self._run_sweep(run, tree)
        if not run.is_superseded and tree.is_mirror(run.name):
            return await self._mirror(run, tree.graph.nodes[run.name])
        if run.is_superseded or not await self._has_work(run, tree):
            return Ending.UNDECIDED
        tree = self.tree or tree
        self.advance(tree, node := tree.graph.nodes[run.name])
        if run.name not in self._vouched and not run.triggers <= AFTERCARE:
            run.triggers.add(Trigger.FULL)
        recorder, client = (
            self._records.recorder(self._on_applied),
            self._client.scrubbing(tree.rendered.redactor),
        )
        settings = replace(tree.settings, interruption=run.interruption)
        attempt = Attempt(
            run, tree, node, self.statuses[run.name], recorder, client, settings, self._observer.before_writes
        )
        self.statuses.recorders[run.name], recorder.former = recorder, self._former
        try:
            self._observer.on_start(attempt)
            state, reason = await self.steps.run(attempt)
            ending = Ending.FAILED if state is UnitState.FAILED else Ending.SUCCEEDED
        except Exception as caught:  # a bug in one unit's run must not end the others
            error = as_reportable(caught)
            if attempt.rests and self._observer.is_continuous:
                seconds = REST.after(self.queue.failures(run.name) + 1)
                rest = f"helm rests for {seconds:g} s; a change or `keyhaul trigger` ends that"
                error.hint = f"{error.hint}\n{rest}" if error.hint else rest
            recorder.error(node.blame(error))
            state, reason, ending = (
                UnitState.FAILED,
                error.message,
                Ending.RESTS if attempt.rests else Ending.FAILED,
            )
            if isinstance(error, BlockedError):
                state, ending = UnitState.BLOCKED, Ending.SUCCEEDED if error.is_by_unit else Ending.FAILED
        finally:
            del self.statuses.recorders[run.name]
            if isinstance(node.unit, ReleaseUnit):
                self.releases.end_run(node.unit)
        self._observer.on_end(attempt)
        _add_server_warnings(recorder, client)
        if run.is_superseded or any(each.code == InterruptedWaitError.code for each in recorder.errors):
            self._end_interrupted(attempt)
            return Ending.UNDECIDED
        self._end(attempt, state, reason)
        return (
            Ending.FAILED
            if ending is Ending.SUCCEEDED and state is UnitState.SYNCED and recorder.errors
            else ending
        )

    def _mirror_anew(self, name: str) -> Run:
        """Only its own cluster can say whether a tree has changed it."""
        if current := self.queue.running.get(name):
            self.queue.restart(current)
        return self.queue.wake(name, Trigger.CHANGE)

    async def _mirror(self, run: Run, node: Node) -> Ending:
        """Its own cluster's engine retries it."""
        run.may_restart = True
        with suppress(InterruptedWaitError):
            status = await self._observer.mirror(run, node)
            run.stop_if_superseded()
            last, self.statuses[node.name] = self.statuses[node.name], status
            records = self._records.lineage.records
            if status.is_applied and (record := records.get(storable(node.name))):
                records[record.name] = structs.replace(record, synced="")
            self._wake_downstream(run, is_news=status.is_ready and not last.is_ready)
        return Ending.UNDECIDED

    async def _has_work(self, run: Run, tree: Tree) -> bool:
        """Every tree wakes every release, since only its chart and its values say whether it has changed."""
        unit, last = tree.graph.nodes[run.name].unit, self.statuses[run.name]
        if run.triggers <= AFTERCARE:
            return last.is_applied
        if isinstance(unit, ReleaseUnit) and last.state not in (UnitState.RUNNING, UnitState.BLOCKED):
            if await self.releases.has_new_inputs(unit):
                self._begin_release_anew(unit)
            elif run.triggers == {Trigger.CHANGE} and not self.releases.children.has_news(unit):
                if not run.is_superseded:
                    self.statuses.advance(run.name, tree.revision_of(run.name))
                return False
        return not run.is_superseded

    def _on_applied(self, object_id: ObjectId, live: Object) -> None:
        if not is_as_recorded(live):
            self._observer.on_applied(object_id, live["metadata"])

    def _on_ready(self, attempt: Attempt) -> None:
        name = attempt.node.name
        was_ready = self.statuses[name].is_ready
        self.statuses[name] = replace(self.statuses[name], is_applied=True, is_ready=True)
        attempt.run.is_ready = True
        self.queue.signal(attempt.run)
        self._wake_downstream(attempt.run, is_news=not was_ready)

    def _take_in_writes(self, attempt: Attempt) -> None:
        run, recorder = attempt.run, attempt.recorder
        if not recorder.has_written:
            return
        self.has_written = True
        self.needs_sweep |= attempt.node.is_release
        written = (each for each in recorder.objects if each.action in WRITES)
        if self._observer.is_continuous and any(each.kind in _USED_BY_PODS for each in written):
            idle = self.tree.graph.nodes.keys() - self.queue.running.keys() if self.tree else set()
            run.successors += [each for each in self.wake_rolling(attempt) if each.name in idle]

    def _end_interrupted(self, attempt: Attempt) -> None:
        """Its lasting failures are kept, or a stream of commits would hide them for ever."""
        assert self.tree
        run, recorder, tree = attempt.run, attempt.recorder, self.tree
        self._take_in_writes(attempt)
        self.statuses.take_in(recorder)
        self.needs_sweep = True
        if not attempt.is_applied and (attempt.drifted or Trigger.FULL in run.triggers):
            self._vouched.discard(run.name)
        elif attempt.is_applied:
            self._vouched.add(run.name)
        if run.name in tree.graph.nodes:
            last = self.statuses[run.name]
            errors = tuple(each for each in recorder.errors if not each.temporary) or last.errors
            is_cut_short = last.state is UnitState.SYNCED and not run.is_superseded
            self.statuses[run.name] = replace(
                last, errors=errors, state=UnitState.RUNNING if is_cut_short else last.state
            )
        # It may have written an object that has since moved to another unit, after that one looked.
        moved = [tree.targets[each.id] for each in recorder.applied if each.id in tree.targets]
        for name in {each.unit for each in moved} - {run.name}:
            self._vouched.discard(name)
            self._records.move(each for each in moved if each.unit == name)
            run.successors.append(self.queue.wake(name, Trigger.FULL))

    def _end(self, attempt: Attempt, state: UnitState, reason: str | None) -> None:
        assert self.tree
        run, recorder, name = attempt.run, attempt.recorder, attempt.node.name
        last = self.statuses[name]
        self._take_in_writes(attempt)
        if attempt.has_run_hook and not attempt.is_applied:
            self.permission.hook_failures[name] += 1
        is_complete = state is UnitState.SYNCED and not recorder.errors
        self.statuses[name] = UnitStatus(
            state,
            reason,
            self.tree.revision_of(name) if is_complete else last.revision,
            self.statuses.take_in(recorder),
            tuple(recorder.errors),
            tuple(dict.fromkeys(recorder.warnings)),
            attempt.is_applied,
            attempt.is_ready,
        )
        (self._vouched.add if attempt.is_applied else self._vouched.discard)(name)
        self.needs_sweep |= state is not last.state or attempt.node.is_release
        for child in self.tree.graph.children.get(name, ()):
            if child.name not in self._order.gates:
                self._order.set_gate(run, child.name, is_open=False)
            if attempt.node.is_release and (emitted := self.queue.running.get(child.name)):
                run.successors.append(emitted)  # they belong to the same pass
        self._wake_downstream(run, is_news=attempt.is_ready and not last.is_ready)
        for other in self.tree.graph.nodes if attempt.has_new_projects else ():
            if other != name and self.statuses[other].state is UnitState.OUT_OF_SYNC:
                run.successors.append(self.queue.wake(other, Trigger.FULL))

    def _wake_downstream(self, run: Run, *, is_news: bool) -> None:
        """Those that are running will see for themselves."""
        assert self.tree
        tree, statuses, queue = self.tree, self.statuses, self.queue
        is_news &= run.name in tree.graph.nodes
        is_fine = not self._order.has_failed(run.name)
        for name in tree.awaiting.get(run.name, ()):
            if name not in queue.running and statuses[name].is_applied and statuses[name].is_ready != is_fine:
                run.successors.append(queue.wake(name, Trigger.HEALTH))
        for name in tree.downstream(run.name) if is_news else tree.graph.judges.get(run.name, ()):
            if name not in queue.running and statuses[name].state in _HELD_UP:
                run.successors.append(queue.wake(name, Trigger.FULL))
        for name in tree.graph.chain(tree.graph.nodes[run.name])[:-1] if is_news else ():
            if name not in queue.running and any(
                each.code == WaveError.code for each in statuses[name].errors
            ):
                run.successors.append(queue.wake(name, Trigger.FULL))

    async def _run_sweep(self, run: Run, tree: Tree) -> Ending:
        async def go_on() -> None:
            await self._observer.before_writes()
            if self._updating.locked():
                async with self._updating:
                    pass
            run.stop_if_superseded()

        recorder, client = self._records.recorder(), self._client.scrubbing(tree.rendered.redactor)
        self.statuses.recorders[SWEEP], self.needs_sweep, run.may_restart = recorder, False, True
        try:
            await self._view.rediscover(always=self._observer.is_continuous)
            await go_on()
            self._place(tree)
            await self.sweep.run(run, tree, client, recorder, self._unsettled(tree), go_on)
        except Exception as error:
            recorder.error(as_reportable(error))
        finally:
            del self.statuses.recorders[SWEEP]
        _add_server_warnings(recorder, client)
        self.has_written |= recorder.has_written
        objects = self.statuses.take_in(recorder)
        if run.is_superseded or any(each.code == InterruptedWaitError.code for each in recorder.errors):
            self.needs_sweep = True
            return Ending.UNDECIDED
        errors, warnings = tuple(recorder.errors), tuple(recorder.warnings)
        self.statuses[SWEEP] = UnitStatus(UnitState.SYNCED, objects=objects, errors=errors, warnings=warnings)
        return Ending.FAILED if errors else Ending.SUCCEEDED

    def _why_held(self, name: str) -> str | None:
        """Why what has left this unit must stay for now."""
        assert self.tree
        if self._hub and (reason := self._hub.why_not_pruned()):
            return reason
        if not (node := self.tree.graph.nodes.get(name)):
            return None
        hold = self.permission.hold(self.tree, node) or self.permission.turn_hold(self.tree, node)
        return hold and f"{name.removeprefix(OF_THE_HUB)} may not be synced: {hold.reason}"

    def _unsettled(self, tree: Tree) -> list[Unsettled]:
        found = []
        for name, node in tree.graph.nodes.items():
            status, run = self.statuses[name], self.queue.running.get(name)
            if node.unit.runs_on or node.unit.policy.cluster:
                continue
            if status.state in (UnitState.FAILED, UnitState.BLOCKED):
                found.append(Unsettled(name))
            elif status.state is UnitState.RUNNING or (run and node.is_release):
                # One that has never been synced may be the successor of a unit that has left.
                is_applied = bool(run and (run.waits or run.may_restart) and status.revision)
                found.append(Unsettled(name, is_running=True, is_applied=is_applied))
        return found


def _add_server_warnings(recorder: Recorder, client: Client) -> None:
    recorder.warnings += [Problem(code="server-warning", message=text) for text in client.transport.warnings]
