"""Reads a checkout and its whole history, and opens all that is encrypted in them."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from keyhaul import limits
from keyhaul.activity import doing
from keyhaul.build.committed import Committed
from keyhaul.errors import InputError, LimitError
from keyhaul.problems import storable
from keyhaul.review.access.archives import unpacked
from keyhaul.review.access.directory import GIT_CRYPT_COPY, Directory
from keyhaul.review.access.history import Blob, History, Place
from keyhaul.review.access.loot import git_crypt_keys_in, keys_in
from keyhaul.review.access.reach import CryptFolder, keys_in_copy
from keyhaul.review.access.result import Unknown
from keyhaul.review.access.scope import with_all_it_uses
from keyhaul.review.access.values import RANDOM_WORD
from keyhaul.review.access.versions import Layer, Version, Versions
from keyhaul.secrets import git_crypt
from keyhaul.secrets.git_crypt import GitCryptKey
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.secrets.unlocked import Unlocked
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import clone_around

_LFS = b"version https://git-lfs.github.com/spec/"
_MEDIA = re.compile(r"(?i)\.(?:png|jpe?g|gif|webp|ico|svg|mp[34]|mov|woff2?|ttf)$")


@dataclass(repr=False, eq=False)
class Current:
    """A file that is in use: on disk, or in HEAD until its change is committed."""

    path: str
    data: bytes
    is_on_disk: bool = False
    commit: str | None = None
    crypt_name: str | None = None
    version: Version | None = None


class Survey:
    """Paths start at the top of the clone. What is in use lies in the target, or is named there."""

    def __init__(self, target: Path, opener: Opener, cleanup: ExitStack) -> None:
        if not target.exists():
            raise InputError("there is no such file or folder", file=str(target))
        self._target, self._opener, self._cleanup = target.resolve(), opener, cleanup
        self.folder = self._target if self._target.is_dir() else self._target.parent
        self.top = clone_around(self.folder) or self.folder
        self._scopes = with_all_it_uses(self._target, self.top)
        self.directory = Directory()
        self.unknown: list[Unknown] = []
        self.crypt_folders: list[CryptFolder] = []
        self.crypt_users: dict[str, list[str]] = {}
        """Today's, by the name of the key."""
        self.keys_in_clear: set[Recipient] = set()
        """Those whose private half anyone with a clone can read."""
        self.crypt_keys_in_clear: set[bytes] = set()
        self._histories: list[History] = []
        self._blobs: list[Blob] = []
        self._copies: dict[bytes, list[GitCryptKey]] = {}
        self._unlocked_keys: list[GitCryptKey] = []
        self._current: dict[tuple[str, bytes], Current] = {}
        self._add_checkout("")
        for each in list(self._current.values()):
            for member in self._members(each.data, Place(each.path, each.commit)):
                self._current.setdefault((each.path, member), replace(each, data=member))
        self.current = sorted(self._current.values(), key=lambda each: each.path)
        if not self.current:
            raise InputError("Git has no file there, and would add none", file=str(target))
        self._walk()
        crypt_keys = [*self._unlocked_keys, *(key for keys in self._copies.values() for key in keys)]
        self.versions = Versions(opener, list(dict.fromkeys(crypt_keys)))
        with doing("decrypting", len(self.current)) as progress:
            for each in self.current:
                if not Directory.reads(each.path):
                    each.version = self.versions.of(each.data, Place(each.path))
                progress.done += 1

    @property
    def layers(self) -> list[Layer]:
        return [layer for version in self.versions for layer in version.layers]

    @property
    def commits(self) -> int:
        return sum(each.commits for each in self._histories)

    def open_history(self) -> None:
        with doing("reading the history", len(self._blobs)) as progress:
            for place, data in self._contents():
                if not Directory.reads(place.path):
                    self.versions.of(data, place)
                self.keys_in_clear.update(keys_in(data))
                self.crypt_keys_in_clear.update(git_crypt_keys_in(data))
                progress.done += 1

    def public_texts(self) -> Iterator[tuple[Place, bytes]]:
        """All that anyone with a clone can read. It is read again, and not kept, as it may be large."""
        yield from self._contents()
        for history in self._histories:
            yield from history.messages
        for place in {each.place.path: each.place for each in reversed(self._blobs)}.values():
            stem = place.path.removesuffix(Path(place.path).suffix)
            # A folder is often called like its user or its database.
            if names := list(filter(RANDOM_WORD.search, os.fsencode(stem).split(b"/"))):
                yield place._replace(path="(the name of a file)"), b"\n".join(names)

    def unfetched(self) -> Iterator[Unknown]:
        """It asks the servers."""
        for history in self._histories:
            for remote, error in history.unfetched():
                name = storable(history.prefix + remote)
                if error:
                    reason = f"it cannot be asked whether the clone has all its history: {error.message}"
                    yield Unknown(storable(reason), f"remote:{name}", hint=error.hint)
                else:
                    hint = storable(f"run `git fetch {remote} '+refs/*:refs/fetched/*'`")
                    yield Unknown(
                        f"{name} has branches, tags or pull requests that the clone lacks", hint=hint
                    )

    def _contents(self) -> Iterator[tuple[Place, bytes]]:
        seen = set()
        for blob in self._blobs:
            if blob.id not in seen and (data := self._read(blob)) is not None:
                seen.add(blob.id)
                yield from ((blob.place, each) for each in (data, *self._members(data, blob.place)))

    def _members(self, data: bytes, place: Place) -> list[bytes]:
        try:
            return unpacked(data)
        except LimitError as error:
            self._doubt(error.message, place)
            return []

    def _read(self, blob: Blob) -> bytes | None:
        try:
            data = blob.read()
        except LimitError as error:
            hint = "clone again without --filter" if "lacks" in error.message else None
            self._doubt(error.message, blob.place, hint)
            return None
        if data.startswith(_LFS) and not _MEDIA.search(blob.place.path):
            self._doubt("its content is in Git LFS", blob.place)
        return data

    def _doubt(self, reason: str, place: Place, hint: str | None = None) -> None:
        self.unknown.append(Unknown(reason, storable(place.path.rstrip("/")) or None, place.commit, hint))

    def _is_in_scope(self, path: str) -> bool:
        above = accumulate(path.split("/"), "{}/{}".format)
        return "" in self._scopes or not self._scopes.isdisjoint(above)

    def _add_checkout(self, prefix: str) -> None:
        snapshot = FolderSnapshot(self.top / prefix)
        self._add_from_disk(snapshot, prefix)
        if not snapshot.clone:
            self._doubt("this is no Git clone, so there is no history", Place(""))
            return
        self._histories.append(history := History(snapshot.clone, prefix, self._cleanup))
        for blob in history.at_head():
            path = blob.place.path
            if self._is_in_scope(path) and (data := self._read(blob)) is not None:
                self._current.setdefault((path, data), Current(path, data)).commit = history.head
        for path in filter(self._is_in_scope, history.submodules):
            if (self.top / path / ".git").exists() and not (self.top / path).is_symlink():
                self._add_checkout(f"{path}/")
            else:
                hint = "run `git submodule update --init --recursive`"
                self._doubt("this submodule is not checked out", Place(path), hint)

    def _add_from_disk(self, snapshot: FolderSnapshot, prefix: str) -> None:
        committed, unlocked = Committed(snapshot), Unlocked(snapshot)
        self._unlocked_keys += [key for keys in unlocked.keys(snapshot.clone).values() for key in keys]
        for name in committed.paths:
            file, path = snapshot.root / name, prefix + name
            if not (self._is_in_scope(path) or Directory.reads(path)):
                continue
            try:
                # Git also lists what lies behind a folder that has since become a link.
                if not file.is_file() or file.resolve() != file:
                    continue
                limits.check_size(path, file.stat().st_size)
                data = file.read_bytes()
            except (OSError, LimitError):
                self._doubt("the file cannot be read, or is too large", Place(path))
                continue
            if Directory.reads(path):
                self.directory.add_file(path, data, is_current=True)
            if copy := GIT_CRYPT_COPY.fullmatch(path):
                self.crypt_users.setdefault(copy[1], []).append(copy[2])
                self.crypt_folders.append(CryptFolder(frozenset([copy[2]]), frozenset()))
                self._keys_in(data)
            if self._is_in_scope(path):
                is_sealed = data.startswith(git_crypt.MAGIC)
                if data and not is_sealed and committed.is_unlocked_git_crypt(name):
                    data, is_sealed = unlocked.sealed(name, data), True
                crypt_name = unlocked.key_name(name) if is_sealed else None
                self._current[path, data] = Current(path, data, True, crypt_name=crypt_name)

    def _walk(self) -> None:
        folders, copies = [], {}
        for history in self._histories:
            with doing("reading the history"):
                self._blobs += history.walk()
            for reason, hint in history.gaps.items():
                self._doubt(reason, Place(history.prefix), hint)
            folders += history.key_folders
        for blob in self._blobs:
            if Directory.reads(blob.place.path):
                with suppress(LimitError):  # `_contents` reports it
                    self.directory.add_file(blob.place.path, data := blob.read(), is_current=False)
                    if GIT_CRYPT_COPY.fullmatch(blob.place.path):
                        copies[blob.id] = self._keys_in(data)
        committed = []
        for folder in folders:
            users = (copy[2] for each in folder if (copy := GIT_CRYPT_COPY.fullmatch(each.place.path)))
            keys = (key for each in folder for key in copies.get(each.id, ()))
            committed.append(CryptFolder(frozenset(users), frozenset(keys)))
        # A copy on disk that no commit has may be of any key.
        known = {user for each in committed for user in each.users}
        self.crypt_folders = [*committed, *(each for each in self.crypt_folders if not each.users <= known)]

    def _keys_in(self, copy: bytes) -> list[GitCryptKey]:
        if copy not in self._copies:
            self._copies[copy] = keys_in_copy(copy, self._opener.keyring)
        return self._copies[copy]
