"""Carries out the removals that the sweep has decided on."""

import base64
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from keyhaul.apply.edits import made_of
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.secret_paths import EVERYTHING
from keyhaul.apply.writer import CORRECT_FIELD
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import InterruptedWaitError, KeyhaulError, OwnershipError, PruneHeldError, RejectedError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.pool import for_each
from keyhaul.kube.resources import Resource
from keyhaul.model import NAMESPACE, ObjectId, dig
from keyhaul.problems import Problem
from keyhaul.prune.holds import Holds
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.order import DeletionOrder
from keyhaul.prune.renames import how_to_rename
from keyhaul.prune.rules import Fate, Removal
from keyhaul.prune.terminating import Deletions, finalizers_of
from keyhaul.releases.entries import dropped_entry
from keyhaul.releases.history import Revision, disown, read_history, read_record
from keyhaul.releases.holdings import holdings, read_metadata
from keyhaul.releases.takeover import leave_to_release
from keyhaul.releases.uninstall import to_delete, uninstall
from keyhaul.state.inventory import Entry, ReleaseRecord
from keyhaul.state.report import Action
from keyhaul.state.settings import OWNER_ANNOTATION, SyncSettings
from keyhaul.tree.tenancy import acting_as
from keyhaul.tree.tenants import Account

_NAMED_AT_MOST = 10
_GLANCE_SECONDS = 1.0
"""Most finalizers are done by then."""


