"""Files that git-crypt encrypts on their way into Git, and that an unlocked clone therefore has in clear."""

import os
from contextlib import suppress
from pathlib import Path

from keyhaul.errors import KeyhaulError
from keyhaul.once import Once
from keyhaul.secrets import git_crypt
from keyhaul.secrets.git_crypt import GitCryptKey
from keyhaul.source.attributes import Attributes
from keyhaul.source.clone import Clone
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.mounted import read_mounted
from keyhaul.source.snapshot import Snapshot

_FILTER = "git-crypt"


class Unlocked:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._attributes: Once[Snapshot, Attributes] = Once()
        self._keys: Once[Path, dict[Path, list[GitCryptKey]]] = Once()

    def key_name(self, path: str) -> str | None:
        """None for a file that is not git-crypt's."""
        holder, inside = self._snapshot.holder(path)
        name = self._attributes.get(holder, lambda: Attributes(holder)).filter_of(inside) or ""
        if name == _FILTER:
            return "default"
        return name.removeprefix(f"{_FILTER}-") if name.startswith(f"{_FILTER}-") else None

    def keys(self, clone: Clone | None) -> dict[Path, list[GitCryptKey]]:
        """Those that `git-crypt unlock` left in a clone, by their files."""
        return self._keys.get(clone.top, lambda: _keys_in(clone)) if clone else {}

    def sealed(self, path: str, plaintext: bytes) -> bytes:
        """What Git stores for it. With no key at hand, a ciphertext that holds nothing."""
        holder, _ = self._snapshot.holder(path)
        if not isinstance(holder, FolderSnapshot):
            return plaintext  # it was committed in clear
        name = self.key_name(path)
        own = [keys[0] for file, keys in self.keys(holder.clone).items() if file.name == name]
        return own[0].encrypt(plaintext) if own else git_crypt.EMPTY_BLOB


def _keys_in(clone: Clone) -> dict[Path, list[GitCryptKey]]:
    found = {}
    for folder in (each / "git-crypt/keys" for each in clone.git_folders):
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):  # noqa: PTH208
                with suppress(KeyhaulError):
                    found[folder / name] = git_crypt.parse_keys(read_mounted(folder / name))
    return found
