"""Version ranges as Helm reads them, which is not quite as npm does."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from keyhaul.errors import InputError, LimitError

_NUMBER = r"([0-9]{1,18}|[xX*])"
_VERSION = rf"v?{_NUMBER}(?:\.{_NUMBER})?(?:\.{_NUMBER})?(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?"
_COMPARISON = re.compile(rf"[\s,]*+(!=|>=|=>|<=|=<|~>|[=<>~^])?\s*+{_VERSION}[\s,]*")
_LONGEST_RANGE = 512
_RELEASE = ((2, 0, ""),)  # sorts after any pre-release


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    """As many as were written, up to a wildcard."""
    pre_release: tuple[tuple[int, int, str], ...]

    @property
    def order(self) -> tuple[tuple[int, ...], tuple[tuple[int, int, str], ...]]:
        return (*self.numbers, 0, 0, 0)[:3], self.pre_release


def best_match(versions: Iterable[str], wanted: str) -> str | None:
    versions = list(versions)
    return wanted if wanted in versions else next(iter(newest_first(versions, wanted)), None)


def newest_first(versions: Iterable[str], wanted: str) -> list[str]:
    """Those in the range. Equal ones keep their order."""
    if len(wanted) > _LONGEST_RANGE:
        raise LimitError(f"a range of versions is longer than {_LONGEST_RANGE} characters")
    alternatives = [_comparisons(part, wanted) for part in (wanted or "*").split("||")]
    parsed = {text: _version(match.groups()) for text in versions if (match := re.fullmatch(_VERSION, text))}
    fitting = [text for text, version in parsed.items() if any(_fits(version, each) for each in alternatives)]
    return sorted(fitting, key=lambda text: parsed[text].order, reverse=True)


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


def _fits(version: _Version, comparisons: list[tuple[str, _Version]]) -> bool:
    if version.pre_release != _RELEASE and all(bound.pre_release == _RELEASE for _, bound in comparisons):
        return False
    return all(_compare(version, operator, bound) for operator, bound in comparisons)


def _compare(version: _Version, operator: str, bound: _Version) -> bool:
    def shares(count: int) -> bool:
        return version.order[0][:count] == bound.numbers[:count]

    written = len(bound.numbers)
    at_least = version.order >= bound.order
    same = version.order == bound.order if written == 3 else shares(written)
    first_non_zero = next((index + 1 for index, number in enumerate(bound.numbers) if number), written)
    return {
        "=": same,
        "!=": not same,
        ">": at_least and not same,
        "<": not at_least,
        **dict.fromkeys((">=", "=>"), at_least),
        **dict.fromkeys(("<=", "=<"), same or not at_least),
        **dict.fromkeys(("~", "~>"), at_least and shares(min(written, 2))),
        "^": at_least and shares(first_non_zero),
    }[operator]
