"""An earlier revision of the synced source, held to the signatures that the newest is."""

from collections.abc import Callable
from dataclasses import replace

from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.locks import LockError
from keyhaul.build.sources.synced import SyncedRepository
from keyhaul.errors import SourceError
from keyhaul.once import Once
from keyhaul.printable import short_revision
from keyhaul.source.refs import is_full_commit
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.subfolder import SubfolderSnapshot


def earlier_snapshot(
    context: Context, ref: str, admit: Callable[[Snapshot, RenderSettings], None]
) -> Snapshot:
    today = context.synced.snapshot
    try:
        if today.origin.location.startswith("oci://"):
            snapshot = context.synced.opener.memo.get(("earlier", ref), lambda: _artifact(context, ref))
        elif today.repository and (today.origin.revision or today.repository.clone):
            snapshot = SyncedRepository(context, today.repository).at_ref(ref)
            if today.origin.prefix:
                snapshot = SubfolderSnapshot(snapshot, today.origin.prefix)
            snapshot.repository = replace(today.repository)
        else:
            raise LockError("a folder that is in no Git repository has no earlier revision")
    except SourceError as error:
        if type(error) is not SourceError:
            raise
        raise LockError(
            f"the revision {short_revision(ref) if is_full_commit(ref) else ref} cannot be had",
            details=[error.message, *error.details],
            hint="push it again if a force push removed it, choose another with --to, or `keyhaul resume`",
        ) from None
    admit(snapshot, context.settings)
    return snapshot


def _artifact(context: Context, ref: str) -> Snapshot:
    from keyhaul.source.chart_cache import Layer
    from keyhaul.source.pulled import PulledSnapshot

    today, seconds = context.synced.snapshot, context.settings.fetch_seconds
    assert isinstance(today, PulledSnapshot)
    digest, tag = (ref, "") if ref.startswith("sha256:") else ("", ref)
    remote = replace(today.remote, digest=digest, tag=tag, versions="")
    layer = remote.fetch(seconds, Once(), None)
    assert isinstance(layer, Layer)
    return PulledSnapshot(layer, remote, seconds)
