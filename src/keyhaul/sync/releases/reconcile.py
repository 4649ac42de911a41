"""Brings the releases of a render to their desired state."""

import asyncio
import os
import secrets
from functools import cache
from typing import NamedTuple

from keyhaul.activity import doing
from keyhaul.dialects.graph import Graph
from keyhaul.dialects.tenants import Account, Chain
from keyhaul.errors import DriftError, KeyhaulError, OwnershipError
from keyhaul.helm.found import Found
from keyhaul.helm.inputs import gather_inputs
from keyhaul.helm.program import HelmError
from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.model import Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.render.lookup import Lookup
from keyhaul.render.tree import Rendered
from keyhaul.sync.board import Board
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.reader import check_may_read
from keyhaul.sync.releases.deploy import Deployment
from keyhaul.sync.releases.entries import entry_of
from keyhaul.sync.releases.history import (
    History,
    last_good,
    mark_superseded,
    next_number,
    objects_by_id,
    read_histories,
    read_record,
    unfinished_tail,
)
from keyhaul.sync.releases.session import helm_session
from keyhaul.sync.releases.setbacks import Setbacks
from keyhaul.sync.releases.strays import find_strays
from keyhaul.sync.report import Action, UnitState
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.tenancy import acting_as, lookup_for

# helm mostly waits for pods, so more of them run than there are cores; each takes some 100 MB.
HELM_AT_ONCE = min(8, 2 * (os.cpu_count() or 1))
_NO_KIND = "no matches for kind"
_NOT_VALIDATED = "not validated: it needs a CRD or a recovery first"


class _Result(NamedTuple):
    action: Action
    revision: int
    reason: str | None = None
    planned: Object | None = None
    """Helm's record of what a dry run would install, if helm could try it."""


