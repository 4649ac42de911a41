"""Keeps a history small: cuts entries to size, folds repeats, and chooses what to forget. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from itertools import zip_longest

import msgspec
from msgspec.structs import replace

from keyhaul.problems import Problem
from keyhaul.state.history import Change, Entry, Outcome, UnitChange
from keyhaul.state.report import Action, UnitState

MOST_ENTRIES = 1000
MOST_FIELDS = 20
_MOST_OBJECTS, _MOST_UNITS, _MOST_ERRORS = 200, 1000, 10
_MOST_FORMER_IDS = 100
_ENTRY_BYTES = 192 * 1024
_FOLD_SECONDS = 3600
_NOISE_SHARE, _UNIT_SHARE = 1 / 3, 1 / 10


def outcome_of(units: Iterable[UnitChange], errors: Sequence[Problem]) -> Outcome:
    states = {each.state for each in units}
    if errors or UnitState.FAILED in states:
        return "failed"
    return "waiting" if UnitState.RUNNING in states else "synced"


def cut_to_size(entry: Entry) -> Entry:
    """Each unit keeps some of its objects."""
    by_unit: dict[str, list[Change]] = defaultdict(list)
    for each in sorted(entry.objects, key=lambda each: each.action is Action.CREATED):
        by_unit[each.unit].append(each)
    objects = [each for turn in zip_longest(*by_unit.values()) for each in turn if each][:_MOST_OBJECTS]
    units = sorted(entry.units, key=lambda each: each.state is UnitState.SYNCED)[:_MOST_UNITS]
    errors = entry.errors[:_MOST_ERRORS]
    while True:
        cut = replace(
            entry,
            units=tuple(units),
            objects=tuple(sorted(objects, key=lambda each: (each.unit, each.placed))),
            more_objects=entry.more_objects + len(entry.objects) - len(objects),
            errors=errors,
            more_errors=entry.more_errors + len(entry.errors) - len(errors),
        )
        if len(msgspec.json.encode(cut)) <= _ENTRY_BYTES or not (objects or units or errors):
            return cut
        if objects:
            objects = objects[: len(objects) // 2]
        else:
            units, errors = units[: len(units) // 2], errors[: len(errors) // 2]


def continued(entry: Entry, more: Entry) -> Entry:
    """One change, of which `more` tells what came later."""
    units = tuple({each.name: each for each in (*entry.units, *more.units)}.values())
    errors = tuple(dict.fromkeys((*entry.errors, *more.errors)))
    outcome = outcome_of(units, errors)
    return replace(
        entry,
        last_time=more.last_time,
        outcome="interrupted" if entry.outcome == "interrupted" and outcome != "failed" else outcome,
        units=units,
        objects=joined((*entry.objects, *more.objects)),
        errors=errors,
    )


def joined(changes: Iterable[Change]) -> tuple[Change, ...]:
    """One for each object. What was made and then changed counts as made."""
    found: dict[Hashable, Change] = {}
    for each in changes:
        key: Hashable = each.unit, each.api_version, each.placed, each.action is Action.PRUNED
        if "<masked>" in each.label:  # it may be another
            key = len(found)
        earlier = found.get(key, each)
        fields = tuple(dict.fromkeys((*earlier.fields, *each.fields)))
        more = max(earlier.more_fields, each.more_fields, len(fields) - MOST_FIELDS)
        kept = earlier if earlier.action is Action.CREATED else each
        found[key] = replace(kept, fields=fields[:MOST_FIELDS], more_fields=more)
    return tuple(found.values())


def is_noise(entry: Entry) -> bool:
    """No person has asked for it just then, so it can repeat without end."""
    kinds = {each.kind for each in entry.causes}
    return "retry" in kinds or kinds.isdisjoint(("commit", "chart", "request"))


def same_change(entries: Sequence[Entry], new: Entry) -> Entry | None:
    """The units of one commit may end far apart."""
    if is_noise(new) or any(each.kind == "request" for each in new.causes):
        return None
    names = {each.name for each in new.units}
    for each in entries:
        if each.revision != new.revision:
            break
        if each.causes == new.causes:
            return each
        if not (is_noise(each) or names.isdisjoint(unit.name for unit in each.units)):
            break
    return None


def repeated(entries: Sequence[Entry], new: Entry) -> Entry | None:
    """The earlier entry with this one folded into it, if it is a repeat."""
    if not is_noise(new) or new.outcome == "waiting":
        return None
    gist, names = _gist(new), {each.name for each in new.units}
    for each in (each for each in entries if each.id != new.id):
        if _seconds(new.time) - _seconds(each.last_time) > _FOLD_SECONDS:
            break
        if each.causes == new.causes and _gist(each) == gist:
            shown = (new.id,) if any(other.id == new.id for other in entries) else ()
            return replace(
                each,
                last_time=new.last_time,
                count=each.count + 1,
                objects=new.objects,
                more_objects=new.more_objects,
                errors=new.errors,
                former_ids=(*each.former_ids, *shown)[-_MOST_FORMER_IDS:],
            )
        if not (is_noise(each) or names.isdisjoint(unit.name for unit in each.units)):
            break  # what follows a commit must not seem to have begun before it
    return None


def _gist(entry: Entry) -> Hashable:
    return (
        entry.outcome,
        frozenset(each.name for each in entry.units),
        # A hook's name may be drawn anew for each run.
        frozenset(
            (each.action, each.kind, each.fields and (each.placed, each.fields)) for each in entry.objects
        ),
        frozenset((each.code, each.file, each.object) for each in entry.errors),
    )


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def trimmed(entries: Sequence[Entry], share: float = 1.0) -> list[Entry]:
    """At most MOST_ENTRIES, with at most this share of their bytes. The newest always stays.

    Noise goes first, then what a unit has beyond its share, and only then the oldest of all.
    """
    if len(entries) <= MOST_ENTRIES and share >= 1:
        return list(entries)
    sizes = [len(msgspec.json.encode(each)) for each in entries]
    weights = sizes if share < 1 else [1] * len(entries)
    groups: dict[tuple[bool, frozenset[str]], list[int]] = defaultdict(list)
    loads: Counter[tuple[bool, frozenset[str]]] = Counter()
    for at, each in enumerate(entries[1:], 1):
        key = is_noise(each), frozenset(unit.name for unit in each.units)
        groups[key].append(at)
        loads[key] += weights[at]
    gone, excess = set[int](), sum(sizes) * (1 - share)
    while groups and (excess > 0 or len(entries) - len(gone) > MOST_ENTRIES):
        total, noisy = loads.total(), [key for key in groups if key[0]]
        if sum(loads[key] for key in noisy) > total * _NOISE_SHARE:
            key = max(noisy, key=lambda key: (loads[key], groups[key][-1]))
        else:
            key = max(groups, key=loads.__getitem__)
            if loads[key] <= total * _UNIT_SHARE or len(groups[key]) == 1:
                key = max(groups, key=lambda key: groups[key][-1])
        gone.add(at := groups[key].pop())
        excess, loads[key] = excess - sizes[at], loads[key] - weights[at]
        if not groups[key]:
            del groups[key]
    return [each for at, each in enumerate(entries) if at not in gone]
