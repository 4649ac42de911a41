"""SOPS files that are values in another file, as text or in base64."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from keyhaul.errors import KeyhaulError, KeyPath, format_key_path
from keyhaul.model import dig, policy
from keyhaul.secrets.sops.container import SopsFile, parse_sops
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.yamlio.objects import leaves, to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.tree import Node, decode

_MARKER = MARKER.encode()
# One for each place in a group of three bytes where the envelope can start.
_SHIFTED = [base64.b64encode(f"{MARKER}data:"[shift:][:15].encode()) for shift in range(3)]
_BASE64 = re.compile(rb"(?>[A-Za-z0-9+/]{16,}+(?>\s|\\n)*+)++[A-Za-z0-9+/]*+")
_SHORTEST = 200
"""Less than a MAC alone takes."""


@dataclass(frozen=True, repr=False)
class Embedded:
    owner: str
    """The kind and name of its object, if it is in one."""
    key_path: KeyPath
    text: str
    """The value, as the outer file has it."""
    is_base64: bool
    is_opened: bool
    """A render decrypts it: it is a value of a Secret that is not meant to stay encrypted."""
    sops: SopsFile

    @property
    def label(self) -> str:
        return format_key_path(self.key_path) + f" of {self.owner}" * bool(self.owner)

    def encoded(self, data: bytes) -> str:
        return (base64.b64encode(data) if self.is_base64 else data).decode(errors="surrogateescape")


def holds_encoded(data: bytes) -> bool:
    """Whether it has SOPS ciphertext in base64, which may be broken into lines."""
    joined = data.replace(b"\\n", b"").translate(None, b" \t\r\n")
    return any(each in joined for each in _SHIFTED)


def decoded_ciphertext(data: bytes) -> bytes:
    """All such ciphertext, from a file of any format."""
    runs = (re.sub(rb"\s|\\n", b"", run) for run in _BASE64.findall(data))
    # A run can begin with a word that stood before it.
    shifted = (run[start:] for run in runs for start in range(4))
    decoded = (base64.b64decode(each[: len(each) // 4 * 4]) for each in shifted)
    return b"\n".join(each for each in decoded if _MARKER in each)


def embedded_in_file(data: bytes, sops: SopsFile | None) -> list[Embedded]:
    """Those that show with no key. `sops` is the file itself, if it is encrypted."""
    if not holds_encoded(data) and data.count(b"lastmodified") <= (len(sops.documents) if sops else 0):
        return []
    return list(embedded_in(sops.documents if sops else clear_trees(data)))


def clear_trees(data: bytes) -> list[Node]:
    """None for a file that is neither YAML nor JSON."""
    with suppress(KeyhaulError):
        return parse_yaml(decode(data), kubectl_dialect)
    with suppress(KeyhaulError):
        return [parse_json(decode(data))]
    return []


def embedded_in(trees: Iterable[Node]) -> Iterator[Embedded]:
    for tree in trees:
        with suppress(KeyhaulError):
            yield from _in_object(to_object(tree))


def _in_object(body: Any) -> Iterator[Embedded]:
    kind, items = dig(body, "kind"), dig(body, "items")
    if str(kind).endswith("List") and isinstance(items, list):
        yield from (each for item in items for each in _in_object(item))
        return
    names = (kind, dig(body, "metadata", "namespace"), dig(body, "metadata", "name"))
    owner = "/".join(each for each in names if isinstance(each, str) and not each.startswith(MARKER))
    is_secret = kind == "Secret" and policy(body, "decrypt") != "disabled"
    for path, value in leaves(body):
        if not isinstance(value, str) or len(value) < _SHORTEST or not path:
            continue
        data, is_base64 = value.encode(errors="surrogateescape"), MARKER not in value
        with suppress(ValueError, KeyhaulError):
            if sops := parse_sops(base64.b64decode(data) if is_base64 else data, str(path[-1])):
                _ = sops.metadata  # raises if it is broken
                is_opened = is_secret and path[:-1] == ("data" if is_base64 else "stringData",)
                yield Embedded(owner, path, value, is_base64, is_opened, sops)
