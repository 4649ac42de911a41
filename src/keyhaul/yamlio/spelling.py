"""Spells a new value in the style of the text around it."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import yaml

from keyhaul.errors import InputError
from keyhaul.yamlio.layout import Piece
from keyhaul.yamlio.scalars import kubectl_dialect, sops_dialect
from keyhaul.yamlio.spots import quoted

_NOT_PLAIN = re.compile(r"""\A(?:[ #,\[\]{}&*!|>'"%@`?:]|-(?: |\Z)|---|\.\.\.)|:(?: |\Z)| #| \Z""")
_NOT_PLAIN_IN_FLOW = re.compile(r"[,\[\]{}?]")
_RESOLVER = yaml.resolver.Resolver()


def spell_scalar(value: object, style: str = "", *, in_flow: bool = False) -> str:
    """On one line. It has that style, unless the style cannot hold it."""
    if not isinstance(value, str):
        try:
            return json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise InputError("the new value is not text, a finite number, a boolean or null") from None
    if style == '"' or not value.isprintable():
        return quoted(value)
    if style == "'":
        return "'" + value.replace("'", "''") + "'"
    is_misread = _NOT_PLAIN.search(value) or (in_flow and _NOT_PLAIN_IN_FLOW.search(value))
    return quoted(value) if is_misread or _looks_typed(value) else value


def _looks_typed(text: str) -> bool:
    """To sops, kubectl or a reader of YAML 1.1."""
    if sops_dialect(text) is not text or kubectl_dialect(text) is not text:
        return True
    return not _RESOLVER.resolve(yaml.ScalarNode, text, (True, False)).endswith(":str")  # type: ignore[no-untyped-call]


def spell_flow(value: object, style: str = "") -> str:
    if isinstance(value, dict):
        entries = (f"{spell_flow(key, style)}: {spell_flow(child, style)}" for key, child in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(spell_flow(child, style) for child in value) + "]"
    return spell_scalar(value, style, in_flow=True)


class Indents(NamedTuple):
    """How far a map and a list stand in from their key."""

    map: int = 2
    list: int = 0

    @classmethod
    def of(cls, documents: Iterable[Piece]) -> "Indents":
        found: dict[str, int] = {}
        for document in documents:
            for kind, indent in _indents(document):
                found.setdefault(kind, indent)
        return cls(**found)

    def below(self, value: object) -> int:
        return self.map if isinstance(value, dict) else self.list


def _indents(piece: Piece) -> Iterator[tuple[str, int]]:
    for child in piece.children:
        if child.is_collection and not child.is_flow:
            if piece.kind == "map":
                yield child.kind, child.column - piece.column
            yield from _indents(child)


def is_filled(value: object) -> bool:
    return isinstance(value, dict | list) and bool(value)


def block_lines(value: object, indents: Indents, column: int = 0) -> list[str]:
    lines = []
    if isinstance(value, dict) and value:
        for key, child in value.items():
            if is_filled(child):
                lines += [f"{spell_scalar(key)}:", *block_lines(child, indents, indents.below(child))]
            else:
                lines.append(f"{spell_scalar(key)}: {block_lines(child, indents)[0]}")
    elif isinstance(value, list) and value:
        for child in value:
            first, *rest = block_lines(child, indents, 2)
            lines += [f"-{first[1:]}", *rest]
    else:
        lines = [spell_flow(value) if isinstance(value, dict | list) else spell_scalar(value)]
    return [" " * column + line for line in lines]
