"""Finds the files that git-secret hid, and the clear names that they stand for."""

import os
import posixpath
import re
import struct
from collections.abc import Mapping

from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.source.snapshot import Kind, Snapshot, join

# The head of a GnuPG keybox record. A table of fingerprints follows it.
_BLOB = struct.Struct(">IBB10xHH")
# The same head, with the place of the key itself.
_KEY_BLOCK = struct.Struct(">IB3xII")


def public_keys_in(box: bytes) -> list[bytes]:
    """The OpenPGP packets of each key in a GnuPG keybox."""
    blocks, start = [], 0
    while start + _KEY_BLOCK.size <= len(box):
        length, kind, offset, size = _KEY_BLOCK.unpack_from(box, start)
        if length < _KEY_BLOCK.size:
            break
        if kind == 2:
            blocks.append(box[start + offset : start + offset + size])
        start += length
    return blocks


class HiddenFiles:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.extension = os.environ.get("SECRETS_EXTENSION") or ".secret"
        self._listed: dict[str, list[str]] = {}
        self.lines: dict[str, int] = {}
        """Each listed path's line in the mapping file."""
        self._folder = os.environ.get("SECRETS_DIR") or ".gitsecret"
        self.keys_folder = f"{self._folder}/keys"
        self.mapping = mapping = snapshot.resolve(f"{self._folder}/paths/mapping.cfg")
        if snapshot.kind(mapping) is Kind.FILE:
            text = snapshot.content(mapping).decode("utf-8-sig", "surrogateescape")
            for number, line in enumerate(text.splitlines(), 1):
                if path := re.sub(r":[0-9a-f]{64}$|:$", "", line.strip()):
                    folder, name = posixpath.split(posixpath.normpath(path))
                    self._listed.setdefault(folder, []).append(name)
                    self.lines.setdefault(join(folder, name), number)

    def users(self) -> list[list[str]]:
        """For each key in git-secret's keyring, its fingerprint and those of its subkeys, in lower case."""
        box, users, start = self._keyring("pubring.kbx"), [], 0
        if older := self._keyring("pubring.gpg"):
            from keyhaul.secrets.keys.pgp.packets import fingerprints_in

            users += fingerprints_in(older)
        while start + _BLOB.size <= len(box):
            length, kind, version, keys, key_size = _BLOB.unpack_from(box, start)
            if length < _BLOB.size:
                break
            if (kind, version) == (2, 1) and key_size >= 20:
                table = box[start + _BLOB.size : start + length][: keys * key_size]
                users.append([table[at : at + 20].hex() for at in range(0, len(table), key_size)])
            start += length
        return users

    def public_keys(self) -> list[bytes]:
        """The OpenPGP packets in git-secret's keyring."""
        blocks = [self._keyring("pubring.gpg"), *public_keys_in(self._keyring("pubring.kbx"))]
        return list(filter(None, blocks))

    def _keyring(self, name: str) -> bytes:
        path = self._snapshot.resolve(f"{self.keys_folder}/{name}")
        return self._snapshot.content(path) if self._snapshot.kind(path) is Kind.FILE else b""

    def in_folder(self, folder: str) -> dict[str, str | None]:
        """Hidden names by clear name. None marks a listed file whose hidden form is missing."""
        listing = self._snapshot.listing(folder)
        hidden: dict[str, str | None] = {
            name.removesuffix(self.extension): name
            for name, kind in listing.items()
            if kind is Kind.FILE and name.endswith(self.extension) and name != self.extension
            if is_pgp_message(self._snapshot.content(join(folder, name)))
        }
        for name in self._listed.get(folder, ()):
            if name not in hidden and (found := self._find_listed(folder, name, listing)) != name:
                hidden[name] = found
        return hidden

    def _find_listed(self, folder: str, clear_name: str, listing: Mapping[str, Kind]) -> str | None:
        if listing.get(clear_name + self.extension) is Kind.FILE:
            return clear_name + self.extension  # damaged, which reading it will report
        # The repository does not record a custom extension, so the content has to tell.
        for name in sorted(listing, key=len):
            is_candidate = listing[name] is Kind.FILE and self._may_hide(folder, name, clear_name)
            if is_candidate and is_pgp_message(self._snapshot.content(join(folder, name))):
                return name
        return clear_name if clear_name in listing else None

    def _may_hide(self, folder: str, name: str, clear_name: str) -> bool:
        """`.env.dev.enc` starts with `.env` too, but is the hidden form of `.env.dev`."""
        if name == clear_name or not name.startswith(clear_name) or name.endswith(self.extension):
            return False
        longer = (other for other in self._listed[folder] if len(other) > len(clear_name))
        return not any(name.startswith(other) for other in longer)
