"""Decides what the SOURCE argument means."""

import os
import re
from pathlib import Path

from keyhaul.errors import SourceError
from keyhaul.programs.process import run
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import NO_AMBIENT_REPOSITORY, clone_around
from keyhaul.source.login import Login
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.subfolder import SubfolderSnapshot
from keyhaul.source.url import GitUrl, looks_like_url

GIT_SECONDS = 120.0


def open_source(
    source: str,
    ref: str | None = None,
    *,
    git_seconds: float = GIT_SECONDS,
    login: Login | None = None,
    previous: Snapshot | None = None,
) -> Snapshot:
    """A folder is read as it is on disk, unless `ref` asks for one of its commits or it is bare."""
    folder, known = Path(source), previous if isinstance(previous, CommitSnapshot) else None
    if _is_url(source):
        return CommitSnapshot(GitUrl(source), ref, login=login, seconds=git_seconds, previous=known)
    if not folder.is_dir():
        raise SourceError(
            "this is a file, not a folder" if folder.exists() else "there is no such folder",
            file=source,
            hint="SOURCE is a folder or a Git URL; choose a part of it with --path",
        )
    on_disk = FolderSnapshot(folder)
    is_bare = _is_bare(folder)
    if ref is None and not is_bare:
        return on_disk
    if on_disk.origin.prefix and not is_bare:
        raise SourceError(
            "--ref needs the root of the repository as SOURCE",
            file=source,
            hint=f"choose this folder with --path {on_disk.origin.prefix}",
        )
    upstream = None if is_bare else on_disk.upstream
    aliases = frozenset() if is_bare else on_disk.origin.aliases
    return CommitSnapshot(
        GitUrl(str(on_disk.root)),
        ref,
        seconds=git_seconds,
        previous=known,
        upstream=upstream,
        aliases=aliases,
    )


def open_base(source: str, ref: str, *, git_seconds: float = GIT_SECONDS) -> Snapshot:
    """Another commit of SOURCE's repository, with the same folder as its root."""
    if _is_url(source):
        name, steps = re.split(r"(?=[~^]|\Z)", ref, maxsplit=1)
        tip = CommitSnapshot(GitUrl(source), name, seconds=git_seconds)
        if not steps:
            return tip
        found = tip.mirror.git(*_verify(f"{tip.origin.revision}{steps}"))
        if found.status != 0:
            raise SourceError(f"{ref!r} names no commit in {tip.origin.location}")
        return open_source(source, found.stdout.decode().strip(), git_seconds=git_seconds)
    root = Path(source).resolve()
    top = clone_around(root)
    if _is_bare(root):
        top, git_folder = root, root
    elif top and root.is_dir():
        git_folder = top / ".git"
    else:
        cause = "this folder is not in a Git repository" if root.is_dir() else "there is no such folder"
        raise SourceError(cause, file=source, hint="--base needs a clone or a Git URL as SOURCE")
    found = run(
        ["git", f"--git-dir={git_folder}", *_verify(ref)], seconds=git_seconds, env=NO_AMBIENT_REPOSITORY
    )
    if found.status != 0 or not re.fullmatch(r"[0-9a-f]+", commit := os.fsdecode(found.stdout).strip()):
        raise SourceError(
            f"{ref!r} names no commit in this clone",
            file=source,
            hint="check --base, or fetch the commit first: a CI checkout often has only one",
        )
    whole = open_source(str(top), commit, git_seconds=git_seconds)
    return whole if top == root else SubfolderSnapshot(whole, root.relative_to(top).as_posix())


def _verify(ref: str) -> tuple[str, ...]:
    return "rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}"


def _is_url(source: str) -> bool:
    return looks_like_url(source) and ("://" in source or not Path(source).is_dir())


def _is_bare(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()
