"""The `filter` that .gitattributes files give a path, as `git check-attr` would tell it."""

import codecs
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.mounted import read_mounted
from keyhaul.source.snapshot import Kind, Snapshot, join

_FILE = ".gitattributes"
_MACRO = "[attr]"
_LINE = re.compile(r'[ \t\r]*("(?:\\.|[^"\\])*"|[^ \t\r]+)(.*)', re.DOTALL)
_TOKEN = re.compile(r"\*+|\\.|\[[!^]?\]?(?>\[:\w+:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class _Line(NamedTuple):
    pattern: str
    states: list[str]


class Attributes:
    """Of a folder or a whole commit. A folder is also governed by the files above it in its clone."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._folder = snapshot if isinstance(snapshot, FolderSnapshot) else None
        self._clone = self._folder.clone if self._folder else None
        top = self._clone.top if self._clone else None
        self._above = list(self._folder.root.relative_to(top).parts) if self._folder and top else []
        self._own: dict[str, list[_Line]] = {}
        self._stacks: dict[str, list[tuple[int, list[_Line]]]] = {}

    def filter_of(self, path: str) -> str | None:
        if not (stack := self._stack(path.rpartition("/")[0])):
            return None
        steps = [*self._above, *path.split("/")]
        macros = {
            line.pattern.removeprefix(_MACRO): line.states
            for _, lines in stack
            for line in lines
            if line.pattern.startswith(_MACRO)
        }
        decided: dict[str, str] = {}
        for depth, lines in reversed(stack):
            for pattern, states in reversed(lines):
                if not pattern.startswith(_MACRO) and self._matches(pattern, steps[depth:]):
                    _decide(states, macros, decided)
        return decided.get("filter", "").partition("=")[2] or None

    def _matches(self, pattern: str, steps: list[str]) -> bool:
        if _matches(pattern, steps):
            return True
        return _matches(pattern.lower(), [each.lower() for each in steps]) and self._ignores_case

    @cached_property
    def _ignores_case(self) -> bool:
        return self._clone is not None and self._clone.lines("config", "--bool", "core.ignorecase") == [
            "true"
        ]

    def _stack(self, folder: str) -> list[tuple[int, list[_Line]]]:
        """Weakest first, each with the depth at which its patterns start. Empty if none names a filter."""
        if folder not in self._stacks:
            steps = folder.split("/") if folder else []
            own = [
                (len(self._above) + depth, self._lines_in("/".join(steps[:depth])))
                for depth in range(len(steps) + 1)
            ]
            stack = [*self._outer, *own, *self._info]
            has_filter = any(
                "filter=" in each for _, lines in stack for line in lines for each in line.states
            )
            self._stacks[folder] = stack if has_filter else []
        return self._stacks[folder]

    def _lines_in(self, folder: str) -> list[_Line]:
        if folder not in self._own:
            self._own[folder] = list(_parse(self._content(join(folder, _FILE))))
        return self._own[folder]

    def _content(self, path: str) -> bytes:
        try:
            return self._snapshot.content(path) if self._snapshot.kind(path) is Kind.FILE else b""
        except SourceError:  # a sparse checkout left it out, and Git then reads it from the index
            if not self._clone:
                raise
            return self._clone.git("cat-file", "blob", ":0:" + "/".join([*self._above, path])).stdout

    @cached_property
    def _outer(self) -> list[tuple[int, list[_Line]]]:
        if not (clone := self._clone):
            return []
        files = [
            (depth, clone.top.joinpath(*self._above[:depth], _FILE)) for depth in range(len(self._above))
        ]
        # Only git knows where the user's own file is, so it is asked only where the answer matters.
        if any((folder / "git-crypt").is_dir() for folder in clone.git_folders):
            home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
            named = clone.lines("config", "--path", "core.attributesFile")
            files.insert(0, (0, clone.top / (named[0] if named else f"{home}/git/attributes")))
        return [(depth, list(_parse(_read(file)))) for depth, file in files]

    @cached_property
    def _info(self) -> list[tuple[int, list[_Line]]]:
        folders = self._clone.git_folders[-1:] if self._clone else ()
        return [(0, list(_parse(_read(folder / "info/attributes")))) for folder in folders]


def _read(file: Path) -> bytes:
    with suppress(KeyhaulError):
        return read_mounted(file, optional=True)
    return b""


def _parse(data: bytes) -> Iterator[_Line]:
    for text in os.fsdecode(data.removeprefix(codecs.BOM_UTF8)).split("\n"):
        if (line := _LINE.fullmatch(text)) and not line[1].startswith("#"):
            pattern = line[1]
            if len(pattern) > 1 and pattern[0] == pattern[-1] == '"':
                with suppress(ValueError):
                    pattern = os.fsdecode(
                        os.fsencode(pattern[1:-1]).decode("unicode_escape").encode("latin-1")
                    )
            if not pattern.startswith("!"):  # Git passes over a negative pattern
                yield _Line(pattern, line[2].split())


def _decide(states: list[str], macros: dict[str, list[str]], decided: dict[str, str]) -> None:
    """The last word on an attribute counts, so all is read backwards."""
    waiting = list(states)
    while waiting:
        state = waiting.pop()
        if (name := state.lstrip("-!").partition("=")[0]) not in decided:
            decided[name] = state
            waiting += macros.get(state, ())


def _matches(pattern: str, steps: list[str]) -> bool:
    """Unlike in .gitignore, a pattern that matches a folder does not reach the files in it."""
    if "/" not in pattern:
        return _name_matches(pattern, steps[-1])
    parts: list[str | None] = [
        None if re.fullmatch(r"\*\*+", part) else part for part in pattern.removeprefix("/").split("/")
    ]
    return _fits([*parts, "*"] if parts[-1] is None else parts, steps, _name_matches)


def _name_matches(pattern: str, name: str) -> bool:
    """Git compares bytes."""
    pattern, name = (os.fsencode(each).decode("latin-1") for each in (pattern, name))
    tokens = [None if each[0] == "*" else each for each in _TOKEN.findall(pattern)]
    return _fits(tokens, name, _character_matches)


def _fits(parts: Sequence[str | None], items: Sequence[str], matches: Callable[[str, str], bool]) -> bool:
    """None stands for any number of items. A regular expression could take exponential time."""
    reached = {0}
    for part in parts:
        if part is None:
            reached = set(range(min(reached), len(items) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(items) and matches(part, items[at])}):
            return False
    return len(items) in reached


def _character_matches(token: str, character: str) -> bool:
    if len(token) == 1 or token[0] == "\\":
        return token == "?" or (token != "[" and token[-1] == character)
    is_negated = token[1] in "!^"
    members = re.findall(r"(?s)\[:(\w+):\]|\\?(.)(?:-\\?(.))?", token[1 + is_negated : -1])
    return is_negated != any(
        re.fullmatch(f"[{_CLASSES.get(name, '/')}]", character, re.ASCII)
        if name
        else first <= character <= max(first, last)
        for name, first, last in members
    )
