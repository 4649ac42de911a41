"""The engine that never stops: it adds watches, retries, and a sweep that waits for no slow unit."""

import asyncio
import time
from collections.abc import Set
from contextlib import suppress
from itertools import chain
from typing import Literal, Protocol

from msgspec import structs

from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.order import AFTERCARE
from keyhaul.engine.queue import Run, Trigger, settled
from keyhaul.engine.session import Render, Session
from keyhaul.engine.sweep import SWEEP
from keyhaul.engine.ties import ToHub
from keyhaul.engine.watches import Watches
from keyhaul.errors import KeyhaulError, RejectedError
from keyhaul.health.wait import expires
from keyhaul.kube.client import Client
from keyhaul.model import Object, ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.releases.preview import Preview
from keyhaul.releases.session import record_id
from keyhaul.state.report import WRITES, Report, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target
from keyhaul.tree.tree import Tree

Cause = Literal["drift", "input"]
_STALL_SECONDS = 1.0
_WINDOW_SECONDS = 60.0
"""The clock may be set, or the time zone may change its offset."""


class Owner(Protocol):
    def on_woken(self, cause: Cause, runs: list[Run]) -> None:
        """The engine has started work by itself."""

    def on_retry(self) -> None:
        """`update` is due, with `retries`."""

    def on_progress(self, report: Report) -> None: ...


