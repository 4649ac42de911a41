"""Recovers the comments that libyaml drops, from the gaps between scalars."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from yaml import ScalarEvent

from keyhaul.yamlio.tree import Comment

_COMMENT = re.compile(r"(?<![^\s\[\]{},\"'])#(.*)")
_LINE = re.compile(r"( *)(.?).*\n?")
_BLOCK_HEADER = re.compile(r"[^|>#]*[|>][-+0-9]*[ \t]+(#.*)")


class _Found(NamedTuple):
    position: int
    column: int
    own_line: bool
    text: str


class Comments:
    """The comments of a text, handed out in order as the builder reaches them."""

    def __init__(self, text: str, events: Iterable[Any]) -> None:
        self._text = text
        self._waiting: deque[_Found] = deque()
        self._closed_at = -1
        position = 0
        for event in events:
            start, end = event.start_mark.index, event.end_mark.index
            if not isinstance(event, ScalarEvent) or start == end:
                continue
            self._scan(position, start)
            if event.style in ("|", ">") and (header := _BLOCK_HEADER.match(text, start)):
                self._scan(*header.span(1))
            position = end
        self._scan(position, len(text))

    def _scan(self, start: int, end: int) -> None:
        for match in _COMMENT.finditer(self._text, start, end):
            before = self._line_up_to(match.start())
            self._waiting.append(_Found(match.start(), len(before), not before.strip(), match[1]))

    def _line_up_to(self, position: int) -> str:
        return self._text[self._text.rfind("\n", 0, position) + 1 : position]

    def _take(self, position: int, wanted: Callable[[_Found], bool], inline: bool = False) -> list[Comment]:
        taken = []
        while self._waiting and self._waiting[0].position < position and wanted(self._waiting[0]):
            taken.append(Comment(self._waiting.popleft().text, inline))
        return taken

    def before(self, position: int) -> list[Comment]:
        return self._take(position, lambda _: True)

    def above_item(self, position: int) -> list[Comment]:
        """Those above the dash of a collection. One beside the dash belongs inside."""
        beside_its_dash = bool(self._line_up_to(position).strip())
        return self._take(position, lambda found: found.own_line or beside_its_dash)

    def ending_a_line_before(self, position: int) -> list[Comment]:
        return self._take(position, lambda found: not found.own_line)

    def closing(self, position: int, column: int) -> list[Comment]:
        """Those after a collection's last entry that belong to it."""
        taken = []
        if self._waiting and (first := self._waiting[0]).position > self._closed_at:
            taken = self._stranded(first, position, column)
        self._closed_at = position
        return taken + self._take(position, lambda found: found.column >= column)

    def _stranded(self, first: _Found, position: int, column: int) -> list[Comment]:
        """sops gives the innermost collection a run of comments that is out of line with what follows."""
        for line in _LINE.finditer(self._text, first.position - first.column):
            indent, start = len(line[1]), line[2]
            if start and indent < column and indent != first.column:
                return self.before(min(position, line.start()))
            if start != "#":
                break
        return []

    def beside(self, value_end: int) -> list[Comment]:
        """The one on the same line as a value."""

        def is_beside(found: _Found) -> bool:
            return not found.own_line and not self._text[value_end : found.position].strip(" \t,")

        return self._take(len(self._text), is_beside, inline=True)
