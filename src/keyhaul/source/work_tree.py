"""Where the files on disk differ from what Git has: those that are not checked out, and ignored ones."""

import os
import posixpath
from collections import defaultdict
from functools import cached_property
from pathlib import PurePosixPath

from keyhaul.errors import SourceError
from keyhaul.source.clone import Clone
from keyhaul.source.refs import HEAD
from keyhaul.source.snapshot import Kind

_SKIPPED_BY_CHECKOUT = "S"
_SUBMODULE_MODE = "160000"


class WorkTree:
    """Of one clone, at or below `folder`. Paths start at the top of the clone."""

    def __init__(self, clone: Clone, folder: str = "") -> None:
        self._clone, self._folder = clone, folder
        self.submodules: dict[str, str] = {}
        """The commit that is recorded for each."""
        self.left_out: dict[str, dict[str, Kind]] = defaultdict(dict)
        """By folder, the entries that Git does not expect on disk, or that lead to such."""
        for record in clone.files("-t", "--stage", below=folder):
            description, _, path = record.partition("\t")
            tag, mode, object_id, _ = description.split(" ")
            if mode == _SUBMODULE_MODE:
                self.submodules[path] = object_id
                self._leave_out(path, Kind.FOLDER)
            elif tag == _SKIPPED_BY_CHECKOUT:
                self._leave_out(path, Kind.SYMLINK if mode == "120000" else Kind.FILE)

    def _leave_out(self, path: str, kind: Kind) -> None:
        while path:
            path, name = posixpath.split(path)
            if name in self.left_out[path]:
                return
            self.left_out[path][name], kind = kind, Kind.FOLDER

    def is_left_behind(self, path: str) -> bool:
        """Whether a submodule is neither at its recorded commit, nor being worked on from there."""
        if (recorded := self.submodules.get(path)) is None:
            return False
        inner = Clone(self._clone.top / path)
        if (head := inner.commit(HEAD)) == recorded:
            return False
        if head is None or not inner.contains(head, recorded):
            return True
        # It is ahead, but only because the superproject has gone back from that very commit.
        once_recorded = (
            "log",
            "-1",
            "--format=%H",
            "--no-patch",
            "--no-show-signature",
            f"--find-object={head}",
        )
        return bool(self._clone.lines(*once_recorded, "--", f":(literal){path}"))

    def ignores(self, path: str) -> bool:
        """Whether Git ignores it, or a folder above it. A tracked file is never ignored."""
        while path and path not in self._ignored:
            path = posixpath.dirname(path)
        return bool(path)

    @cached_property
    def _ignored(self) -> set[str]:
        try:
            return _ignored_in(self._clone, self._folder)
        except SourceError:
            if not self.left_out:
                raise
        # git wants a .gitignore that is not checked out, and a partial clone lacks it. Those on disk must do.
        ignored = _ignored_in(Clone(self._clone.top, with_index=False), self._folder)
        for tracked in self._clone.files(below=self._folder):
            ignored -= {tracked, *map(str, PurePosixPath(tracked).parents)}
        return ignored


def _ignored_in(clone: Clone, folder: str) -> set[str]:
    listed = clone.files("--others", "--ignored", "--exclude-standard", "--directory", below=folder)
    ignored = {path for path in listed if not path.endswith("/")}
    # git also lists a folder that no rule names, if all that it holds is ignored.
    if folders := "".join(f"./{path}\0" for path in listed if path.endswith("/")):
        named = clone.git("check-ignore", "-z", "--no-index", "--stdin", stdin=os.fsencode(folders))
        ignored.update(map(posixpath.normpath, os.fsdecode(named.stdout).split("\0")[:-1]))
    return ignored
