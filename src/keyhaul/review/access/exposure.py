"""Finds the values in use among all that a leaver could read. Only content counts, so no move hides one."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from keyhaul.review.access.history import Place
from keyhaul.review.access.result import Because
from keyhaul.review.access.search import Search
from keyhaul.review.access.values import TRUTHS, Value, leaves_of, values_among
from keyhaul.review.access.versions import ENVELOPE, Layer
from keyhaul.secrets.sops.embedded import clear_trees

_SECRET = re.compile(rb"""kind["']?: *["']?Secret\b""")
_PLACEHOLDER = re.compile(rb"\$\{|\$\(|\{\{|<path:|ENC\[|\Aref\+|\A<[\w -]+>\Z")
_NO_PLAIN_WORD = re.compile(rb"(?s).{8}|(?=.{6}).*[^A-Za-z]")
_LIKE_A_TOKEN = re.compile(rb"(?s)(?=.{12})(?=.*\d).*[A-Za-z]")
_DATA = (("data",), ("stringData",))


class Source(NamedTuple):
    """Where it could be read."""

    because: Because
    place: Place
    is_part: bool = False


class _Wanted(NamedTuple):
    value: Value
    is_part: bool
    after: bytes | None = None
    """A pattern that must stand before it."""
    is_telling: bool = True
    """Whether it is a doubt to find it without that pattern."""


class Exposure:
    def __init__(self, in_use: Iterable[Value]) -> None:
        self.found: dict[Value, Source] = {}
        self.suspected: set[Value] = set()
        """Short ones that were seen where it may be by chance."""
        self._in_use = list(dict.fromkeys(in_use))
        self._wanted: dict[bytes, list[_Wanted]] = defaultdict(list)
        for value in self._in_use:
            for form in value.forms:
                after = None
                if value.is_common(form):
                    after = re.escape(value.name.encode(errors="surrogateescape")) + rb"""["']?\s*[:=]"""
                elif len(form) < 8 and form.isalpha():  # prose is full of such words
                    after = rb"[:=]"
                is_telling = value.has_secret_name or (len(form) >= 4 and not value.has_plain_name)
                is_telling &= form.lower() not in TRUTHS
                for text in (form, base64.b64encode(form), base64.b64encode(form + b"\n")):
                    self._wanted[text].append(_Wanted(value, False, after, is_telling))
            for part in value.parts:
                after = rb"[:=]" if len(part) < 8 else None
                self._wanted[part].append(_Wanted(value, True, after))
        self._search = Search(self._wanted)

    def add_layers(self, readable: dict[Layer, Because]) -> None:
        sources = {layer: Source(because, layer.version.place) for layer, because in readable.items()}
        known: dict[bytes, Source] = {}
        striking: dict[bytes, Source] = {}
        # The plainest evidence is named: a version that lists the key, and of those the first.
        for layer in sorted(sources, key=lambda each: _rank(sources[each])):
            for value in layer.values:
                for text in (*value.forms, *value.parts):
                    known.setdefault(text, sources[layer])
                for text in (*filter(value.stands_out, value.forms), *value.parts):
                    striking.setdefault(text, sources[layer])
        for value in self._in_use:
            for texts, is_part in ((value.forms, False), (value.parts, True)):
                for text in filter(known.__contains__, texts):
                    self._note(value, known[text]._replace(is_part=is_part))
        for layer, source in sources.items():
            for text in (*layer.texts, *(each for value in layer.values for each in value.decodings)):
                self.add_text(text, source)
        old = Search(striking)
        for value in (each for each in self._in_use if each not in self.found):
            for text in (each for decoding in value.decodings for each in old.found_in(decoding)):
                self._note(value, striking[text]._replace(is_part=True))

    def add_clear(self, data: bytes, place: Place) -> None:
        self.add_text(ENVELOPE.sub(b"", data), Source(Because.CLEAR, place))

    def add_text(self, data: bytes, source: Source) -> None:
        for text in self._search.found_in(data):
            left = []
            for wanted in self._wanted[text]:
                if wanted.value in self.found and not self.found[wanted.value].is_part:
                    continue
                if wanted.after and not re.search(wanted.after + rb"""\s*\\?["']?""" + re.escape(text), data):
                    left.append(wanted)
                    if wanted.is_telling:
                        self.suspected.add(wanted.value)
                else:
                    self._note(wanted.value, source._replace(is_part=wanted.is_part))
            self._wanted[text] = left
            if not left:
                self._search.forget(text)

    def _note(self, value: Value, source: Source) -> None:
        if value not in self.found or self.found[value].is_part > source.is_part:
            self.found[value] = source


def _rank(source: Source) -> tuple[bool, bool, int]:
    return source.because is not Because.RECIPIENT, not source.place.commit, source.place.time


class InClear:
    """Finds values in use that are not encrypted now: those of Secrets, and those that once were."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._anywhere: set[bytes] = set()
        self._by_file: dict[str, set[bytes]] = defaultdict(set)
        for layer in layers:
            for value in layer.values:
                is_data = value.key_path[:1] in _DATA and (value.object or "").startswith("Secret")
                forms = list(filter(value.stands_out, value.forms))
                # A file that is encrypted throughout is full of settings that other files have in clear.
                if value.has_secret_name or is_data:
                    self._anywhere.update(filter(_NO_PLAIN_WORD.match, forms))
                self._anywhere.update(filter(_LIKE_A_TOKEN.match, (*forms, *value.parts)))
                self._by_file[layer.version.place.path].update(forms)
        self._search = Search(self._anywhere)

    def values_in(self, data: bytes, path: str) -> Iterator[Value]:
        former = {*self._search.found_in(ENVELOPE.sub(b"", data))}
        if not ENVELOPE.search(data):  # as after decrypting it in place
            former.update(Search(self._by_file.get(path, ())).found_in(data))
        if not (former or _SECRET.search(data)):
            return
        search, placed = Search(former), set[bytes]()
        for leaves in map(leaves_of, clear_trees(data)):
            is_secret = (("kind",), b"Secret") in leaves
            clear = [leaf for leaf in leaves if leaf[0][:1] != ("sops",)]
            placed.update(
                each for path_, text in leaves if path_[:1] not in _DATA for each in search.found_in(text)
            )
            for value in values_among(clear, leaves):
                held = search.found_in(value.text)
                placed.update(held)
                is_data = is_secret and value.key_path[:1] in _DATA
                if held or (is_data and not any(map(_PLACEHOLDER.search, value.decodings))):
                    yield value
        if former - placed:
            yield Value((), data)
