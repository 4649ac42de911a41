"""Trims a prefix that matches a glob. Each run between stars is placed once, so nothing backtracks."""

import re

from keyhaul import limits
from keyhaul.errors import LimitError

_MEMBER = r"(?:\\.|[^\\\]-])"
_RANGE = re.compile(f"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)
_TERM = re.compile(rf"\[(\^?+)((?>{_MEMBER}(?>-{_MEMBER})?+)++)\]|\\.|[^\[\\]", re.DOTALL)


def trim_prefix(text: str, glob: str, *, longest: bool) -> str:
    """As in Flux, a malformed glob matches nothing, and the shortest match is never empty."""
    if len(glob) > limits.PLACEHOLDER_PATTERN:
        raise LimitError(f"a pattern to trim is longer than {limits.PLACEHOLDER_PATTERN} characters")
    runs = _runs(glob)
    if runs is None:
        return text
    if glob and not any(runs):
        return "" if longest else text[1:]
    position = 0
    for index, run in enumerate(runs):
        gap = "" if index == 0 else ".*" if longest and index == len(runs) - 1 else ".*?"
        match = re.compile(gap + run, re.DOTALL).match(text, position)
        if not match:
            return text
        position = match.end()
    return text[position:]


def _runs(glob: str) -> list[str] | None:
    """A regular expression of fixed width for each stretch between stars."""
    runs, position = [""], 0
    while position < len(glob):
        term = _TERM.match(glob, position)
        if not term:
            return None
        position = term.end()
        if term[0] == "*":
            runs.append("")
        elif term[2]:
            runs[-1] += _class(term[2], negated=bool(term[1]))
        else:
            runs[-1] += "." if term[0] == "?" else re.escape(term[0][-1])
    return runs


def _class(members: str, *, negated: bool) -> str:
    bounds = [(ord(low[-1]), ord((high or low)[-1])) for low, high in _RANGE.findall(members)]
    ranges = "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in bounds if low <= high)
    if not ranges:
        return "." if negated else "(?!)"
    return f"[^{ranges}]" if negated else f"[{ranges}]"
