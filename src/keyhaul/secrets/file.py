"""A file after decryption, and the secrets in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from keyhaul.errors import InputError, KeyPath, NoKeyError, located
from keyhaul.secrets.keys.provider import KeyUse
from keyhaul.secrets.sops.container import Format, format_plaintext
from keyhaul.yamlio.objects import leaves, scalar_text, to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.tree import Mapping, Node, decode

_ASSIGNMENT = r"""(?m)^[^=\n]*=[ \t]*["']?(.*)"""


class Decryption(NamedTuple):
    scheme: str
    keys: tuple[KeyUse, ...]


@dataclass(repr=False, eq=False)
class File:
    """Its content in clear, and what was taken off it."""

    path: str
    raw: bytes = b""
    """The content, unless it is held as `sops_trees`."""
    decryptions: tuple[Decryption, ...] = ()
    wholly_secret: bool = False
    """It was encrypted as one piece, so nothing in it is known to be public."""
    sops_format: Format | None = None
    sops_trees: list[Mapping] = field(default_factory=list)
    unopened: NoKeyError | None = None
    """Why its secret values are stand-ins."""

    @property
    def is_opaque(self) -> bool:
        """No key opened it, and not even its structure is known."""
        return self.unopened is not None and self.sops_format is None

    @cached_property
    def data(self) -> bytes:
        return format_plaintext(self.sops_format, self.sops_trees) if self.sops_format else self.raw

    def trees(self) -> list[Node]:
        """Its documents, typed as kubectl would type `data`."""
        if self.is_opaque:
            return []
        if self.sops_format in (Format.YAML, Format.JSON):
            return list(self.sops_trees)
        with located(self.path):
            text = decode(self.data)
            if self.path.lower().endswith(".json"):
                return [parse_json(text)] if text.strip() else []
            return parse_yaml(text, kubectl_dialect)

    def convert(self, tree: Node) -> tuple[Any, frozenset[KeyPath]]:
        """One of its trees as an object, with the paths of the values that were encrypted."""
        revealed: set[KeyPath] = set()
        with located(self.path):
            value = to_object(tree, revealed)
        if self.wholly_secret:
            revealed = {path for path, _ in leaves(value)}
        return value, frozenset(revealed)

    def secret_values(self) -> Iterator[str]:
        """What must not appear in any output. An object's kind and name are not among them."""
        from keyhaul.model import is_identity

        try:
            documents = [self.convert(tree) for tree in self.sops_trees or self.trees()]
        except InputError:
            documents = []
        for value, secret in documents:
            for path, leaf in leaves(value):
                if path in secret and leaf is not None and not is_identity(value, path):
                    yield scalar_text(leaf)
                    if self.sops_format is Format.DOTENV:
                        yield scalar_text(leaf).strip().strip("\"'")  # data to sops, but not to other readers
        is_manifest = any(isinstance(value, dict) and "kind" in value for value, _ in documents)
        if self.wholly_secret and not is_manifest:
            text = self.data.decode(errors="surrogateescape")
            yield text
            for value in re.findall(_ASSIGNMENT, text):
                yield re.sub(r"""["']\Z""", "", value.rstrip(" \t\r"))
