"""Decides what the SOURCE argument means."""

from pathlib import Path

from keyhaul.errors import SourceError
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.login import Login
from keyhaul.source.snapshot import Snapshot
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
    if looks_like_url(source) and ("://" in source or not folder.is_dir()):
        return CommitSnapshot(GitUrl(source), ref, login=login, seconds=git_seconds, previous=known)
    if not folder.is_dir():
        raise SourceError(
            "this is a file, not a folder" if folder.exists() else "there is no such folder",
            file=source,
            hint="SOURCE is a folder or a Git URL; choose a part of it with --path",
        )
    on_disk = FolderSnapshot(folder)
    is_bare = (folder / "HEAD").is_file() and (folder / "objects").is_dir()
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
