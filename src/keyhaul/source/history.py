"""Remembers the commit that was synced, and tells whether a clone is behind it."""

import re
from contextlib import suppress

from msgspec import Struct

from keyhaul.errors import SourceError, UnavailableError
from keyhaul.source.clone import ORIGIN, Clone
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.refs import BRANCHES, COMMIT, HEAD, USUAL_DEFAULTS, is_full_commit
from keyhaul.source.snapshot import Snapshot

_ANCESTORS = 100
_ABBREVIATED = 12


class SyncedCommit(Struct, rename="camel", kw_only=True, frozen=True):
    """It is stored in the inventory."""

    id: str
    branch: str = ""
    """The full name of the branch that it was on, if that is known."""
    is_pushed: bool = True
    time: int = 0
    ancestors: tuple[str, ...] = ()
    """The nearest, abbreviated. They prove a clone to be behind where its server cannot be asked."""


def synced_commit(snapshot: Snapshot) -> SyncedCommit | None:
    """For a work tree, the commit that is checked out."""
    repository, commit = snapshot.repository, snapshot.origin.revision
    if repository is None:
        return None
    clone, branch = repository.clone, repository.ref or ""
    store: Clone | Mirror
    if isinstance(snapshot, CommitSnapshot):
        store = clone if clone and clone.is_partial else snapshot.mirror
        if clone and repository.is_checkout:
            branch = clone.checked_out or ""
    elif clone:
        store, commit, branch = clone, clone.commit(HEAD), clone.checked_out or ""
    else:
        return None
    if commit is None:
        return None
    listed = store.git("rev-list", "--timestamp", f"--max-count={_ANCESTORS + 1}", commit, "--")
    found = re.findall(r"(\d+) (\w+)", listed.stdout.decode())
    return SyncedCommit(
        id=commit,
        branch=branch if branch.startswith(BRANCHES) else "",
        is_pushed=clone is None or _is_pushed(clone, commit),
        time=int(found[0][0]) if found else 0,
        ancestors=tuple(ancestor[:_ABBREVIATED] for _, ancestor in found[1:]),
    )


def _is_pushed(clone: Clone, commit: str) -> bool:
    fetched = f"refs/remotes/{ORIGIN}/"
    if clone.lines("for-each-ref", "--count=1", f"--contains={commit}", fetched):
        return True
    # A CI system fetches one commit, and may keep no ref for it.
    return clone.branch is None and clone.is_shallow


def is_behind(folder: FolderSnapshot, last: SyncedCommit, *, seconds: float, offline: bool) -> bool:
    """Only with proof. A history that was rewritten on purpose is not behind."""
    clone = folder.clone
    head = clone.commit(HEAD) if clone and is_full_commit(last.id) else None
    if clone is None or head is None or contains(clone, head, last.id):
        return False
    if _is_abandoned(clone, last):
        return False
    is_ancestor = head[:_ABBREVIATED] in last.ancestors or contains(clone, last.id, head)
    # Such a clone is behind even if it has commits of its own. One that amended the commit has had it.
    own = clone.branch
    is_same_branch = own is not None and own == (last.branch or clone.known_refs.default)
    never_pulled = is_same_branch and not clone.is_shallow and not _once_had(clone, own or "", last.id)
    if not (is_ancestor or never_pulled or _may_be_distant_ancestor(clone, head, last)):
        return False
    branch = last.branch or own or HEAD
    fetched = f"refs/remotes/{ORIGIN}/{branch.removeprefix(BRANCHES)}"
    was_pushed = last.is_pushed or _once_had(clone, fetched, last.id)
    url = clone.url()
    if url and (url.scheme == "file" or not offline):
        with suppress(SourceError, UnavailableError):
            mirror = Mirror(url, seconds=seconds)
            if _server_has(mirror, last, own, head):
                return is_ancestor or never_pulled or contains(mirror, last.id, head)
            return is_ancestor and not was_pushed
    if contains(clone, fetched, last.id):
        return is_ancestor or never_pulled
    is_dropped = clone.commit(fetched) is not None and _once_had(clone, fetched, last.id)
    return is_ancestor and not is_dropped


def _is_abandoned(clone: Clone, last: SyncedCommit) -> bool:
    """It was tried from a branch of this clone, which was then deleted without being pushed."""
    if last.is_pushed or not last.branch or last.branch in clone.known_refs.ids or not clone.commit(last.id):
        return False
    return not clone.lines("for-each-ref", "--count=1", f"--contains={last.id}")


