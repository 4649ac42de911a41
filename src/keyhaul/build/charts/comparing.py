"""Compares two renders of the same charts."""

from collections.abc import Iterator
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.model import Manifest


def only_in(manifests: list[Manifest], others: list[Manifest]) -> list[Manifest]:
    ids = {each.id for each in others}
    return [each for each in manifests if each.id not in ids]


def differences(one: Any, other: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, tuple[Any, Any]]]:
    """The smallest parts that differ, each with its two values."""
    if one == other:
        return
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        for key in one:
            yield from differences(one[key], other[key], (*path, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from differences(pair[0], pair[1], (*path, index))
    else:
        yield path, (one, other)
