"""Builds trees from libyaml's events, so that scalars are typed by a dialect of our choosing."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent
from yaml._yaml import CParser

from keyhaul import limits
from keyhaul.errors import InputError, LimitError
from keyhaul.yamlio.allowance import SMALL, check_count, current_tally, large_turn
from keyhaul.yamlio.blanks import stray_blank
from keyhaul.yamlio.scalars import Dialect
from keyhaul.yamlio.tree import MERGE_KEY, Comment, MapEntry, Mapping, Node, QuotedKey, Scalar

if TYPE_CHECKING:
    from keyhaul.yamlio.comments import Comments

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_TAG + name for name in ("bool", "int", "float", "null", "timestamp")}
_JSON_SURROGATES = r"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}"
# A long string counts as several values, or aliases of one could fill the memory.
_CHARACTERS_PER_VALUE = 128
# Each of these is kept with a note of its place, or of why it was skipped.
_VALUES_PER_DOCUMENT, _VALUES_PER_COMMENT = 10, 2
_WEIGHTS: dict[type, int] = {
    **dict.fromkeys((ScalarEvent, AliasEvent, MappingStartEvent, yaml.SequenceStartEvent), 1),
    yaml.DocumentStartEvent: _VALUES_PER_DOCUMENT,
}
_JSON_VALUE = r"""(?s)"(?>[^"\\]++|\\.)*+"?|[\[{]|[^\s,:\[\]{}"]++"""


def parse_yaml(text: str, dialect: Dialect, *, keep_comments: bool = False) -> list[Node]:
    """One tree for each document. Aliases share their anchor's tree."""
    try:
        with _turn_of(text):
            if keep_comments and "#" in text:
                from keyhaul.yamlio.comments import Comments

                text = text.replace("\r\n", "\n").replace("\r", "\n")
                check_count(min(text.count("#"), text.count("\n") + 1) * _VALUES_PER_COMMENT)
                return _Builder(text, dialect, Comments(text, _events(text))).documents()
            return _Builder(text, dialect, None).documents()
    except yaml.MarkedYAMLError as error:
        # libyaml's wording is fixed text, so it cannot quote a secret.
        context = f" {error.context}" if error.context else ""
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "maximum nesting depth" in str(error.problem):  # libyaml reads ahead, and has a limit of its own
            raise _too_deep(line) from None
        # A no-break space makes a line part of a text, so the parser stops only at a later one.
        hint = stray_blank(text, line, line, tabs=True) or stray_blank(text, 1, line) if line else None
        raise InputError(f"not valid YAML: {error.problem}{context}", line=line, hint=hint) from None
    except yaml.YAMLError:
        raise InputError(
            "not valid YAML: it holds a control character", hint="save the file as UTF-8 text"
        ) from None


def _turn_of(text: str) -> AbstractContextManager[object]:
    return large_turn if len(text) > 2 * SMALL else nullcontext()


def document_sizes(data: bytes, most: int) -> Iterator[int]:
    """In values, with aliases expanded. It builds nothing, and ends at one past `most`, or at an error."""
    values, anchors = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    events: Iterator[Any] = iter(CParser(data).get_event, None)
    with suppress(yaml.YAMLError):
        for event in events:
            kind = type(event)
            if kind in (MappingStartEvent, yaml.SequenceStartEvent):
                opened.append((event.anchor, values))
            elif kind in (MappingEndEvent, SequenceEndEvent):
                anchor, before = opened.pop()
                anchors[anchor] = values - before
            values += anchors.get(event.anchor, 1) if kind is AliasEvent else _WEIGHTS.get(kind, 0)
            if values > most:
                break
            if kind is yaml.DocumentEndEvent:
                yield values
                values = 0
    yield values


def count_json(text: str, most: int) -> int:
    """It builds nothing, and stops just after `most`."""
    return sum(1 for _ in islice(re.finditer(_JSON_VALUE, text), most + 1))


def parse_json(text: str) -> Node:
    with _turn_of(text):
        tally = current_tally()
        check_count(values := count_json(text, tally.allowance.room()))
        tree = _json_tree(text)
        tally.add(values)
        return tree


def _json_tree(text: str) -> Node:
    import json

    def mapping(pairs: list[tuple[str, Node]]) -> Mapping:
        return Mapping([MapEntry(QuotedKey(key) if key == MERGE_KEY else key, value) for key, value in pairs])

    def integer(digits: str) -> int | float:
        fits = len(digits) <= 20 and digits != "-0" and -(2**63) <= int(digits) < 2**63
        return int(digits) if fits else float(digits)

    def constant(_: str) -> None:
        raise InputError("not valid JSON: it has no NaN or Infinity")

    # Half a surrogate pair cannot be encoded; Go reads it as the replacement character.
    text = re.sub(_JSON_SURROGATES, lambda match: match[1] or "\ufffd", text)
    try:
        tree: Node = json.loads(text, object_pairs_hook=mapping, parse_int=integer, parse_constant=constant)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg.removesuffix(' at')}", line=error.lineno) from None
    except RecursionError:
        raise _too_deep() from None
    _check_depth(tree, 1)
    return tree


def _check_depth(node: Node | Comment, depth: int) -> None:
    if depth > limits.NESTING:
        raise _too_deep()
    if isinstance(node, Mapping):
        node = [entry.value for entry in node.entries()]
    if isinstance(node, list):
        for child in node:
            _check_depth(child, depth + 1)


