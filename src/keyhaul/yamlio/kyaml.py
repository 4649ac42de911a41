"""Reads the YAML that comes through kustomize with its meaning intact, and doubts the rest.

kustomize parses a file with yaml.v3, writes each object out again with its styles and comments, parses that,
and prints it by way of JSON and yaml.v2. Each of those steps changes or refuses some text.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent
from yaml._yaml import CParser

from keyhaul.yamlio.doubt import DoubtError, Effort, require
from keyhaul.yamlio.scalars import YAML_1_1_BOOLEANS, sops_dialect

_SEPARATOR = re.compile(r"\n---(.*)\n")
_ODD_CHARACTER = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# A merge takes JSON in a comment for the field's schema. Flux's image markers say nothing that it heeds.
_SCHEMA_COMMENT = re.compile(r'# *\{ *"(?!\$imagepolicy": *"[^"\n]*" *\})')
_WORDS: dict[str, bool | None] = {
    form: value
    for word, value in {"true": True, "false": False, "null": None, "~": None}.items()
    for form in (word, word.title(), word.upper())
}
_SPECIAL_STARTS = frozenset("0123456789+-.<")
_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,14})|(0[0-7]{1,10})|(?!-0\.0*\Z)-?(?:0|[1-9][0-9]{0,8})\.[0-9]{1,6}")
_NEARLY_TYPED = re.compile(
    r"[-+]?0[box]|\d{4}-\d\d?-\d|[-+]?\.?\d++\.?\d*+(?:e[-+]?\d++)?\Z|<<\Z", re.IGNORECASE
)
_LONGEST_KEY = 128
_DEEPEST = 60
_VALUES_AT_ONCE = 1000

BLANK: Any = object()
"""A null that is written as nothing. A merge drops it, and keeps one that is spelled out."""


class FlowMap(dict[str, Any]):
    """One that is written in braces."""


def as_text(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise DoubtError("not UTF-8") from None
    require(not _ODD_CHARACTER.search(text), "a control character")
    return text


def is_bare_text(text: str) -> bool:
    """Whether it is still text without quotes, which kustomize drops from keys and names that it sets."""
    if not text or text in _WORDS:
        return False
    return text[0] not in _SPECIAL_STARTS or (
        sops_dialect(text) is text and not _NEARLY_TYPED.match(text.replace("_", ""))
    )


def check_key(key: str) -> None:
    is_plain = key.isascii() and key.isprintable() and key == key.strip() and len(key) <= _LONGEST_KEY
    require(is_plain and is_bare_text(key), "an unusual key")


def check_text(text: str) -> None:
    require(text != "<<" and not ("\n" in text and text[0] in " \t\n"), "text that starts with a blank")


def check_foldable(text: str) -> None:
    """yaml.v3 adds line breaks to other text when it writes it after a >."""
    is_changed = text.startswith((" ", "\t", "\n")) or "\n " in text or "\n\t" in text
    require(not is_changed and not text.endswith("\n\n"), "folded text with indented lines")


def read(data: bytes, effort: Effort, *, blank: Any = BLANK) -> list[dict[str, Any]]:
    """The documents that are not empty."""
    documents = _documents(data, effort, _Reader, blank)
    require(all(isinstance(each, dict) for each in documents), "a document that is no object")
    return documents


def read_list(data: bytes, effort: Effort) -> list[Any]:
    """A JSON patch. kustomize reads it with yaml.v2, or as JSON if it starts with a bracket."""
    documents = _documents(data, effort, _OldReader, None)
    require(len(documents) == 1 and isinstance(documents[0], list) and b"\n---" not in data, "no single list")
    try:
        require(not data.startswith(b"[") or json.loads(data) == documents[0], "not valid JSON")
    except ValueError:
        raise DoubtError("not valid JSON") from None
    return list(documents[0])


def _documents(data: bytes, effort: Effort, reader: "type[_Reader]", blank: Any) -> list[Any]:
    text = as_text(data.replace(b"\r\n", b"\n"))
    require(not _SCHEMA_COMMENT.search(text), "a schema in a comment")
    effort.hold(10 * text.count("\n---"))
    pieces = _SEPARATOR.split(text)
    require(all(rest.lstrip(" ")[:1] in ("", "#") for rest in pieces[1::2]), "text after ---")
    texts = [*(each + "\n" for each in pieces[:-1:2]), pieces[-1]]
    try:
        return [found for each in texts if (found := reader(each, blank, effort).document())]
    except yaml.YAMLError:
        raise DoubtError("not valid YAML") from None


def copied(value: Any) -> Any:
    if isinstance(value, dict):
        return type(value)((key, copied(each)) for key, each in value.items())
    return [copied(each) for each in value] if isinstance(value, list) else value


class _Reader:
    def __init__(self, text: str, blank: Any, effort: Effort) -> None:
        self._text, self._blank, self._effort = text, blank, effort
        self._next: Callable[[], Any] = CParser(text).get_event
        self._has_comments = "#" in text
        self._anchors: dict[str, tuple[Any, int] | None] = {}
        self._keys: set[str] = set()
        self._values = self._held = self._tabs = 0

    def document(self) -> Any:
        self._next()
        start, root = self._next(), self._blank
        if type(start) is yaml.DocumentStartEvent:
            require(not start.version and not start.tags, "a directive")
            first = self._next()
            root = self._node(first, 0, False)
            require(root or (root is self._blank and not first.value), "a document that is no object")
            require(not self._next().explicit and type(self._next()) is yaml.StreamEndEvent, "a stray marker")
        require(self._tabs == self._text.count("\t"), "a tab")  # parsers differ on those between values
        self._effort.hold(self._values - self._held + len(self._text) // 100)
        return None if root is self._blank else root

    def _node(self, event: Any, depth: int, in_flow: bool) -> Any:
        kind = type(event)
        if event.anchor is not None:
            return (
                self._alias(event, depth, in_flow)
                if kind is AliasEvent
                else self._anchored(event, depth, in_flow)
            )
        self._values += 1
        if event.tag is not None:
            raise DoubtError("a tag")
        if kind is ScalarEvent:
            return self._styled(event) if event.style else self._plain(event.value, in_flow)
        if depth > _DEEPEST:
            raise DoubtError("deep nesting")
        return self._mapping(event, depth + 1) if kind is MappingStartEvent else self._list(event, depth + 1)

    def _plain(self, text: str, in_flow: bool) -> Any:
        if in_flow and (not text or "?" in text or ":" in (text[0], text[-1])):
            raise DoubtError("unusual text in brackets")
        if not text:
            return self._blank
        if text[0] not in _SPECIAL_STARTS:
            return _WORDS.get(text, text)
        if number := _NUMBER.fullmatch(text):
            if number.lastindex:
                return int(text, 8 if number[2] else 10)
            return int(float(text)) if float(text).is_integer() else float(text)
        require(is_bare_text(text), "a date, or an unusual number")
        return text

    def _styled(self, event: Any) -> str:
        text: str = event.value
        check_text(text)
        if event.style == '"':
            written = self._text[event.start_mark.index : event.end_mark.index]
            require("\\" not in written or not ("\\/" in written or _ODD_CHARACTER.search(text)), "an escape")
        elif event.style != "'":
            self._tabs += text.count("\t")
            self._values += len(text) // 100
            if event.style == ">":
                check_foldable(text)
            require(not text.startswith((" ", "\t")), "text that starts with a blank")
            require(not (self._has_comments and text.endswith("\n\n")), "kept lines before a comment")
        return text

    def _anchored(self, event: Any, depth: int, in_flow: bool) -> Any:
        name, event.anchor, before = event.anchor, None, self._values
        self._anchors[name] = None
        value = self._node(event, depth, in_flow)
        require(self._anchors[name] is None and value is not self._blank, "an unusual anchor")
        self._anchors[name] = value, self._values - before + len(str(value)) // 100
        return value

    def _alias(self, event: Any, depth: int, in_flow: bool) -> Any:
        if (found := self._anchors.get(event.anchor)) is None:
            raise DoubtError("an unknown anchor")
        self._values += found[1]
        self._check_size()
        if not isinstance(found[0], dict | list):
            return found[0]
        require(not in_flow, "an alias in brackets")
        require(depth + _height(found[0]) <= _DEEPEST, "deep nesting")
        return copied(found[0])

    def _mapping(self, start: Any, depth: int) -> dict[str, Any]:
        in_flow, following, known = bool(start.flow_style), self._next, self._keys
        found: dict[str, Any] = FlowMap() if in_flow else {}
        while type(key_event := following()) is not MappingEndEvent:
            key_kind = type(key_event)
            if key_kind is not ScalarEvent:
                raise DoubtError("an unusual key")
            key = self._node(key_event, depth, in_flow)
            if key not in known:
                require(type(key) is str, "an unusual key")
                check_key(key)
                known.add(key)
            if key in found:
                raise DoubtError("a repeated key")
            event = following()
            if self._has_comments and event.start_mark.line != key_event.start_mark.line:
                self._check_below(key_event.end_mark.index, event)
            found[key] = self._node(event, depth, in_flow)
            self._check_size()
        if in_flow:
            self._check_brackets(start, key_event)
        return found

    def _list(self, start: Any, depth: int) -> list[Any]:
        in_flow, found = bool(start.flow_style), []
        while type(event := self._next()) is not SequenceEndEvent:
            found.append(item := self._node(event, depth, in_flow))
            require(item is not None and item is not self._blank, "a null in a list")
            self._check_size()
        if in_flow:
            self._check_brackets(start, event)
        return found

    def _check_size(self) -> None:
        if self._values - self._held > _VALUES_AT_ONCE:
            self._effort.hold(self._values - self._held)
            self._held = self._values

    def _check_below(self, key_end: int, value: Any) -> None:
        """yaml.v3 misplaces a comment between a key and its value, unless that is a block."""
        if getattr(value, "flow_style", True) and "#" in self._text[key_end : value.start_mark.index]:
            raise DoubtError("a comment before a value")

    def _check_brackets(self, start: Any, end: Any) -> None:
        if self._has_comments and start.start_mark.line != end.start_mark.line:
            require(
                "#" not in self._text[start.start_mark.index : end.start_mark.index], "a comment in brackets"
            )


class _OldReader(_Reader):
    def _plain(self, text: str, in_flow: bool) -> Any:
        require(text not in YAML_1_1_BOOLEANS, "a word that is a boolean to some parsers")
        return super()._plain(text, in_flow)


def _height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)
