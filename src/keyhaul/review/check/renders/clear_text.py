"""Whether a piece of text stands in clear in the files that a render read."""

import re
from collections.abc import Iterable
from functools import cached_property

_CIPHERTEXT = re.compile(rb"ENC\[[^][]*+\]")
_ENTRY = re.compile(rb"(?>- +)*+(?:[^:=]*+[:=])?[ \t]*+(.*)")
_WORD = re.compile(rb"""[^\s"',=\[\]{}]+""")


class ClearText:
    """A search takes as long as all the files are, so the usual pieces are looked up instead."""

    def __init__(self, contents: Iterable[bytes]) -> None:
        text = _CIPHERTEXT.sub(b"", b"\n".join(contents))
        self._lines = dict.fromkeys(line.strip() for line in text.split(b"\n"))
        self._searched: dict[bytes, bool] = {}

    def __contains__(self, piece: bytes) -> bool:
        """`piece` is one line, stripped."""
        if piece in self._lines or piece in self._parts:
            return True
        if piece not in self._searched:
            self._searched[piece] = piece in self._text
        return self._searched[piece]

    @cached_property
    def _text(self) -> bytes:
        return b"\n".join(self._lines)

    @cached_property
    def _parts(self) -> set[bytes]:
        """The values of YAML, JSON and env files."""
        values = {entry[1] for line in self._lines if (entry := _ENTRY.match(line))}
        bare = {each.strip(b"\"', ") for each in values}
        return {*values, *bare, *self._text.split(b'"'), *_WORD.findall(self._text)}
