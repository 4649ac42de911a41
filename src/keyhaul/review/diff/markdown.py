"""A Difference as a pull-request comment.

The repository's text appears only in code, where nothing is a link, a mention or a tag.
"""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from keyhaul.printable import plain
from keyhaul.problems import Problem
from keyhaul.review.diff.result import Difference
from keyhaul.review.diff.text import sections, summary

COMMENT_BYTES = 65_000
"""GitHub takes 65,536 characters. The rest is room for a bot's own marker."""

_LONGEST_LINE = 500
_LIST_BYTES = 8_000
_SECTION_BYTES = 16_000
_NOTICE = "**Cut to fit a comment.** Run `keyhaul diff` to see all of it.\n"


def as_markdown(difference: Difference) -> str:
    parts, comment = list(sections(difference)), _Comment()
    comment.add(f"### keyhaul diff\n\n**{summary(difference)}**\n\n")
    if parts:
        comment.add(comment.fenced((str(lines[0]) for lines in parts), "diff", _LIST_BYTES))
    if difference.errors:
        comment.add("**Errors**\n\n" + comment.fenced(_problem_lines(difference.errors), "text", _LIST_BYTES))
    if difference.warnings:
        block = comment.fenced(_problem_lines(difference.warnings), "text", _LIST_BYTES)
        comment.add(_details("Warnings", block))
    for heading, *lines in parts:
        if lines:
            title = f"<code>{html.escape(comment.shortened(plain(heading.text)))}</code>"
            comment.add(_details(title, comment.fenced(map(str, lines), "diff", _SECTION_BYTES)))
    return "".join(comment.blocks) + _NOTICE * comment.is_cut


class _Comment:
    """Only whole blocks go in, so a cut leaves no fence or tag open."""

    def __init__(self) -> None:
        self.blocks: list[str] = []
        self.is_cut = False
        self._room = COMMENT_BYTES - len(_NOTICE)

    def add(self, block: str) -> None:
        if (size := len(block.encode())) > self._room:
            self.is_cut = True
        else:
            self.blocks.append(block)
            self._room -= size

    def shortened(self, line: str) -> str:
        if len(line) <= _LONGEST_LINE:
            return line
        self.is_cut = True
        return line[:_LONGEST_LINE] + "…"

    def fenced(self, lines: Iterable[str], language: str, room: int) -> str:
        text = ""
        for line in map(self.shortened, lines):
            if (room := room - len(line.encode()) - 1) < 0:
                self.is_cut, text = True, text + "…\n"
                break
            text += line + "\n"
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
        return f"{fence}{language}\n{text}{fence}\n\n"


def _details(title: str, block: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{block}</details>\n\n"


def _problem_lines(problems: Sequence[Problem]) -> Iterator[str]:
    for problem in problems:
        yield plain(problem.headline)
        more = [*problem.details, *(f"hint: {line}" for line in (problem.hint or "").splitlines())]
        yield from ("  " + plain(line.replace("\t", "  ")) for line in more)
