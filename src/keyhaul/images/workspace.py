"""The files of one revision, with edits that stay in memory and as encrypted as they were."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from keyhaul.errors import InputError, KeyhaulError, KeyPath, located
from keyhaul.images.writable import writable_path
from keyhaul.secrets.files import Files
from keyhaul.secrets.resealing import resealed
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.editing import SopsText
from keyhaul.yamlio.editing import Text
from keyhaul.yamlio.tree import decode

_SEALED_COMMENT = re.compile(rb"ENC\[AES256_GCM,data:([^,]*),[^\[\]]*type:comment\]")
_MISSING: Any = object()


class Value(NamedTuple):
    """One scalar of a YAML or JSON file, decrypted."""

    document: int
    path: KeyPath
    text: str
    line: int
    comment: str
    """The one that ends its line, without the #."""
    is_secret: bool


@dataclass(frozen=True, repr=False)
class _Open:
    content: Text | SopsText
    byte_order_mark: bytes = b""
    is_secret: bool = False
    """It is encrypted as one piece."""
    around: SopsText | None = None
    """The file that holds the content as its one value, if sops took it for binary."""


class Workspace:
    """An edit that cannot be made raises a KeyhaulError that names the file, and changes nothing."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.problems: list[KeyhaulError] = []
        self._first: dict[str, _Open] = {}
        self._edited: dict[str, tuple[_Open, bytes]] = {}

    def values(self, path: str, *, marked: str = "") -> Sequence[Value]:
        """With `marked`, only those whose comment holds it, and a file that can have none stays shut.

        A file that cannot be opened has none, and goes into `problems`.
        """
        try:
            with located(path):
                resolved = self.files.resolve(path)
                if marked and not self._may_hold(resolved, marked.encode()):
                    return []
                return [each for each in _values(self._open(resolved), marked) if marked in each.comment]
        except KeyhaulError as error:
            if str(error) not in map(str, self.problems):
                self.problems.append(error)
            return []

    def documents(self, path: str) -> list[object]:
        """Decrypted, and with the edits so far. A missing file has none; one that cannot be opened raises."""
        with located(path):
            return self._open(self.files.resolve(path)).content.documents()

    def set(self, path: str, document: int, key_path: KeyPath, value: object) -> None:
        """Changes only the bytes of a scalar. It adds a key, a list's next item or a file that is missing.

        A map or a list is set member by member, so those that stay keep their bytes.
        """
        with located(path):
            path = writable_path(self.files.snapshot, path)
            content = self._open(path).content
            old = _at(content.documents(), (document, *key_path))
            for place, new in _differences(old, value, tuple(key_path)):
                if new is _MISSING:
                    content = content.without(document, place)
                else:
                    content = content.with_value(document, place, new)
            self._keep(path, content)

    def remove(self, path: str, document: int, key_path: KeyPath) -> None:
        """Takes out a key or an item, if it is there."""
        self.set(path, document, key_path, _MISSING)

    def changed(self) -> dict[str, bytes]:
        """By stored path, as Git is to have them. What an unlocked clone has in clear stays in clear."""
        return {self._stored_path(path): data for path, (_, data) in self._edited.items()}

    def _stored_path(self, path: str) -> str:
        return (self.files.stored_path(path) if self.files.kind(path) else None) or path

    def _may_hold(self, path: str, marked: bytes) -> bool:
        if path in self._edited or self.files.kind(path) is None:
            return path in self._edited
        try:
            stored = self.files.peek(path)
        except KeyhaulError:
            # A broken SOPS file is no concern of ours if it shows that it has no such comment.
            data = self.files.snapshot.content(path) if self.files.stored_path(path) == path else b"\0"
            if data.startswith(b"\0") or _shows_room(data, marked):
                raise
            return False
        is_opaque = stored.unopened or (stored.sops and stored.sops.format is Format.BINARY)
        return bool(is_opaque) or _shows_room(stored.data, marked)

    def _open(self, path: str) -> _Open:
        if path in self._edited:
            return self._edited[path][0]
        if path not in self._first:
            self._first[path] = self._load(path)
        return self._first[path]

    def _load(self, path: str) -> _Open:
        is_json = path.lower().endswith(".json")
        if self.files.kind(path) is None:
            return _Open(Text("", is_json=is_json))
        stored, file = self.files.peek(path), self.files.read(path)  # which teaches the redactor
        if file.unopened:
            raise file.unopened
        if stored.merged:
            raise InputError("this file is merged from several", hint="automate the images of its parts")
        if stored.sops is None:
            return _Open(Text(decode(stored.data), is_json=is_json), _mark(stored.data), file.wholly_secret)
        if stored.sops.format in (Format.DOTENV, Format.INI):
            raise InputError("only YAML and JSON files can be edited in place")
        metadata, text = stored.sops.metadata, decode(stored.data)
        data_key, _ = self.files.opener.keyring.data_key(metadata.groups, metadata.threshold)
        sops = SopsText(Text(text, is_json=text.lstrip().startswith("{")), data_key)
        if stored.sops.format is Format.BINARY:
            return _Open(Text(decode(file.data), is_json=is_json), _mark(file.data), True, sops)
        return _Open(sops, _mark(stored.data), file.wholly_secret)

    def _keep(self, path: str, content: Text | SopsText) -> None:
        old = self._open(path)
        if content is old.content:
            return
        if content.text == self._first[path].content.text:
            self._edited.pop(path, None)
            return
        data = old.byte_order_mark + content.text.encode()
        if old.around:
            data = old.around.with_value(0, ("data",), data.decode()).text.encode()
        if self.files.kind(path):
            data = resealed(self.files, path, data)
        elif self.files.git_crypt_key_name(path):
            raise InputError(
                "git-crypt is to encrypt this file, which does not exist yet",
                hint="commit it from an unlocked clone, with `{}` or a comment as its content",
            )
        self._edited[path] = replace(old, content=content), data


def _mark(data: bytes) -> bytes:
    return codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""


def _shows_room(data: bytes, marked: bytes) -> bool:
    """A ciphertext is as long as its comment."""
    sealed = _SEALED_COMMENT.findall(data) if b"type:comment]" in data else []
    return marked in data or any(len(each.rstrip(b"=")) * 3 // 4 >= len(marked) for each in sealed)


def _values(file: _Open, marked: str) -> Iterator[Value]:
    content = file.content
    if isinstance(content, SopsText):
        for document, path, text, line, comments, is_secret in content.scalars():
            comment = next((each for each in comments if marked in each), "")
            yield Value(document, path, text, line, comment, is_secret or file.is_secret)
        return
    for document, root in enumerate(content.layout):
        for path, piece in root.scalars():
            if path or piece.text:
                text, comment = (piece.target or piece).text, piece.comment_in(content.text)
                yield Value(document, path, text, piece.line, comment, file.is_secret)


def _at(value: Any, path: KeyPath) -> Any:
    for step in path:
        is_item = isinstance(value, list) and isinstance(step, int) and 0 <= step < len(value)
        if not is_item and not (isinstance(value, dict) and step in value):
            return _MISSING
        value = value[step]
    return value


def _differences(old: Any, new: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """The edits that make one of the other, in an order that keeps their paths true."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            yield from _differences(old.get(key, _MISSING), new.get(key, _MISSING), (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index in (*range(len(new)), *reversed(range(len(new), len(old)))):
            yield from _differences(_at(old, (index,)), _at(new, (index,)), (*path, index))
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield path, new
