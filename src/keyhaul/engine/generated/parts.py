"""Finds the drawn parts of a value, by laying its probe over it. No I/O."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from keyhaul.build.charts.probing import RANDOM, STUB, decoded, encoded

OPAQUE = "?"
"""The kind of a whole value in which no part can be told, such as the digest of something drawn."""

_BASE64 = re.compile(r"[A-Za-z0-9+/]{12,}={0,2}")
_LENGTH = re.compile(r"(?:alphanum|alpha|ascii|numeric)(\d+)", re.IGNORECASE)


class Part(NamedTuple):
    kind: str
    stub: str
    label: str
    """The text before it on its line, which tells it from others with the same stub."""
    value: Any

    @property
    def arguments(self) -> str:
        """Of a hash or a ciphertext."""
        try:
            return bytes.fromhex(self.stub[4:-3]).decode()
        except ValueError:
            return ""


class _MismatchError(Exception):
    pass


def parts_of(probe: Any, value: Any) -> list[Part]:
    """None of them, if the probe has no stub or does not fit the value."""
    found: list[Part] = []

    def note(part: Part) -> Any:
        found.append(part)
        return part.value

    try:
        _rewritten(probe, value, note)
    except _MismatchError:
        return []
    return found


def with_parts(probe: Any, value: Any, values: list[Any]) -> Any:
    waiting = iter(values)
    return _rewritten(probe, value, lambda _: next(waiting))


def has_stub(probe: Any) -> bool:
    return isinstance(probe, str) and any(_slots(probe))


def _slots(probe: str) -> Iterator[tuple[int, int]]:
    """Each stub, and each piece of base64 that holds one."""
    spans = [each.span() for each in STUB.finditer(probe)]
    for word in _BASE64.finditer(probe):
        if not STUB.search(word[0]) and has_stub(decoded(word[0])):
            spans.append(word.span())
    return iter(sorted(spans))


def _rewritten(probe: Any, value: Any, change: Callable[[Part], Any], label: str = "") -> Any:
    if not isinstance(probe, str):
        raise _MismatchError
    if whole := STUB.fullmatch(probe):
        return change(Part(whole[1].lower(), probe, label, value))
    spans = list(_slots(probe))
    if not spans or not isinstance(value, str):
        raise _MismatchError
    if spans == [(0, len(probe))]:
        if (inner := decoded(value)) is None:
            raise _MismatchError
        return encoded(str(_rewritten(decoded(probe), inner, change, label)))
    edges = [0, *(edge for span in spans for edge in span), len(probe)]
    fixed = [probe[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    if not value.startswith(fixed[0]):
        raise _MismatchError
    pieces, at = [fixed[0]], len(fixed[0])
    for number, (start, end) in enumerate(spans, 1):
        slot, after = probe[start:end], fixed[number]
        stop = len(value) - len(after) if number == len(spans) else _end_of(slot, value, at, after)
        if stop < at or not value.startswith(after, stop):
            raise _MismatchError
        own_label = fixed[number - 1].rpartition("\n")[2].strip()
        pieces += [str(_rewritten(slot, value[at:stop], change, own_label)), after]
        at = stop + len(after)
    return "".join(pieces)


def _end_of(slot: str, value: str, start: int, after: str) -> int:
    """What is drawn may by chance hold the text that follows it."""
    stub = STUB.fullmatch(slot)
    length = _LENGTH.fullmatch(stub[2]) if stub and stub[1].lower() == RANDOM else None
    if length and value.startswith(after, start + int(length[1])):
        return start + int(length[1])
    if value.startswith("-----BEGIN", start):
        start = max(start, value.find("-----", value.find("-----END", start) + 5) + 5)
    return value.find(after, start) if after else -1