class Releases:
    def __init__(
        self,
        client: Client,
        board: Board,
        graph: Graph,
        rendered: Rendered,
        found: Found,
        settings: SyncSettings,
        digest_key: bytes,
    ) -> None:
        self._client, self._board, self._rendered = client, board, rendered
        self._found, self._settings, self._digest_key = found, settings, digest_key
        self._slots = asyncio.Semaphore(HELM_AT_ONCE)
        self._loop = asyncio.get_running_loop()
        namespace = settings.namespace or client.transport.config.namespace
        self._lookup_for = cache(
            lambda tenants: lookup_for(tenants, graph, namespace, rendered.redactor, self._from_cluster)
        )
        self._histories: dict[ObjectId, History | KeyhaulError] = {}
        self.declared = [release for _, release in found.releases]
        self._by_id = {release.id: (unit, release) for unit, release in found.releases}
        self._setbacks = settings.setbacks or Setbacks()
        self._setbacks.keep_only(self._by_id)
        self._new_namespaces: dict[str, list[Release]] = {}
        for unit, release in found.releases:
            if release.create_namespace and release.id not in found.broken:
                self._new_namespaces.setdefault(unit, []).append(release)

    async def observe(self, ledger: Ledger) -> None:
        """Adds the intent to install, for each release that is not known to be ours."""
        self._histories = await read_histories(
            self._client, [each.stored_id for _, each in self._found.releases]
        )
        for unit, release in self._found.releases:
            history, recorded = self._histories[release.stored_id], ledger.entries.get(release.stored_id)
            is_recorded = (
                isinstance(history, list) and history and recorded and recorded.uid == history[-1].uid
            )
            if not is_recorded and not release.is_paused and release.id not in self._found.broken:
                ledger.entries[release.stored_id] = entry_of(unit, release)
            elif recorded:  # a new pruning annotation counts even if this pass fails
                revision = int(recorded.resource_version or 0)
                ledger.entries[release.stored_id] = entry_of(unit, release, recorded.uid, revision)

    def installed(self) -> set[str]:
        return {str(each.id) for each in self.declared if self._histories[each.stored_id]}

    def creating_namespaces(self, unit: str) -> list[Release]:
        return [
            release
            for release in self._new_namespaces.get(unit, ())
            if self._histories[release.stored_id] == [] and not release.is_paused
        ]

    def namespaces_of(self, object_id: ObjectId) -> set[str]:
        _, release = self._by_id.get(object_id, (None, None))
        return {release.target_namespace, release.storage_namespace} if release else set()

    def is_broken(self, object_id: ObjectId) -> bool:
        return object_id in self._found.broken

    async def reconcile(
        self, object_id: ObjectId, tenants: Chain, ledger: Ledger
    ) -> tuple[UnitState, str | None]:
        if self.is_broken(object_id):
            raise self._found.broken[object_id]
        unit, release = self._by_id[object_id]
        try:
            action = await self._converge_patiently(unit, release, self._lookup_for(tenants), ledger)
        except KeyhaulError:
            ledger.note(entry_of(unit, release), Action.FAILED)
            raise
        if action in (Action.CREATED, Action.CONFIGURED):
            self._board.changes += 1
            self._board.has_changed_release = True
        return (UnitState.PAUSED, "it is suspended") if action is Action.IGNORED else (UnitState.SYNCED, None)

    async def _converge_patiently(
        self, unit: str, release: Release, lookup: Lookup, ledger: Ledger
    ) -> Action:
        """Its chart may need a CRD that another unit brings, though no dependsOn says so."""
        while True:
            known = self._board.discovery
            try:
                return await self._converge(unit, release, lookup, ledger)
            except HelmError as error:
                if _NO_KIND not in " ".join(error.details) or not await self._board.has_new_kinds(known):
                    raise
            self._histories |= await read_histories(self._client, [release.stored_id])

    async def _converge(self, unit: str, release: Release, lookup: Lookup, ledger: Ledger) -> Action:
        history = self._histories[release.stored_id]
        if isinstance(history, KeyhaulError):
            raise history
        latest = history[-1] if history else None
        if release.is_paused:
            ledger.note(entry_of(unit, release), Action.IGNORED, "it is suspended")
            return Action.IGNORED
        await self._check_ownership(release, history)
        is_ours = latest and latest.owner == str(self._settings.name)
        uid = latest.uid if latest and is_ours and latest.uid else secrets.token_hex(16)
        account = Account(release.id.namespace, release.service_account)
        async with self._slots, acting_as(self._client, account) as client:
            if not self._settings.dry_run:
                await mark_superseded(client, history)
            result = await self._act(client, release, lookup, history, uid, ledger)
            attempts = unfinished_tail(
                [each for each in history if each.number < result.revision and each.uid == uid]
            )
            if attempts and self._settings.prune:
                result = await self._prune_strays(client, release, attempts, result, ledger)
        ledger.entries[release.stored_id] = entry = entry_of(unit, release, uid, result.revision)
        ledger.note(
            entry, result.action, result.reason or f"release {release.name}, revision {result.revision}"
        )
        return result.action

    async def _prune_strays(
        self, client: Client, release: Release, attempts: History, result: _Result, ledger: Ledger
    ) -> _Result:
        discovery, dry_run = self._board.discovery, self._settings.dry_run
        strays = await find_strays(
            client, discovery, release, attempts, result.planned, self.declared, ledger.entries
        )
        if not strays:
            return result
        for each, uid in strays.items():
            await client.delete(
                discovery.versions(*each.type)[0], each.namespace, each.name, uid, dry_run=dry_run
            )
        verb = "would delete" if dry_run else "deleted"
        if result.reason == _NOT_VALIDATED:
            verb = f"unless the chart still has it, {verb}"
        note = f"{verb} what an unfinished upgrade left: {', '.join(map(str, strays))}"
        action = Action.CONFIGURED if result.action is Action.UNCHANGED else result.action
        return result._replace(action=action, reason="; ".join(filter(None, (result.reason, note))))

    async def _act(
        self, client: Client, release: Release, lookup: Lookup, history: History, uid: str, ledger: Ledger
    ) -> _Result:
        inputs = await in_thread(lambda: gather_inputs(self._rendered.context, lookup, release))
        ledger.secret_paths.try_release(release, inputs)
        digest = inputs.digest(self._digest_key, release.target_namespace)
        if history and history[-1].status == "deployed" and history[-1].was_made_from(digest):
            corrected = await self._handle_drift(client, release, history, ledger)
            return _Result(
                Action.CONFIGURED if corrected else Action.UNCHANGED, history[-1].number, corrected
            )
        action = Action.CONFIGURED if last_good(history) else Action.CREATED
        attempt = digest, release.manifest.body.get("spec")
        self._setbacks.check(release.id, attempt)
        with doing(f"running helm for {release.id}"):
            async with helm_session(client, release.stored_id, release.target_namespace) as helm:
                deployment = Deployment(client, helm, release, inputs, digest, uid, self._settings)
                try:
                    number, planned = await deployment.deploy(history)
                except HelmError as error:
                    words = " ".join(error.details)
                    if self._settings.dry_run and (_NO_KIND in words or "is in progress" in words):
                        return _Result(action, next_number(history), _NOT_VALIDATED)
                    if _NO_KIND not in words:  # that makes no revision, and its CRD may come any moment
                        self._setbacks.failed(release.id, attempt, error)
                    raise
        self._setbacks.succeeded(release.id)
        return _Result(action, number, planned=planned)

    async def _handle_drift(
        self, client: Client, release: Release, history: History, ledger: Ledger
    ) -> str | None:
        if release.drift == "disabled":
            return None
        from keyhaul.sync.releases.drift import check_drift

        objects = objects_by_id(await read_record(client, history[-1]), self._board.discovery)
        correct = release.drift == "enabled" and not self._settings.dry_run
        found = await check_drift(client, self._board.discovery, release, objects, correct=correct)
        if self._settings.preview and release.drift == "enabled":
            self._settings.preview.drifted[release.id] = found
        drifted = ", ".join(map(str, found))
        if drifted and release.drift == "warn":
            ledger.warn(release.blame(DriftError(f"differs from the release: {drifted}")))
        return f"drift in {drifted}" if drifted and release.drift == "enabled" else None

    async def _check_ownership(self, release: Release, history: History) -> None:
        """A release that nothing else syncs is adopted by upgrading it, as Flux would."""
        if self._settings.adopt or (history and history[-1].owner == str(self._settings.name)):
            return
        if history and history[-1].owner:
            raise OwnershipError(
                f"the release belongs to the keyhaul sync {history[-1].owner}",
                hint="take it over with --adopt",
            )
        if (live := await self._get(release.id)) and not dig(live, "spec", "suspend"):
            hint = "suspend it there or stop the controller and pass --adopt; or use --helm-releases delegate"
            raise OwnershipError(
                "the HelmRelease is in the cluster too, where a controller may act on it", hint=hint
            )

    async def _get(self, object_id: ObjectId) -> Object | None:
        served = self._board.discovery.versions(*object_id.type)
        return await self._client.get(served[0], object_id.namespace, object_id.name) if served else None

    def _from_cluster(self, object_id: ObjectId) -> Object | None:
        """Called from the threads that gather inputs."""
        check_may_read(object_id, self._settings)
        return asyncio.run_coroutine_threadsafe(self._get(object_id), self._loop).result()
