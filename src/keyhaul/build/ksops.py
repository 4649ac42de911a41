"""What a KSOPS generator generates."""

import base64
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from keyhaul.build.choices import Choices, Readings
from keyhaul.build.formats import for_key, format_of
from keyhaul.build.godotenv import parse_godotenv
from keyhaul.errors import InputError, located
from keyhaul.model import Object, dig
from keyhaul.secrets.file import File
from keyhaul.secrets.sops.container import Format
from keyhaul.yamlio.objects import dump_yaml, scalar_text
from keyhaul.yamlio.tree import decode

_GENERATOR_FIELDS = {"apiVersion", "kind", "metadata", "files", "secretFrom"}
_SECRET_FIELDS = {"files", "binaryFiles", "envs", "metadata", "type"}
_METADATA_FIELDS = {"name", "namespace", "labels", "annotations"}


def is_ksops(config: Object) -> bool:
    return (
        str(config.get("apiVersion")).startswith("viaduct.ai/") and str(config.get("kind")).lower() == "ksops"
    )


@dataclass(frozen=True)
class Generator:
    config: Object

    def __post_init__(self) -> None:
        if self.config.get("files") is None and self.config.get("secretFrom") is None:
            raise InputError("a KSOPS generator needs files or secretFrom")

    def paths(self) -> list[str]:
        """As written: from the kustomization's folder, not from the generator's."""
        keyed = [
            entry
            for each in self._secrets()
            for name in ("files", "binaryFiles")
            for entry in _list(each, name, str)
        ]
        envs = [path for each in self._secrets() for path in _list(each, "envs", str)]
        return [*_list(self.config, "files", str), *(split_key(entry)[1] for entry in keyed), *envs]

    def ignored_fields(self) -> list[str]:
        ignored = sorted(self.config.keys() - _GENERATOR_FIELDS)
        for index, secret in enumerate(self._secrets()):
            ignored += [f"secretFrom[{index}].{name}" for name in sorted(secret.keys() - _SECRET_FIELDS)]
            ignored += [
                f"secretFrom[{index}].metadata.{name}"
                for name in sorted(_metadata(secret).keys() - _METADATA_FIELDS)
            ]
        return ignored

    def generate(self, read: Callable[[str], File]) -> bytes:
        """A YAML stream."""

        def decrypt(path: str) -> File:
            file = read(path)
            if not file.decryptions:
                with located(file.path):
                    decode(file.data)  # saved as UTF-16, an encrypted file is not recognised
                hint = "encrypt it, or list it under the kustomization's resources"
                raise InputError(
                    "a KSOPS generator lists this file, but it is not encrypted", file=file.path, hint=hint
                )
            return file

        manifests = [decrypt(path).data for path in _list(self.config, "files", str)]
        choices = Choices((self.config,), "the KSOPS generator")
        secrets = dump_yaml(_secret(each, decrypt, choices) for each in self._secrets())
        return b"".join(b"---\n" + _whole_lines(manifest) for manifest in manifests) + secrets.encode()

    def _secrets(self) -> list[Object]:
        return _list(self.config, "secretFrom", dict)


def split_key(entry: str) -> tuple[str, str]:
    """Reads `[key=]path`, as generators of KSOPS and of kustomize write it."""
    key, equals, path = entry.rpartition("=")
    if equals and (not key or not path or "=" in key):
        raise InputError("an entry of files is neither PATH nor KEY=PATH")
    return key or posixpath.basename(path), path


def _secret(source: Object, decrypt: Callable[[str], File], choices: Choices) -> Object:
    def entries(field: str) -> dict[str, File]:
        listed = map(split_key, _list(source, field, str))
        return {key: _entry(key, decrypt(path), choices) for key, path in listed}

    strings = {key: _text(file) for key, file in entries("files").items()}
    for file in map(decrypt, _list(source, "envs", str)):
        with located(file.path):
            strings |= parse_godotenv(_text(file), choices)
    binary = {key: file.data for key, file in entries("binaryFiles").items()}
    fields = {
        "metadata": {
            name: _as_text(value)
            for name, value in _metadata(source).items()
            if name in _METADATA_FIELDS and value
        },
        "type": source.get("type"),
        "stringData": strings,
        "data": {key: base64.b64encode(value).decode() for key, value in binary.items()},
    }
    return {"apiVersion": "v1", "kind": "Secret", **{name: value for name, value in fields.items() if value}}


def _entry(key: str, file: File, choices: Choices) -> File:
    """KSOPS goes by the file's name, and not by the key."""
    if file.sops_format is not Format.JSON or format_of(key) is not Format.BINARY:
        return file
    readings = Readings(for_key(file, key), file, None)
    with located(file.path):
        why = "KSOPS leaves a binary file in its JSON envelope if it is named .json"
        chosen: File = choices.pick([key], readings, f"the value of {key}", why)
    return chosen


def _metadata(source: Object) -> Object:
    metadata = dig(source, "metadata")
    return metadata if isinstance(metadata, dict) else {}


def _as_text(value: Any) -> Any:
    return (
        {key: scalar_text(each) for key, each in value.items()}
        if isinstance(value, dict)
        else scalar_text(value)
    )


def _text(file: File) -> str:
    try:
        return file.data.decode()
    except UnicodeDecodeError:
        raise InputError(
            "the file is not UTF-8 text", file=file.path, hint="list it under binaryFiles"
        ) from None


def _whole_lines(data: bytes) -> bytes:
    return data.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n") + b"\n"


def _list(parent: Object, name: str, item_type: type) -> list[Any]:
    items = parent.get(name) or []
    if not isinstance(items, list) or not all(isinstance(item, item_type) for item in items):
        raise InputError(
            f"this must be a list of {'paths' if item_type is str else 'maps'}", key_path=(name,)
        )
    return items
