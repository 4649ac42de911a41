"""Looks for many texts at once, in a time that does not grow with their number."""

import binascii
import html
import re
import string
from collections.abc import Iterable, Iterator
from urllib.parse import unquote_to_bytes

_WORD = frozenset(f"{string.ascii_letters}{string.digits}_-".encode())
_ONLY_WORDS = bytes(byte if byte in _WORD else 32 for byte in range(256))
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{16,}+(?>\s+[A-Za-z0-9+/]{40,}+)*+(?:\s+[A-Za-z0-9+/]++(?==))?")
_ESCAPE = re.compile(rb"""\\([nrt"'\\/])|'(')|:-""")
_ENTITY = re.compile(rb"&(?:amp|lt|gt|quot|apos|#\d{1,3}|#x[0-9a-fA-F]{2});")
_SPACES = (b"n", b"r", b"t", None)


def readings(data: bytes, depth: int = 2) -> Iterator[bytes]:
    """The text, the same without its escapes, and whatever it holds in base64."""
    yield data
    if _ESCAPE.search(data):
        yield (data := _ESCAPE.sub(_unescaped, data))
    if b"://" in data and b"%" in data:
        yield unquote_to_bytes(data)
    if _ENTITY.search(data):
        yield _ENTITY.sub(lambda match: html.unescape(match[0].decode()).encode(), data)
    if depth and (runs := _BASE64.findall(data)):
        # What looks like one run over several lines may be several values.
        whole = [b"".join(run.split()) for run in runs]
        lines = [line for run in runs if len(pieces := run.split()) > 1 for line in pieces]
        decoded = (binascii.a2b_base64(each + b"==") for each in (*whole, *lines) if len(each) % 4 != 1)
        yield from readings(b"\n".join(decoded), depth - 1)


def _unescaped(match: re.Match[bytes]) -> bytes:
    letter = match[1] or match[2]
    return b"\n" if letter in _SPACES else letter


def _squeezed(text: bytes) -> bytes:
    """YAML indents and folds a long value."""
    return b" ".join(text.split())


class Search:
    """A text is found only as whole words, so `key-1` is not in `key-12`."""

    def __init__(self, wanted: Iterable[bytes]) -> None:
        self._by_word: dict[bytes, dict[bytes, bytes]] = {}
        self._words: dict[bytes, bytes] = {}
        for text in wanted:
            if text not in self._words and text.strip():
                words = text.translate(_ONLY_WORDS).split() or [b""]
                word = max(words, key=lambda each: len(each) - len(self._by_word.get(each, ())))
                self._by_word.setdefault(word, {})[text] = _squeezed(text)
                self._words[text] = word

    def forget(self, text: bytes) -> None:
        if (word := self._words.pop(text, None)) is not None:
            del self._by_word[word][text]

    def found_in(self, data: bytes) -> list[bytes]:
        found: dict[bytes, None] = {}
        for reading in readings(data) if self._words else ():
            if words := self._by_word.keys() & {b"", *reading.translate(_ONLY_WORDS).split()}:
                squeezed = _squeezed(reading)
                candidates = (each for word in sorted(words) for each in self._by_word[word].items())
                found |= {text: None for text, needle in candidates if _holds(squeezed, needle)}
        return list(found)


def _holds(text: bytes, needle: bytes) -> bool:
    start = -1
    while (start := text.find(needle, start + 1)) >= 0:
        end = start + len(needle)
        continues_word = start > 0 and text[start - 1] in _WORD and needle[0] in _WORD
        is_continued = end < len(text) and text[end] in _WORD and needle[-1] in _WORD
        if not (continues_word or is_continued):
            return True
    return False
