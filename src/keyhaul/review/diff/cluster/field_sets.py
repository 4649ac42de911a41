"""Cuts objects along the field sets of server-side apply, for what its dry run cannot show."""

import json
from collections.abc import Iterable
from typing import Any

from keyhaul.model import Object, dig


def field_sets(managers: Iterable[Object]) -> list[Object]:
    return [each.get("fieldsV1") or {} for each in managers if not each.get("subresource")]


def managers_of(body: Object) -> list[Object]:
    return dig(body, "metadata", "managedFields") or []


def only_owned(value: Any, sets: list[Object]) -> Any:
    """Less the server's defaults, and what others have set."""
    if not isinstance(value, dict | list) or not any(each.keys() - {"."} for each in sets):
        return value
    kept = {key: only_owned(value[key], below) for key in _keys(value) if (below := _below(sets, value, key))}
    return kept if isinstance(value, dict) else list(kept.values())


def without_dropped(value: Any, dropped: list[Object], kept: list[Object]) -> Any:
    """Less the fields that are in a `dropped` set and in no `kept` one."""
    if not isinstance(value, dict | list) or not dropped:
        return value
    left = {}
    for key in _keys(value):
        going, staying = _below(dropped, value, key), _below(kept, value, key)
        if staying or not any(not each or "." in each for each in going):
            left[key] = without_dropped(value[key], going, staying)
    return left if isinstance(value, dict) else list(left.values())


def _keys(value: Any) -> list[Any]:
    return list(value if isinstance(value, dict) else range(len(value)))


def _below(sets: list[Object], holder: Any, key: Any) -> list[Object]:
    if isinstance(holder, dict):
        return [each[f"f:{key}"] for each in sets if f"f:{key}" in each]
    return [below for each in sets for name, below in each.items() if _selects(name, holder[key])]


def _selects(name: str, item: Any) -> bool:
    if name.startswith("k:"):
        return all(dig(item, key) == value for key, value in json.loads(name[2:]).items())
    return name.startswith("v:") and bool(json.loads(name[2:]) == item)