def _too_deep(line: int | None = None) -> LimitError:
    return LimitError(f"values are nested more than {limits.NESTING} levels deep", line=line)


def _events(text: str) -> Iterator[Any]:
    depth, allowance = 0, current_tally().allowance
    left = room = allowance.room()
    for event in iter(CParser(text).get_event, None):
        if (left := left - _WEIGHTS.get(type(event), 0)) < 0:
            raise allowance.refuse(room)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.NESTING:
            raise _too_deep()
        yield event


class _Builder:
    def __init__(self, text: str, dialect: Dialect, comments: "Comments | None") -> None:
        self._next: Callable[[], Any] = CParser(text).get_event
        self._dialect = dialect
        self._comments = comments
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # tree, number of values, height
        self._values = 0
        self._aliased_values = 0
        self._deepest = 0
        self._flow_end = 0
        self._tally = current_tally()
        self._room = self._tally.allowance.room()

    def documents(self) -> list[Node]:
        documents = []
        self._next()
        while not isinstance(self._next(), yaml.StreamEndEvent):
            self._values += _VALUES_PER_DOCUMENT
            root = self._node(self._next(), 1)
            end = self._next()
            if self._comments and (rest := self._comments.before(end.end_mark.index)):
                root = Mapping() if root is None else root
                if isinstance(root, Mapping):
                    root.items += rest
            documents.append(root)
        self._tally.add(self._values)
        return documents

    def _node(self, event: Any, depth: int) -> Node:
        if self._values >= self._room:
            raise self._tally.allowance.refuse(self._room)
        kind = type(event)
        if event.anchor is not None:
            return self._alias(event, depth) if kind is AliasEvent else self._anchored(event, depth)
        if kind is ScalarEvent:
            text: str = event.value
            self._values += 1 + len(text) // _CHARACTERS_PER_VALUE
            if event.tag is not None:
                return self._tagged(event)
            return text if event.style else self._dialect(text)
        self._values += 1
        self._reach(depth, event)
        return self._mapping(event, depth) if kind is MappingStartEvent else self._sequence(event, depth)

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > limits.NESTING:
                raise _too_deep(event.start_mark.line + 1)

    def _anchored(self, event: Any, depth: int) -> Node:
        name, event.anchor = event.anchor, None
        values, deepest, self._deepest = self._values, self._deepest, depth
        node = self._node(event, depth)
        self._anchors[name] = node, self._values - values, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _alias(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if event.anchor not in self._anchors:
            raise InputError(
                "not valid YAML: an alias names no earlier anchor",
                line=line,
                hint="quote a value that starts with *",
            )
        node, values, height = self._anchors[event.anchor]
        self._reach(depth + height, event)
        self._values += values
        self._aliased_values += values
        if self._aliased_values > limits.ALIAS_VALUES:
            raise LimitError(f"aliases expand to more than {limits.ALIAS_VALUES:,} values", line=line)
        return node

    def _tagged(self, event: Any) -> Scalar:
        text: str = event.value
        if event.tag == _TAG + "binary":
            try:
                return base64.b64decode(text).decode(errors="surrogateescape")
            except ValueError:
                raise InputError("a !!binary value is not base64", line=event.start_mark.line + 1) from None
        value = self._dialect(text) if event.tag in _TYPED_TAGS else text
        return float(value) if event.tag == _TAG + "float" and isinstance(value, int) else value

    def _mapping(self, start: Any, depth: int) -> Mapping:
        items: list[MapEntry | Comment] = []
        comments = self._comments
        while type(key_event := self._next()) is not MappingEndEvent:
            if comments:
                items += comments.before(key_event.start_mark.index)
            key = self._node(key_event, depth + 1)
            if key == MERGE_KEY and getattr(key_event, "style", None):
                key = QuotedKey(MERGE_KEY)
            value_event = self._next()
            if comments:
                items += comments.ending_a_line_before(value_event.start_mark.index)
                if not isinstance(value_event, yaml.CollectionStartEvent):
                    items += comments.beside(value_event.end_mark.index)
            items.append(MapEntry(key, self._node(value_event, depth + 1), key_event.start_mark.line + 1))
        if comments:
            closing = self._closing_comments(comments, start, key_event)
            items += closing if items else []  # sops drops a comment between empty braces
        return Mapping(items, start.start_mark.line + 1)

    def _sequence(self, start: Any, depth: int) -> list[Node | Comment]:
        items: list[Node | Comment] = []
        comments = self._comments
        while type(event := self._next()) is not SequenceEndEvent:
            if comments:
                items += _comments_of_item(comments, event)
            item = self._node(event, depth + 1)
            if comments and isinstance(item, Mapping | list):
                items += comments.beside(self._flow_end)
            items.append(item)
        if comments:
            items += self._closing_comments(comments, start, event)
        return items

    def _closing_comments(self, comments: "Comments", start: Any, end: Any) -> list[Comment]:
        if not start.flow_style:
            return comments.closing(end.start_mark.index, start.end_mark.column)
        self._flow_end = end.end_mark.index
        return comments.before(end.start_mark.index)


def _comments_of_item(comments: "Comments", event: Any) -> list[Comment]:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, yaml.CollectionStartEvent):
        return comments.above_item(start)
    return comments.before(start) + comments.beside(end)
