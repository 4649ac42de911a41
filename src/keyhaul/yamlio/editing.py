"""Sets, adds or removes a value of a YAML or JSON text, and leaves every other character as it is.

An edit is made twice: to the text, and to its layout. The new text must then read as that layout.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from keyhaul.errors import InputError, KeyPath
from keyhaul.yamlio.layout import Piece, layout_of
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.spelling import Indents, block_lines, is_filled, spell_flow, spell_scalar
from keyhaul.yamlio.tree import Node

_LINE_END = re.compile(r"\r\n|\r|\n|\Z")
_BLOCK = re.compile(r"([|>])([-+0-9]*)([^\r\n]*)(\r\n|\r|\n)\s*?( *)\S")
_BY_HAND = "write the value out in its place, as a plain or quoted scalar"


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class Text:
    """A parsed text with no byte-order mark. An edit gives a new one, or raises an InputError."""

    def __init__(self, text: str, *, is_json: bool = False) -> None:
        self.text, self.is_json = text, is_json
        self._trees: list[Node]
        if is_json:
            self._trees = [parse_json(text)] if text.strip() else []
        else:
            self._trees = parse_yaml(text, kubectl_dialect)
        self.layout = layout_of(text, is_json=is_json)

    def documents(self) -> list[Any]:
        return [to_object(tree) for tree in self._trees]

    def with_value(self, document: int, path: KeyPath, value: object) -> "Text":
        """Replaces a scalar, or adds what is missing. The aliases of a scalar's anchor follow it."""
        return self.with_values([(document, path, value)])

    def with_values(self, values: Iterable[tuple[int, KeyPath, object]]) -> "Text":
        """No two may touch the same place."""
        edit, path = _Edit(self), KeyPath()
        for document, path, value in values:
            edit.set(document, path, value)
        return edit.result(path)

    def without(self, document: int, path: KeyPath) -> "Text":
        edit = _Edit(self)
        edit.remove(document, path)
        return edit.result(path)


