"""The commit that a snapshot's files are those of. Only a commit has a signature."""

from weakref import WeakKeyDictionary

from keyhaul.errors import KeyhaulError
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.open_git import open_base
from keyhaul.source.refs import HEAD
from keyhaul.source.signatures.commits import UnverifiableError
from keyhaul.source.snapshot import Kind, Snapshot, join

_HINT = "give a Git URL, or commit the files and add --ref HEAD"
_compared: WeakKeyDictionary[FolderSnapshot, CommitSnapshot] = WeakKeyDictionary()


def commit_of(snapshot: Snapshot, seconds: float, *, offline: bool, is_binding: bool) -> CommitSnapshot:
    """A folder counts as its HEAD if it has just those files, apart from some that Git ignores.

    If that `is_binding`, the folder refuses to give the ignored ones.
    """
    held = snapshot.holder("")[0]
    if isinstance(held, CommitSnapshot):
        return held
    if held.origin.location.startswith("oci://"):
        raise UnverifiableError(
            "an OCI artifact has no signed commit",
            hint="leave out --git-verify-signatures, and set spec.verify on the artifact's OCIRepository",
        )
    if not isinstance(held, FolderSnapshot) or not held.clone or not held.clone.commit(HEAD):
        raise UnverifiableError("a folder that is no Git checkout has no signature", hint=_HINT)
    if held not in _compared:
        _compared[held] = _head_of(held, seconds, offline)
    if is_binding and (path := held.withhold_ignored()):
        raise UnverifiableError(f"{path} is used and Git ignores it, so no signature covers it", hint=_HINT)
    return _compared[held]


def _head_of(folder: FolderSnapshot, seconds: float, offline: bool) -> CommitSnapshot:
    """`git status` would not do: it trusts the index, and runs the clone's filters."""
    try:
        head = open_base(str(folder.root), HEAD, git_seconds=seconds, offline=offline)
        path = _first_difference(folder, head)
    except KeyhaulError as error:
        raise UnverifiableError(
            "the folder cannot be compared with its commit", details=[str(error)], hint=_HINT
        ) from None
    if path is not None:
        raise UnverifiableError(f"{path} differs from the commit, so no signature covers it", hint=_HINT)
    commit = head.holder("")[0]
    assert isinstance(commit, CommitSnapshot)
    return commit


def _first_difference(folder: FolderSnapshot, commit: Snapshot) -> str | None:
    waiting = [""]
    while waiting:
        parent = waiting.pop()
        own = folder.listing(parent)
        committed = commit.listing(parent) if commit.kind(parent) is Kind.FOLDER else {}
        for name in sorted({*own, *committed}):
            path, kind = join(parent, name), own.get(name)
            if name not in committed and folder.is_ignored(path):
                continue
            if kind is Kind.FOLDER and committed.get(name, kind) is kind:  # Git has no empty folders
                waiting.append(path)
            elif kind is not committed.get(name) or folder.content(path) != commit.content(path):
                return path
    return None
