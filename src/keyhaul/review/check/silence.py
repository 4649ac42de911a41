"""Leaves out the findings that a comment, or the caller, says to ignore."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Self

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.review.check.findings import Code, Finding
from keyhaul.source.snapshot import Kind, Snapshot

_COMMENT = re.compile(r"(?:^|\s)#\s*keyhaul:\s*ignore\s+([a-z0-9-]+(?:\s*,\s*[a-z0-9-]+)*)", re.IGNORECASE)


@dataclass(frozen=True)
class Ignore:
    code: Code
    path: str = ""
    key_path: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """CODE[:PATH[:KEYPATH]]."""
        code, _, rest = text.partition(":")
        path, _, key_path = rest.partition(":")
        if code.lower() not in list(Code):
            raise InputError(f"{code!r} is not one of {', '.join(Code)}")
        return cls(Code(code.lower()), path.removeprefix("./"), key_path)

    def matches(self, found: Finding) -> bool:
        # In a key path, brackets hold an index and not a set of characters.
        key_path = self.key_path.replace("[", "[[]")
        return (
            found.code == self.code
            and (not self.path or _is_within(found.file, self.path))
            and (not key_path or fnmatchcase(found.key_path or "", key_path))
        )


def _is_within(file: str, pattern: str) -> bool:
    return file == pattern or fnmatchcase(file, pattern) or fnmatchcase(file, pattern.rstrip("/") + "/*")


def unsilenced(findings: Iterable[Finding], snapshot: Snapshot, ignores: Sequence[Ignore]) -> list[Finding]:
    @cache
    def commented(file: str) -> dict[int, frozenset[str]]:
        try:
            path = snapshot.resolve(file)
            data = snapshot.content(path) if snapshot.kind(path) is Kind.FILE else b""
        except KeyhaulError:
            return {}
        return dict(_commented_codes(data)) if b"keyhaul:" in data.lower() else {}

    return [
        found
        for found in findings
        if not any(each.matches(found) for each in ignores)
        and found.code not in commented(found.file).get(found.line, ())
    ]


def _commented_codes(data: bytes) -> Iterator[tuple[int, frozenset[str]]]:
    """For each line: those on it, and those among the comments right above it."""
    above = frozenset[str]()
    for number, line in enumerate(data.splitlines(), 1):
        text = line.decode("utf-8-sig", "replace")
        own = {code.strip().lower() for codes in _COMMENT.findall(text) for code in codes.split(",")}
        if codes := above | own.intersection(Code):
            yield number, codes
        above = codes if text.lstrip().startswith("#") else frozenset()