class Pruner:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        declared: Collection[ObjectId],
        lineage: Lineage,
        recorder: Recorder,
        settings: SyncSettings,
        entries: Mapping[ObjectId, Entry],
        go_on: Callable[[], Awaitable[None]],
    ) -> None:
        """`declared` are the objects of the whole tree, those of its releases included.

        `entries` are those that the removals were planned from.
        """
        self._planned, self._go_on = dict(entries), go_on
        self._client, self._discovery, self._declared = client, discovery, declared
        self._lineage, self._recorder, self._settings = lineage, recorder, settings
        self._order = DeletionOrder(lineage)
        self._deletions = Deletions(client, discovery, settings.timeout, settings.interruption)
        self._going: dict[ObjectId, Removal] = {}
        """Deleted, in this sweep or before it, and perhaps not gone."""
        self._undeleted: list[Removal] = []
        self._reserved: set[ObjectId] = set()
        """They must stay until a delete hook has run."""
        self._unreleased: set[ObjectId] = set()
        self._stopped_by: InterruptedWaitError | None = None
        self._held: dict[tuple[Fate, str | None], list[Removal]] = defaultdict(list)

    async def prune(
        self, removals: Sequence[Removal], holds: Holds, parts: Mapping[ObjectId, Sequence[ObjectId]]
    ) -> None:
        """`parts` are the objects that would go with each release."""
        marked = [each for each in removals if each.fate is Fate.RELEASE and each.uid]
        if marked and not self._settings.dry_run:
            await self._until_stopped("releasing", marked, self._unmark)
        if self._stopped_by:  # those that still have the mark must stay recorded
            raise self._stopped_by
        removals = [each for each in removals if each.entry.id not in self._unreleased]
        pending = [
            each
            for each in [await holds.doubted(removal) for removal in removals]
            if not await self._leave_in_place(each, holds, parts.get(each.entry.id, ()))
        ]
        await self._remove(pending, removals, holds)
        await self._report_going()
        if self._stopped_by:
            raise self._stopped_by
        for group in self._held.values():
            self._recorder.error(_held_error(group))

    async def _remove(self, pending: list[Removal], removals: Sequence[Removal], holds: Holds) -> None:
        """`pending` are those of `removals` that nothing holds."""
        await self._delete_in_order(pending)

    async def _delete_in_order(self, pending: list[Removal]) -> list[Removal]:
        """Returns those that are reserved."""
        while not self._stopped_by and (
            batch := self._next_batch(pending := await self._without_blocked(pending))
        ):
            await self._until_stopped("pruning", batch, self._delete)
            done = {each.entry.id for each in batch}
            pending = [each for each in pending if each.entry.id not in done]
        return pending

    def _next_batch(self, pending: Sequence[Removal]) -> list[Removal]:
        due = [each for each in pending if each.entry.id not in self._reserved]
        return self._order.next_batch(due) if due else []

    async def _until_stopped(
        self, description: str, removals: Sequence[Removal], work: Callable[[Removal], Awaitable[None]]
    ) -> None:
        """Those under way are seen through: a cancelled request may land after its object has come back."""

        async def unless_stopped(removal: Removal) -> None:
            try:
                await self._go_on()
            except InterruptedWaitError as error:
                self._stopped_by = error
            else:
                await work(removal)

        await for_each(description, removals, unless_stopped)

    async def _leave_in_place(self, removal: Removal, holds: Holds, parts: Sequence[ObjectId]) -> bool:
        """Records the removals for which no deletion is in question now."""
        entry = removal.entry
        if removal.fate is Fate.GONE:
            self._forget(entry.id)
        elif removal.fate is Fate.RELEASE:
            self._forget(entry.id)
            self._note(entry, Action.RELEASED, removal.reason)
        elif removal.fate is Fate.SPARE:
            self._note(entry, Action.IGNORED, removal.reason)
        elif removal.fate is Fate.TERMINATING:
            self._follow(removal)
        elif removal.needs_prune and not self._settings.prune:
            why = self._settings.why_stale(removal.reason or "--prune would delete it")
            self._note(entry, Action.STALE, why)
        elif removal.fate is Fate.WAIT and self._settings.is_automatic:
            self._note(entry, Action.HELD, removal.reason)
        elif reason := await holds.reason(entry, parts):
            self._note(entry, Action.HELD, reason)
        elif removal.fate is not Fate.DELETE:
            self._hold(removal)
        else:
            return False
        return True

    def _hold(self, removal: Removal) -> None:
        self._note(removal.entry, Action.HELD, removal.reason)
        self._held[removal.fate, removal.reason].append(removal)

    def _follow(self, removal: Removal) -> None:
        self._going[removal.entry.id] = removal
        self._deletions.add(removal.entry.id, removal.uid, removal.deleted_at)

    async def _without_blocked(self, pending: list[Removal]) -> list[Removal]:
        """Waits for the deletions that the next batch needs, and holds what a stuck one still needs."""
        order, remaining = self._order, self._deletions.remaining
        while pending and (remaining or self._undeleted):
            blocked: dict[ObjectId, str] = {}
            if self._undeleted:
                staying = self._undeleted.pop()
                reason = (
                    staying.reason or f"{staying.entry.declared_id} could not be deleted, and may need it"
                )
                blocked = {each.entry.id: reason for each in order.supporting(staying, pending)}
            else:
                batch = {each.entry.id for each in self._next_batch(pending)}
                awaited = {
                    key: waiting
                    for key in remaining
                    if (waiting := {each.entry.id for each in order.awaiting(self._going[key], pending)})
                    & batch
                }
                await self._deletions.wait(awaited, 0 if self._settings.dry_run else float("inf"))
                for key in awaited.keys() & remaining.keys():
                    blocked |= dict.fromkeys(awaited[key], f"{key} is still being deleted, and may need it")
                if not blocked:
                    break
            hint = "it goes once that has; to delete it now, annotate it keyhaul.dev/prune: enabled"
            for removal in (each for each in pending if each.entry.id in blocked):
                self._undeleted.append(replace(removal, reason=blocked[removal.entry.id], hint=hint))
                self._hold(self._undeleted[-1])
            pending = [each for each in pending if each.entry.id not in blocked]
        return pending

    async def _report_going(self) -> None:
        settings, recorder, deletions = self._settings, self._recorder, self._deletions
        is_fresh = any(each.fate is Fate.DELETE for each in self._going.values())
        seconds = _GLANCE_SECONDS if is_fresh else 0
        await deletions.wait(self._going, float("inf") if settings.wait and not settings.dry_run else seconds)
        for object_id, removal in self._going.items():
            state = deletions.remaining.get(object_id)
            if removal.fate is Fate.DELETE:
                self._note(removal.entry, Action.PRUNED, state.reason if state else removal.reason)
            elif state:
                self._note(removal.entry, Action.HELD, state.reason)
            if state is None:
                self._forget(object_id)
            elif state.deadline <= time.monotonic():
                recorder.error(state.error(object_id))
            else:
                recorder.warn(state.error(object_id))
        if deletions.was_interrupted:
            recorder.error(InterruptedWaitError("the wait for deleted objects to go was interrupted"))

    def _forget(self, object_id: ObjectId) -> None:
        """Unless a unit has recorded it anew meanwhile."""
        if self._recorder.entries.get(object_id) is self._planned.get(object_id):
            self._recorder.forget(object_id)

    def _client_for(self, entry: Entry) -> Client:
        if entry.release:
            return acting_as(self._client, Account(entry.namespace, entry.release.service_account))
        return acting_as(self._client, self._lineage.account(entry.unit))

    async def _unmark(self, removal: Removal) -> None:
        entry, client = removal.entry, self._client_for(removal.entry)
        if removal.heir and await self._leave_to(removal.heir, entry):
            return
        # The server refuses a patch with another object's UID.
        patch = {"metadata": {"uid": removal.uid, "annotations": {OWNER_ANNOTATION: None}}}
        try:
            if entry.release:
                await disown(client, entry.id, removal.uid)
            else:
                await client.merge(self._resource(entry), entry.namespace, entry.name, patch)
        except KeyhaulError as error:
            error.hint = f"it keeps the mark {OWNER_ANNOTATION}, so another sync needs --adopt for it"
            self._recorder.warn(error.at(None, subject=str(entry.declared_id)))

    async def _leave_to(self, heir: Release, entry: Entry) -> bool:
        """False if only the mark is to go."""
        try:
            client = acting_as(self._client, Account(heir.id.namespace, heir.service_account))
            return await leave_to_release(client, self._discovery, heir, entry.id)
        except KeyhaulError as error:
            self._unreleased.add(entry.id)
            self._note(entry, Action.FAILED, f"it could not be left to the Helm release {heir.name}")
            self._recorder.error(error.at(None, subject=str(entry.id)))
            return True

    def _note(self, entry: Entry, action: Action, reason: str | None = None) -> None:
        if entry.release:  # after a rename, one HelmRelease has had two
            reason = ": ".join(filter(None, [f"release {entry.release.name}", reason]))
        self._recorder.note(entry, action, reason)

    async def _delete(self, removal: Removal) -> None:
        entry, client, dry_run = removal.entry, self._client_for(removal.entry), self._settings.dry_run
        is_gone = True
        try:
            if entry.release is None:
                address = self._resource(entry), entry.namespace, entry.name
                propagation = self._lineage.propagation(entry.unit)
                is_gone = await client.delete(*address, removal.uid, dry_run=dry_run, propagation=propagation)
            else:
                await self._uninstall(client, removal, entry.release)
        except KeyhaulError as error:
            self._note(entry, Action.FAILED, "it could not be deleted")
            self._recorder.error(error.at(None, subject=str(entry.declared_id)))
            self._undeleted.append(replace(removal, reason=None))
            return
        if is_gone or dry_run:
            self._forget(entry.id)
            self._note(entry, Action.PRUNED, removal.reason)
        else:
            self._follow(removal)

    async def _uninstall(self, client: Client, removal: Removal, record: ReleaseRecord) -> None:
        entry, discovery, declared, settings = removal.entry, self._discovery, self._declared, self._settings
        if not (history := await read_history(client, entry.id)):
            return
        if history[-1].uid != removal.uid:
            raise OwnershipError("the release was installed anew meanwhile, so it stays")
        held = await holdings(client, discovery, history)
        doomed, listed = to_delete(held, self._declared), held.listed
        failure, public = None, await self._public_names(client, entry, history[-1], held.marks)
        try:
            await uninstall(
                client, discovery, history[-1], held, doomed, declared, record.uninstall, settings
            )
        except KeyhaulError as error:
            failure = error
        # helm forgets what has not gone, and what it was told to keep.
        left = (
            {} if settings.dry_run else await read_metadata(client, discovery, held.own.difference(declared))
        )
        if not settings.dry_run:  # those that are still going get a result of their own
            gone = {each: listed[each] for each in sorted(doomed - left.keys())}
            self._recorder.release_deletions(entry.own_unit, entry.file, gone, public)
        for object_id, live in left.items():
            remnant = dropped_entry(
                entry.own_unit, entry.file, held.marks, object_id, listed[object_id], live
            )
            if deleted_at := live["metadata"].get("deletionTimestamp"):
                self._recorder.entries[object_id] = self._planned[object_id] = remnant
                fate, finalizers = Fate.TERMINATING, finalizers_of(live)
                self._follow(
                    Removal(remnant, fate, uid=remnant.uid, finalizers=finalizers, deleted_at=deleted_at)
                )
            elif (
                object_id not in doomed
                and ObjectId(*NAMESPACE, "", object_id.namespace) in self._recorder.entries
            ):
                self._recorder.entries[object_id] = self._planned[object_id] = remnant
        if failure:
            raise failure

    async def _public_names(
        self, client: Client, entry: Entry, latest: Revision, marks: Iterable[str]
    ) -> Callable[[str], str]:
        """For the history. Its inputs have left, so all that is known to be public is in Helm's record."""
        patterns, texts = self._recorder.secret_paths.of(entry.id), list(marks)
        if patterns == () or self._settings.dry_run:
            return str
        if patterns not in (None, EVERYTHING):
            with suppress(KeyhaulError, ValueError):
                chart = (await read_record(client, latest)).get("chart")
                texts.append(str(dig(chart, "metadata", "name") or ""))
                for each in dig(chart, "templates") or ():
                    texts.append(base64.b64decode(each.get("data") or "").decode(errors="ignore"))
        return made_of(texts, client.transport.redactor)

    def _resource(self, entry: Entry) -> Resource:
        return self._discovery.versions(*entry.id.type)[0]


def with_rename_hint(problem: Problem, undeleted: Sequence[Entry]) -> Problem:
    """A new object may be refused because the one that it replaces is still there."""
    if problem.code not in (RejectedError.code, HelmError.code) or problem.hint not in (None, CORRECT_FIELD):
        return problem
    kind = (problem.object or "").partition("/")[0]
    # A chart's object may be of any kind, and helm's words name it.
    words = " ".join(problem.details) if problem.code == HelmError.code else ""
    alike = [each.id for each in undeleted if each.kind == kind or each.kind in words]
    return msgspec.structs.replace(problem, hint=how_to_rename(problem.details, alike) or problem.hint)


def _held_error(removals: list[Removal]) -> PruneHeldError:
    names = [str(removal.entry.declared_id) for removal in removals]
    if len(names) > _NAMED_AT_MOST:
        names[_NAMED_AT_MOST:] = [f"and {len(names) - _NAMED_AT_MOST} more"]
    return PruneHeldError(f"not pruned: {removals[0].reason}", details=names, hint=removals[0].hint)
