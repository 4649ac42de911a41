"""Which files of a snapshot are in Git, or would be after `git add`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial

from keyhaul.build.ignore import IgnoreRules
from keyhaul.errors import KeyhaulError
from keyhaul.programs.process import run
from keyhaul.secrets.unlocked import Unlocked
from keyhaul.source.folder import SUBMODULE_PATH, FolderSnapshot
from keyhaul.source.git import NO_AMBIENT_REPOSITORY, clone_around
from keyhaul.source.snapshot import Kind, Snapshot, join

_GIT_SECONDS = 60
_TOOL_FOLDERS = frozenset(
    (".venv", "venv", "node_modules", "__pycache__", ".terraform", ".direnv", ".tox", ".cache", ".hg", ".jj")
)


class Committed:
    """Submodules are other repositories, and are left out."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._unlocked = Unlocked(snapshot)
        self._root = snapshot.root if isinstance(snapshot, FolderSnapshot) else None
        self._top = clone_around(self._root) if self._root else None

    @cached_property
    def paths(self) -> list[str]:
        return sorted(self._walk() if self._listed_by_git is None else self._listed_by_git)

    @property
    def is_certain(self) -> bool:
        """False for a folder outside Git, where nothing tells a revealed copy from a committed one."""
        return not self._root or self._listed_by_git is not None

    def content(self, path: str) -> bytes:
        """Empty if it is too large or unreadable, which a render that needs it reports."""
        try:
            return self.snapshot.content(path) if self.snapshot.kind(path) is Kind.FILE else b""
        except KeyhaulError:
            return b""

    def is_unlocked_git_crypt(self, path: str) -> bool:
        """In clear on disk, but encrypted when Git stores it."""
        return self._may_be_unlocked and self._unlocked.key_name(path) is not None

    @cached_property
    def _may_be_unlocked(self) -> bool:
        """Where git-crypt has no key, Git stores a clear file as it is."""
        git = self._top and self._top / ".git"
        return bool(self._root) and not (git and git.is_dir() and not (git / "git-crypt").exists())

    def _text(self, path: str) -> str:
        return self.content(path).decode("utf-8-sig", "surrogateescape")

    @cached_property
    def _listed_by_git(self) -> set[str] | None:
        """None where Git cannot say, or ignores the very folder that the user asked about."""
        if not self._top:
            return None
        # Naming the Git folder lets this work in a checkout that another user owns.
        git = ["git", f"--git-dir={self._top / '.git'}", f"--work-tree={self._top}", "-c", "core.fsmonitor="]
        call = partial(run, seconds=_GIT_SECONDS, cwd=self._root, env=NO_AMBIENT_REPOSITORY)
        try:
            listed = call([*git, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"]).stdout
            if not listed and call([*git, "check-ignore", "--quiet", str(self._root)]).status != 1:
                return None
        except KeyhaulError:
            return None
        records = [(record[0], record[2:]) for record in os.fsdecode(listed).split("\0")[:-1]]
        return {path for tag, path in records if tag != "?" or _TOOL_FOLDERS.isdisjoint(path.split("/")[:-1])}

    def _walk(self) -> Iterator[str]:
        submodules = set(SUBMODULE_PATH.findall(self._text(".gitmodules")))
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

        lines: list[str] = []
        for line in self._text(join(folder, ".gitignore")).splitlines():
            with suppress(ValueError):  # Git skips a bad line too
                GitIgnoreSpec.from_lines([line])
                lines.append(line)
        return IgnoreRules((*rules.specs, (folder, GitIgnoreSpec.from_lines(lines))))
