"""Decides what the SOURCE argument means."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from keyhaul import activity
from keyhaul.source import open_git
from keyhaul.source.login import Login
from keyhaul.source.open_git import GIT_SECONDS
from keyhaul.source.snapshot import Snapshot

if TYPE_CHECKING:
    from keyhaul.source.charts import Server

Lend = Callable[["Server"], "Server"] | None
"""Gives a registry a login, if it has no other."""

__all__ = ["GIT_SECONDS", "is_artifact", "open_base", "open_pair", "open_source"]


def is_artifact(source: str) -> bool:
    return source.startswith("oci://")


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
    credentials: Path | None = None,
    lend: Lend = None,
) -> Snapshot:
    """`credentials` is a mounted Secret for a registry. `open_git` explains the other options."""
    if is_artifact(source):
        from keyhaul.source.pulled import address_of, pull

        activity.declare_public(address_of(source)[0])
        return pull(source, ref, git_seconds, credentials, previous, lend)
    return open_git.open_source(
        source,
        ref,
        git_seconds=git_seconds,
        login=login,
        previous=previous,
        means_branch=means_branch,
        offline=offline,
        needs_history=needs_history,
    )


def open_pair(
    source: str, ref: str | None, base: str, *, git_seconds: float, offline: bool = False, lend: Lend = None
) -> tuple[Snapshot, Snapshot]:
    """The base and the head of a comparison."""
    if is_artifact(source):
        head = open_source(source, ref, git_seconds=git_seconds, lend=lend)
        return open_base(source, base, git_seconds=git_seconds, lend=lend), head
    return open_git.open_pair(source, ref, base, git_seconds=git_seconds, offline=offline)


def open_base(
    source: str, ref: str, *, git_seconds: float = GIT_SECONDS, offline: bool = False, lend: Lend = None
) -> Snapshot:
    """Another revision of SOURCE."""
    if is_artifact(source):
        from keyhaul.source.pulled import address_of

        return open_source(address_of(source)[0], ref, git_seconds=git_seconds, lend=lend)
    return open_git.open_base(source, ref, git_seconds=git_seconds, offline=offline)
