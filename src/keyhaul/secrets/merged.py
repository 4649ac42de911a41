"""YAML files that are to be merged into one, of which some are encrypted.

To merge ciphertext would break each file's MAC. So they travel side by side, as they are stored, and are
merged once each has been decrypted with the keys of whoever reads the result.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from keyhaul.errors import InputError, KeyPath
from keyhaul.model import dig
from keyhaul.secrets.file import File
from keyhaul.secrets.sops.container import Format
from keyhaul.yamlio.objects import dump_values, to_object
from keyhaul.yamlio.tree import MERGE_KEY, MapEntry, Mapping, Node, QuotedKey, Revealed

MAGIC = b"\0keyhaul: files to merge\0"


class Part(NamedTuple):
    name: str
    data: bytes
    is_pgp: bool


def packed(parts: Sequence[Part]) -> bytes:
    return MAGIC + msgspec.msgpack.encode(parts)


def parts_of(data: bytes) -> list[Part]:
    try:
        parts = msgspec.msgpack.decode(data.removeprefix(MAGIC), type=list[Part])
    except msgspec.MsgspecError:
        parts = []
    if not parts or any(each.data.startswith(MAGIC) for each in parts):
        raise InputError("this is not a set of files to merge")
    return parts


def merged(path: str, files: Sequence[File]) -> File:
    """As Helm merges values: maps key by key, and anything else whole. Each secret value stays marked."""
    decryptions = tuple(each for file in files for each in file.decryptions)
    unopened = next((file.unopened for file in files if file.unopened), None)
    if opaque := next((file for file in files if file.is_opaque), None):
        return File(path, opaque.raw, decryptions, True, unopened=unopened)
    result = Mapping()
    for file in files:
        documents = list(map(file.convert, file.trees()))
        _refuse_several_objects(file.path, [value for value, _ in documents])
        for value, secret in documents:
            if not isinstance(value, dict | None):
                raise InputError("only maps can be merged", file=file.path)
            _merge(result, _tree(value or {}, secret, ()))
    whole = File(path, b"", decryptions, False, Format.YAML, [result], unopened)
    whole.data = dump_values(to_object(result)).encode(errors="surrogateescape")  # not in sops's dialect
    return whole


def _refuse_several_objects(path: str, documents: list[Any]) -> None:
    """Flux makes one object of them, and prunes the others."""
    names = {
        repr([dig(each, "kind"), dig(each, "metadata", "name"), dig(each, "metadata", "namespace")])
        for each in documents
        if dig(each, "apiVersion") and dig(each, "kind") and dig(each, "metadata", "name")
    }
    if len(names) > 1:
        raise InputError(
            f"a Merge would make one object of the {len(names)} in this file",
            file=path,
            hint="give each object a file of its own, or change them with the Kustomization's patches",
        )


def _tree(value: Any, secret: frozenset[KeyPath], path: KeyPath) -> Any:
    if isinstance(value, dict):
        return Mapping(
            [
                MapEntry(QuotedKey(key) if key == MERGE_KEY else key, _tree(each, secret, (*path, key)))
                for key, each in value.items()
            ]
        )
    if isinstance(value, list):
        return [_tree(each, secret, (*path, index)) for index, each in enumerate(value)]
    return Revealed(value) if path in secret else value


def _merge(lower: Mapping, upper: Mapping) -> None:
    known: dict[Node, MapEntry] = {each.key: each for each in lower.entries()}
    for entry in upper.entries():
        if (old := known.get(entry.key)) is None:
            lower.items.append(entry)
        elif isinstance(old.value, Mapping) and isinstance(entry.value, Mapping):
            _merge(old.value, entry.value)
        else:
            old.value = entry.value
