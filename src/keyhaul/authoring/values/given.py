"""The value that `set` was given, and the tree that it becomes in its place."""

import base64
import json
import math
import re
import secrets
import string
from dataclasses import dataclass
from typing import Any

from keyhaul.authoring.plaintext.fields import PlaintextField
from keyhaul.authoring.values.paths import SpellingError, child
from keyhaul.errors import InputError, KeyhaulError, KeyPath
from keyhaul.secrets.sops.container import Format
from keyhaul.yamlio.parse import parse_json
from keyhaul.yamlio.tree import MapEntry, Mapping, Node

_ENCODED_MAPS = {("Secret", "data"), ("ConfigMap", "binaryData")}
_BASE64 = re.compile(r"(?>[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_VARIABLE = re.compile(r"\$\{[^}]+\}")
_DATA_KEY = re.compile(r"[-._A-Za-z0-9]+|\$patch")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


class _Number(str):
    """As it was written."""


@dataclass(frozen=True, repr=False)
class Given:
    value: Any
    """Text, or what JSON gave, with a map as a tuple of pairs."""
    is_json: bool = False
    is_secret: bool = False
    """It was kept off the command line."""
    encode: bool | None = None
    """Whether the value still needs base64, if the user said."""


def from_json(data: bytes) -> Any:
    try:
        text = data.decode()
        parse_json(text)  # bounds the depth, and refuses NaN
        value = json.loads(text, object_pairs_hook=tuple, parse_int=_Number, parse_float=_Number)
        json.dumps(value, ensure_ascii=False).encode()  # half of a surrogate pair
    except (InputError, ValueError):
        hint = """put text in double quotes, as in '"text"', or pass --raw"""
        raise SpellingError("the value is not valid JSON", hint=hint) from None
    return value


def without_line_end(text: str) -> str:
    """`echo` ends a password with one. The last one of a certificate or of binary data belongs to it."""
    line = re.fullmatch(r"([^\r\n\0\ud800-\udfff]*)\r?\n", text)
    return line[1] if line else text


def generated(length: int) -> str:
    """Letters and digits, which need no quoting in an address, a shell or a file."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


class Placing:
    def __init__(self, given: Given, format: Format, is_dotted: bool) -> None:
        self._given, self._format, self._is_dotted = given, format, is_dotted
        self.warnings: list[KeyhaulError] = []

    def tree(self, document: Mapping, path: KeyPath) -> Node:
        node: Node = document
        field = PlaintextField()
        for step in path:
            if field.is_data:
                self._unfit("Kubernetes takes only text here", field.path)
            field, node = field.entering(node).below(step), child(node, step)
        return self._node(self._given.value, field)

    def _check_data(self, value: Any, field: PlaintextField) -> None:
        if value is None:  # in a patch, that removes the key
            return
        if field.below("*").is_data and not isinstance(value, tuple) and not _VARIABLE.fullmatch(str(value)):
            self._unfit("Kubernetes takes only a map here; name a key of it", field.path)
        if field.is_data and isinstance(value, tuple | list):
            self._unfit("Kubernetes takes only text here; to store JSON as text, pass --raw", field.path)
        if field.is_data and not _DATA_KEY.fullmatch(_VARIABLE.sub("x", field.keys[-1])):
            # The key is not quoted: in `data.password=hunter2` it holds the secret.
            self._unfit("Kubernetes takes only letters, digits, -, _ and . in a key here", field.path[:-1])

    def _unfit(self, message: str, path: KeyPath) -> None:
        """A script that was written for sops goes on as it did."""
        if self._is_dotted:
            raise InputError(message, key_path=path)
        self.warnings.append(KeyhaulError(message, key_path=path))

    def _node(self, value: Any, field: PlaintextField) -> Node:
        self._check_data(value, field)
        if isinstance(value, tuple):
            members = dict(value)
            field = field.entering(Mapping([MapEntry(key, each) for key, each in members.items()]))
            return Mapping(
                [MapEntry(key, self._node(each, field.below(key))) for key, each in members.items()]
            )
        if isinstance(value, list):
            return [self._node(each, field.below(index)) for index, each in enumerate(value)]
        if value is None:
            return None
        is_text = field.is_text or self._given.encode or self._format not in (Format.YAML, Format.JSON)
        if type(value) is not str and not is_text:
            return value if isinstance(value, bool) else _number(value, field.path)
        text = json.dumps(value) if isinstance(value, bool) else str(value)
        if self._given.encode or (field.kind, *field.keys[:-1]) in _ENCODED_MAPS:
            text = self._in_base64(text, field.path)
        if self._format is not Format.BINARY and _NOT_UTF8.search(text):
            hint = "pass --encode to store its base64"
            raise InputError("the value is not UTF-8 text", key_path=field.path, hint=hint)
        return text

    def _in_base64(self, text: str, path: KeyPath) -> str:
        encoded = base64.b64encode(text.encode(errors="surrogateescape")).decode()
        if self._given.encode or (self._given.encode is None and not self._given.is_json):
            return encoded
        joined = text.replace("\r", "").replace("\n", "")  # as the API server reads it
        decoded = base64.b64decode(joined) if _BASE64.fullmatch(joined) else None
        is_ready = decoded is not None or _VARIABLE.fullmatch(text)
        if self._given.encode is False:
            if not is_ready:
                raise InputError("the value is not base64", key_path=path, hint="leave out --no-encode")
            return text
        if self._is_dotted:
            if decoded and _is_text(decoded):
                hint = "pass --no-encode if it is, and --encode if it is not"
                raise InputError("the value may be base64 already", key_path=path, hint=hint)
            return encoded
        if not is_ready:
            self._warn("the value is not base64, so it was encoded", path)
        elif decoded and not _is_text(decoded):
            self._warn("the value was taken for the base64 of binary data, and stored as it is", path)
        return text if is_ready else encoded

    def _warn(self, message: str, path: KeyPath) -> None:
        hint = "say which it is: --encode for the value itself, --no-encode for its base64"
        self.warnings.append(KeyhaulError(message, key_path=path, hint=hint))


def _is_text(data: bytes) -> bool:
    return "".join(data.decode(errors="surrogateescape").split()).isprintable()


def _number(written: str, path: KeyPath) -> int | float:
    is_whole = written.lstrip("-").isdigit()
    if not math.isfinite(float(written)) or (is_whole and not -(2**63) <= int(written) < 2**63):
        raise InputError("the number is too large for sops", key_path=path, hint="quote it")
    return int(written) if is_whole else float(written)
