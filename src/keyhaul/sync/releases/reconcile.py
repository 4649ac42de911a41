"""Brings the releases of a render to their desired state."""

import asyncio
import os
import secrets
from functools import cache

from keyhaul.activity import doing
from keyhaul.dialects.graph import Graph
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
from keyhaul.sync.releases.deploy import Deployment, last_good
from keyhaul.sync.releases.entries import entry_of
from keyhaul.sync.releases.history import History, mark_superseded, objects_of, read_histories, read_record
from keyhaul.sync.releases.lookups import lookup_for
from keyhaul.sync.releases.session import acting_as, session
from keyhaul.sync.releases.setbacks import remembered
from keyhaul.sync.releases.strays import delete_strays
from keyhaul.sync.report import Action, UnitState
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.tenancy import Account

# helm mostly waits for pods, so more of them run than there are cores; each takes some 100 MB.
HELM_AT_ONCE = min(8, 2 * (os.cpu_count() or 1))
_NO_KIND = "no matches for kind"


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
            lambda tenant: lookup_for(tenant, graph, namespace, rendered.redactor, self._from_cluster)
        )
        self._histories: dict[ObjectId, History | KeyhaulError] = {}
        self.declared = [release for _, release in found.releases]
        self._by_id = {release.id: (unit, release) for unit, release in found.releases}
        self._setbacks = remembered()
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
        self, object_id: ObjectId, tenant: Account, ledger: Ledger
    ) -> tuple[UnitState, str | None]:
        if self.is_broken(object_id):
            raise self._found.broken[object_id]
        unit, release = self._by_id[object_id]
        try:
            action = await self._converge_patiently(unit, release, self._lookup_for(tenant), ledger)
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
        async with (
            self._slots,
            acting_as(
                self._client, self._rendered.redactor, release.id.namespace, release.service_account
            ) as client,
        ):
            uid = (latest and latest.owner == str(self._settings.name) and latest.uid) or secrets.token_hex(
                16
            )
            if not self._settings.dry_run:
                await mark_superseded(client, history)
            action, number, reason = await self._act(client, release, lookup, history, uid, ledger)
            if self._settings.prune and not self._settings.dry_run:
                earlier = [each for each in history if each.number < number]
                if strays := await delete_strays(
                    client, self._board.discovery, earlier, uid, self.declared, ledger.entries
                ):
                    action = Action.CONFIGURED if action is Action.UNCHANGED else action
                    reason = f"deleted what an unfinished upgrade left: {', '.join(map(str, strays))}"
        ledger.entries[release.stored_id] = entry = entry_of(unit, release, uid, number)
        ledger.note(entry, action, reason or f"release {release.name}, revision {number}")
        return action

    async def _act(
        self, client: Client, release: Release, lookup: Lookup, history: History, uid: str, ledger: Ledger
    ) -> tuple[Action, int, str | None]:
        redactor = self._rendered.redactor
        inputs = await in_thread(lambda: gather_inputs(self._rendered.context, lookup, release))
        ledger.secret_paths.try_release(release, inputs)
        digest = inputs.digest(self._digest_key, release.target_namespace)
        if history and history[-1].status == "deployed" and history[-1].was_made_from(digest):
            corrected = await self._handle_drift(client, release, history, ledger)
            return Action.CONFIGURED if corrected else Action.UNCHANGED, history[-1].number, corrected
        action = Action.CONFIGURED if last_good(history) else Action.CREATED
        attempt = digest, release.manifest.body.get("spec")
        self._setbacks.check(release.id, attempt)
        with doing(f"running helm for {release.id}"):
            async with session(client, redactor, release.stored_id, release.target_namespace) as opened:
                deployment = Deployment(opened, release, inputs, digest, uid, self._settings)
                try:
                    number = await deployment.deploy(history, redactor)
                except HelmError as error:
                    words = " ".join(error.details)
                    if self._settings.dry_run and (_NO_KIND in words or "is in progress" in words):
                        return action, 0, "not validated: it needs a CRD or a recovery first"
                    if _NO_KIND not in words:  # that makes no revision, and its CRD may come any moment
                        self._setbacks.failed(release.id, attempt, error)
                    raise
        self._setbacks.succeeded(release.id)
        return action, number, None

    async def _handle_drift(
        self, client: Client, release: Release, history: History, ledger: Ledger
    ) -> str | None:
        if release.drift == "disabled":
            return None
        from keyhaul.sync.releases.drift import check_drift

        objects = objects_of(await read_record(client, history[-1]))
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
