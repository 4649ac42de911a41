"""Takes the fields at a path from a live object into a desired one. No I/O."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from keyhaul.build.field_paths import Each, Path, Select
from keyhaul.model import Object, dig

_ABSENT: Any = object()


def keep(desired: Any, live: Any, path: Path) -> Any:
    """A copy of `desired` that agrees with `live` at the path."""
    if not path:
        return live
    step, rest = path[0], path[1:]
    if isinstance(step, Select):
        is_selected = any(step.test(each) for each in (desired, live) if each is not _ABSENT)
        return keep(desired, live, rest) if is_selected else desired
    is_unset = desired is _ABSENT or desired is None
    shape = live if is_unset else desired
    if not isinstance(shape, dict | list):
        return desired
    empty = type(shape)()
    ours, theirs = empty if is_unset else desired, live if isinstance(live, type(shape)) else empty
    kept = (_keep_items if isinstance(shape, list) else _keep_keys)(ours, theirs, path)
    # Neither invent an empty parent, nor add one that only held the ignored field.
    if not kept and (is_unset or (desired and live is _ABSENT)):
        return desired if is_unset else _ABSENT
    return kept


def _keep_keys(desired: Any, live: Any, path: Path) -> Object:
    kept = dict(desired)
    for key in desired | live if isinstance(path[0], Each) else [path[0]]:
        kept[key] = keep(desired.get(key, _ABSENT), live.get(key, _ABSENT), path[1:])
    return {key: value for key, value in kept.items() if value is not _ABSENT}


def _keep_items(desired: Any, live: Any, path: Path) -> list[Any]:
    step, rest = path[0], path[1:]
    tests = []
    while rest and isinstance(rest[0], Select):
        tests.append(rest[0].test)
        rest = rest[1:]

    def is_chosen(items: list[Any], at: int) -> bool:
        is_there = isinstance(step, Each) or str(step) in (str(at), str(at - len(items)))
        return is_there and all(test(items[at]) for test in tests)

    def identities(items: list[Any]) -> Iterator[tuple[tuple[str, int], int]]:
        """Items are paired by name, so that a reordering in Git does not swap their values."""
        seen: Counter[str] = Counter()
        for at, item in enumerate(items):
            name = None if rest == ("name",) else dig(item, "name")
            if name is not None or is_chosen(items, at):
                seen[str(name)] += 1
                yield (str(name), seen[str(name)]), at

    unpaired, kept = dict(identities(live)), list(desired)
    for identity, at in identities(desired):
        twin = unpaired.pop(identity, None)
        if twin is None:
            # An item that Git adds is new, as a new object is, unless the whole of it is ignored.
            kept[at] = _ABSENT if not rest and is_chosen(desired, at) else desired[at]
        elif is_chosen(desired, at) or (tests and is_chosen(live, twin)):
            kept[at] = keep(desired[at], live[twin], rest)
    kept = [item for item in kept if item is not _ABSENT]
    for at in () if rest else unpaired.values():
        if is_chosen(live, at):
            kept.insert(at, live[at])
    return kept
