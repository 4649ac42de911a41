"""Refuses a Git source that lacks the signature which the repository demands."""

from typing import Any

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.revision import WantedRevision
from keyhaul.source.signatures.checkout import commit_of
from keyhaul.source.signatures.commits import SignatureError, UnverifiableError
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.signatures.requirement import Requirement, Signed

__all__ = ["Signed", "TrustedKeys", "cannot_verify", "require_signed", "vet_stand_in"]


def require_signed(
    context: Context, place: Place, keys: TrustedKeys, signed: Signed, revision: WantedRevision, by: str
) -> None:
    """Raises unless the revision behind `place` is signed. `by` names the object that demands it.

    `place` is in one Git source, as `root_at_hand` or `fetched_root` gave it for `revision`. A folder counts
    as its HEAD while it is clean. Only a sync refuses a folder, and a preview gets a warning in the context.
    The agent asks again in each render, and keeps the build if the answer is the same.
    """
    source, requirement = context.source_of(place.files), Requirement(keys, signed, revision)
    try:
        context.ask(_check, source, requirement)
    except SignatureError as error:
        error.message = f"{by} requires a signature: {error.message}"
        is_excused = isinstance(error, UnverifiableError) or context.ask(_is_folder, source)
        if context.settings.for_sync or not is_excused:
            raise
        context.warnings.append(error)


def cannot_verify(context: Context, by: str, reason: str, hint: str | None = None) -> None:
    """For keys that are not at hand. A sync stops there, and a preview goes on with a warning."""
    error = UnverifiableError(f"{by} requires a signature, which was not verified: {reason}", hint=hint)
    if context.settings.for_sync:
        raise error
    context.warnings.append(error)


def vet_stand_in(context: Context, place: Place) -> None:
    """A folder in place of the synced repository is no way around the operator's requirement."""
    if context.settings.for_sync and place.files is not context.synced:
        context.ask(_vet, context.source_of(place.files))


def _vet(context: Context, source: Any) -> None:
    settings, repository = context.settings, context.synced.snapshot.repository
    if repository and repository.verify:
        snapshot = context.snapshot_of(source)
        commit = commit_of(snapshot, settings.fetch_seconds, offline=settings.offline, is_binding=True)
        repository.verify(commit.mirror, commit.version)


def _is_folder(context: Context, source: Any) -> bool:
    return isinstance(context.snapshot_of(source), FolderSnapshot)


def _check(context: Context, source: Any, requirement: Requirement) -> None:
    settings, snapshot = context.settings, context.snapshot_of(source)
    commit = commit_of(
        snapshot, settings.fetch_seconds, offline=settings.offline, is_binding=settings.for_sync
    )
    requirement.enforce(commit, context.synced.opener.memo)
