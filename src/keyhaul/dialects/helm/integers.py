"""Helm reads every number of a values file as a float. Only `--set` gives a chart an integer."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.model import Object

# What the parser of --set accepts.
_DEEPEST = 30
_HIGHEST_INDEX = 65536


class Integer(int):
    """Marks a number while values are merged. It goes on helm's command line, so it is never a secret."""


def marked(values: Object, integers: Mapping[KeyPath, int]) -> Object:
    """A copy, with those of these numbers marked that it has."""

    def visit(value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return {key: visit(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, list):
            return [visit(child, (*path, index)) for index, child in enumerate(value)]
        return Integer(value) if type(value) is int and integers.get(path) == value else value

    return visit(values, ()) if integers else values


def unmarked(values: Object) -> tuple[Object, tuple[tuple[KeyPath, int], ...]]:
    """A copy with plain numbers, and those that were marked."""
    found = []

    def visit(value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return {key: visit(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, list):
            return [visit(child, (*path, index)) for index, child in enumerate(value)]
        if isinstance(value, Integer):
            found.append((path, int(value)))
            return int(value)
        return value

    return visit(values, ()), tuple(found)


def set_flags(integers: Iterable[tuple[KeyPath, int]]) -> list[str]:
    return [f"--set={_name(path)}={number}" for path, number in integers if _can_be_set(path)]


def _can_be_set(path: KeyPath) -> bool:
    return len(path) <= _DEEPEST and all(
        step <= _HIGHEST_INDEX if isinstance(step, int) else step and step.isprintable() for step in path
    )


def _name(path: KeyPath) -> str:
    steps = (
        f"[{step}]" if isinstance(step, int) else "." + re.sub(r"[\\.,=\[]", r"\\\g<0>", step)
        for step in path
    )
    return "".join(steps).removeprefix(".")
