"""The files of one revision. Every path is relative to its root, and no read can leave it."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING

from keyhaul import limits
from keyhaul.errors import InputError, LimitError

if TYPE_CHECKING:
    from keyhaul.source.repository import Repository


class Kind(Enum):
    FILE = "file"
    FOLDER = "folder"
    SYMLINK = "symlink"
    SPECIAL = "special file"


@dataclass(frozen=True)
class Origin:
    location: str
    """The folder or URL, with no credentials."""
    repository: str
    """The same for every spelling and every clone of one repository."""
    server: str
    """Scheme, host and port of that repository."""
    prefix: str = ""
    """Where the snapshot's root lies in that repository."""
    revision: str | None = None
    """The commit. A folder is read as it is on disk, so it has none."""
    made_from: str = ""
    """For an artifact, the revision that its maker names."""


class OutsideError(InputError):
    """A path or a symlink leads out of the repository."""


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class Snapshot(ABC):
    """The abstract methods take paths that `resolve` gave. The root is the empty path."""

    @cached_property
    def repository(self) -> "Repository | None":
        """For a source that is synced: how its units reach its other revisions."""
        return None

    @property
    @abstractmethod
    def origin(self) -> Origin: ...

    @abstractmethod
    def listing(self, folder: str) -> Mapping[str, Kind]: ...

    @abstractmethod
    def content(self, path: str) -> bytes:
        """A file's bytes, or a symlink's target."""

    @property
    def version(self) -> str | None:
        """Two snapshots of one source that have the same version have the same files. A folder has none."""
        return None

    def changed_since(self, version: str) -> Set[str] | None:
        """Every path of which anything may differ, a folder's listing included. None if that is unknown."""
        return frozenset() if version == self.version else None

    def is_ignored(self, path: str) -> bool:
        """Whether it lies in a work tree, and Git ignores it or a folder above it."""
        return False

    def holder(self, path: str) -> "tuple[Snapshot, str]":
        """The folder or commit that the file comes from, and its path there."""
        return self, path

    def kind(self, path: str) -> Kind | None:
        if path in self._folders:
            return Kind.FOLDER
        folder, _, name = path.rpartition("/")
        if folder in self._folders and not path.startswith("/"):
            return self._kind_in(folder, name)
        folder, kind = "", Kind.FOLDER
        for name in path.split("/"):
            if kind is not Kind.FOLDER or (found := self._kind_in(folder, name)) is None:
                return None
            kind, folder = found, join(folder, name)
        return kind

    def _kind_in(self, folder: str, name: str) -> Kind | None:
        if (kind := self.listing(folder).get(name)) is Kind.FOLDER:
            self._folders.add(join(folder, name))
        return kind

    @cached_property
    def _folders(self) -> set[str]:
        """Those that have been walked to, so that a deep path is not walked again for each file."""
        return {""}

    def resolve(self, path: str) -> str:
        """The path with symlinks and `..` followed. It need not exist."""
        resolved, waiting, hops = "", _steps(path, path), 0
        while waiting:
            step = waiting.pop()
            if step == "..":
                if not resolved:
                    raise _outside(path)
                resolved = posixpath.dirname(resolved)
            elif self.kind(candidate := join(resolved, step)) is Kind.SYMLINK:
                hops += 1
                if hops > limits.SYMLINK_HOPS:
                    raise LimitError(
                        f"symlinks form a loop, or a chain of more than {limits.SYMLINK_HOPS}", file=path
                    )
                waiting += _steps(self.content(candidate).decode(errors="surrogateescape"), path)
            else:
                resolved = candidate
        return resolved


def _steps(target: str, asked: str) -> list[str]:
    if target.startswith("/"):
        raise _outside(asked)
    return [step for step in reversed(target.split("/")) if step not in ("", ".")]


def _outside(path: str) -> OutsideError:
    return OutsideError(
        "this path leads outside the repository",
        file=path,
        hint="use a relative path inside the source; to reach a neighbouring folder, "
        "give the repository's root as SOURCE and choose the folder with --path",
    )
