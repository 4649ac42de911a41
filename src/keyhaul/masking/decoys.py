"""What stands in for a secret in a second run: of its type, of another length, with none of its letters."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from keyhaul.errors import InputError, KeyPath
from keyhaul.model import ALL_SECRET, Mask, dig, is_identity
from keyhaul.secrets.file import File
from keyhaul.secrets.sops.container import Format, format_plaintext
from keyhaul.yamlio.objects import dump_yaml, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.tree import MapEntry, Mapping, Revealed

Choice = Callable[[KeyPath], bool]

_SHORTEST_WORD = 8
_LONGEST_NUMBER = 9
_FLIPPED = {"true": "false", "false": "true"}
_VALUES = {"values", "valuesobject", "valuesinline", "elements"}
_PATCHES = {"patch", "patchesstrategicmerge", "generators", "transformers", "validators"}
_OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")
_ASSIGNMENT = re.compile(rb"(?m)^([A-Za-z_][\w.-]*)=([^=\r\n].*)")


def decoy(value: Any) -> Any:
    """Of a scalar. It is no digest of the secret, so no guess can be tried against it."""
    if value is None or value == "":
        return value
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        number = int(_number(str(value)))
        return number if isinstance(value, int) else number + 0.5
    text = str(value)
    if re.fullmatch(r"[0-9]+", text):
        return _number(text)
    return _FLIPPED.get(text) or _absent(ascii_lowercase, text.lower()) * max(len(text) + 1, _SHORTEST_WORD)


def _number(text: str) -> str:
    length = len(text) + 1 if len(text) < _LONGEST_NUMBER else _LONGEST_NUMBER - 1
    return _absent("123456789", text) * length


def _absent(alphabet: str, text: str) -> str:
    """If the text has them all, one that it has at neither end."""
    ends = text[:4] + text[-4:]
    return next(each for avoided in (text, ends) for each in reversed(alphabet) if each not in avoided)


def at(*patterns: str) -> Choice:
    """Chooses all below these dotted paths, in which `*` is any step. kustomize ignores letter case."""
    steps = [pattern.casefold().split(".") for pattern in patterns]

    def chooses(path: KeyPath) -> bool:
        return any(
            len(path) >= len(wanted)
            and all(step in ("*", str(given).casefold()) for step, given in zip(wanted, path, strict=False))
            for wanted in steps
        )

    return chooses


def decoyed(value: Any, mask: Mask, chooses: Choice = lambda _: True, *, is_spec: bool = False) -> Any:
    """A copy with decoys at those of the secret paths that are chosen.

    In a kustomization or a spec of Flux or Argo CD, the name of a field says how a program reads it.
    """

    def visit(part: Any, path: KeyPath) -> Any:
        if isinstance(part, dict):
            return {
                decoy(key) if (*path, key) in mask.keys and chooses(path) else key: visit(child, (*path, key))
                for key, child in part.items()
            }
        if isinstance(part, list):
            return [visit(child, (*path, index)) for index, child in enumerate(part)]
        if not (mask.hides(path) and chooses(path)):
            return part
        return _of_field(part, path, value) if is_spec else decoy(part)

    return visit(value, ()) if mask else value


def _of_field(value: Any, path: KeyPath, document: Any) -> Any:
    """A program takes some strings apart, and would fail on a bare word."""
    keys = [step.casefold() for step in path if isinstance(step, str)]
    if not keys or not _VALUES.isdisjoint(keys[:-1]):
        return decoy(value)
    if (start := _start_of_patch(path)) is not None:
        for step in path[:start]:
            document = document[step]
        if _directs(document, path[start:]):
            return value
    if not isinstance(value, str):
        return decoy(value)
    if keys[-1] in _PATCHES or keys[-1] in ("values", "elementsyaml"):
        is_file_name = len(path) == 2 and keys[0] in _PATCHES and "\n" not in value and "{" not in value
        return value if is_file_name else decoy_text(value)
    if keys[-1] == "literals" and "=" in value:
        name, _, rest = value.partition("=")
        return f"{name}={decoy(rest)}"
    if keys[-2:] == ["kustomize", "images"]:
        return f"{re.split('[=:@]', value)[0]}:{decoy(value)}"
    return decoy(value)


def _start_of_patch(path: KeyPath) -> int | None:
    """Where a patch that is written as a map or a list begins."""
    for end, step in enumerate(path[:-1], 1):
        if str(step).casefold() == "patch":
            return end
        if str(step).casefold() == "patchesstrategicmerge" and end + 1 < len(path):
            return end + 1
    return None


def _directs(document: Any, path: KeyPath) -> bool:
    """Whether a value names an object or says where a patch goes."""
    if isinstance(document, list):
        is_operation = len(path) == 2 and dig(document[int(path[0])], "op") in _OPERATIONS
        return is_operation and path[1] in ("op", "path", "from")
    is_object = isinstance(document, dict) and "apiVersion" in document and is_identity(document, path)
    return is_object or path[-1:] == ("$patch",)


def _of_document(document: Any, mask: Mask) -> Any:
    return decoyed(document, mask, lambda path: not _directs(document, path))


def decoy_text(text: str) -> str:
    """For a secret that is read as YAML. Its keys stay."""
    with suppress(InputError):
        documents = [to_object(tree) for tree in parse_yaml(text, kubectl_dialect) if tree is not None]
        if all(isinstance(each, dict | list) for each in documents):
            return (
                dump_yaml(_of_document(each, ALL_SECRET) for each in documents).removeprefix("---").lstrip()
            )
    return str(decoy(text))


def decoy_file(file: File, *, is_env: bool = False) -> File:
    """With no comments, since those may have been encrypted too."""
    return replace(file, raw=_content(file, is_env), sops_format=None, sops_trees=[], wholly_secret=False)


def _content(file: File, is_env: bool) -> bytes:
    if file.sops_format in (Format.DOTENV, Format.INI):
        return format_plaintext(
            file.sops_format, [_flat(each, file.wholly_secret) for each in file.sops_trees]
        )
    if is_env and not file.sops_format:
        pairs = ((name, value.decode("latin-1")) for name, value in _ASSIGNMENT.findall(file.data))
        return b"".join(b"%b=%b\n" % (name, decoy(value).encode()) for name, value in pairs)
    name = file.path.lower()
    if file.sops_format or name.endswith((".yaml", ".yml", ".json")):
        with suppress(InputError):
            read = [file.convert(tree) for tree in file.trees() if tree is not None]
            if all(isinstance(value, dict | list) for value, _ in read):
                documents = [_of_document(value, Mask(paths)) for value, paths in read]
                is_json = len(documents) == 1 and (file.sops_format is Format.JSON or name.endswith(".json"))
                return (json.dumps(documents[0]) if is_json else dump_yaml(documents)).encode()
    text = file.data[:4096].decode("latin-1").strip()
    # For a whole document: a comment in every format, and nothing but text in a template.
    return f"# {decoy(text)}\n".encode() if "\n" in text else str(decoy(text)).encode()


def _flat(section: Mapping, is_all_secret: bool) -> Mapping:
    def value_of(entry: MapEntry) -> Any:
        if isinstance(entry.value, Mapping):
            return _flat(entry.value, is_all_secret)
        is_secret = is_all_secret or isinstance(entry.value, Revealed)
        return decoy(to_object(entry.value)) if is_secret else entry.value

    return Mapping([MapEntry(entry.key, value_of(entry)) for entry in section.entries()])
