"""Carries out a Plan's removals."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from keyhaul.errors import KeyhaulError, PruneHeldError
from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.sync.holds import Holds
from keyhaul.sync.inventory import Entry
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.lineage import Lineage
from keyhaul.sync.ownership import OWNER_ANNOTATION
from keyhaul.sync.pool import for_each
from keyhaul.sync.prune_rules import Fate, Removal
from keyhaul.sync.releases.reconcile import HELM_AT_ONCE
from keyhaul.sync.releases.session import acting_as
from keyhaul.sync.releases.uninstall import uninstall_entry
from keyhaul.sync.report import Action
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.stages import Stage, stage_of
from keyhaul.sync.tenancy import Account

_NAMED_AT_MOST = 10


class Pruner:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        releases: Sequence[Release],
        lineage: Lineage,
        ledger: Ledger,
        settings: SyncSettings,
    ) -> None:
        self._client, self._discovery, self._releases = client, discovery, releases
        self._lineage, self._ledger, self._settings = lineage, ledger, settings
        self._slots = asyncio.Semaphore(HELM_AT_ONCE)

    async def prune(self, removals: Sequence[Removal], holds: Holds) -> None:
        doomed: dict[tuple[bool, Stage], list[Removal]] = defaultdict(list)
        held: dict[tuple[Fate, str | None], list[Removal]] = defaultdict(list)
        marked = [each for each in removals if each.fate is Fate.RELEASE and each.uid]
        if marked and not self._settings.dry_run:
            await for_each("releasing", marked, self._unmark)
        for removal in removals:
            if self._leave_in_place(removal, holds):
                continue
            if removal.fate is Fate.DELETE:
                # A tenant's objects go first, while its bindings are still there.
                doomed[bool(self._account(removal.entry).name), stage_of(removal.entry.id)].append(removal)
            else:
                self._ledger.note(removal.entry, Action.HELD, removal.reason)
                held[removal.fate, removal.reason].append(removal)
        for turn in sorted(doomed, reverse=True):
            await for_each("pruning", doomed[turn], self._delete)
        for group in held.values():
            self._ledger.error(_held_error(group))

    def _account(self, entry: Entry) -> Account:
        record = self._lineage.records.get(entry.unit)
        return (
            Account(*record.service_account.split("/", 1)) if record and record.service_account else Account()
        )

    async def _unmark(self, removal: Removal) -> None:
        entry, client = removal.entry, self._client
        # The server refuses a patch with another object's UID.
        patch = {"metadata": {"uid": removal.uid, "annotations": {OWNER_ANNOTATION: None}}}
        try:
            resource = self._discovery.versions(*entry.id.type)[0]
            async with acting_as(client, client.transport.redactor, *self._account(entry)) as acting:
                await acting.merge(resource, entry.namespace, entry.name, patch)
        except KeyhaulError as error:
            error.hint = f"it keeps the annotation {OWNER_ANNOTATION}, so another sync needs --adopt for it"
            self._ledger.warn(error.at(None, subject=str(entry.declared_id)))

    async def _delete(self, removal: Removal) -> None:
        entry, client, dry_run = removal.entry, self._client, self._settings.dry_run
        try:
            if entry.release is None:
                resource = self._discovery.versions(*entry.id.type)[0]
                async with acting_as(client, client.transport.redactor, *self._account(entry)) as acting:
                    await acting.delete(resource, entry.namespace, entry.name, removal.uid, dry_run=dry_run)
            elif not dry_run:
                async with self._slots:
                    await uninstall_entry(
                        client, self._discovery, entry, entry.release, removal.uid, self._releases
                    )
        except KeyhaulError as error:
            self._ledger.note(entry, Action.FAILED, "it could not be deleted")
            self._ledger.error(error.at(None, subject=str(entry.declared_id)))
        else:
            self._ledger.forget(entry.id)
            self._ledger.note(entry, Action.PRUNED)

    def _leave_in_place(self, removal: Removal, holds: Holds) -> bool:
        """Records the removals for which no deletion is in question on this pass."""
        entry, ledger = removal.entry, self._ledger
        if removal.fate is Fate.GONE:
            ledger.forget(entry.id)
        elif removal.fate is Fate.RELEASE:
            ledger.forget(entry.id)
            ledger.note(entry, Action.RELEASED, removal.reason)
        elif removal.fate is Fate.SPARE:
            ledger.note(entry, Action.IGNORED, removal.reason)
        elif not self._settings.prune:
            ledger.note(entry, Action.STALE, removal.reason or "--prune would delete it")
        elif reason := holds.reason(entry):
            ledger.note(entry, Action.HELD, reason)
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