class _Edit:
    def __init__(self, old: Text) -> None:
        self._text, self._is_json = old.text, old.is_json
        self._documents = layout_of(old.text, is_json=old.is_json)
        self._indents = Indents.of(self._documents)
        self._splices: list[_Splice] = []

    def result(self, path: KeyPath) -> Text:
        text = self._text
        for start, end, new in sorted(self._splices, reverse=True):
            text = text[:start] + new + text[end:]
        try:
            edited = Text(text, is_json=self._is_json)
            if list(map(_meaning, edited.layout)) == list(map(_meaning, self._documents)):
                return edited
        except (InputError, UnicodeError):
            pass
        raise InputError("this value cannot be changed without changing others", key_path=path, hint=_BY_HAND)

    def set(self, document: int, path: KeyPath, value: object) -> None:
        if document == len(self._documents) and not (self._is_json and document):
            self._add_document(_nested(path, value, path))
            return
        parent, piece, depth = self._find(document, path)
        rest = path[depth:]
        if rest and piece.is_collection:
            self._add(piece, rest[0], _nested(rest[1:], value, path), path)
        elif piece.is_collection:
            raise InputError(f"this is a {piece.kind}, not one value", line=piece.line, key_path=path)
        elif rest or isinstance(value, dict | list):
            if piece.kind == "alias" or piece.value is not None:
                message = "this is one value, where a map or a list is due"
                raise InputError(message, line=piece.line, key_path=path[:depth])
            self._fill(parent, piece, _nested(rest, value, path))
        else:
            self._replace(parent, piece, value, path)

    def _find(self, document: int, path: KeyPath) -> tuple[Piece | None, Piece, int]:
        """The deepest piece on the path, with its parent and the number of steps to it."""
        if not 0 <= document < len(self._documents):
            raise InputError(f"the file has no document {document + 1}")
        parent, piece = None, self._documents[document]
        for depth, step in enumerate(path):
            if piece.target and piece.target.is_collection:
                raise _shared("an alias", piece, path)
            if piece.is_collection and isinstance(step, int) != (piece.kind == "list"):
                raise InputError(f"this is a {piece.kind}", line=piece.line, key_path=path[:depth])
            found = piece.at(step)
            if len(found) > 1:
                message = "this key is written twice"
                raise InputError(message, line=found[1].line, key_path=path[: depth + 1], hint="remove one")
            # For kubectl a merge overrides the keys above it. A key below it overrides one whole value.
            after = piece.children.index(found[0]) + 1 if found else 0
            if (found or depth < len(path) - 1) and _merges(piece, step, after):
                raise _shared("a merge key (<<)", piece, path)
            if not found:
                return parent, piece, depth
            parent, piece = piece, found[0]
        return parent, piece, len(path)

    def _replace(self, parent: Piece | None, piece: Piece, value: object, path: KeyPath) -> None:
        if piece.target and piece.target.is_collection:
            raise _shared("an alias", piece, path)
        if piece.tag and not (piece.tag == "tag:yaml.org,2002:str" and isinstance(value, str)):
            raise InputError(
                "a YAML tag sets this value's type", line=piece.line, key_path=path, hint=_BY_HAND
            )
        start, end = piece.start, piece.end
        if piece.style in ("|", ">"):
            written = _in_block(self._text[start:end], value)
        else:
            style = '"' if self._is_json else piece.style
            written = spell_scalar(value, style, in_flow=bool(parent and parent.is_flow))
        if start == end and self._text[start - 1 : start].strip():
            written = f" {written}"
        self._splices.append(_Splice(start, end, written))
        _become(piece, value)

    def _fill(self, parent: Piece | None, piece: Piece, value: object) -> None:
        """Puts a collection in the place of a null."""
        start, end = piece.start, piece.end
        if self._is_json or (parent and parent.is_flow) or not is_filled(value):
            written = " " * (start == end) + spell_flow(value, '"' * self._is_json)
        elif parent is None:
            newline = self._newline(start)
            lead = newline if self._before(start) else ""
            written = lead + newline.join(block_lines(value, self._indents)) + newline * (start == end)
        else:
            column = parent.column + (self._indents.below(value) if parent.kind == "map" else 2)
            start, end = len(self._text[:start].rstrip(" \t")), self._line_end(end)
            written = self._text[piece.end : end] + self._lines(end, value, column)
        self._splices.append(_Splice(start, end, written))
        _become(piece, value)

    def _add_document(self, value: object) -> None:
        end = len(self._text)
        if self._is_json:
            lines = json.dumps(value, indent=2, ensure_ascii=False).split("\n")
        else:
            lines = ["---"] * bool(self._documents) + block_lines(value, self._indents)
        lines = [""] * bool(self._before(end)) + lines + [""]
        self._splices.append(_Splice(end, end, self._newline(end).join(lines)))
        self._documents.append(_piece_of(value))

    def _add(self, parent: Piece, step: str | int, value: object, path: KeyPath) -> None:
        if isinstance(step, int) and step != len(parent.children):
            raise InputError("the list has no such item, nor is it the next", line=parent.line, key_path=path)
        member = [value] if isinstance(step, int) else {step: value}
        if parent.is_flow:
            self._splices.append(self._added_in_flow(parent, member))
        else:
            # sops keeps its own block last.
            is_sealed = parent in self._documents and len(parent.children) > 2 and _ends_with_sops(parent)
            index = len(parent.children) - 2 * is_sealed
            end = self._line_end(parent.children[index - 1].end)
            self._splices.append(_Splice(end, end, self._lines(end, member, parent.column)))
            parent.children[index:index] = _piece_of(member).children
            return
        parent.children += _piece_of(member).children

    def _added_in_flow(self, parent: Piece, member: object) -> _Splice:
        last = parent.children[-2 if parent.kind == "map" else -1] if parent.children else None
        written = spell_flow(member, '"' if self._is_json else last.style if last else "")[1:-1]
        if last is None:
            return _Splice(parent.end - 1, parent.end - 1, written)
        end, indent = parent.children[-1].end, self._before(last.first)
        if indent.strip():
            return _Splice(end, end, f", {written}")
        # One member on each line. A comment stays with the member that it stands beside.
        line_end = self._line_end(end)
        rest, line = self._text[end:line_end], self._newline(end) + indent + written
        if line_end >= parent.end:
            return _Splice(end, end, f",{line}")
        has_comma = rest.lstrip().startswith(",")
        return _Splice(end, line_end, f"{rest}{line}," if has_comma else f",{rest}{line}")

    def remove(self, document: int, path: KeyPath) -> None:
        parent, piece, depth = self._find(document, path)
        if parent is None or depth < len(path):
            raise InputError("no such value is written here", key_path=path)
        if _merges(parent, path[-1]):
            raise _shared("a merge key (<<)", parent, path)
        members, width = parent.children, 2 if parent.kind == "map" else 1
        index = members.index(piece) + 1 - width
        start, end, written = members[index].first, piece.end, ""
        following = members[index + width].first if index + width < len(members) else None
        if parent.kind == "list" and not parent.is_flow:
            start = self._text.rfind("-", 0, start)
            following = following and self._text.rfind("-", 0, following)
        indent = self._before(start)
        if parent.is_flow:
            if following:
                end = following
            elif index:
                start = members[index - 1].end
            else:
                end = parent.end - 1
        elif len(members) == width:
            written, above = "{}" if parent.kind == "map" else "[]", self._text[:start].rstrip()
            if above.endswith(":") and "#" not in self._before(len(above)):
                start, written = len(above), f" {written}"
            elif len(path) > 1 and not indent.strip():
                written = f"  {written}"
        elif indent.strip() and following:  # it shares its line with a dash
            end = following
        else:
            start, end = start - len(indent), self._line_end(end)
            end += len(self._newline(end))
        self._splices.append(_Splice(start, end, written))
        del members[index : index + width]

    def _lines(self, position: int, value: object, column: int) -> str:
        return "".join(self._newline(position) + line for line in block_lines(value, self._indents, column))

    def _before(self, position: int) -> str:
        """What its line has before it."""
        return self._text[max(self._text.rfind(each, 0, position) for each in "\r\n") + 1 : position]

    def _line_end(self, position: int) -> int:
        found = _LINE_END.search(self._text, position)
        return found.start() if found else len(self._text)

    def _newline(self, position: int) -> str:
        """The end of this line, or else of the one above."""
        ends = [
            self._text[self._line_end(position) :][:2],
            self._text[: position - len(self._before(position))][-2:],
        ]
        if ends[0]:
            return "\r\n" if ends[0] == "\r\n" else ends[0][0]
        return "\r\n" if ends[1] == "\r\n" else ends[1][-1:] or "\n"


