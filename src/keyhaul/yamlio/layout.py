"""Where each part of a YAML or JSON text stands, so that one can be rewritten alone."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml
from yaml._yaml import CParser

from keyhaul.errors import KeyPath
from keyhaul.yamlio.objects import scalar_text, to_object
from keyhaul.yamlio.scalars import kubectl_dialect

_PROPERTIES = re.compile(r"(?:[&!]\S*\s*(?:#.*\s*)*)*")
_JSON_TOKEN = re.compile(r'"(?>[^"\\]|\\.)*+"|[\[\]{}]|[^\s,:\[\]{}]+')
_BESIDE = re.compile(r"[ \t]*,?[ \t]*#([^\r\n]*)")
_ABOVE = re.compile(r" *#([^#]*)")  # with another #, it is a line that was commented out
_BESIDE_HEADER = re.compile(r"[|>][-+0-9]*[ \t]+#([^\r\n]*)")


@dataclass(repr=False, eq=False)
class Piece:
    kind: Literal["scalar", "alias", "map", "list"]
    first: int = 0
    """With its anchor and tag."""
    start: int = 0
    end: int = 0
    """After its last character, without the comments and blank lines that follow."""
    line: int = 0
    column: int = 0
    """Of a block collection's keys or dashes."""
    text: str = ""
    style: str = ""
    """A scalar's quote, `|` or `>`. Empty for a plain one."""
    is_flow: bool = False
    tag: str | None = None
    anchor: str | None = None
    children: list["Piece"] = field(default_factory=list)
    """A list's items, or a map's keys and values in turn."""
    target: "Piece | None" = None
    """What an alias names."""

    @property
    def is_collection(self) -> bool:
        return self.kind in ("map", "list")

    @property
    def value(self) -> Any:
        """A scalar's, as kubectl types it."""
        return self.text if self.style or self.tag else to_object(kubectl_dialect(self.text))

    @property
    def name(self) -> str:
        """As a key."""
        return scalar_text((self.target or self).value)

    @property
    def is_merge_key(self) -> bool:
        return self.text == "<<" and not self.style

    def members(self) -> list[tuple[str | int, "Piece"]]:
        if self.kind == "list":
            return list(enumerate(self.children))
        return [(key.name, value) for key, value in zip(self.children[::2], self.children[1::2], strict=True)]

    def at(self, step: str | int) -> list["Piece"]:
        """Several for a repeated key. One such as `on` is found by its spelling too."""
        if self.kind == "list":
            return [child for index, child in enumerate(self.children) if index == step]
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return [value for key, value in pairs if step in (key.name, (key.target or key).text)]

    def scalars(self, path: KeyPath = ()) -> Iterator[tuple[KeyPath, "Piece"]]:
        """Aliases of scalars too. What an alias of a collection holds is found at its anchor."""
        if (self.target or self).kind == "scalar":
            yield path, self
        for step, child in self.members():
            yield from child.scalars((*path, step))

    def comment_in(self, text: str) -> str:
        """The one that ends a scalar's line. An item with none has the one right above, as for Flux."""
        is_block = self.style in ("|", ">")
        found = _BESIDE_HEADER.match(text, self.start) if is_block else _BESIDE.match(text, self.end)
        if not found and text.endswith("- ", 0, self.first):
            line = text.rfind("\n", 0, self.first)
            if line > 0 and text[line : self.first].strip() == "-":
                found = _ABOVE.fullmatch(text, text.rfind("\n", 0, line) + 1, line)
        return found[1].strip() if found else ""


def layout_of(text: str, *, is_json: bool = False) -> list[Piece]:
    """One for each document. `parse_yaml` or `parse_json` must have accepted the text."""
    return _json_layout(text) if is_json else _yaml_layout(text)


def _yaml_layout(text: str) -> list[Piece]:
    following: Callable[[], Any] = CParser(text).get_event
    anchors: dict[str, Piece] = {}

    def read(event: Any) -> Piece:
        first, end = event.start_mark.index, event.end_mark.index
        piece = Piece("scalar", first, first, end, event.start_mark.line + 1, anchor=event.anchor)
        if isinstance(event, yaml.AliasEvent):
            piece.kind, piece.target = "alias", anchors[str(event.anchor)]
            return piece
        piece.tag = event.tag
        if isinstance(event, yaml.ScalarEvent):
            properties = _PROPERTIES.match(text, first, end)
            piece.start = properties.end() if properties else first
            piece.text, piece.style = event.value, event.style or ""
            if piece.style in ("|", ">"):
                piece.end = piece.start + len(_without_last_breaks(text[piece.start : end]))
        else:
            piece.kind = "map" if isinstance(event, yaml.MappingStartEvent) else "list"
            piece.is_flow = bool(event.flow_style)
            # A list that is not indented starts with its first dash.
            piece.column = event.end_mark.column - (text[end - 1 : end] == "-")
            while not isinstance(child := following(), yaml.CollectionEndEvent):
                piece.children.append(read(child))
            piece.end = child.end_mark.index if piece.is_flow else piece.children[-1].end  # type: ignore[union-attr]
        if piece.anchor:
            anchors[piece.anchor] = piece
        return piece

    documents = []
    following()
    while not isinstance(following(), yaml.StreamEndEvent):
        documents.append(read(following()))
        following()
    return documents


def _without_last_breaks(block: str) -> str:
    if re.match(r"[|>]\d?\+", block):  # its blank lines are part of it
        return block.removesuffix("\n").removesuffix("\r")
    content = len(block.rstrip(" \r\n"))
    return block[:content] + re.split(r"[\r\n]", block[content:])[0]


def _json_layout(text: str) -> list[Piece]:
    """libyaml refuses some JSON, such as an escaped emoji."""
    waiting, line, position = [Piece("list")], 1, 0
    for token in _JSON_TOKEN.finditer(text):
        line, position = line + text.count("\n", position, token.start()), token.start()
        if token[0] in "]}":
            waiting.pop().end = token.end()
            continue
        piece = Piece("scalar", position, position, token.end(), line)
        waiting[-1].children.append(piece)
        if token[0] in "[{":
            piece.kind, piece.is_flow = "map" if token[0] == "{" else "list", True
            waiting.append(piece)
        else:
            piece.text, piece.style = (json.loads(token[0]), '"') if token[0][0] == '"' else (token[0], "")
    return waiting[0].children
