"""Which files of a snapshot are in Git, or would be after `git add`."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property

from keyhaul.errors import KeyhaulError
from keyhaul.programs.process import run
from keyhaul.render.ignore import IgnoreRules
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import NO_AMBIENT_REPOSITORY
from keyhaul.source.snapshot import Kind, Snapshot, join

_GIT_SECONDS = 60
_TOOL_FOLDERS = frozenset(
    (".venv", "venv", "node_modules", "__pycache__", ".terraform", ".direnv", ".tox", ".cache", ".hg", ".jj")
)
_SUBMODULE = re.compile(r"^\s*path\s*=\s*(.*\S)", re.MULTILINE)


class Committed:
    """Submodules are other repositories, and are left out."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._root = snapshot.root if isinstance(snapshot, FolderSnapshot) else None
        above = (self._root, *self._root.parents) if self._root else ()
        self._top = next((folder for folder in above if (folder / ".git").exists()), None)

    @cached_property
    def paths(self) -> list[str]:
        return sorted(self._listed_by_git or self._walk())

    @property
    def is_certain(self) -> bool:
        """False for a folder outside Git, where nothing tells a revealed copy from a committed one."""
        return not self._root or bool(self._listed_by_git)

    def content(self, path: str) -> bytes:
        """Empty if it is too large or unreadable, which a render that needs it reports."""
        try:
            return self.snapshot.content(path) if self.snapshot.kind(path) is Kind.FILE else b""
        except KeyhaulError:
            return b""

    def is_unlocked_git_crypt(self, path: str) -> bool:
        """In clear on disk, but encrypted when Git stores it."""
        git = self._top and self._top / ".git"
        if not self._root or (git and git.is_dir() and not (git / "git-crypt").exists()):
            return False
        steps, covered = path.split("/"), False
        for depth in range(len(steps)):
            for line in self._text("/".join([*steps[:depth], ".gitattributes"])).splitlines():
                pattern, *attributes = line.split() or [""]
                filters = [each for each in attributes if re.match(r"[-!]?filter(=|$)", each)]
                if filters and _attribute_matches(pattern, steps[depth:]):
                    covered = filters[-1].startswith("filter=git-crypt")
        return covered

    def _text(self, path: str) -> str:
        return self.content(path).decode("utf-8-sig", "surrogateescape")

    @cached_property
    def _listed_by_git(self) -> set[str]:
        if not self._top:
            return set()
        # Naming the Git folder lets this work in a checkout that another user owns.
        git = ["git", f"--git-dir={self._top / '.git'}", f"--work-tree={self._top}", "-c", "core.fsmonitor="]
        command = [*git, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"]
        try:
            listed = run(command, seconds=_GIT_SECONDS, cwd=self._root, env=NO_AMBIENT_REPOSITORY).stdout
        except KeyhaulError:
            return set()
        records = [(record[0], record[2:]) for record in os.fsdecode(listed).split("\0")[:-1]]
        return {path for tag, path in records if tag != "?" or _TOOL_FOLDERS.isdisjoint(path.split("/")[:-1])}

    def _walk(self) -> Iterator[str]:
        submodules = set(_SUBMODULE.findall(self._text(".gitmodules")))
        waiting = [("", IgnoreRules())]
        while waiting:
            folder, rules = waiting.pop()
            listing = self.snapshot.listing(folder)
            if self._root and ".gitignore" in listing:
                rules = self._entering(rules, folder)
            for name, kind in listing.items():
                path = join(folder, name)
                if rules.reason(path, kind is Kind.FOLDER):
                    continue
                if kind is not Kind.FOLDER:
                    yield path
                elif path not in submodules and not (self._root and name in _TOOL_FOLDERS):
                    waiting.append((path, rules))

    def _entering(self, rules: IgnoreRules, folder: str) -> IgnoreRules:
        from pathspec import GitIgnoreSpec

        patterns = []
        for line in self._text(posixpath.join(folder, ".gitignore")).splitlines():
            with suppress(ValueError):  # Git skips a bad line too
                patterns += GitIgnoreSpec.from_lines([line]).patterns
        return IgnoreRules((*rules.specs, (folder, GitIgnoreSpec(patterns))))


def _attribute_matches(pattern: str, steps: list[str]) -> bool:
    """Unlike in .gitignore, a pattern that matches a folder does not reach the files in it."""
    if "/" not in pattern:
        return fnmatchcase(steps[-1], pattern)
    reached = {0}
    for part in pattern.removeprefix("/").split("/"):
        if part == "**" and reached:
            reached = set(range(min(reached), len(steps) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(steps) and fnmatchcase(steps[at], part)}
    return len(steps) in reached
