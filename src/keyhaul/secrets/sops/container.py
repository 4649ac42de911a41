"""Recognises a SOPS file by its content, and writes it or its plaintext as sops would."""

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from keyhaul.errors import InputError, IntegrityError, KeyhaulError
from keyhaul.secrets.sops.dotenv import format_dotenv, parse_dotenv
from keyhaul.secrets.sops.envelope import MARKER, to_bytes
from keyhaul.secrets.sops.metadata import Metadata, flatten, is_metadata, parse_metadata, unflatten
from keyhaul.yamlio.allowance import check_count
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import sops_dialect
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node, count_values, decode

_MARKER = MARKER.encode()
_BOM = b"\xef\xbb\xbf"
_JSON_START = re.compile(rb'\s*\{\s*"')
_YAML_METADATA = re.compile(rb"""(?<![^\r\n])["']?sops["']?:""")
_YAML_INDENT = re.compile(rb"^sops:\r?\n( {2,9})\w", re.MULTILINE)
_AS_A_WHOLE = "sops encrypts a file as a whole: split this one, or restore it if it was cut short"


class ClearDocumentError(IntegrityError):
    """A document that sops did not write stands among those that it did."""


class Format(Enum):
    YAML = "yaml"
    JSON = "json"
    DOTENV = "dotenv"
    INI = "ini"
    BINARY = "binary"


@dataclass(repr=False, eq=False)
class SopsFile:
    """Parsed, and still encrypted."""

    format: Format
    documents: list[Mapping]
    """Without the metadata, which is `block`."""
    block: dict[str, Any]
    indent: int | None = None
    """In spaces. It is kept when the file is written again, so that a diff stays small."""
    has_mark: bool = False
    """A dotenv's byte-order mark was taken off its first key. Only the data key tells if it belongs there."""

    @cached_property
    def metadata(self) -> Metadata:
        """Parsed late: a broken file that no render uses is no error."""
        return parse_metadata(self.block)

    @cached_property
    def values(self) -> int:
        """Its documents are held three times: encrypted, decrypted, and as objects."""
        return 3 * count_values(self.documents) + count_values(self.block)


def parse_sops(data: bytes, name: str) -> SopsFile | None:
    """None when the file is not SOPS. The name only tells apart formats whose ciphertext is alike."""
    if _MARKER not in data and b"lastmodified" not in data:
        return None
    has_mark, data = data.startswith(_BOM), data.removeprefix(_BOM)
    if _JSON_START.match(data) and b'"sops"' in data:
        return _indented(_from_json(data, name), re.match(rb'\{\r?\n( {0,9})"', data))
    if _YAML_METADATA.search(data):
        trees = parse_yaml(decode(data), sops_dialect, keep_comments=True)
        return _indented(_from_documents(Format.YAML, trees), _YAML_INDENT.search(data))
    if line := re.search(rb"(?m)^sops_(?:mac|lastmodified|\w+__map_enc)=.*", data):
        # sops keeps a CR as data, but never ends its own lines with one: Git or an editor did.
        data = data.replace(b"\r\n", b"\n") if line[0].endswith(b"\r") else data
        return _from_marked_dotenv(data) if has_mark else _from_dotenv(data)
    if re.search(rb"(?m)^\[sops\]", data):
        return _from_ini(data)
    return None


def _indented(file: SopsFile | None, spaces: re.Match[bytes] | None) -> SopsFile | None:
    if file and spaces:
        file.indent = len(spaces[1])
    return file


def _from_json(data: bytes, name: str) -> SopsFile | None:
    file = _from_documents(Format.JSON, [parse_json(decode(data))])
    if file and not name.endswith(".json"):
        entries = file.documents[0].entries()
        if len(entries) == 1 and entries[0].key == "data" and isinstance(entries[0].value, str):
            file.format = Format.BINARY
        elif name.endswith((".yaml", ".yml")):
            file.format = Format.YAML
    return file


