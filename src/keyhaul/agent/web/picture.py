"""Lays out a unit between what it waits for and what waits for it. Its size is bounded."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from keyhaul.agent.web.address import address
from keyhaul.agent.web.catalog import Catalog, standing
from keyhaul.agent.web.words import kind_and_rest

_STEPS = 2
_ROWS = 7
_WIDTH, _HEIGHT, _GAP, _ROW, _MARGIN = 184, 44, 36, 54, 4
_LETTERS = 21


class Box(NamedTuple):
    x: int
    y: int
    name: str
    """Empty for the box that stands for those left out."""
    text: str
    note: str
    state: str
    link: str


class Line(NamedTuple):
    path: str
    is_dependency: bool
    """Otherwise the left one declares the right one."""


class Picture(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    lines: list[Line]
    box_width: int = _WIDTH
    box_height: int = _HEIGHT


def before(catalog: Catalog, name: str) -> list[str]:
    unit = catalog.units.get(name)
    return [*unit.depends_on, *filter(None, [unit.parent])] if unit else []


def after(catalog: Catalog, name: str) -> list[str]:
    return [*catalog.dependants.get(name, ()), *catalog.children.get(name, ())]


def picture_of(catalog: Catalog, name: str) -> Picture | None:
    seen = {name}
    left, right = _columns(catalog, name, before, seen), _columns(catalog, name, after, seen)
    if not (left or right):
        return None
    columns = [*reversed(left), ([name], 0), *right]
    rows = max(len(shown) + bool(more) for shown, more in columns)
    boxes: list[list[Box]] = []
    for at, (shown, more) in enumerate(columns):
        x = _MARGIN + at * (_WIDTH + _GAP)
        top = _MARGIN + (rows - len(shown) - bool(more)) * _ROW // 2
        boxes.append([_box(catalog, each, x, top + row * _ROW) for row, each in enumerate(shown)])
        if more:
            link = address(view="units", **{"before" if at < len(left) else "after": name})
            boxes[-1].append(
                Box(x, top + len(shown) * _ROW, "", f"{more:,} more", "see them all", "more", link)
            )
    lines = [
        _line(start, end, start.name in catalog.units[end.name].depends_on)
        for starts, ends in pairwise(boxes)
        for end in ends
        for needed in [set(before(catalog, end.name))]
        for start in starts
        if start.name in needed
    ]
    width, height = len(columns) * (_WIDTH + _GAP) - _GAP, (rows - 1) * _ROW + _HEIGHT
    return Picture(width + 2 * _MARGIN, height + 2 * _MARGIN, [x for each in boxes for x in each], lines)


def _columns(
    catalog: Catalog, name: str, neighbours: Callable[[Catalog, str], list[str]], seen: set[str]
) -> list[tuple[list[str], int]]:
    """Each with the number left out. The worst are kept."""
    rank = {each: at for at, each in enumerate(catalog.units)}
    columns, last = [], [name]
    for _ in range(_STEPS):
        found = {other for each in last for other in neighbours(catalog, each)} - seen
        if not found:
            break
        seen |= found
        last = sorted(found, key=lambda each: (rank.get(each, -1), each))
        last = last if len(last) <= _ROWS else last[: _ROWS - 1]
        columns.append((last, len(found) - len(last)))
    return columns


def _box(catalog: Catalog, name: str, x: int, y: int) -> Box:
    kind, rest = kind_and_rest(name)
    text = rest if len(rest) <= _LETTERS else "…" + rest[1 - _LETTERS :]
    if not (unit := catalog.units.get(name)):
        return Box(x, y, name, text, "not a unit", "outside", address(q=name))
    note = f"{standing(unit)} · {kind[:-1][:14] or 'path'}"
    return Box(x, y, name, text, note, standing(unit), address(unit=name))


def _line(start: Box, end: Box, is_dependency: bool) -> Line:
    x, y, to = start.x + _WIDTH, start.y + _HEIGHT // 2, end.y + _HEIGHT // 2
    middle = x + _GAP // 2
    return Line(f"M{x} {y}C{middle} {y} {middle - 6} {to} {end.x - 2} {to}", is_dependency)