class Continuous(Session):
    is_continuous = True

    def __init__(
        self,
        client: Client,
        settings: SyncSettings,
        render: Render,
        owner: Owner,
        interval: float,
        link: ToHub | None = None,
    ) -> None:
        super().__init__(client, settings, render, None, link)
        self._owner, self.longest_retry = owner, interval
        self._watches = Watches(self._view, self)
        self._drifted: dict[str, set[ObjectId]] = {}
        self._due: set[str] = set()
        self._is_held = self._has_untold = False
        self._window_timer: asyncio.TimerHandle | None = None
        self._closed: set[str] = set()
        """The units that their sync windows kept from syncing, at the last look."""

    def hold(self) -> None:
        self._is_held = True
        if self.fleet:
            self.fleet.hold()

    @property
    def is_held(self) -> bool:
        return self._is_held

    def of_spoke(
        self, client: Client, settings: SyncSettings, render: Render, preview: Preview | None, link: ToHub
    ) -> Session:
        return Continuous(client, settings, render, link, self.longest_retry, link)

    def on_spoke_news(self, runs: list[Run], *, is_drift: bool = False) -> None:
        self._has_untold = True
        if runs:
            self._owner.on_woken("drift" if is_drift else "input", runs)

    async def finish(self, runs: list[Run]) -> None:
        ending = asyncio.ensure_future(settled(runs))
        try:
            while True:
                is_interim = await self.stalls(ending)
                await self.sweep()
                self._has_untold = False
                await self.store()
                if not is_interim:
                    return
                assert self._link
                self._link.on_stall()
        finally:
            ending.cancel()

    async def take(self, trigger: Trigger, *, is_request: bool = False) -> list[Run]:
        """Renders, and wakes what has changed and what is due. A request also joins what is running."""
        if is_request and self.fleet:
            self.fleet.expect_request()
        if is_request and self.engine and self.engine.tree:
            for name in self.engine.tree.graph.nodes:
                if self.engine.queue.is_resting(name):
                    self.engine.queue.end_backoff(name)
        runs = await self.update(Trigger.FULL if self._is_held else trigger)
        if not (engine := self.engine) or not engine.tree:
            return runs
        due, self._due, queue = self._due & engine.tree.graph.nodes.keys(), set(), engine.queue
        woken = {run.name for run in runs}
        for name in due:  # every tree wakes a release, but only to look for new inputs
            runs.append(queue.wake(name, Trigger.FULL))
        for name, run in list(queue.running.items()) if is_request else ():
            if name not in woken and name != SWEEP:
                runs.append(queue.wake(name, Trigger.FULL) if run.may_restart else run)
        return runs

    async def settle_units(self, names: Set[str]) -> list[Run]:
        """Waits until none of them is running. Returns the runs that theirs have caused in other units."""
        ended = await settled(self.fleet.requested(names), names) if self.fleet else []
        while runs := [run for name in names if self.engine and (run := self.engine.queue.running.get(name))]:
            ended += await settled(runs, names)
        return [each for run in ended for each in run.successors if each.name not in names]

    async def stalls(self, ending: asyncio.Future[list[Run]]) -> bool:
        """Waits for the end of some runs. True if before that there is news, and all that is left is waiting.

        So neither a deletion nor the word of a failure waits for a slow unit.
        """
        while not (await asyncio.wait([ending], timeout=_STALL_SECONDS))[0]:
            own = self.engine.queue.running.values() if self.engine else ()
            running = chain(own, self.fleet.running() if self.fleet else ())
            if all(run.wait for run in running) and (self._has_untold or self._has_untold_writes()):
                self._has_untold = False
                return True
        return False

    def _has_untold_writes(self) -> bool:
        if not (engine := self.engine):
            return False
        return any(
            map(engine.statuses.untold, engine.statuses.recorders_of_waiting(engine.queue.running.values()))
        )

    async def sweep(self) -> None:
        if (engine := self.engine) and engine.tree and not self._is_held:
            await engine.swept()
            self._watches.follow_departed(
                [each.id for each in engine.sweep.departed(engine.tree) if not each.release]
            )
            if self.fleet:
                self.fleet.sweep_where_freed()

    async def conclude(self) -> Report:
        self._has_untold = False
        return await super().conclude()

    def stop(self) -> None:
        self._watches.close()
        if self.engine:
            self.engine.queue.stop()
        if self.fleet:
            self.fleet.stop()

    def report(self, *, whole: bool = True) -> Report:
        report, fought = super().report(whole=whole), {}
        for object_id, fight in self._watches.drift.fights():
            report.warnings.append(Problem.of(fight))
            fought[storable(self._watches.owners.get(object_id, ""))] = storable(str(fight))
        if self._is_held:  # nobody vouches for the others
            report.objects = [each for each in report.objects if each.action in WRITES]
        if fought:
            report.units = [
                structs.replace(each, reason=each.reason or fought.get(each.name)) for each in report.units
            ]
        return report

    async def close(self) -> None:
        self._watches.close()
        if self._window_timer:
            self._window_timer.cancel()
        await super().close()

    def on_change(self) -> None:
        super().on_change()
        self._watches.look_again()

    def on_progress(self, report: Report) -> None:
        self._owner.on_progress(report)

    def on_woken(self, runs: list[Run]) -> None:
        self._owner.on_woken("input", runs)

    def on_due(self, name: str) -> None:
        self._due.add(name)
        self._owner.on_retry()

    def on_start(self, attempt: Attempt) -> None:
        super().on_start(attempt)
        if Trigger.DRIFT in attempt.run.triggers:
            attempt.drifted = self._drifted.pop(attempt.node.name, set())
        if self._has_taken_over(attempt):
            attempt.run.triggers.add(Trigger.FULL)
        self._follow(attempt)

    def _has_taken_over(self, attempt: Attempt) -> bool:
        """An object from another unit. Word of its drift may have gone to that one, which no longer cares."""
        tree, name, entries = attempt.tree, attempt.node.name, self._records.entries
        return not attempt.run.triggers <= AFTERCARE and any(
            self._watches.owners.get(each.id) != name and each.id in entries and _is_watched(tree, each)
            for each in tree.by_unit.get(name, ())
        )

    def on_applied(self, object_id: ObjectId, metadata: Object) -> None:
        self._watches.applied(object_id, metadata)

    def on_end(self, attempt: Attempt) -> None:
        super().on_end(attempt)
        self._has_untold = True
        if not attempt.run.is_superseded:
            self._follow(attempt)  # its kinds may have come meanwhile
        if any(each.code in (RejectedError.code, HelmError.code) for each in attempt.recorder.errors):
            self._watches.follow_kinds()
        results = attempt.recorder.objects
        written = {each.label: at for at, each in enumerate(results) if each.action in WRITES}
        for object_id in attempt.drifted:
            at = written.get(attempt.node.name if attempt.node.is_release else str(object_id))
            culprit = self._watches.drift.looked_at(object_id, was_repaired=at is not None)
            if at is not None and culprit and not results[at].reason:
                results[at] = structs.replace(results[at], reason=f"drift by {storable(culprit)}")

    def on_removed(self, name: str) -> None:
        self._watches.drop(name)
        self._drifted.pop(name, None)

    def can_mend(self, name: str) -> bool:
        if not self.engine or self._is_held:
            return False
        run = self.engine.queue.running.get(name)
        return (run is None or run.can_give_way) and not self.engine.queue.is_resting(name)

    def on_drift(self, drifted: dict[str, set[ObjectId]]) -> None:
        assert self.engine
        for name, ids in drifted.items():
            self._drifted.setdefault(name, set()).update(ids)
        self._owner.on_woken("drift", [self.engine.queue.wake(name, Trigger.DRIFT) for name in drifted])

    def on_health(self, names: set[str]) -> None:
        engine = self.engine
        if not (engine and engine.tree) or self._is_held:
            return
        nodes = (engine.tree.graph.nodes[name] for name in names & engine.tree.graph.nodes.keys())
        judged = [
            node.name
            for node in nodes
            if not node.is_release
            and node.name not in engine.queue.running
            and engine.statuses[node.name].is_applied
            and (self._settings.wait or node.unit.policy.wait or node.unit.policy.health_checks)
        ]
        if judged:
            self._owner.on_woken("drift", [engine.queue.wake(name, Trigger.HEALTH) for name in judged])

    def on_departed(self) -> None:
        if self.engine and self._settings.prune and not self._is_held:
            self.engine.needs_sweep = True
            self._owner.on_woken("drift", [])

    def on_input(self) -> None:
        self._spawn(self._take_inputs())

    def on_kinds(self) -> None:
        self._spawn(self._take_kinds())

    async def _update(
        self, trigger: Trigger, rendered: Rendered | None, *, is_asked_for: bool = True
    ) -> list[Run]:
        try:
            runs = await super()._update(trigger, rendered, is_asked_for=is_asked_for)
        except Exception:
            self.hold()
            if not is_asked_for:  # nobody else would tell of it
                self._owner.on_retry()
            raise
        self._is_held, self._has_untold = False, True
        if self.engine:
            self.engine.values.on_read = self.follow_inputs
            self._spawn(self._supersede_releases())
        self.follow_inputs()
        self._watches.look_again()
        self._follow_windows()
        return runs

    def _follow_windows(self) -> None:
        """Wakes the units whose window has opened, and comes back when the next may open or close."""
        if self._window_timer:
            self._window_timer.cancel()
        if not ((engine := self.engine) and engine.tree):
            return
        nodes, before = (
            [each for each in engine.tree.graph.nodes.values() if each.unit.policy.windows],
            self._closed,
        )
        if not nodes:
            return
        from keyhaul.dialects.argo.windows import forbidding, next_change

        now = time.time()
        self._closed = {
            each.name for each in nodes if forbidding(each.unit.policy.windows, now, is_manual=False)
        }
        opened = [each.name for each in nodes if each.name in before and each.name not in self._closed]
        if opened and not self._is_held:
            engine.needs_sweep = True
            self._owner.on_woken("input", [engine.queue.wake(name, Trigger.FULL) for name in opened])
        seconds = next_change({window for each in nodes for window in each.unit.policy.windows}, now) - now
        self._window_timer = asyncio.get_running_loop().call_later(
            min(seconds, _WINDOW_SECONDS), self._follow_windows
        )

    async def _drop_engine(self) -> None:
        for name in self.engine.tree.graph.nodes if self.engine and self.engine.tree else ():
            self.on_removed(name)
        await super()._drop_engine()

    async def _supersede_releases(self) -> None:
        if self.engine and (runs := await self.engine.supersede_outdated_releases()):
            self._owner.on_woken("input", runs)

    async def _take_inputs(self) -> None:
        if self._is_held:
            return
        with suppress(KeyhaulError):  # the interval reads them again
            await self.check_inputs()
            if (engine := self.engine) and engine.values.read:
                await engine.values.refresh()
                if engine is self.engine:
                    self._owner.on_woken("input", engine.check_releases())
                    await self._supersede_releases()

    async def _take_kinds(self) -> None:
        known = self._view.discovery
        with suppress(KeyhaulError):
            await self._view.rediscover(always=True)
        engine = self.engine
        if not (engine and engine.tree) or self._is_held or self._view.discovery.served == known.served:
            return
        self._view.note_change()
        failed = [
            name
            for name in engine.tree.graph.nodes
            if engine.statuses[name].state is UnitState.FAILED
            and not (name in engine.queue.running or engine.queue.is_resting(name))
            and any(
                each.code in (RejectedError.code, HelmError.code) for each in engine.statuses[name].errors
            )
        ]
        self._owner.on_woken("input", [engine.queue.wake(name, Trigger.FULL) for name in failed])
        await self._take_inputs()

    def _follow(self, attempt: Attempt) -> None:
        tree, node, watches = attempt.tree, attempt.node, self._watches
        if isinstance(node.unit, ReleaseUnit):
            assert self.engine
            objects = () if node.unit.policy.paused else self.engine.releases.watched.get(node.unit.id, ())
            entry = node.unit.release and self._records.entries.get(node.unit.release.stored_id)
            if entry and entry.resource_version and not node.unit.policy.paused:
                objects = [*objects, record_id(entry.id, int(entry.resource_version))]
            watches.follow_objects(node.name, objects, is_release=True)
            return
        targets = tree.by_unit[node.name]
        watches.follow_objects(node.name, [each.id for each in targets if _is_watched(tree, each)])
        checks = (self._view.discovery.place(each, tree.namespace) for each in node.unit.policy.health_checks)
        watches.follow_checks(node.name, list(checks))
        if not all(self._view.discovery.versions(*each.id.type) for each in targets if tree.is_applied(each)):
            watches.follow_kinds()

    def follow_inputs(self) -> None:
        charts, values = self._reader.for_charts, self.engine.values.read if self.engine else {}
        self._watches.follow_inputs({*self._reader.objects.read, *charts.looked_at(), *values})
        if charts.was_asked:
            self._watches.follow_kinds()


def _is_watched(tree: Tree, target: Target) -> bool:
    """A Job that deletes itself when it has finished would be run again at once, for ever."""
    return tree.is_applied(target) and not expires(target)
