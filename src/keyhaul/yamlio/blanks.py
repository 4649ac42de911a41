"""Finds the blanks that look like spaces, and that YAML does not take for them."""

import re

_NO_BREAK = "\u00a0\u2007\u202f"
# In the indentation, or after the dash of an item or the colon of a key.
_NO_BREAK_SPACE = re.compile(rf"[ \t-]*+(?:[\w./\"'-]*+:)?[{_NO_BREAK}]")
_TAB = re.compile(r"[ -]*+\t")


def has_no_break_space(text: str) -> bool:
    return any(each in text for each in _NO_BREAK)


def stray_blank(text: str, first: int = 1, last: int | None = None, *, tabs: bool = False) -> str | None:
    """A hint about the first in these lines. A tab may be part of a text, unless the parser stopped at it."""
    for number, line in enumerate(text.split("\n")[first - 1 : last], first):
        if _NO_BREAK_SPACE.match(line):
            return f"line {number} has a no-break space, which YAML takes for a letter; type a plain space"
        if tabs and number == last and _TAB.match(line):
            return f"line {number} is indented with a tab, which YAML forbids; indent with spaces"
    return None
