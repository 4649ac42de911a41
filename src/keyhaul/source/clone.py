"""Asks git about a user's clone. Nothing here writes, fetches, or runs a program that the clone names."""

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from keyhaul.errors import KeyhaulError, SetupError, SourceError
from keyhaul.programs.process import Environment, Finished, run
from keyhaul.source.git import NO_AMBIENT_REPOSITORY
from keyhaul.source.refs import BRANCHES, HEAD, TAGS, Refs
from keyhaul.source.url import GitUrl

ORIGIN = "origin"
_GIT_SECONDS = 60
_ENVIRONMENT: Environment = {
    **NO_AMBIENT_REPOSITORY,
    # A partial clone fetches an object that it lacks, through whatever command its settings name.
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    **{f"GIT_{kind}_PATHSPECS": None for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")},
}


class Clone:
    def __init__(self, top: Path, *, with_index: bool = True) -> None:
        self.top = top
        self.env = {**_ENVIRONMENT, "GIT_INDEX_FILE": None if with_index else str(top / ".git-no-index")}

    def command(self, *arguments: str) -> list[str]:
        """To be run in `top`, with `env`."""
        # Naming the Git folder lets this work in a checkout that another user owns.
        return ["git", "--git-dir=.git", "--work-tree=.", "-c", "core.fsmonitor=", *arguments]

    def git(self, *arguments: str, stdin: bytes = b"") -> Finished:
        return run(self.command(*arguments), seconds=_GIT_SECONDS, stdin=stdin, cwd=self.top, env=self.env)

    def lines(self, *arguments: str) -> list[str]:
        """Empty if git has no answer, or is not installed: a folder can be synced without it."""
        with suppress(SetupError):
            finished = self.git(*arguments)
            if finished.status == 0:
                return os.fsdecode(finished.stdout).split("\n")[:-1]
        return []

    def files(self, *options: str, below: str) -> list[str]:
        """The records of `git ls-files`. A failure must not pass for an empty list."""
        try:
            listed = self.git("ls-files", "-z", *options, "--", f":(literal){below or '.'}")
        except SetupError:
            if (self.top / ".git/info/sparse-checkout").exists():
                raise
            return []
        if listed.status != 0 and self.lines("rev-parse", "--git-dir"):
            raise SourceError(f"git cannot list the files of the clone {self.top}", details=listed.complaint)
        return os.fsdecode(listed.stdout).split("\0")[:-1]

    @cached_property
    def git_folders(self) -> list[Path]:
        """Its own and, for a linked work tree, the one that it shares. No program is run."""
        folders = [self.top / ".git"]
        with suppress(OSError, ValueError):
            if folders[0].is_file():
                folders = [self.top / os.fsdecode(folders[0].read_bytes()).removeprefix("gitdir:").strip()]
            if (common := folders[0] / "commondir").is_file():
                folders.append(folders[0] / os.fsdecode(common.read_bytes()).strip())
        return folders

    @cached_property
    def addresses(self) -> list[tuple[str, GitUrl]]:
        """The URLs of its remotes, each with the name of its setting."""
        try:
            found = self.git("config", "--null", "--get-regexp", r"^remote\..*\.(push)?url$")
        except KeyhaulError:
            return []
        addresses = []
        for record in os.fsdecode(found.stdout).split("\0")[:-1]:
            setting, _, address = record.partition("\n")
            with suppress(KeyhaulError):
                addresses.append((setting, GitUrl(address.strip(), base=self.top)))
        return addresses

    def url(self, remote: str = ORIGIN) -> GitUrl | None:
        return dict(self.addresses).get(f"remote.{remote}.url")

    def remote_for(self, url: GitUrl) -> str | None:
        """The name of the remote that is this repository. `origin` comes first."""
        settings = [setting for setting, own in self.addresses if own.comparable == url.comparable]
        remotes = [each.removeprefix("remote.").rpartition(".")[0] for each in settings]
        return ORIGIN if ORIGIN in remotes else next(iter(remotes), None)

    @cached_property
    def branch(self) -> str | None:
        """The full name of the branch that is checked out."""
        return next(iter(self.lines("symbolic-ref", "--quiet", HEAD)), None)

    def commit(self, name: str) -> str | None:
        found = self.lines("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return found[0] if found else None

    def contains(self, tip: str, commit: str) -> bool:
        """False also if it lacks either, or the history between them."""
        return self.git("merge-base", "--is-ancestor", "--end-of-options", commit, tip).status == 0

    @cached_property
    def is_shallow(self) -> bool:
        return self.lines("rev-parse", "--is-shallow-repository") == ["true"]

    @cached_property
    def is_partial(self) -> bool:
        """It was made with --filter, and may lack the files of any commit."""
        return bool(
            self.lines("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$")
        )

    @cached_property
    def may_lack_refs(self) -> bool:
        """It has fetched, but not as a plain `git clone` does."""
        if self.is_shallow or self.lines("config", f"remote.{ORIGIN}.tagOpt") == ["--no-tags"]:
            return True
        return bool(self.fetched_branches) and self.known_refs.default is None

    @cached_property
    def fetched_branches(self) -> dict[str, str]:
        """The tips of `origin`'s branches by full name. A CI system may have them only in FETCH_HEAD."""
        tips, url = {}, self.url()
        for path in self.lines("rev-parse", "--git-path", "FETCH_HEAD") if url else ():
            with suppress(OSError, KeyhaulError):
                text = os.fsdecode((self.top / path).read_bytes()) if (self.top / path).is_file() else ""
                for commit, name, address in re.findall(r"(?m)^(\w+)\t.*\tbranch '(.+)' of (.+)$", text):
                    if url and GitUrl(address, base=self.top).comparable == url.comparable:
                        tips[BRANCHES + name] = commit
        return tips | {name: tip for name, tip in self.refs(ORIGIN).ids.items() if name.startswith(BRANCHES)}

    @cached_property
    def fetched_base(self) -> str | None:
        """HEAD, less the commits that were made here."""
        fetched = ("--not", f"--remotes={ORIGIN}", "--tags", "FETCH_HEAD")
        own = self.lines("rev-list", "--ignore-missing", "--first-parent", HEAD, *fetched, "--")
        if not own:
            return self.commit(HEAD)
        return self.commit(f"{own[-1]}^") or (own[-1] if self.is_shallow else None)

    @cached_property
    def checked_out(self) -> str | None:
        """The branch, or for a detached HEAD the one branch of `origin` that it was taken from."""
        if self.branch or not self.fetched_branches:
            return self.branch
        names = [name for name, tip in self.fetched_branches.items() if tip == self.fetched_base]
        return names[0] if len(names) == 1 else None

    def was_pushed(self, branch: str) -> bool:
        merge = f"branch.{branch.removeprefix(BRANCHES)}.merge"
        return branch in self.fetched_branches or self.lines("config", merge) == [branch]

    def refs(self, remote: str | None = None) -> Refs:
        """Its tags with its own branches, or with those of a remote as they were last fetched."""
        prefix = f"refs/remotes/{remote}/" if remote else BRANCHES
        ids, default = {}, None
        for name, object_id, target in self._refs:
            if name == prefix + HEAD and target.startswith(prefix):
                default = BRANCHES + target.removeprefix(prefix)
            elif name.startswith(prefix):
                ids[BRANCHES + name.removeprefix(prefix)] = object_id
            elif name.startswith(TAGS):
                ids[name] = object_id
        return Refs(ids, default)

    @cached_property
    def known_refs(self) -> Refs:
        """Its own and those of `origin`."""
        fetched = self.refs(ORIGIN)
        return Refs({**self.refs().ids, **fetched.ids}, fetched.default)

    @cached_property
    def _refs(self) -> list[list[str]]:
        listed = self.lines("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        return [line.split(" ") for line in listed]
