"""A SOPS file that becomes one entry of a Secret is written in the format that the entry's key implies."""

from contextlib import suppress
from dataclasses import replace

from keyhaul.secrets.file import File
from keyhaul.secrets.sops.container import Format, format_plaintext
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.tree import MapEntry, Mapping, Revealed

_SUFFIXES = {
    Format.YAML: (".yaml", ".yml"),
    Format.JSON: (".json", ".dockerconfigjson"),
    Format.DOTENV: (".env",),
    Format.INI: (".ini",),
}


def format_of(key: str) -> Format:
    return next((each for each, suffixes in _SUFFIXES.items() if key.endswith(suffixes)), Format.BINARY)


def for_key(file: File, key: str) -> File:
    """As Flux does. Where that would fail or lose a part of the file, the file keeps its own format."""
    wanted = format_of(key)
    if file.sops_format is None:
        return _as_json(file) if wanted is Format.JSON else file
    if wanted is file.sops_format or len(file.sops_trees) != 1 or not _can_hold(wanted, file.sops_trees[0]):
        return file
    if wanted is not Format.BINARY:
        return replace(file, sops_format=wanted)
    if file.sops_format is Format.DOTENV:  # no envelope is written so
        return file
    content = format_plaintext(wanted, file.sops_trees)
    return replace(file, raw=content, wholly_secret=True, sops_format=None, sops_trees=[])


def _can_hold(wanted: Format, tree: Mapping) -> bool:
    document = to_object(tree)
    if wanted is Format.BINARY:
        return list(document) == ["data"] and isinstance(document["data"], str)
    if wanted is Format.DOTENV:
        return _is_flat(document)
    return wanted is not Format.INI or all(map(_is_flat, document.values()))


def _is_flat(section: object) -> bool:
    return isinstance(section, dict) and not any(
        each is None or isinstance(each, dict | list) for each in section.values()
    )


def _as_json(file: File) -> File:
    """A JSON document whose only key is `data` looks like an envelope. One that holds JSON is an envelope."""
    if file.unopened or not file.decryptions or file.decryptions[-1].scheme != "sops":
        return file
    text = file.raw.decode(errors="surrogateescape")
    if text.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        return file
    with suppress(UnicodeError):
        text.encode()
        tree = Mapping([MapEntry("data", Revealed(text))])
        return replace(file, raw=b"", sops_format=Format.JSON, sops_trees=[tree])
    return file