def _ends_with_sops(root: Piece) -> bool:
    return (
        root.kind == "map" and root.children[-2].text == "sops" and "mac" in dict(root.children[-1].members())
    )


def _in_block(old: str, value: object) -> str:
    block = _BLOCK.match(old)
    if not block or not isinstance(value, str) or not value.strip():
        return spell_scalar(value) + re.split(r"[\r\n]", old)[0].lstrip("|>+-0123456789")
    style, flags, comment, newline, indent = block.groups()
    lines = value.removesuffix("\n").split("\n")
    header = ("|" if lines[1:] else style) + flags.strip("+-") + ("" if value.endswith("\n") else "-")
    return newline.join([header + comment, *(indent * bool(line) + line for line in lines)])


def _merges(piece: Piece, name: str | int, after: int = 0) -> bool:
    """Whether a merge key, from that child on, brings the name into a map."""
    children = piece.children[after:] if piece.kind == "map" else []
    pairs = zip(children[::2], children[1::2], strict=True)
    return any(key.is_merge_key and _brings(value, name) for key, value in pairs)


def _brings(source: Piece, name: str | int) -> bool:
    source = source.target or source
    if source.kind == "list":
        return any(_brings(each, name) for each in source.children)
    return name in dict(source.members()) or _merges(source, name)


def _shared(how: str, piece: Piece, path: KeyPath) -> InputError:
    message = f"this value comes through {how}, so it is shared with another place"
    return InputError(message, line=piece.line, key_path=path, hint=_BY_HAND)


def _nested(steps: KeyPath, value: object, path: KeyPath) -> object:
    for step in reversed(steps):
        if isinstance(step, int) and step:
            raise InputError("the list is missing, so only its first item can be added", key_path=path)
        value = [value] if isinstance(step, int) else {step: value}
    return value


def _piece_of(value: object) -> Piece:
    if isinstance(value, dict):
        return Piece("map", children=[_piece_of(each) for entry in value.items() for each in entry])
    if isinstance(value, list):
        return Piece("list", children=[_piece_of(each) for each in value])
    if isinstance(value, str):
        return Piece("scalar", text=value, style='"')
    return Piece("scalar", text=spell_scalar(value))


def _become(piece: Piece, value: object) -> None:
    new = _piece_of(value)
    piece.anchor = None if piece.kind == "alias" else piece.anchor
    piece.kind, piece.text, piece.style, piece.children = new.kind, new.text, new.style, new.children


def _meaning(piece: Piece) -> object:
    value = repr(piece.value) if piece.kind == "scalar" else [_meaning(child) for child in piece.children]
    return piece.kind, piece.anchor, piece.tag, value
