"""Reads a clear file into the trees that are sealed, and refuses what sops could not give back."""

import codecs
from dataclasses import replace

from keyhaul.authoring.plaintext.dotenv_ini import read_dotenv, read_ini
from keyhaul.authoring.plaintext.json import read_json
from keyhaul.authoring.plaintext.reading import Plaintext, PlaintextSource
from keyhaul.authoring.plaintext.warnings import exposure_warnings
from keyhaul.authoring.plaintext.yaml import read_yaml
from keyhaul.errors import InputError, KeyhaulError, KeyPath, located
from keyhaul.limits import check_size
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.selection import Rule
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node

_SUFFIXES = {
    ".yaml": Format.YAML,
    ".yml": Format.YAML,
    ".json": Format.JSON,
    ".env": Format.DOTENV,
    ".ini": Format.INI,
}
_READERS = {Format.YAML: read_yaml, Format.JSON: read_json, Format.DOTENV: read_dotenv, Format.INI: read_ini}


def format_of(name: str) -> Format:
    """As in sops, letter case counts."""
    return next((format for suffix, format in _SUFFIXES.items() if name.endswith(suffix)), Format.BINARY)


def refuse_empty(data: bytes, hint: str) -> None:
    if not data.removeprefix(codecs.BOM_UTF8).strip():
        raise InputError("the input is empty", hint=hint)


def parse_plaintext(data: bytes, format: Format, name: str, rule: Rule, shown: bytes = b"") -> Plaintext:
    check_size(name, len(data))
    if format is Format.BINARY:
        return Plaintext([Mapping([MapEntry("data", data.decode(errors="surrogateescape"))])])
    result = Plaintext()
    warnings = result.warnings
    with located(name):
        trees = _READERS[format](PlaintextSource(data, name, rule, shown), result)
        if not trees or (format is Format.YAML and all(tree is None for tree in trees)):
            raise InputError("the file holds no document")
        documents = [_root(tree, number, format) for number, tree in enumerate(trees, 1)]
        for index, document in enumerate(documents):
            # sops cannot load such a file, though it lets a later YAML document repeat a key.
            repeats = _repeated_keys(document, ())
            if repeats and format is Format.YAML and index == 0:
                raise repeats[0]
            warnings += repeats if format in (Format.YAML, Format.JSON) else []
            warnings += exposure_warnings(document, rule)
    warnings = [each.at(name) for each in sorted(warnings, key=lambda each: each.line or 0)]
    return replace(result, documents=documents, warnings=warnings)


def _root(tree: Node, number: int, format: Format) -> Mapping:
    if tree is None and format is Format.YAML:
        return Mapping()
    if not isinstance(tree, Mapping):
        raise InputError(
            f"document {number} is not a map, and sops encrypts only maps",
            hint="put it under a key, or encrypt the file whole with --input-type binary",
        )
    for entry in tree.entries():
        if str(entry.key).startswith("sops_") if format is Format.DOTENV else entry.key == "sops":
            raise InputError(
                "sops keeps this name for its metadata",
                line=entry.line,
                key_path=(str(entry.key),),
                hint="rename it, or encrypt the file whole with --input-type binary",
            )
    return tree


def _repeated_keys(node: Node | Comment, path: KeyPath) -> list[KeyhaulError]:
    found: list[KeyhaulError] = []
    if isinstance(node, list):
        for index, item in enumerate(item for item in node if not isinstance(item, Comment)):
            found += _repeated_keys(item, (*path, index))
    elif isinstance(node, Mapping):
        seen = set()
        for entry in node.entries():
            below = (*path, str(entry.key))
            if entry.key in seen:
                found.append(
                    InputError("the key is given twice", line=entry.line, key_path=below, hint="keep one")
                )
            seen.add(entry.key)
            found += _repeated_keys(entry.value, below)
    return found
