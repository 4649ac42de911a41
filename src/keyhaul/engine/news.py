"""Finds what has happened to each unit since the last look, for the history. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, cast

from msgspec import UNSET, structs

from keyhaul.apply.edits import Edit
from keyhaul.engine.queue import Run
from keyhaul.engine.session import Session
from keyhaul.errors import InterruptedWaitError, NoKeyError
from keyhaul.model import Manifest
from keyhaul.problems import Problem, storable
from keyhaul.state.history import Change
from keyhaul.state.inventory import Inventory
from keyhaul.state.report import Report, UnitResult, UnitState, on_cluster
from keyhaul.tree.graph import OF_THE_HUB
from keyhaul.tree.suspensions import last_suspended
from keyhaul.tree.tree import Tree

if TYPE_CHECKING:
    from keyhaul.engine.fleet import Fleet

WHOLE = ""
"""Stands for the sync itself among its units, and for the synced source among theirs."""
Revisions = Mapping[str, str | None]
"""Of a unit's source and then of its parents', each by the name of the unit that names it."""


class Step(NamedTuple):
    """The source of one unit has moved."""

    tree: Tree
    unit: str
    """As that tree names it."""
    base: str | None
    tip: str


@dataclass(repr=False)
class _Seen:
    revisions: Revisions
    """When it was last synced, or failed."""
    errors: frozenset[tuple[str, Hashable]] = frozenset()
    is_suspended: bool = False
    pin: str | None = None
    is_held: bool = False
    told: Revisions | None = None
    """Those of which the history has an entry that still waits for it."""
    run: Run | None = None
    """The one that it waits for."""
    parent: str | None = None
    drifts: list[tuple[Change, Edit]] = field(default_factory=list)
    """Those that a run has found before it had anything else to tell."""


@dataclass(repr=False, eq=False)
class News:
    name: str
    unit: UnitResult | None
    """None if it has left, and for the sync itself."""
    revision: str | None
    changes: list[Change] = field(default_factory=list)
    repairs: list[tuple[Change, Edit]] = field(default_factory=list)
    drifts: list[tuple[Change, Edit]] = field(default_factory=list)
    """Those that are only causes."""
    errors: list[Problem] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    declarations: list[Manifest] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    is_more_than_drift: bool = False
    had_failed: bool = False
    was_held: bool = False
    has_key_news: bool = False
    continues: bool = False
    """Its last entry, which was waiting."""


class _Place(NamedTuple):
    session: Session
    tree: Tree
    name: str
    cluster: str


def sessions_of(hub: Session) -> dict[str, Session]:
    """By cluster. The hub's is the empty one."""
    links = cast("Fleet", hub.fleet).links if hub.fleet else {}
    return {WHOLE: hub} | {storable(name): it for name, link in links.items() if (it := link.last_session)}


