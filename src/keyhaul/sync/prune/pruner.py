"""Carries out a Plan's removals."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from keyhaul.dialects.tenants import Account
from keyhaul.errors import KeyhaulError, OwnershipError, PruneHeldError
from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.resources import Resource
from keyhaul.sync.apply.stages import Stage, stage_of
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.ownership import OWNER_ANNOTATION
from keyhaul.sync.pool import for_each
from keyhaul.sync.prune.holds import Holds
from keyhaul.sync.prune.lineage import Lineage
from keyhaul.sync.prune.rules import Fate, Removal
from keyhaul.sync.releases.history import disown, read_history
from keyhaul.sync.releases.reconcile import HELM_AT_ONCE
from keyhaul.sync.releases.session import helm_session
from keyhaul.sync.releases.uninstall import holdings, uninstall
from keyhaul.sync.report import Action
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.state.inventory import Entry, ReleaseRecord
from keyhaul.sync.tenancy import acting_as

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
        for removal in map(holds.doubted, removals):
            if self._leave_in_place(removal, holds):
                continue
            if removal.fate is Fate.DELETE:
                # A tenant's objects go first, while its bindings are still there.
                is_tenants = bool(self._lineage.account(removal.entry.unit).name)
                doomed[is_tenants, stage_of(removal.entry.id)].append(removal)
            else:
                self._ledger.note(removal.entry, Action.HELD, removal.reason)
                held[removal.fate, removal.reason].append(removal)
        for turn in sorted(doomed, reverse=True):
            await for_each("pruning", doomed[turn], self._delete)
        for group in held.values():
            self._ledger.error(_held_error(group))

    def _account(self, entry: Entry) -> Account:
        if entry.release:
            return Account(entry.namespace, entry.release.service_account)
        return self._lineage.account(entry.unit)

    async def _unmark(self, removal: Removal) -> None:
        entry = removal.entry
        # The server refuses a patch with another object's UID.
        patch = {"metadata": {"uid": removal.uid, "annotations": {OWNER_ANNOTATION: None}}}
        try:
            async with acting_as(self._client, self._account(entry)) as client:
                if entry.release:
                    await disown(client, entry.id, removal.uid)
                else:
                    await client.merge(self._resource(entry), entry.namespace, entry.name, patch)
        except KeyhaulError as error:
            error.hint = f"it keeps the mark {OWNER_ANNOTATION}, so another sync needs --adopt for it"
            self._ledger.warn(error.at(None, subject=str(entry.declared_id)))

    async def _delete(self, removal: Removal) -> None:
        entry, dry_run = removal.entry, self._settings.dry_run
        try:
            async with acting_as(self._client, self._account(entry)) as client:
                if entry.release is None:
                    resource = self._resource(entry)
                    await client.delete(resource, entry.namespace, entry.name, removal.uid, dry_run=dry_run)
                elif not dry_run:
                    async with self._slots:
                        await self._uninstall(client, removal, entry.release)
        except KeyhaulError as error:
            self._ledger.note(entry, Action.FAILED, "it could not be deleted")
            self._ledger.error(error.at(None, subject=str(entry.declared_id)))
        else:
            self._ledger.forget(entry.id)
            self._ledger.note(entry, Action.PRUNED)

    async def _uninstall(self, client: Client, removal: Removal, record: ReleaseRecord) -> None:
        if not (history := await read_history(client, removal.entry.id)):
            return
        if history[-1].uid != removal.uid:
            raise OwnershipError("the release was installed anew meanwhile, so it stays")
        held = await holdings(client, self._discovery, history, self._releases)
        async with helm_session(client, removal.entry.id, held.namespace) as helm:
            await uninstall(client, helm, held, record.uninstall)

    def _resource(self, entry: Entry) -> Resource:
        return self._discovery.versions(*entry.id.type)[0]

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
    return PruneHeldError(f"not pruned: {removals[0].reason}", details=names, hint=removals[0].hint)
