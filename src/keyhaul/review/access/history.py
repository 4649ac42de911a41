"""Every version of every file in a clone, on any branch, each with the first commit that has it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import NamedTuple

from keyhaul.errors import KeyhaulError, LimitError, SourceError
from keyhaul.review.access.objects import Objects
from keyhaul.source.clone import Clone
from keyhaul.source.git import Mirror
from keyhaul.source.refs import HEAD
from keyhaul.source.url import GitUrl

_TREE, _SUBMODULE = b"40000", b"160000"
_SERVER_SECONDS = 60
_STASH = re.compile(rb"\n\n(?:WIP on|On|index on|untracked files on) (?:\(no branch\)|\S+): ")
_KEY_FOLDER = re.compile(r"(?:.*/)?\.git-crypt/keys/[^/]+/[^/]+/")


class Place(NamedTuple):
    path: str
    commit: str | None = None
    """None for what is not committed."""
    time: int = 0


class Blob(NamedTuple):
    place: Place
    id: str
    objects: Objects

    def read(self) -> bytes:
        """Raises LimitError, also if the clone lacks it."""
        if (found := self.objects.read(self.id)) is None:
            raise LimitError("the clone lacks this version")
        return found[1]


class _Commit(NamedTuple):
    time: int
    id: str
    tree: str


class History:
    """`prefix` starts each path: it is empty, or a submodule's folder with a slash."""

    def __init__(self, clone: Clone, prefix: str, cleanup: ExitStack) -> None:
        self._clone, self.prefix = clone, prefix
        self._objects = Objects(clone, cleanup)
        self.head = clone.commit(HEAD)
        self.gaps: dict[str, str] = {}
        """Why some history may be missing, each with the way out."""
        self.messages: list[tuple[Place, bytes]] = []
        self.key_folders: list[list[Blob]] = []
        """The copies of a git-crypt key that lay side by side in some commit."""
        self.submodules: list[str] = []
        self.commits = 0
        self._walked: set[str] = set()
        self._tagged: list[Blob] = []

    def at_head(self) -> list[Blob]:
        """It also finds the `submodules`."""
        if not self.head or not (found := self._objects.read(self.head)):
            return []
        tree = found[1].split(None, 2)[1].decode()
        return list(self._new_in(tree, Place(self.prefix, self.head), defaultdict(set), self.submodules))

    def walk(self) -> Iterator[Blob]:
        """Oldest first, each pair of path and content once. No diff is taken, so merges hide nothing."""
        self._find_gaps()
        commits = self._commits()
        self.commits = len(commits)
        seen: dict[str, set[tuple[bytes, bytes, bytes]]] = defaultdict(set)
        for commit in sorted(commits, key=lambda each: each.time):
            yield from self._new_in(commit.tree, Place(self.prefix, commit.id, commit.time), seen, [])
        yield from self._tagged

    def unfetched(self) -> Iterator[tuple[str, KeyhaulError | None]]:
        """The remotes that have more than was walked, or that fail to say. Only they can know."""
        remotes = self._remotes()
        for setting in self._clone.lines("config", "--name-only", "--get-regexp", r"^remote\..*\.url$"):
            if (name := setting.removeprefix("remote.").removesuffix(".url")) not in remotes:
                yield name, SourceError("keyhaul does not support its URL")
        for name, url in remotes.items():
            try:
                if Mirror(url, seconds=_SERVER_SECONDS).all_tips() - self._walked:
                    yield name, None
            except KeyhaulError as error:
                yield name, error

    def _remotes(self) -> dict[str, GitUrl]:
        settings = (each for each in self._clone.addresses if each[0].endswith(".url"))
        found = {setting.removeprefix("remote.").removesuffix(".url"): url for setting, url in settings}
        for folder in () if found else self._clone.git_folders:  # `git pull URL` leaves no other trace
            with suppress(OSError, KeyhaulError):
                text = os.fsdecode((folder / "FETCH_HEAD").read_bytes())
                for address in re.findall(r"(?m)^\w+\t[\w-]*\t(?:.*' of )?(.+)$", text):
                    url = GitUrl(address, base=self._clone.top)
                    found[str(url)] = url
        return found

    def _new_in(
        self, tree: str, root: Place, seen: dict[str, set[tuple[bytes, bytes, bytes]]], submodules: list[str]
    ) -> Iterator[Blob]:
        entry = re.compile(rb"0*(\d+) ([^\0]+)\0(.{%d})" % (len(tree) // 2), re.DOTALL)
        waiting = [(root.path, tree)]
        while waiting:
            folder, tree = waiting.pop()
            if not (found := self._read(tree)):
                continue
            entries = set(entry.findall(found[1]))
            new = sorted(entries - seen[folder])
            seen[folder].update(new)
            if _KEY_FOLDER.fullmatch(folder):
                self.key_folders.append([self._blob(root, folder, *each[1:]) for each in entries])
            for mode, name, raw_id in new:
                if mode == _TREE:
                    waiting.append((f"{folder}{os.fsdecode(name)}/", raw_id.hex()))
                elif mode == _SUBMODULE:
                    submodules.append(folder + os.fsdecode(name))
                else:
                    yield self._blob(root, folder, name, raw_id)

    def _blob(self, root: Place, folder: str, name: bytes, raw_id: bytes) -> Blob:
        return Blob(Place(folder + os.fsdecode(name), root.commit, root.time), raw_id.hex(), self._objects)

    def _commits(self) -> list[_Commit]:
        """Parents before their children. They are read from the objects, so no graft hides any."""
        commits, seen = [], self._walked
        waiting: list[str | _Commit] = [*self._former_tips(), *self._tips()]
        left_over = self._left_over()
        while waiting or (waiting := list(islice(left_over, 1))):
            if isinstance(object_id := waiting.pop(), _Commit):
                commits.append(object_id)
                continue
            if object_id in seen:
                continue
            seen.add(object_id)
            if not (found := self._read(object_id)):
                continue
            if found[0] == "tree":  # a tag may name one
                commits.append(_Commit(2**33, object_id, object_id))
                continue
            header, _, message = found[1].partition(b"\n\n")
            if found[0] == "blob":
                self._tagged.append(Blob(Place(f"{self.prefix}(a tag)", object_id), object_id, self._objects))
                continue
            stamp = re.search(rb"(?m)^(?:committer|tagger) .* (\d{1,10}) \S+$", header)
            time = int(stamp[1]) if stamp else 0
            self.messages.append((Place("", object_id, time), message))
            if found[0] == "commit":
                waiting.append(_Commit(time, object_id, header.split(None, 2)[1].decode()))
            waiting += map(bytes.decode, re.findall(rb"(?m)^(?:parent|object) ([0-9a-f]+)$", header))
        return commits

    def _read(self, object_id: str) -> tuple[str, bytes] | None:
        with suppress(LimitError):
            if found := self._objects.read(object_id):
                return found
        if not self._clone.is_shallow:
            hint = "clone again without --filter" if self._clone.is_partial else "run `git fsck`"
            self.gaps["the clone lacks some commits or folders"] = hint
        return None

    def _tips(self) -> list[str]:
        """A stash was never shared."""
        listed = self._clone.git("for-each-ref", "--format=%(objectname) %(refname)")
        if listed.status != 0:
            raise SourceError(f"git cannot list the branches of {self._clone.top}", details=listed.complaint)
        if b"broken" in listed.stderr:
            self.gaps["a branch or a tag is broken"] = "run `git fsck`"
        refs = (line.partition(" ") for line in os.fsdecode(listed.stdout).split("\n")[:-1])
        return [*(tip for tip, _, name in refs if name != "refs/stash"), *filter(None, [self.head])]

    def _left_over(self) -> Iterator[str]:
        """Commits that no ref leads to, as those of a branch that was squashed and deleted."""
        listing = (
            "cat-file",
            "--batch-all-objects",
            "--unordered",
            "--batch-check=%(objecttype) %(objectname)",
        )
        if (listed := self._clone.git(*listing)).status != 0:
            self.gaps["git cannot list the objects of the clone"] = "run `git fsck`"
        for commit in sorted(map(bytes.decode, re.findall(rb"(?m)^commit (\w+)$", listed.stdout))):
            if commit not in self._walked and (found := self._read(commit)) and not _STASH.search(found[1]):
                yield commit

    def _former_tips(self) -> list[str]:
        """What a forced push has removed from the server was there to be fetched."""
        tips: set[bytes] = set()
        for folder in self._clone.git_folders:
            for log in (folder / "logs/refs/remotes").rglob("*"):
                with suppress(OSError):
                    tips.update(*re.findall(rb"(?m)^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) ", log.read_bytes()))
        return [tip.decode() for tip in sorted(tips) if tip.strip(b"0")]

    def _find_gaps(self) -> None:
        if self._clone.is_shallow:
            self.gaps["the clone is shallow"] = "run `git fetch --unshallow`"
        if self._clone.lines("config", "--get-regexp", r"^remote\..*\.tagopt$", "no-tags"):
            self.gaps["the clone fetches no tags"] = "clone again without --no-tags"
        wanted = defaultdict(list)
        for line in self._clone.lines("config", "--get-regexp", r"^remote\..*\.fetch$"):
            setting, _, refspec = line.partition(" ")
            wanted[setting.removeprefix("remote.").removesuffix(".fetch")].append(refspec.lstrip("+"))
        for remote, refspecs in wanted.items():
            has_all = any(each.startswith(("refs/heads/*:", "refs/*:")) for each in refspecs)
            if not has_all or any(each.startswith("^") for each in refspecs):
                hint = f"run `git remote set-branches {remote} '*'`, then `git fetch --tags {remote}`"
                self.gaps[f"the clone fetches only some branches of {remote}"] = hint
