"""Each unit's status. Reports, the stored status, the page, metrics and notifications come from here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from msgspec import structs

from keyhaul.apply.edits import Edit
from keyhaul.apply.recorder import Recorder
from keyhaul.engine.queue import Run
from keyhaul.problems import Problem, storable
from keyhaul.state.report import WRITES, Action, ObjectResult, UnitResult, UnitState, timestamp
from keyhaul.tree.graph import Node

HOOK = "a hook"
_EVENTS = (*WRITES, Action.RELEASED)
"""Told once. The other actions describe a state, and are told until it changes."""


@dataclass(frozen=True, repr=False)
class UnitStatus:
    state: UnitState = UnitState.RUNNING
    reason: str | None = None
    revision: str | None = None
    """The last at which it was synced."""
    objects: tuple[ObjectResult, ...] = ()
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    is_applied: bool = False
    """All of its present input has been written."""
    is_ready: bool = False
    """Those that depend on it may start."""


class Statuses:
    def __init__(self, revisions: Mapping[str, str | None]) -> None:
        """`revisions` are those that the inventory remembers."""
        self._revisions = revisions
        self._statuses: dict[str, UnitStatus] = {}
        self._events: dict[tuple[str, str], ObjectResult] = {}
        self._told: WeakKeyDictionary[Recorder, set[tuple[Action, tuple[str, str]]]] = WeakKeyDictionary()
        self.recorders: dict[str, Recorder] = {}
        """Of the runs under way."""
        self.unrecorded: list[tuple[ObjectResult, Edit]] = []
        """The writes that the history has yet to take."""

    def __getitem__(self, name: str) -> UnitStatus:
        return self._statuses.get(name) or UnitStatus(revision=self._revisions.get(storable(name)))

    def __setitem__(self, name: str, status: UnitStatus) -> None:
        self._statuses[name] = status

    def begin_anew(self, name: str) -> None:
        """For a new input. What was found of the old one says nothing of it."""
        self[name] = UnitStatus(revision=self[name].revision, objects=self[name].objects)

    def advance(self, name: str, revision: str | None) -> None:
        """For a new revision that has changed nothing of the unit."""
        status = self[name]
        if status.state is UnitState.SYNCED and status.revision != revision and not status.errors:
            self[name] = replace(status, revision=revision)

    def forget(self, name: str) -> None:
        self._statuses.pop(name, None)

    def take_in(self, recorder: Recorder) -> tuple[ObjectResult, ...]:
        """Keeps the writes for the next report, unless one has had them. Returns the state they leave."""
        for result in self.untold(recorder):
            key = _key(result)
            earlier = self._events.get(key)
            if not (earlier and (earlier.action, result.action) == (Action.CREATED, Action.CONFIGURED)):
                self._events[key] = result
            self._told.setdefault(recorder, set()).add((result.action, key))
            self.unrecorded.append((result, recorder.edits.get((result.api_version, result.label), Edit())))
        self.unrecorded += recorder.for_history
        recorder.for_history = []
        return tuple(
            structs.replace(each, action=Action.UNCHANGED, reason=None) if each.action in _EVENTS else each
            for each in recorder.objects
            if each.action not in (Action.PRUNED, Action.RELEASED) and each.reason != HOOK
        )

    def untold(self, recorder: Recorder) -> list[ObjectResult]:
        told = self._told.get(recorder, ())
        return [
            each
            for each in recorder.objects
            if each.action in _EVENTS and (each.action, _key(each)) not in told
        ]

    def recorders_of_waiting(self, runs: Iterable[Run]) -> list[Recorder]:
        """Their writes are told at once, since the wait may be long."""
        return [self.recorders[run.name] for run in runs if run.wait and run.name in self.recorders]

    def drain(self, names: Iterable[str], more: Iterable[ObjectResult]) -> list[ObjectResult]:
        """Every object's result, with what was written since the last call."""
        events, self._events = self._events, {}
        objects = [each for name in names for each in self[name].objects]
        if events:
            objects = [
                events.pop(_key(each), each) if each.action is Action.UNCHANGED else each for each in objects
            ]
            objects += [each for each in events.values() if each.action in _EVENTS]
        return sorted([*objects, *more], key=lambda each: (each.namespace or "", each.kind, each.name))

    def is_under_way(self, run: Run) -> bool:
        """A run that only confirms that all is well does not count."""
        recorder = self.recorders.get(run.name)
        return bool(run.waits or (recorder and recorder.has_written))

    def result(self, node: Node, run: Run | None) -> UnitResult:
        """A unit that is being tried again stays failed until it has succeeded."""
        status = self[node.name]
        state, reason = status.state, status.reason
        if run and state is UnitState.SYNCED and self.is_under_way(run):
            state = UnitState.RUNNING
        wait = run.wait if run and state is not UnitState.SYNCED else None
        if wait and state is UnitState.RUNNING:
            reason = f"waiting for {wait.what}"
        return UnitResult(
            name=storable(node.name),
            parent=node.parent and storable(node.parent),
            state=state,
            reason=reason and storable(reason),
            depends_on=tuple(storable(str(each)) for each in node.depends_on),
            revision=status.revision,
            waiting_for=wait and storable(wait.what),
            since=wait and timestamp(wait.since),
        )


def _key(result: ObjectResult) -> tuple[str, str]:
    """After a rename, one HelmRelease has had a release pruned and another made."""
    is_removal = result.action in (Action.PRUNED, Action.RELEASED)
    return f"{result.api_version} {result.reason}" if is_removal else result.api_version, result.label
