"""A decrypted file as Python data. Unlike `to_object` it has none of kubectl's habits."""

from pathlib import PurePath
from typing import Any

from keyhaul.errors import InputError, located
from keyhaul.secrets.file import File
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.dotenv import parse_dotenv
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import sops_dialect
from keyhaul.yamlio.tree import (
    MERGE_KEY,
    Comment,
    MapEntry,
    Mapping,
    Node,
    QuotedKey,
    Revealed,
    Timestamp,
    decode,
)

_BY_EXTENSION = {
    "yaml": Format.YAML,
    "yml": Format.YAML,
    "json": Format.JSON,
    "env": Format.DOTENV,
    "ini": Format.INI,
}
_AS_BYTES = "keyhaul.decrypt gives its bytes"


def data_of(file: File, document: int | None) -> dict[str, Any]:
    with located(file.path):
        format = file.sops_format or _format_by_name(file.path)
        trees: list[Node] = list(file.sops_trees) if file.sops_format else _parsed(format, decode(file.data))
        tree = _chosen(trees or [None], document)
        if not isinstance(tree, Mapping | None):
            raise InputError("the document is not a map", hint=_AS_BYTES)
        if tree is None:
            return {}
        return _sections(tree) if format is Format.INI else _map(tree, merges=format is Format.YAML)


def _format_by_name(path: str) -> Format:
    """For a file that was encrypted as one piece, such as values.yaml.secret or .env.production."""
    for extension in reversed(PurePath(path).name.lower().split(".")[1:]):
        if extension in _BY_EXTENSION:
            return _BY_EXTENSION[extension]
    raise InputError("its name does not say that it is YAML, JSON, dotenv or INI", hint=_AS_BYTES)


def _parsed(format: Format, text: str) -> list[Node]:
    if format is Format.INI:
        from keyhaul.secrets.sops.ini import parse_ini

        return [parse_ini(text)]
    if format is Format.DOTENV:
        return [parse_dotenv(text)]
    return [parse_json(text)] if format is Format.JSON else parse_yaml(text, sops_dialect)


def _chosen(trees: list[Node], document: int | None) -> Node:
    if document is None:
        filled = [each for each in trees if each is not None and not _is_empty_map(each)]
        if len(filled) <= 1:
            return filled[0] if filled else None
    elif 1 <= document <= len(trees):
        return trees[document - 1]
    raise InputError(
        f"the file has {len(trees)} document{'s' * (len(trees) != 1)}",
        hint=f"choose one with document=, from 1 to {len(trees)}",
    )


def _is_empty_map(node: Node) -> bool:
    return isinstance(node, Mapping) and not node.entries()


def _sections(tree: Mapping) -> dict[str, Any]:
    """A section may be opened twice."""
    sections: dict[str, Any] = {}
    for entry in tree.entries():
        sections.setdefault(str(entry.key), {}).update(_value(entry.value, merges=False))
    return sections


def _map(tree: Mapping, *, merges: bool) -> dict[str, Any]:
    """A map's own keys win over merged ones, wherever the merge key stands."""
    data: dict[str, Any] = {}
    for entry in tree.entries():
        value = _value(entry.value, merges=merges)
        if not merges or entry.key != MERGE_KEY or isinstance(entry.key, QuotedKey):
            data[_key(entry)] = value
            continue
        for source in value if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise InputError("a merge key (<<) needs a map or a list of maps", line=entry.line)
            data = source | data
    return data


def _key(entry: MapEntry) -> str:
    if isinstance(entry.key, str):
        return str(entry.key)
    return str(*to_object(Mapping([MapEntry(entry.key, None, entry.line)])))


def _value(node: Node, *, merges: bool) -> Any:
    if isinstance(node, Mapping):
        return _map(node, merges=merges)
    if isinstance(node, list):
        return [_value(each, merges=merges) for each in node if not isinstance(each, Comment)]
    scalar = node.value if isinstance(node, Revealed) else node
    return scalar.text if isinstance(scalar, Timestamp) else scalar
