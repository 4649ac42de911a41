"""Encrypts the leaves of a SOPS file and gives it its MAC."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.errors import InputError, IntegrityError, KeyhaulError, KeyPath
from keyhaul.secrets.sops.container import Format, SopsFile, format_sops, parse_sops
from keyhaul.secrets.sops.decrypt import as_sealed, context_of, decrypt_documents, new_digest
from keyhaul.secrets.sops.envelope import MARKER, open_envelope, seal_envelope, to_bytes, type_name
from keyhaul.secrets.sops.metadata import Metadata, parse_metadata
from keyhaul.secrets.sops.selection import Rule
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node, Revealed, Scalar

VERSION = "3.10.0"
"""The first sops that reads all that is written here."""

_NAMES = {
    Format.YAML: "a.yaml",
    Format.JSON: "a.json",
    Format.DOTENV: "a.env",
    Format.INI: "a.ini",
    Format.BINARY: "a",
}

_Plaintext = tuple[str, str, bytes]
"""Context, type and bytes: all that an envelope depends on."""


def seal(
    format: Format,
    documents: list[Mapping],
    block: dict[str, Any],
    data_key: bytes,
    *earlier: SopsFile,
    indent: int | None = None,
) -> bytes:
    """`block` has the wrapped keys and the rule. A value that an `earlier` file holds under the same
    data key keeps its ciphertext. Without an `indent`, that of the first is kept too.

    The result is read back before it is returned, so no value can change unnoticed.
    """
    block = {**block, "lastmodified": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
    block.setdefault("version", VERSION)
    cipher = AESGCM(data_key)
    metadata = parse_metadata(block)
    walk = _Walk(metadata, cipher, earlier)
    sealed = [walk.mapping(document, (), False) for document in documents]
    block["mac"] = seal_envelope(walk.digest.hexdigest().upper(), cipher, block["lastmodified"])
    indent = earlier[0].indent if earlier and indent is None else indent
    data = format_sops(SopsFile(format, sealed, block, indent))
    _check_round_trip(format, documents, data, data_key, metadata.rule)
    return data


class _Walk:
    def __init__(self, metadata: Metadata, cipher: AESGCM, earlier: tuple[SopsFile, ...]) -> None:
        self._metadata, self._rule, self._cipher = metadata, metadata.rule, cipher
        self.digest: hashlib._Hash = new_digest(metadata)
        self._kept: dict[_Plaintext, list[str]] = defaultdict(list)
        for path, leaf in (
            each for file in earlier for each in _leaves(list(as_sealed(file, cipher)), (), True)
        ):
            text = leaf.text if isinstance(leaf, Comment) else leaf
            if isinstance(text, str) and text.startswith(MARKER):
                with suppress(IntegrityError):
                    self._kept[_plaintext(open_envelope(text, cipher, context_of(path)), path)].append(text)

    def mapping(self, mapping: Mapping, path: KeyPath, marked: bool) -> Mapping:
        items: list[MapEntry | Comment] = []
        governed = marked
        for item in mapping.items:
            if isinstance(item, Comment):
                governed = governed or self._rule.marks_comment(item.text)
                envelope = self._comment(item, path, governed)
                items.append(Comment(envelope, item.inline) if envelope else item)
                continue
            if not isinstance(item.key, str):
                raise InputError(
                    "sops allows only text as a key", line=item.line, key_path=path, hint="quote it"
                )
            value = self._node(item.value, (*path, item.key), governed or self._rule.marks_key(item.key))
            items.append(MapEntry(item.key, value, item.line))
            governed = marked
        return Mapping(items, mapping.line)

    def _sequence(self, items: list[Node | Comment], path: KeyPath, marked: bool) -> list[Node | Comment]:
        result: list[Node | Comment] = []
        marker: Comment | None = None
        index = 0
        for item in items:
            if isinstance(item, Comment) and self._rule.marks_comment(item.text):
                marker = item
                result.append(item)
                continue
            # An encrypted comment becomes an item, and for sops an item ends a marker's reach.
            if marker and not marked and isinstance(result[-1], str):
                result.append(Comment(marker.text))
            governed = marked or marker is not None
            if isinstance(item, Comment):
                # sops would turn a bare # into an empty item.
                result.append(self._comment(Comment(item.text or " ", item.inline), path, governed) or item)
            else:
                result.append(self._node(item, (*path, index), governed))
                marker, index = None, index + 1
        return result

    def _node(self, node: Node, path: KeyPath, marked: bool) -> Node:
        if isinstance(node, Mapping):
            return self.mapping(node, path, marked)
        if isinstance(node, list):
            return self._sequence(node, path, marked)
        value = node.value if isinstance(node, Revealed) else node
        if value is None or value == "":
            return value
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise InputError("the integer is too large for sops", key_path=path, hint="quote it")
        encrypts = self._rule.encrypts(marked)
        if encrypts or not self._metadata.mac_only_encrypted:
            self.digest.update(to_bytes(value))
        return self._envelope(value, path) if encrypts else value

    def _comment(self, comment: Comment, path: KeyPath, marked: bool) -> str | None:
        is_secret = self._rule.encrypts(marked) and not self._rule.marks_comment(comment.text)
        return self._envelope(comment, path) if comment.text and is_secret else None

    def _envelope(self, value: Scalar | Comment, path: KeyPath) -> str:
        kept = self._kept.get(_plaintext(value, path))
        return kept.pop(0) if kept else seal_envelope(value, self._cipher, context_of(path))


def _plaintext(value: Scalar | Comment, path: KeyPath) -> _Plaintext:
    return context_of(path), type_name(value), to_bytes(value.text if isinstance(value, Comment) else value)


def _leaves(
    node: Node | Comment, path: KeyPath, with_comments: bool
) -> Iterator[tuple[KeyPath, Scalar | Comment]]:
    """In file order, repeated keys included. Paths leave out list indexes, as an envelope's context does."""
    if isinstance(node, Mapping | list):
        for item in node.items if isinstance(node, Mapping) else node:
            child, below = (
                (item.value, (*path, str(item.key))) if isinstance(item, MapEntry) else (item, path)
            )
            yield from _leaves(child, below, with_comments)
    elif with_comments or not isinstance(node, Comment):
        yield path, node.value if isinstance(node, Revealed) else node


def _check_round_trip(
    format: Format, documents: list[Mapping], data: bytes, data_key: bytes, rule: Rule
) -> None:
    hint = "quote it, or let the rule encrypt it"
    if rule.reads_comments:
        hint = f"put each marker comment on its own line, right above a key; or else {hint}"
    try:
        file = parse_sops(data, _NAMES[format])
        read_back = decrypt_documents(file, data_key, ignore_mac=True) if file else []
    except KeyhaulError as error:
        raise InputError("sops could not read this back", key_path=error.key_path, hint=hint) from None
    before, after = (
        [
            (path, to_bytes(leaf))
            for path, leaf in _leaves(list(each), (), False)
            if not isinstance(leaf, Comment)
        ]
        for each in (documents, read_back)
    )
    if before != after:
        path = next((old[0] for old, new in zip(before, after, strict=False) if old != new), ())
        raise InputError("this value would not be read back as it is written", key_path=path, hint=hint)
