"""Decrypts the leaves of a SOPS file and checks its MAC."""

import hashlib
import hmac
from contextlib import suppress

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.errors import IntegrityError, KeyPath
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.envelope import MARKER, open_envelope, to_bytes
from keyhaul.secrets.sops.metadata import Metadata
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node, Revealed, Scalar


class MacError(IntegrityError):
    """Each value decrypts, but the MAC does not vouch for them."""


def decrypt_documents(
    file: SopsFile, data_key: bytes, *, ignore_mac: bool = False, to_write_back: bool = False
) -> list[Mapping]:
    """The file's trees with each encrypted leaf replaced by a Revealed one.

    sops moves a decrypted comment from beside its value to above it. `to_write_back` leaves it in place.
    """
    cipher = AESGCM(data_key)
    walk = Decrypting(file.metadata, cipher, to_write_back)
    documents = [walk.mapping(document, (), False) for document in as_sealed(file, cipher)]
    if not ignore_mac:
        walk.check_mac(len(documents))
    return documents


def as_sealed(file: SopsFile, cipher: AESGCM) -> list[Mapping]:
    """The file's trees, with a byte-order mark back on the first key if its value was encrypted so."""
    items = file.documents[0].items if file.has_mark else []
    if items and isinstance(first := items[0], MapEntry):
        key = f"\ufeff{first.key}"
        with suppress(IntegrityError):
            open_envelope(str(first.value), cipher, context_of((key,)))
            return [Mapping([MapEntry(key, first.value, first.line), *items[1:]])]
    return file.documents


class Decrypting:
    def __init__(self, metadata: Metadata, cipher: AESGCM, keeps_places: bool = False) -> None:
        self._keeps_places = keeps_places
        self._metadata = metadata
        self._rule = metadata.rule
        self._cipher = cipher
        self._digest = new_digest(metadata)

    def mapping(self, mapping: Mapping, path: KeyPath, marked: bool) -> Mapping:
        items: list[MapEntry | Comment] = []
        governed = marked
        for item in mapping.items:
            if isinstance(item, Comment):
                items.append(self._comment(item, path))
                governed = governed or self._rule.marks_comment(item.text)
                continue
            if not isinstance(item.key, str):
                raise IntegrityError("sops allows only text as a key", line=item.line, key_path=path)
            try:
                value = self._node(item.value, (*path, item.key), governed or self._rule.marks_key(item.key))
                if isinstance(value, Comment):
                    raise IntegrityError("an encrypted comment stands where a value is due")
            except IntegrityError as error:
                error.line = error.line or item.line
                raise
            items.append(MapEntry(item.key, value, item.line))
            governed = marked
        return Mapping(items, mapping.line)

    def _sequence(self, items: list[Node | Comment], path: KeyPath, marked: bool) -> list[Node | Comment]:
        result: list[Node | Comment] = []
        governed, index = marked, 0
        for item in items:
            if isinstance(item, Comment):
                result.append(self._comment(item, path))
                governed = governed or self._rule.marks_comment(item.text)
                continue
            result.append(self._node(item, (*path, index), governed))
            # An encrypted comment in a list looks like an item, but does not end a marker's reach.
            if not isinstance(result[-1], Comment):
                governed, index = marked, index + 1
        return result

    def _node(self, node: Node, path: KeyPath, marked: bool) -> Node | Comment:
        if isinstance(node, Mapping):
            return self.mapping(node, path, marked)
        if isinstance(node, list):
            return self._sequence(node, path, marked)
        if node is None or node == "" or isinstance(node, Revealed):
            return node
        if not self._rule.encrypts(marked):
            if not self._metadata.mac_only_encrypted:
                self._digest.update(to_bytes(node))
            return node
        value = self._open(node, path)
        if isinstance(value, Comment):
            return value
        self._digest.update(to_bytes(value))
        return Revealed(value)

    def _open(self, leaf: Scalar, path: KeyPath) -> Scalar | Comment:
        if not isinstance(leaf, str) or not leaf.startswith(MARKER):
            raise IntegrityError(
                f"the value is in clear, but the file's {self._rule.name} says that it is encrypted",
                key_path=path,
                hint="it was added by hand; take it out and add it with `keyhaul edit`",
            )
        try:
            return open_envelope(leaf, self._cipher, context_of(path))
        except IntegrityError as error:
            error.key_path = path
            raise

    def _comment(self, comment: Comment, path: KeyPath) -> Comment:
        """One that does not decrypt stays as it is: early releases left comments in clear."""
        if comment.text.startswith(MARKER):
            # Reading can move a comment into the collection above it; sops then leaves it encrypted.
            for length in range(len(path), -1, -1):
                with suppress(IntegrityError):
                    opened = open_envelope(comment.text, self._cipher, context_of(path[:length]))
                    if isinstance(opened, Comment):
                        return Comment(opened.text, comment.inline and self._keeps_places)
                    return Comment(str(opened), comment.inline)
        return comment

    def check_mac(self, documents: int) -> None:
        if not self._metadata.mac:
            raise IntegrityError(
                "the sops metadata has no MAC", hint="the file looks cut short; restore it from Git"
            )
        hint = "restore it from Git, or pass --sops-ignore-mac if you trust the edit"
        try:
            stored = open_envelope(self._metadata.mac, self._cipher, self._metadata.last_modified)
        except IntegrityError:
            raise MacError("the MAC does not decrypt: mac or lastmodified was altered", hint=hint) from None
        if not isinstance(stored, str) or not hmac.compare_digest(
            to_bytes(stored), self._digest.hexdigest().upper().encode()
        ):
            raise MacError(
                "MAC mismatch: the file was changed after it was encrypted",
                details=["one MAC covers all of its documents, so none can be added or removed"][
                    : documents - 1
                ],
                hint=hint,
            )


def context_of(path: KeyPath) -> str:
    return ":".join([step for step in path if isinstance(step, str)]) + ":"


def new_digest(metadata: Metadata) -> "hashlib._Hash":
    return hashlib.sha512(hashlib.sha256(b"sops").digest() if metadata.mac_only_encrypted else b"")