class Lookout:
    def __init__(self, stored: Inventory | None) -> None:
        """`stored` is as the last process left it."""
        last = stored.latest if stored else None
        self._inherited = {each.name: each for each in last.units} if last else {}
        self._errors = _errors_by_unit(last.errors if last else ())
        self._suspended = {
            name
            for name in last_suspended(stored)  # it has the pinned ones too
            if not self._inherited[name].pinned_to or self._inherited[name].state is UnitState.PAUSED
        }
        self._root = (last and last.revision) or (stored.commit.id if stored and stored.commit else None)
        self._seen = {WHOLE: _Seen({WHOLE: self._root}, _gist(self._errors.get(WHOLE, ())))}

    def look(self, hub: Session, report: Report, root: str | None) -> list[News]:
        """`root` is the revision of the synced source."""
        sessions = sessions_of(hub)
        places, units = _places(sessions), {each.name: each for each in report.units}
        writes = _take_writes(sessions, places, self._seen.keys() | self._inherited.keys())
        errors = _errors_by_unit(report.errors)
        revisions: dict[str, Revisions] = {WHOLE: {WHOLE: root}}

        def follow(name: str) -> Revisions:
            if name not in revisions:
                unit, place = units.get(name), places.get(name)
                parent = unit.parent if unit else self._former_parent(name, units)
                parent = parent if parent in units else None
                own = place.tree.graph.nodes[place.name].unit.revision if place else None
                above = follow(parent or WHOLE)
                revisions[name] = {name: own, **above} if own else above
                if name not in self._seen:
                    self._seen[name] = self._first_seen(name, revisions[name], parent or WHOLE)
                self._seen[name].parent = parent
            return revisions[name]

        names = list(dict.fromkeys([*units, *writes, WHOLE]))
        for name in names:  # first, since a new unit starts from where its parent was
            follow(name)
        found = []
        for name in names:
            news = News(
                name, units.get(name), next(iter(revisions[name].values())), errors=errors.get(name, [])
            )
            for change, edit in writes.get(name, ()):
                if edit.is_only_a_cause:
                    news.drifts.append((change, edit))
                elif edit.is_drift:
                    news.repairs.append((change, edit))
                else:
                    news.changes.append(change)
            seen = self._seen[name]
            before = seen.told or seen.revisions
            if seen.pin and not (news.unit and news.unit.pinned_to):  # it has had none of the commits since
                before = {**before, next(iter(revisions[name])): seen.pin}
            if _compare(news, seen, revisions[name], places.get(name)):
                self._explain(news, before, revisions[name], places)
                found.append(news)
        if report.ok and not (report.running or hub.is_under_way):  # a broken parent hides its children
            self._seen = {name: each for name, each in self._seen.items() if name in revisions}
        return found

    def _former_parent(self, name: str, units: Collection[str]) -> str | None:
        """The nearest that is still there, of a unit that has left."""
        for _ in range(len(self._seen) + len(self._inherited)):
            last = self._seen.get(name) or self._inherited.get(name)
            if not (last and last.parent):
                break
            if (name := last.parent) in units:
                return name
        return None

    def _first_seen(self, name: str, now: Revisions, parent: str) -> _Seen:
        above = self._seen[parent].revisions
        if not (last := self._inherited.pop(name, None)):
            return _Seen(above)
        errors, nearest = _gist(self._errors.get(name, ())), next(iter(now))
        has_tried_root = now[nearest] == now[WHOLE] and last.state is UnitState.FAILED
        own = self._root if has_tried_root or not last.revision else last.revision
        return _Seen(
            {**above, nearest: own if last.revision or now[nearest] == now[WHOLE] else None},
            errors if last.state is not UnitState.BLOCKED else frozenset(),
            name in self._suspended,
            last.pinned_to or None,
            last.state is UnitState.OUT_OF_SYNC,
        )

    def _explain(self, news: News, before: Revisions, now: Revisions, places: Mapping[str, _Place]) -> None:
        if news.name != WHOLE and (place := places.get(news.name)):
            graph = place.tree.graph
            nodes = (graph.nodes[each] for each in graph.chain(graph.nodes[place.name]))
            news.declarations = [node.manifest for node in nodes if node.manifest]
        if news.unit and news.unit.pinned_to:
            return
        tips: dict[str, Step] = {}
        for name, tip in now.items():
            if tip and (at := places.get(name)):
                step = Step(at.tree, at.name, before.get(name), tip)
                # A new unit often has its parent's source.
                if tip not in tips or not tips[tip].base:
                    tips[tip] = step
        steps = [each for each in tips.values() if each.base != each.tip]
        news.steps = [each for each in steps if each.base] or steps[:1]


