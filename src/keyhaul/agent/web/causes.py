"""Tells what is broken from what only waits for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from keyhaul.agent.web.catalog import Catalog, Item, standing
from keyhaul.errors import NotReadyError
from keyhaul.problems import Problem
from keyhaul.state.history import Entry
from keyhaul.state.report import UnitResult, UnitState, on_cluster

_BAD = ("unhealthy", "missing")


@dataclass
class RootCause:
    units: list[str]
    """Those that are broken in the same way. None for an error of the whole sync."""
    errors: list[Problem]
    objects: list[Item] = field(default_factory=list)
    """Of those units, and not well."""
    blocked: list[str] = field(default_factory=list)
    state: str = "failed"

    @property
    def key(self) -> str:
        return self.units[0] if self.units else f"{self.errors[0].code} {self.errors[0].cluster or ''}"


def root_causes(catalog: Catalog, errors: Iterable[Problem]) -> list[RootCause]:
    """Errors of the whole sync come first, and then what holds up the most."""
    waits = {name: found for name in catalog.units if (found := blockers(catalog, name))}
    behind: dict[str, list[str]] = {}
    for name, found in waits.items():
        for each in found:
            behind.setdefault(each, []).append(name)
    roots = [
        name
        for name, unit in catalog.units.items()
        if _is_broken(catalog, name)
        or (name not in waits and (_has_failed(unit) or _blocks(catalog, behind.get(name, ()))))
    ]
    explained = {*roots, *_below(roots, behind)}
    # Those that wait for each other, or for what merely runs, have nobody else to speak for them.
    roots += [name for name, unit in catalog.units.items() if _has_failed(unit) and name not in explained]

    causes: dict[object, RootCause] = {}
    for error in errors:
        if not any(name in catalog.units for name in error.units or ()):
            causes.setdefault((error.code, error.cluster), RootCause([], [])).errors.append(error)
    for name in roots:
        own, state = catalog.errors_of.get(name, []), standing(catalog.units[name])
        unwell = _unwell(catalog, name)
        state = "unhealthy" if state == "running" and any(x.health in _BAD for x in unwell) else state
        is_shared = own and not unwell and own[0].code != NotReadyError.code
        alike = (own[0].code, own[0].message, own[0].details) if is_shared else name
        cause = causes.setdefault(
            alike, RootCause([], [], state="failed" if own and state == "synced" else state)
        )
        cause.units.append(name)
        cause.errors += own
        cause.objects += unwell
    for cause in causes.values():
        cause.errors = list(dict.fromkeys(cause.errors))
        cause.blocked = _below(cause.units, behind)
    return sorted(causes.values(), key=lambda each: (bool(each.units), -len(each.blocked) - len(each.units)))


def blockers(catalog: Catalog, name: str) -> list[str]:
    """The units that keep this one from being synced."""
    units, unit = catalog.units, catalog.units[name]
    if unit.state is UnitState.FAILED:  # as a parent does whose child is not healthy
        errors = catalog.errors_of.get(name, ())
        named = [each.object for each in errors if each.code == NotReadyError.code]
        return [each for each in named if each and each != name and each in units and _is_behind(units[each])]
    if unit.state is UnitState.RUNNING:
        awaited = (unit.waiting_for or "").rpartition(" to ")[0]
        return [awaited] if awaited in units and awaited != name else []
    if unit.state is not UnitState.BLOCKED:
        return []
    found, seen, pending = [], {name}, list(unit.depends_on)
    for each in pending:  # one that had no need to run passes on what it would have waited for
        if each in units and each not in seen:
            seen.add(each)
            if _is_behind(units[each]) or (
                units[each].state is UnitState.PAUSED and not units[each].revision
            ):
                found.append(each)
            else:
                pending += units[each].depends_on
    parent = units.get(unit.parent or "")
    is_gated = parent and (unit.reason or "").startswith(parent.name.partition("@")[0])
    return [parent.name, *found] if parent and is_gated else found


def last_change(history: Iterable[Entry], name: str) -> Entry | None:
    """The newest entry of the unit that is more than another try."""
    for entry in history:
        if any(each.kind != "retry" for each in entry.causes) and any(x.name == name for x in entry.units):
            return entry
    return None


def _is_behind(unit: UnitResult) -> bool:
    return unit.state not in (UnitState.SYNCED, UnitState.PAUSED)


def _has_failed(unit: UnitResult) -> bool:
    return unit.state in (UnitState.FAILED, UnitState.BLOCKED)


def _blocks(catalog: Catalog, waiting: Iterable[str]) -> bool:
    return any(_has_failed(catalog.units[each]) for each in waiting)


def _is_broken(catalog: Catalog, name: str) -> bool:
    """By a fault of its own, whatever else it waits for."""
    unit, errors = catalog.units[name], catalog.errors_of.get(name, ())
    if any(each.code != NotReadyError.code for each in errors) or (errors and not _has_failed(unit)):
        return True
    # What is not synced yet is bound to be missing.
    bad = _BAD if unit.state is UnitState.SYNCED else _BAD[:1]
    if any(each.health in bad for each in _own_objects(catalog, name)):
        return True
    children = (catalog.units[each] for each in catalog.children.get(name, ()))
    return unit.health in bad and not any(each.health in _BAD or _has_failed(each) for each in children)


def _own_objects(catalog: Catalog, name: str) -> list[Item]:
    """One that is itself a unit speaks for itself."""
    return [
        each
        for each in catalog.objects_of.get(name, ())
        if each.label not in catalog.units and on_cluster(each.label, each.cluster) not in catalog.units
    ]


def _unwell(catalog: Catalog, name: str) -> list[Item]:
    """Beside one that is bad, those that are merely not ready are bystanders."""
    objects = _own_objects(catalog, name)
    bad = _BAD if catalog.units[name].state is UnitState.SYNCED else _BAD[:1]
    return [x for x in objects if x.health in bad] or [x for x in objects if x.health == "progressing"]


def _below(names: list[str], behind: dict[str, list[str]]) -> list[str]:
    """The nearest first."""
    found, seen = list(names), set(names)
    for name in found:
        new = [each for each in dict.fromkeys(behind.get(name, ())) if each not in seen]
        seen.update(new)
        found += new
    return found[len(names) :]
