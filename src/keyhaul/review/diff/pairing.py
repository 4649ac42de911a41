"""Finds the places where two versions of an object differ."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from keyhaul.errors import KeyPath

# mountPath comes first, because one volume can be mounted twice.
_MERGE_KEYS = ("mountPath", "devicePath", "name", "containerPort", "port", "ip", "topologyKey", "key", "host")
_LONGEST_ALIGNED = 1000
ORDER = "(order)"


class PairedPlace(NamedTuple):
    path: KeyPath
    value: Any


class PathStep(NamedTuple):
    """One step down, with where it leads on each side that has it."""

    before: PairedPlace | None
    after: PairedPlace | None
    merge_key: str | None = None


def differences(
    before: PairedPlace | None, after: PairedPlace | None, way: tuple[PathStep, ...] = ()
) -> Iterator[tuple[PathStep, ...]]:
    """The way to each scalar that differs. A null or an empty collection is as good as none."""
    before, after = (side if side and side.value not in (None, {}, []) else None for side in (before, after))
    shapes = {_shape(side.value) for side in (before, after) if side}
    if len(shapes) == 2:
        yield from differences(before, None, way)
        yield from differences(None, after, way)
    elif shapes == {"scalar"}:
        if not (before and after and is_same(before.value, after.value)):
            yield (*way[:-1], way[-1]._replace(before=before, after=after))
    elif shapes:
        for step in (_entries if shapes == {"map"} else _items)(before, after):
            yield from differences(step.before, step.after, (*way, step))


def _shape(value: Any) -> str:
    return "map" if isinstance(value, dict) else "list" if isinstance(value, list) else "scalar"


def is_same(one: Any, other: Any) -> bool:
    """Python takes true for 1, and an API server does not."""
    if one is other:
        return True
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _child(parent: PairedPlace | None, key: str | int | None) -> PairedPlace | None:
    return PairedPlace((*parent.path, key), parent.value[key]) if parent and key is not None else None


def _entries(before: PairedPlace | None, after: PairedPlace | None) -> Iterator[PathStep]:
    old, new = before.value if before else {}, after.value if after else {}
    for key in sorted({*old, *new}):
        yield PathStep(
            _child(before, key if key in old else None), _child(after, key if key in new else None)
        )


def _items(before: PairedPlace | None, after: PairedPlace | None) -> Iterator[PathStep]:
    old, new = before.value if before else [], after.value if after else []
    key = next((key for key in _MERGE_KEYS if _identifies(key, old) and _identifies(key, new)), None)
    for was, now in _by_key(key, old, new) if key else _aligned(old, new):
        yield PathStep(_child(before, was), _child(after, now), key)
    if before and after and key:
        # Order matters to init containers, and to variables that name each other.
        orders = [[item[key] for item in side] for side in (old, new)]
        shared = set(orders[0]) & set(orders[1])
        orders = [[name for name in order if name in shared] for order in orders]
        if orders[0] != orders[1]:
            ranks = {name: str(rank) for rank, name in enumerate(orders[0])}
            first, second = (" ".join(ranks[name] for name in order) for order in orders)
            yield PathStep(
                PairedPlace((*before.path, ORDER), first), PairedPlace((*after.path, ORDER), second)
            )


def _identifies(key: str, items: list[Any]) -> bool:
    names = {item[key] for item in items if isinstance(item, dict) and isinstance(item.get(key), str | int)}
    return len(names) == len(items)


def _by_key(key: str, old: list[Any], new: list[Any]) -> Iterator[tuple[int | None, int | None]]:
    was, now = ({item[key]: index for index, item in enumerate(side)} for side in (old, new))
    return ((was.get(name), now.get(name)) for name in was | now)


def _aligned(old: list[Any], new: list[Any]) -> Iterator[tuple[int | None, int | None]]:
    """So that one new argument does not change all those after it."""
    blocks = [(0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _LONGEST_ALIGNED:
        was, now = ([json.dumps(item, sort_keys=True, default=str) for item in side] for side in (old, new))
        blocks = [each[1:] for each in SequenceMatcher(None, was, now).get_opcodes()]
    for start, end, new_start, new_end in blocks:
        for offset in range(max(end - start, new_end - new_start)):
            yield (
                start + offset if start + offset < end else None,
                new_start + offset if new_start + offset < new_end else None,
            )