def branch_ahead(
    folder: FolderSnapshot, last: SyncedCommit, tracked: str, *, seconds: float, offline: bool
) -> str | None:
    """The tracked branch, if the last sync had commits of it that the checkout of another branch lacks.

    `tracked` is a full name, or HEAD for the default branch.
    """
    clone = folder.clone
    head = clone.commit(HEAD) if clone and is_full_commit(last.id) else None
    if clone is None or head is None or contains(clone, head, last.id):
        return None
    known, url = clone.known_refs, clone.url()
    own = clone.checked_out if clone.branch or clone.fetched_base == head else None
    if own and own == last.branch:
        return None  # it may have been rewritten on purpose, which `is_behind` judges
    if url and (url.scheme == "file" or not offline):
        with suppress(SourceError, UnavailableError):
            mirror = Mirror(url, seconds=seconds)
            refs = mirror.refs()
            name = refs.default if tracked == HEAD else tracked
            if name and name in refs.ids:
                if refs.ids[name] == head or (own == name and not last.branch):
                    return None
                tip = mirror.fetch(name)
                shared = _shared(mirror, tip, last)
                return name if shared and _lacks(clone, head, shared, last, mirror) else None
    usual = next((each for each in USUAL_DEFAULTS if each in known.ids), None)
    name = (known.default or usual) if tracked == HEAD else tracked
    if name is None or name not in known.ids or (own == name and not last.branch):
        return None
    shared = _shared(clone, known.ids[name], last)
    return name if shared and _lacks(clone, head, shared, last, None) else None


def _shared(store: Clone | Mirror, tip: str, last: SyncedCommit) -> str | None:
    """The newest commit of a branch that the last sync had. The store may lack the last one itself."""
    found = store.git("merge-base", "--end-of-options", tip, last.id)
    if found.status == 0:
        return found.stdout.decode().strip()
    ancestors = [each for each in last.ancestors if COMMIT.fullmatch(each)]
    held = store.git("rev-list", "--ignore-missing", "--no-walk", *ancestors, "--").stdout.decode().split()
    return store.git("merge-base", "--end-of-options", tip, *held).stdout.decode().strip() if held else None


def _lacks(clone: Clone, head: str, commit: str, last: SyncedCommit, mirror: Mirror | None) -> bool:
    """Only with proof, and not if the branch had the commit and was rewritten."""
    if contains(clone, head, commit) or _once_had(clone, clone.branch or "", commit):
        return False
    if not clone.is_shallow:
        return True
    # The commit may lie beyond where the history is cut off.
    edges = clone.lines("rev-list", "--max-parents=0", head, "--")
    if mirror:
        return not any(contains(mirror, mirror.fetch(edge), commit) for edge in edges)
    return commit == last.id and all(edge[:_ABBREVIATED] in last.ancestors for edge in edges)


def _server_has(mirror: Mirror, last: SyncedCommit, own_branch: str | None, head: str) -> bool:
    """Whether no force-push has taken the commit away. It may live on in some other branch all the same."""
    refs = mirror.refs()
    names = {own_branch, last.branch if last.branch in refs.ids else refs.default}
    tips = {name: refs.ids[name] for name in names if name and name in refs.ids}
    return any(tip != head and contains(mirror, mirror.fetch(name), last.id) for name, tip in tips.items())


def _may_be_distant_ancestor(clone: Clone, head: str, last: SyncedCommit) -> bool:
    """The dates spare a CI system's fresh checkout the question to its server."""
    if clone.commit(last.id) and not clone.is_shallow:
        return False
    dated = clone.lines("rev-list", "--timestamp", "--max-count=1", head, "--")
    return not last.time or not dated or int(dated[0].split()[0]) <= last.time


def contains(store: Clone | Mirror, tip: str, commit: str) -> bool:
    return store.git("merge-base", "--is-ancestor", "--end-of-options", commit, tip).status == 0


def _once_had(clone: Clone, ref: str, commit: str) -> bool:
    """By the ref's log."""
    if not ref.startswith("refs/") or not clone.commit(commit):
        return False
    earlier = clone.lines("rev-list", "--walk-reflogs", ref, "--")
    # The log does not show where a ref stood before its first entry.
    if first := clone.commit(f"{ref}@{{{len(earlier)}}}"):
        earlier.append(first)
    excluded = "".join(f"^{each}\n" for each in earlier)
    beyond = clone.git("rev-list", "--max-count=1", "--stdin", stdin=f"{commit}\n{excluded}".encode())
    return beyond.status == 0 and not beyond.stdout
