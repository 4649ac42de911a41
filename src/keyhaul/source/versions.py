"""Version ranges as Helm reads them, which is not quite as npm does."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from keyhaul.errors import InputError, LimitError

_NUMBER = r"([0-9]{1,18}|[xX*])"
_VERSION = rf"v?{_NUMBER}(?:\.{_NUMBER})?(?:\.{_NUMBER})?(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?"
_COMPARISON = re.compile(rf"[\s,]*+(!=|>=|=>|<=|=<|~>|[=<>~^])?\s*+{_VERSION}[\s,]*")
_PLAIN = re.compile(r"v?([0-9]{1,18})\.([0-9]{1,18})\.([0-9]{1,18})")
_LONGEST_RANGE = 512
_RELEASE = ((2, 0, ""),)  # sorts after any pre-release

_Order = tuple[tuple[int, ...], tuple[tuple[int, int, str], ...]]


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    """As many as were written, up to a wildcard."""
    pre_release: tuple[tuple[int, int, str], ...]

    @property
    def order(self) -> _Order:
        return (*self.numbers, 0, 0, 0)[:3], self.pre_release


def best_match(versions: Iterable[str], wanted: str) -> str | None:
    versions = list(versions)
    return wanted if wanted in versions else next(iter(newest_first(versions, wanted)), None)


def newest_first(versions: Iterable[str], wanted: str) -> list[str]:
    """Those in the range. Equal ones keep their order."""
    if len(wanted) > _LONGEST_RANGE:
        raise LimitError(f"a range of versions is longer than {_LONGEST_RANGE} characters")
    alternatives = [_comparisons(part, wanted) for part in (wanted or "*").split("||")]
    parsed = {text: order for text in versions if (order := _order(text))}
    fitting = set[str]().union(*(_fitting(parsed, each) for each in alternatives))
    return sorted(filter(fitting.__contains__, parsed), key=parsed.__getitem__, reverse=True)


def is_version(text: str) -> bool:
    """With any count of numbers, and no wildcard."""
    match = re.fullmatch(_VERSION, text)
    return bool(match and all(number.isdigit() for number in match.groups()[:3] if number))


def is_range(text: str) -> bool:
    """A version alone is none."""
    try:
        best_match((), text)
    except InputError:
        return False
    return bool(text) and not is_version(text)


def is_exact(wanted: str) -> bool:
    match = re.fullmatch(_VERSION, wanted)
    return bool(match and len(_version(match.groups()).numbers) == 3)


def _order(text: str) -> _Order | None:
    if plain := _PLAIN.fullmatch(text):  # most are, and this takes a third of the time
        return (int(plain[1]), int(plain[2]), int(plain[3])), _RELEASE
    match = re.fullmatch(_VERSION, text)
    return match and _version(match.groups()).order


def _version(groups: tuple[str | None, ...]) -> _Version:
    numbers = []
    for number in groups[:3]:
        if not number or not number.isdigit():
            break
        numbers.append(int(number))
    words = groups[3].split(".") if groups[3] else []
    pre_release = tuple((0, int(word[:18]), "") if word.isdigit() else (1, 0, word) for word in words)
    return _Version(tuple(numbers), pre_release or _RELEASE)


def _comparisons(text: str, whole: str) -> list[tuple[str, _Version]]:
    text = re.sub(r"(?<!\S)(\S+)\s+-\s+(\S+)", r">=\1 <=\2", text)
    if not text.strip() or _COMPARISON.sub("", text):
        raise InputError(f"{whole!r} is not a version or a range of versions")
    return [(match[1] or "=", _version(match.groups()[1:])) for match in _COMPARISON.finditer(text)]


def _fitting(versions: dict[str, _Order], comparisons: list[tuple[str, _Version]]) -> dict[str, _Order]:
    if all(bound.pre_release == _RELEASE for _, bound in comparisons):
        versions = {text: order for text, order in versions.items() if order[1] == _RELEASE}
    for operator, bound in comparisons:
        holds = _test(operator, bound)
        versions = {text: order for text, order in versions.items() if holds(order)}
    return versions


def _test(operator: str, bound: _Version) -> Callable[[_Order], bool]:
    """Made once for a range, since a registry may list many thousands of tags."""

    def sharing(count: int) -> Callable[[_Order], bool]:
        start = bound.numbers[:count]
        return lambda order: order[0][:count] == start

    written, least = len(bound.numbers), bound.order
    first_non_zero = next((index + 1 for index, number in enumerate(bound.numbers) if number), written)
    same = (lambda order: order == least) if written == 3 else sharing(written)
    is_near = sharing(first_non_zero if operator == "^" else min(written, 2))
    tests: dict[str, Callable[[_Order], bool]] = {
        "=": same,
        "!=": lambda order: not same(order),
        ">": lambda order: order >= least and not same(order),
        "<": lambda order: order < least,
        **dict.fromkeys((">=", "=>"), lambda order: order >= least),
        **dict.fromkeys(("<=", "=<"), lambda order: order < least or same(order)),
        **dict.fromkeys(("~", "~>", "^"), lambda order: order >= least and is_near(order)),
    }
    return tests[operator]
