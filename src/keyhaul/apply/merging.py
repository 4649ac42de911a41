"""What an apply would make of a live object, worked out here for when the server will not. No I/O.

Lists are told apart as the managedFields show them: by keys, as sets, or as one value.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.model import Object

_ABSENT: Any = object()
_STEP = re.compile(r"\[(\d+)\]|\[([^\]]*)\]|([^.\[]+)")
_LEVELS = 3


def merged(live: Any, desired: Any, ours: Sequence[Object], theirs: Sequence[Object]) -> Any:
    """`ours` and `theirs` are fieldsV1. What only we held goes, unless it is still desired."""
    if (ours or theirs) and not any(key != "." for each in (*ours, *theirs) for key in each):
        return desired  # it is held as one value
    if isinstance(live, dict) and isinstance(desired, dict):
        return _merged_map(live, desired, ours, theirs)
    if isinstance(live, list) and isinstance(desired, list):
        return _merged_list(live, desired, ours, theirs)
    return desired


def _below(sets: Sequence[Object], name: str) -> list[Object]:
    return [each[name] for each in sets if name in each]


def _merged_map(live: Object, desired: Object, ours: Sequence[Object], theirs: Sequence[Object]) -> Object:
    result = {key: value for key, value in desired.items() if value is not None}
    for key, value in live.items():
        mine, others = _below(ours, f"f:{key}"), _below(theirs, f"f:{key}")
        if key in result:
            result[key] = merged(value, result[key], mine, others)
        elif not mine or (key in desired and value is None):
            result[key] = value
        elif others:
            is_divided = isinstance(value, dict | list) and any(others)
            result[key] = merged(value, type(value)(), mine, others) if is_divided else value
    return result


def _merged_list(
    live: list[Any], desired: list[Any], ours: Sequence[Object], theirs: Sequence[Object]
) -> list[Any]:
    """The desired items come first, so each has the same index in both."""
    names = dict.fromkeys(name for each in (*ours, *theirs) for name in each if name[:2] in ("k:", "v:"))
    if not names:
        return desired
    identities = {name: json.loads(name[2:]) for name in names}

    def name_of(item: Any) -> str:
        for name, identity in identities.items():
            if name.startswith("v:"):
                if item == identity:
                    return name
            elif isinstance(item, dict):
                whole = {"protocol": "TCP", **{key: each for key, each in item.items() if each is not None}}
                if all(whole.get(key) == value for key, value in identity.items()):
                    return name
        return ""

    wanted, present, result = list(map(name_of, desired)), list(map(name_of, live)), []
    for name, item in zip(wanted, desired, strict=True):
        is_paired = name and wanted.count(name) == present.count(name) == 1
        twin = live[present.index(name)] if is_paired else None
        result.append(merged(twin, item, _below(ours, name), _below(theirs, name)))
    for name, item in zip(present, live, strict=True):
        is_theirs = any("." in each or not each for each in _below(theirs, name))
        if name not in wanted and (is_theirs or not _below(ours, name)):
            result.append(item)
    return result


def without_obstacles(whole: Object, desired: Object, fields: Iterable[str]) -> Object | None:
    """Resets the least that differs from `desired` at or around the fields that the server minds."""
    paths = [
        tuple(int(index) if index else key or name for index, key, name in _STEP.findall(field))
        for field in fields
    ]
    for level in range(_LEVELS):
        result = whole
        around = {path[: len(path) - level] for path in paths if len(path) - level > 1}
        # From the back, since removing an item moves those after it.
        for path in sorted(around, key=lambda each: [str(step).zfill(9) for step in each], reverse=True):
            if path[0] not in ("metadata", "status"):
                result = _reset(result, desired, path)
        if result != whole:
            return result
    return None


def _reset(whole: Any, desired: Any, path: KeyPath) -> Any:
    if not path:
        return _ABSENT if desired is None else desired
    step = path[0]
    if isinstance(whole, dict) and isinstance(step, str) and step in whole:
        value = _reset(whole[step], desired.get(step) if isinstance(desired, dict) else None, path[1:])
        return {key: each for key, each in {**whole, step: value}.items() if each is not _ABSENT}
    if isinstance(whole, list) and isinstance(step, int) and step < len(whole):
        twin = desired[step] if isinstance(desired, list) and step < len(desired) else None
        items = [*whole[:step], _reset(whole[step], twin, path[1:]), *whole[step + 1 :]]
        return [each for each in items if each is not _ABSENT]
    return whole


def merge_patch(live: Object, wanted: Object) -> Object:
    patch: Object = dict.fromkeys(live.keys() - wanted.keys())
    for key, value in wanted.items():
        if value != live.get(key, _ABSENT):
            are_maps = isinstance(value, dict) and isinstance(live.get(key), dict)
            patch[key] = merge_patch(live[key], value) if are_maps else value
    return patch
