"""A folder on disk. What has been read once is remembered, so one pass sees one state."""

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.limits import check_count, check_size
from keyhaul.programs.process import run
from keyhaul.source.git import NO_AMBIENT_REPOSITORY, clone_around
from keyhaul.source.snapshot import Kind, Origin, Snapshot
from keyhaul.source.url import GitUrl

_GIT_SECONDS = 10


class FolderSnapshot(Snapshot):
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._listings: dict[str, dict[str, Kind]] = {}
        self._contents: dict[str, bytes] = {}
        self._count = 0

    @cached_property
    def origin(self) -> Origin:
        """A clone counts as the repository it was cloned from, wherever it lies on disk."""
        prefix = self.root.relative_to(self._top).as_posix()
        return Origin(
            *(str(self.root), self.upstream.identity, self.upstream.server, "" if prefix == "." else prefix),
            aliases=frozenset(url.comparable for url in (self.upstream, *(url for _, url in self._remotes))),
        )

    @cached_property
    def upstream(self) -> GitUrl:
        return dict(self._remotes).get("remote.origin.url") or GitUrl(str(self._top))

    @cached_property
    def _remotes(self) -> list[tuple[str, GitUrl]]:
        return _remotes_of(self._top)

    @cached_property
    def _top(self) -> Path:
        return clone_around(self.root) or self.root

    def listing(self, folder: str) -> Mapping[str, Kind]:
        if folder not in self._listings:
            try:
                with os.scandir(self.root / folder) as entries:
                    # .git holds credentials and git-crypt's key, and is no part of any revision.
                    listing = {entry.name: _kind(entry) for entry in entries if entry.name.lower() != ".git"}
            except OSError as error:
                raise InputError(f"cannot list the folder: {error.strerror}", file=folder or ".") from None
            self._count += len(listing)
            check_count(self._count)
            self._listings.setdefault(folder, listing)
        return self._listings[folder]

    def content(self, path: str) -> bytes:
        if path not in self._contents:
            try:
                self._contents.setdefault(path, self._read(path))
            except OSError as error:
                raise InputError(f"cannot read the file: {error.strerror}", file=path) from None
        return self._contents[path]

    def _read(self, path: str) -> bytes:
        kind = self.kind(path)
        if kind is Kind.SYMLINK:
            return os.fsencode((self.root / path).readlink())
        if kind is not Kind.FILE:  # a pipe would block, and an unresolved path could lead outside
            raise InputError("there is no such file", file=path)
        with io.FileIO(f"{self.root}/{path}") as file:
            check_size(path, os.fstat(file.fileno()).st_size)
            return file.readall()


def _kind(entry: os.DirEntry[str]) -> Kind:
    if entry.is_symlink():
        return Kind.SYMLINK
    return Kind.FILE if entry.is_file() else Kind.FOLDER if entry.is_dir() else Kind.SPECIAL


def _remotes_of(top: Path) -> list[tuple[str, GitUrl]]:
    """Each with the name of its setting."""
    if not (top / ".git").exists():
        return []
    # Naming the Git folder lets this work in a checkout that another user owns.
    command = ["git", "--git-dir=.git", "config", "--null", "--get-regexp", r"^remote\..*\.(push)?url$"]
    try:
        found = run(command, seconds=_GIT_SECONDS, cwd=top, env=NO_AMBIENT_REPOSITORY)
    except KeyhaulError:
        return []  # a folder can be synced where git is not installed
    remotes = []
    for record in os.fsdecode(found.stdout).split("\0")[:-1]:
        setting, _, address = record.partition("\n")
        with suppress(KeyhaulError):
            remotes.append((setting, GitUrl(address.strip(), base=top)))
    return remotes
