"""Opens a folder, a clone or a Git URL."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from keyhaul import activity
from keyhaul.errors import SourceError, UnavailableError
from keyhaul.programs.process import run
from keyhaul.source.clone import Clone
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import NO_AMBIENT_REPOSITORY, Mirror, clone_around
from keyhaul.source.login import Login
from keyhaul.source.refs import BRANCHES, COMMIT, HEAD, TAGS, Refs, is_short_name
from keyhaul.source.repository import Repository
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
    means_branch: bool = False,
    offline: bool = False,
    needs_history: bool = False,
) -> Snapshot:
    """A folder is read as it is on disk, unless `ref` asks for one of its commits or it is bare.

    With `means_branch`, a branch of that name wins over a tag. `offline` and `needs_history` matter only
    for a partial clone.
    """
    activity.declare_public(str(GitUrl(source)) if _is_url(source) else str(Path(source).resolve()))
    folder, known = Path(source), previous if isinstance(previous, CommitSnapshot) else None
    if means_branch and ref and is_short_name(ref):
        listed = Mirror(GitUrl(source, base=Path()), seconds=git_seconds, login=login).refs(ref)
        if BRANCHES + ref in listed.ids:
            ref = BRANCHES + ref
    else:
        listed = None
    if _is_url(source):
        return _open_commit(GitUrl(source), ref, git_seconds, login, known, listed)
    if not folder.is_dir():
        raise SourceError(
            "this is a file, not a folder" if folder.exists() else "there is no such folder",
            file=source,
            hint="SOURCE is a folder or a Git URL; choose a part of it with --path",
        )
    if _is_bare(folder):
        return _open_commit(GitUrl(str(folder.resolve())), ref, git_seconds, None, known)
    on_disk = FolderSnapshot(folder)
    clone = on_disk.clone
    if ref is None:
        return on_disk
    if on_disk.origin.prefix:
        raise SourceError(
            "--ref needs the root of the repository as SOURCE",
            file=source,
            hint=f"choose this folder with --path {on_disk.origin.prefix}",
        )
    if clone and clone.is_partial:
        name = clone.refs().full_name(ref) or ref
        commit = _open_partial(clone, name, git_seconds, known, offline=offline, needs_history=needs_history)
    else:
        commit = CommitSnapshot(
            GitUrl(str(on_disk.root)), ref, seconds=git_seconds, previous=known, upstream=on_disk.upstream
        )
        name = commit.mirror.full_name(ref)
    is_head = ref == HEAD or (
        COMMIT.fullmatch(name) and clone and clone.commit(HEAD) == commit.origin.revision
    )
    commit.repository = Repository(
        on_disk.upstream,
        clone,
        _branch_or_tag(name, clone),
        likely_branches=on_disk.checked_out if is_head else (),
        is_checkout=bool(is_head),
    )
    return commit


def _open_partial(
    clone: Clone,
    name: str,
    seconds: float,
    previous: CommitSnapshot | None,
    *,
    offline: bool,
    needs_history: bool,
) -> CommitSnapshot:
    """A partial clone cannot hand out its history, and has the files of only some commits."""
    own, origin = GitUrl(str(clone.top)), clone.url()
    if (commit := clone.commit(name)) is None:
        raise SourceError(f"{name!r} names no commit in this clone", hint="check --ref, or fetch it first")
    read = partial(CommitSnapshot, ref=commit, seconds=seconds, previous=previous, upstream=origin or own)
    with suppress(SourceError, UnavailableError):
        return read(own, tips_only=not needs_history)
    details, why = [], "--offline forbids a fetch" if origin else "it has no origin"
    if origin and not offline:
        try:
            return read(origin)
        except (SourceError, UnavailableError) as error:
            details, why = [error.message, *error.details], "origin did not supply them"
    raise SourceError(
        f"this partial clone lacks files of {name}{' or its history' if needs_history else ''}, and {why}",
        details=details,
        hint="fetch them with `git fetch --refetch --no-filter`, or clone without --filter",
    )


def _open_commit(
    url: GitUrl,
    ref: str | None,
    seconds: float,
    login: Login | None = None,
    previous: CommitSnapshot | None = None,
    listed: Refs | None = None,
) -> CommitSnapshot:
    commit = CommitSnapshot(url, ref, login=login, seconds=seconds, previous=previous, listed=listed)
    name = commit.mirror.full_name(ref or HEAD)
    commit.repository = Repository(url, ref=HEAD if name == HEAD else _branch_or_tag(name), login=login)
    if commit.mirror.listed:
        commit.repository.listings[str(url)] = commit.mirror.listed
    return commit


def _branch_or_tag(name: str, clone: Clone | None = None) -> str | None:
    """The full name that the server has for it. None for a commit, a pull request's ref and the like."""
    if name.startswith((BRANCHES, TAGS)):
        return name
    if name.startswith(("heads/", "tags/")):
        return f"refs/{name}"
    remote, _, branch = name.removeprefix("refs/").removeprefix("remotes/").partition("/")
    if clone and BRANCHES + branch in clone.refs(remote).ids:
        return BRANCHES + branch
    return None


def open_pair(
    source: str, ref: str | None, base: str, *, git_seconds: float, offline: bool = False
) -> tuple[Snapshot, Snapshot]:
    """The base and the head of a comparison.

    Both stand for one branch. Otherwise a unit that names the base's branch would read the same files on
    both sides, and show no change.
    """
    head = open_source(source, ref, git_seconds=git_seconds, offline=offline)
    earlier = open_base(source, base, git_seconds=git_seconds, offline=offline)
    repository = earlier.repository = head.repository
    assert repository
    name, _ = _name_and_steps(base)
    base_branch = _branch_or_tag(name, repository.clone) or BRANCHES + name
    if name != HEAD and base_branch != repository.ref:
        own = (repository.ref,) if repository.ref else repository.likely_branches
        repository.ref, repository.likely_branches = None, (base_branch, *own)
    return earlier, head


def _name_and_steps(ref: str) -> list[str]:
    return re.split(r"(?=[~^]|\Z)", ref, maxsplit=1)


def open_base(source: str, ref: str, *, git_seconds: float = GIT_SECONDS, offline: bool = False) -> Snapshot:
    """Another commit of SOURCE's repository, with the same folder as its root."""
    name, steps = _name_and_steps(ref)
    if _is_url(source):
        tip = _open_commit(GitUrl(source, base=Path()), name, git_seconds)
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
    if is_short_name(name):
        refs = Mirror(GitUrl(str(top)), seconds=git_seconds).refs() if _is_bare(top) else Clone(top).refs()
        refs.full_name(name)  # refuses a name with two meanings
    found = run(
        ["git", f"--git-dir={git_folder}", *_verify(ref)], seconds=git_seconds, env=NO_AMBIENT_REPOSITORY
    )
    if found.status != 0 or not re.fullmatch(r"[0-9a-f]+", commit := os.fsdecode(found.stdout).strip()):
        raise SourceError(
            f"{ref!r} names no commit in this clone",
            file=source,
            hint="check --base, or fetch the commit first: a CI checkout often has only one",
        )
    whole = open_source(str(top), commit, git_seconds=git_seconds, offline=offline)
    return whole if top == root else SubfolderSnapshot(whole, root.relative_to(top).as_posix())


def _verify(ref: str) -> tuple[str, ...]:
    return "rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}"


def _is_url(source: str) -> bool:
    return looks_like_url(source) and ("://" in source or not Path(source).is_dir())


def _is_bare(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()
