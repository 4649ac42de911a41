"""Carries out a Plan's removals."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from keyhaul.errors import KeyhaulError, PruneHeldError
from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.pool import for_each
from keyhaul.sync.prune_rules import Fate, Removal
from keyhaul.sync.releases.reconcile import HELM_AT_ONCE
from keyhaul.sync.releases.uninstall import uninstall_entry
from keyhaul.sync.report import Action
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.stages import Stage, stage_of

_NAMED_AT_MOST = 10


async def prune(
    client: Client,
    discovery: Discovery,
    removals: Sequence[Removal],
    releases: Sequence[Release],
    ledger: Ledger,
    settings: SyncSettings,
) -> None:
    doomed: dict[Stage, list[Removal]] = defaultdict(list)
    held: dict[tuple[Fate, str | None], list[Removal]] = defaultdict(list)
    slots = asyncio.Semaphore(HELM_AT_ONCE)
    for removal in removals:
        if _leave_in_place(removal, ledger, settings):
            continue
        if removal.fate is Fate.DELETE:
            doomed[stage_of(removal.entry.id)].append(removal)
        else:
            ledger.note(removal.entry, Action.HELD, removal.reason)
            held[removal.fate, removal.reason].append(removal)

    async def delete(removal: Removal) -> None:
        entry = removal.entry
        try:
            if entry.release is None:
                resource = discovery.versions(*entry.id.type)[0]
                await client.delete(
                    resource, entry.namespace, entry.name, removal.uid, dry_run=settings.dry_run
                )
            elif not settings.dry_run:
                async with slots:
                    await uninstall_entry(client, discovery, entry, entry.release, removal.uid, releases)
        except KeyhaulError as error:
            ledger.note(entry, Action.FAILED, "it could not be deleted")
            ledger.error(error.at(None, subject=str(entry.declared_id)))
        else:
            ledger.forget(entry.id)
            ledger.note(entry, Action.PRUNED)

    for stage in reversed(Stage):
        await for_each("pruning", doomed[stage], delete)
    for group in held.values():
        ledger.error(_held_error(group))


def _leave_in_place(removal: Removal, ledger: Ledger, settings: SyncSettings) -> bool:
    """Records the removals for which no deletion is in question on this pass."""
    entry = removal.entry
    if removal.fate is Fate.GONE:
        ledger.forget(entry.id)
    elif removal.fate is Fate.RELEASE:
        ledger.forget(entry.id)
        ledger.note(entry, Action.RELEASED, removal.reason)
    elif removal.fate is Fate.SPARE:
        ledger.note(entry, Action.IGNORED, removal.reason)
    elif not settings.prune:
        ledger.note(entry, Action.STALE, removal.reason or "--prune would delete it")
    elif ledger.report.errors:
        ledger.note(entry, Action.HELD, "nothing is pruned while anything fails")
    else:
        return False
    return True


def _held_error(removals: list[Removal]) -> PruneHeldError:
    names = [str(removal.entry.declared_id) for removal in removals]
    if len(names) > _NAMED_AT_MOST:
        names[_NAMED_AT_MOST:] = [f"and {len(names) - _NAMED_AT_MOST} more"]
    hint = (
        "if that is meant, pass --allow-mass-prune, or annotate the live objects keyhaul.dev/prune: enabled"
        if removals[0].fate is Fate.HOLD
        else "to leave it in the cluster for good, annotate it keyhaul.dev/prune: disabled"
    )
    return PruneHeldError(f"not pruned: {removals[0].reason}", details=names, hint=hint)
