"""A folder on disk. What has been read once is remembered, so one pass sees one state."""

import io
import os
import posixpath
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from keyhaul.errors import InputError, SourceError
from keyhaul.limits import check_count, check_size
from keyhaul.once import Once
from keyhaul.source.clone import Clone
from keyhaul.source.git import clone_around
from keyhaul.source.repository import Repository
from keyhaul.source.snapshot import Kind, Origin, Snapshot, join
from keyhaul.source.url import GitUrl
from keyhaul.source.work_tree import WorkTree

SUBMODULE_PATH = re.compile(r"^[ \t]*path[ \t]*=[ \t]*+(.*\S)", re.MULTILINE)


class FolderSnapshot(Snapshot):
    """What Git has but did not check out is listed, and fails when it is read. It must not look deleted."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        top = clone_around(self.root)
        self.clone = Clone(top) if top else None
        self._prefix = "/".join(self.root.relative_to(top or self.root).parts)
        self._listings: dict[str, dict[str, Kind]] = {}
        self._contents: dict[str, bytes] = {}
        self._not_on_disk: set[str] = set()
        self._inner_clones: set[str] = set()
        self._work_trees: Once[str, WorkTree] = Once()
        self._count = 0
        self._withholds_ignored = False

    @cached_property
    def origin(self) -> Origin:
        """A clone counts as the repository it was cloned from, wherever it lies on disk."""
        return Origin(str(self.root), self.upstream.identity, self.upstream.server, self._prefix)

    @cached_property
    def upstream(self) -> GitUrl:
        if self.clone is None:
            return GitUrl(str(self.root))
        return self.clone.url() or GitUrl(str(self.clone.top))

    @cached_property
    def repository(self) -> Repository | None:
        return Repository(self.upstream, self.clone, likely_branches=self.checked_out, is_checkout=True)

    @property
    def checked_out(self) -> tuple[str, ...]:
        """The branch, if there is one."""
        return (self.clone.checked_out,) if self.clone and self.clone.checked_out else ()

    def listing(self, folder: str) -> Mapping[str, Kind]:
        if folder not in self._listings:
            listing = self._on_disk(folder)
            if self._is_missing_submodule(folder, listing):
                raise SourceError(
                    "this submodule is not checked out",
                    file=folder or ".",
                    hint="run `git submodule update --init --recursive`, or pass --ref to read a commit",
                )
            if folder and ".git" in listing:
                self._refuse_stale_submodule(folder)
                self._inner_clones.add(folder)
            for name, kind in self._left_out_of(folder).items():
                if name not in listing:
                    listing[name] = kind
                    self._not_on_disk.add(join(folder, name))
            # .git holds credentials and git-crypt's key, and is no part of any revision.
            listing = {name: kind for name, kind in listing.items() if name.lower() != ".git"}
            self._count += len(listing)
            check_count(self._count)
            self._listings.setdefault(folder, listing)
        return self._listings[folder]

    def is_ignored(self, path: str) -> bool:
        tree, inside = self._work_tree_around(path)
        return tree is not None and tree.ignores(inside)

    def withhold_ignored(self) -> str | None:
        """From now on a file that Git ignores cannot be read. Names one that already has been."""
        self._withholds_ignored = True
        return next(filter(self.is_ignored, list(self._contents)), None)

    def _on_disk(self, folder: str) -> dict[str, Kind]:
        if folder in self._not_on_disk:
            return {}
        try:
            with os.scandir(self.root / folder) as entries:
                return {entry.name: _kind(entry) for entry in entries}
        except OSError as error:
            raise InputError(f"cannot list the folder: {error.strerror}", file=folder or ".") from None

    def _is_missing_submodule(self, folder: str, on_disk: Mapping[str, Kind]) -> bool:
        if ".git" in on_disk:
            return False
        tree, inside = self._work_tree_around(folder)
        if tree and tree.submodules:
            return inside in tree.submodules
        # An export of a repository has no index, and an empty folder for each submodule.
        if on_disk or not folder or self.kind(".gitmodules") is not Kind.FILE:
            return False
        return folder in SUBMODULE_PATH.findall(os.fsdecode(self.content(".gitmodules")))

    def _refuse_stale_submodule(self, folder: str) -> None:
        """`git pull` moves the record of a submodule, and leaves its files as they were."""
        tree, inside = self._work_tree_around(folder)
        if tree and tree.is_left_behind(inside):
            raise SourceError(
                f"this submodule is not at {tree.submodules[inside][:12]}, the commit recorded for it",
                file=folder,
                hint="run `git submodule update --recursive`; to keep it where it is, `git add` it",
            )

    def _left_out_of(self, folder: str) -> Mapping[str, Kind]:
        tree, inside = self._work_tree_around(join(folder, ".git"))
        return tree.left_out.get(posixpath.dirname(inside), {}) if tree else {}

    def _work_tree_around(self, path: str) -> tuple[WorkTree | None, str]:
        """That of the nearest clone above the path, which may be a submodule; and the path in there."""
        top = posixpath.dirname(path)
        while top and top not in self._inner_clones:
            top = posixpath.dirname(top)
        if top:
            return self._work_trees.get(top, lambda: WorkTree(Clone(self.root / top))), path[len(top) + 1 :]
        if (clone := self.clone) is None:
            return None, path
        tree = self._work_trees.get("", lambda: WorkTree(clone, self._prefix))
        return tree, join(self._prefix, path).rstrip("/")

    def content(self, path: str) -> bytes:
        if path not in self._contents:
            try:
                self._contents.setdefault(path, self._read(path))
            except OSError as error:
                raise InputError(f"cannot read the file: {error.strerror}", file=path) from None
        return self._contents[path]

    def _read(self, path: str) -> bytes:
        kind = self.kind(path)
        if path in self._not_on_disk:
            raise SourceError(
                "Git has this file, but the sparse checkout leaves it out",
                file=path,
                hint="add it with `git sparse-checkout add`, or pass --ref to read a commit",
            )
        if self._withholds_ignored and self.is_ignored(path):
            raise SourceError("Git ignores this file, so no signature covers it", file=path)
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