def _from_documents(format: Format, trees: list[Node]) -> SopsFile | None:
    blocks = [to_object(tree.get("sops")) if isinstance(tree, Mapping) else None for tree in trees]
    block = next(filter(is_metadata, blocks), None)
    if block is None:
        return None
    documents = []
    for number, (tree, own) in enumerate(zip(trees, blocks, strict=True), 1):
        if tree is None or (isinstance(tree, Mapping) and not tree.entries()):
            documents.append(tree or Mapping())
        elif not isinstance(tree, Mapping):
            raise IntegrityError(f"document {number} is not a map", hint=_AS_A_WHOLE)
        elif isinstance(own, dict) and own.get("mac") not in (None, block.get("mac")):
            message = f"document {number} was encrypted separately from those above it"
            raise IntegrityError(message, line=tree.line, hint=_AS_A_WHOLE)
        else:
            documents.append(Mapping([item for item in tree.items if _key(item) != "sops"], tree.line))
    clear = [
        number for number, own in enumerate(blocks, 1) if own is None and documents[number - 1].entries()
    ]
    if clear:
        message = f"document {clear[0]} has no sops metadata, but others do"
        raise ClearDocumentError(message, line=documents[clear[0] - 1].line, hint=_AS_A_WHOLE)
    return SopsFile(format, documents, block)


def _from_dotenv(data: bytes) -> SopsFile:
    check_count(2 * data.count(b"\n"))
    tree = parse_dotenv(data.decode(errors="surrogateescape"))
    block = {_key(entry)[5:]: str(entry.value) for entry in tree.entries() if _key(entry).startswith("sops_")}
    document = Mapping([item for item in tree.items if not _key(item).startswith("sops_")])
    return SopsFile(Format.DOTENV, [document], unflatten(block))


def _from_marked_dotenv(data: bytes) -> SopsFile:
    """sops takes the mark for part of the first key, but an editor may also have added it since."""
    file = _from_dotenv(data)
    key, _, value = data.partition(b"\n")[0].decode(errors="surrogateescape").partition("=")
    is_sealed = value.startswith(MARKER)
    if key.startswith("#"):
        return _from_dotenv(_BOM + data) if is_sealed else file
    with suppress(KeyhaulError):
        rule = file.metadata.rule
        bare, marked = (rule.encrypts(rule.marks_key(each)) for each in (key, f"\ufeff{key}"))
        if value and bare != marked == is_sealed:
            return _from_dotenv(_BOM + data)
    file.has_mark = is_sealed
    return file


def _from_ini(data: bytes) -> SopsFile | None:
    from keyhaul.secrets.sops.ini import parse_ini

    check_count(2 * data.count(b"\n"))
    tree = parse_ini(data.decode(errors="surrogateescape"))
    flat = to_object(tree.get("sops")) or {}
    # Some releases escape the newlines of a wrapped key and others do not.
    block = unflatten({name: value.replace("\\n", "\n") for name, value in flat.items()})
    document = Mapping([item for item in tree.items if _key(item) != "sops"])
    return SopsFile(Format.INI, [document], block) if is_metadata(block) else None


def _key(item: MapEntry | Comment) -> str:
    return item.key if isinstance(item, MapEntry) and isinstance(item.key, str) else ""


def format_sops(file: SopsFile) -> bytes:
    """Flux recognises a file by the exact spelling of its `mac` line, in every document."""
    block = dict(sorted(file.block.items()))
    added: list[MapEntry | Comment] = [MapEntry("sops", _tree_of(block))]
    if file.format is Format.DOTENV:
        added = [MapEntry(f"sops_{name}", text) for name, text in flatten(block)]
    elif file.format is Format.INI:
        added = [MapEntry("sops", _tree_of(dict(flatten(block))))]
    documents = [Mapping([*document.items, *added]) for document in file.documents]
    if file.format is Format.YAML:
        from keyhaul.secrets.sops.yaml_writer import format_yaml

        return to_bytes(format_yaml(documents, file.indent, every_comment=True))
    return format_plaintext(
        Format.JSON if file.format is Format.BINARY else file.format, documents, file.indent
    )


def _tree_of(value: Any) -> Node:
    if isinstance(value, dict):
        return Mapping([MapEntry(key, _tree_of(child)) for key, child in value.items()])
    return [_tree_of(child) for child in value] if isinstance(value, list) else value


def format_plaintext(format: Format, documents: list[Mapping], indent: int | None = None) -> bytes:
    """Each writer is imported on first use, and most syncs need none."""
    if format is Format.YAML:
        from keyhaul.secrets.sops.yaml_writer import format_yaml

        return to_bytes(format_yaml(documents, indent))
    if format is Format.JSON:
        from keyhaul.secrets.sops.json_writer import format_json

        return to_bytes(format_json(documents[0], indent))
    if format is Format.INI:
        from keyhaul.secrets.sops.ini import format_ini

        return to_bytes(format_ini(documents[0]))
    if format is Format.DOTENV:
        return to_bytes(format_dotenv(documents[0]))
    if not isinstance(content := to_object(documents[0].get("data")), str):
        raise InputError("the data of a binary SOPS file is not text")
    return to_bytes(content)
