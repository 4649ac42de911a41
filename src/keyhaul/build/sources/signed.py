"""Refuses a Git source that lacks the signature which the repository demands."""

import time
from typing import Any

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.errors import KeyhaulError
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.revision import WantedRevision
from keyhaul.source.signatures.checkout import commit_of
from keyhaul.source.signatures.commits import SignatureError, UnverifiableError
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.signatures.requirement import RECHECK_SECONDS, Requirement, Signed
from keyhaul.source.snapshot import Snapshot

__all__ = ["Signed", "TrustedKeys", "cannot_verify", "require_signed"]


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


def _snapshot(context: Context, source: Any) -> Snapshot:
    snapshot: Snapshot = source if isinstance(source, Snapshot) else context.ask(source[0], *source[1])
    return snapshot


def _is_folder(context: Context, source: Any) -> bool:
    return isinstance(_snapshot(context, source), FolderSnapshot)


def _check(context: Context, source: Any, requirement: Requirement) -> None:
    settings, snapshot = context.settings, _snapshot(context, source)
    commit = commit_of(
        snapshot, settings.fetch_seconds, offline=settings.offline, is_binding=settings.for_sync
    )
    try:
        tag = requirement.tag_of(commit)
    except SignatureError:
        raise
    except KeyhaulError as error:
        if not isinstance(snapshot, FolderSnapshot):
            raise
        raise UnverifiableError(error.message, hint="fetch the clone's tags") from None
    key = "signed", commit.version, tag, requirement, time.monotonic() // RECHECK_SECONDS
    context.synced.opener.memo.get(key, lambda: requirement.check(commit, tag))