def _compare(news: News, seen: _Seen, now: Revisions, place: _Place | None) -> bool:
    """Whether there is anything to tell. It brings `seen` up to date."""
    unit = news.unit
    state = unit.state if unit else UnitState.SYNCED
    is_waiting = state is UnitState.RUNNING or bool(unit and unit.waiting_for)
    engine = place and place.session.engine
    run = engine.queue.running.get(place.name) if place and engine else None
    is_running = is_waiting or run is not None
    if unit and place:
        is_suspended, pin = place.name in place.tree.suspended.reasons, unit.pinned_to or None
        if is_suspended != seen.is_suspended:
            news.requests.append("suspend" if is_suspended else "resume")
        if pin != seen.pin:
            news.requests.append("rollback" if pin else "unpin")
        seen.is_suspended, seen.pin = is_suspended, pin
    is_waiting |= is_running and bool(news.requests)  # a release finds out only in its run what they change
    news.had_failed, news.was_held = bool(seen.errors), seen.is_held
    # A commit that changes only other units lets the run go on.
    is_same_run = seen.run is not None and not seen.run.is_superseded
    news.continues = (seen.told == now or is_same_run) and not news.requests
    is_news = bool(news.changes or news.requests) or (seen.told is not None and not is_waiting)
    is_verdict = state in (UnitState.SYNCED, UnitState.FAILED) and not is_waiting
    if is_verdict and (is_news or not is_running):
        errors = _gist(news.errors)
        is_news |= errors != seen.errors
        news.has_key_news = _lacks_key(errors) != _lacks_key(seen.errors)
        seen.errors, seen.revisions, seen.is_held = errors, now, False
    elif is_waiting:
        news.errors = []  # those of its last try
        news.unit = unit and structs.replace(unit, state=UnitState.RUNNING)
    seen.is_held |= state is UnitState.OUT_OF_SYNC
    if is_news:
        seen.told, seen.run = (now, _working_run(place) if place else None) if is_waiting else (None, None)
    repaired = {change.placed for change, _ in news.repairs}  # by a second attempt
    news.drifts = [each for each in (*seen.drifts, *news.drifts) if each[0].placed not in repaired]
    seen.drifts = list(dict.fromkeys(news.drifts)) if is_running and not is_news else []
    news.is_more_than_drift = is_news
    return is_news or bool(news.repairs)


def _working_run(place: _Place) -> Run | None:
    """The hub's run for a unit on a spoke only mirrors it, and starts anew with every tree."""
    session: Session | None = place.session
    if place.tree.is_mirror(place.name):
        session = sessions_of(place.session).get(storable(place.tree.graph.nodes[place.name].unit.runs_on))
    return session.engine.queue.running.get(place.name) if session and session.engine else None


def _gist(errors: Collection[Problem]) -> frozenset[tuple[str, Hashable]]:
    """An outage is worded anew as it goes on."""
    return frozenset((x.code, (x.file, x.object, None if x.temporary else x.message)) for x in errors)


def _lacks_key(errors: frozenset[tuple[str, Hashable]]) -> bool:
    return any(code == NoKeyError.code for code, _ in errors)


def _errors_by_unit(errors: Collection[Problem]) -> dict[str, list[Problem]]:
    found = defaultdict(list)
    for each in errors:
        for name in (each.units or (WHOLE,)) if each.code != InterruptedWaitError.code else ():
            found[name].append(each)
    return found


def _places(sessions: Mapping[str, Session]) -> dict[str, _Place]:
    """Where each unit is declared, by the hub's name for it."""
    found = {}
    for cluster, session, tree in _trees(sessions):
        if not cluster:
            found[WHOLE] = _Place(session, tree, WHOLE, cluster)
        for name, node in tree.graph.nodes.items():
            if not cluster:
                found[storable(name)] = _Place(session, tree, name, cluster)
            elif not tree.rendered.is_the_hubs(node.unit):
                found[on_cluster(storable(name), cluster)] = _Place(session, tree, name, cluster)
    return found


def _trees(sessions: Mapping[str, Session]) -> Iterator[tuple[str, Session, Tree]]:
    for cluster, session in sessions.items():
        if session.engine and session.engine.tree:
            yield cluster, session, session.engine.tree


def _take_writes(
    sessions: Mapping[str, Session], places: Mapping[str, _Place], known: Collection[str]
) -> dict[str, list[tuple[Change, Edit]]]:
    found = defaultdict(list)
    for cluster, session, tree in _trees(sessions):
        assert session.engine
        statuses = session.engine.statuses
        writes, statuses.unrecorded = statuses.unrecorded, []
        for result, edit in writes:
            is_release = result.kind == "HelmRelease" and not tree.settings.delegate_releases
            name = result.label if is_release else result.unit
            if cluster:
                there, at_home = on_cluster(name, cluster), name.removeprefix(OF_THE_HUB)
                name = there if there in places or there in known else at_home
            change = structs.replace(Change(**structs.asdict(result)), unit=name, cluster=cluster or UNSET)
            if is_release and (result.reason or "").startswith("drift in "):
                continue  # its objects say more
            found[name].append((structs.replace(change, fields=edit.fields), edit))
    return found
