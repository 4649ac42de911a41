"""Brings the releases of a render to their desired state, in parallel as far as dependsOn allows."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

from keyhaul.activity import doing
from keyhaul.errors import DriftError, InputError, KeyhaulError, NotReadyError, OwnershipError, RejectedError
from keyhaul.helm.found import Found
from keyhaul.helm.inputs import gather_inputs
from keyhaul.helm.program import HelmError
from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.resources import NAMESPACES
from keyhaul.model import Object, ObjectId, dig
from keyhaul.render.lookup import Lookup
from keyhaul.render.tree import Rendered
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.readiness import unready
from keyhaul.sync.releases.deploy import Deployment, last_good
from keyhaul.sync.releases.entries import entry_of
from keyhaul.sync.releases.history import History, objects_of, read_histories, read_record
from keyhaul.sync.releases.session import acting_as, in_thread, session
from keyhaul.sync.report import Action
from keyhaul.sync.settings import SyncSettings

# helm mostly waits for pods, so more of them run than there are cores; each takes some 100 MB.
HELM_AT_ONCE = min(8, 2 * (os.cpu_count() or 1))


class Releases:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        rendered: Rendered,
        found: Found,
        settings: SyncSettings,
        digest_key: bytes,
    ) -> None:
        self._client, self._discovery, self._rendered = client, discovery, rendered
        self._found, self._settings, self._digest_key = found, settings, digest_key
        self._slots = asyncio.Semaphore(HELM_AT_ONCE)
        self._loop = asyncio.get_running_loop()
        namespace = settings.namespace or client.transport.config.namespace
        self._lookup = Lookup(rendered.manifests, namespace, rendered.redactor, self._from_cluster)
        self._histories: dict[ObjectId, History | KeyhaulError] = {}
        self._tasks: dict[ObjectId, asyncio.Task[bool]] = {}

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

    async def create_namespaces(self) -> None:
        """Early, since a release may wait for an object that goes into its namespace."""
        for _, release in self._found.releases:
            is_new = self._histories[release.stored_id] == [] and not release.is_paused
            if is_new and release.create_namespace and not self._settings.dry_run:
                redactor = self._rendered.redactor
                async with acting_as(
                    self._client, redactor, release.id.namespace, release.service_account
                ) as client:
                    with suppress(RejectedError):  # it exists, or the install will say what is wrong
                        await client.create(NAMESPACES, {"metadata": {"name": release.target_namespace}})

    async def reconcile(self, ledger: Ledger, after_change: Callable[[], Awaitable[None]]) -> None:
        for error in self._found.broken.values():
            ledger.error(error)

        async def one(unit: str, release: Release) -> bool:
            try:
                action = await self._converge(unit, release, ledger)
            except KeyhaulError as error:
                ledger.note(entry_of(unit, release), Action.FAILED)
                ledger.error(release.blame(error))
                return False
            if action in (Action.CREATED, Action.CONFIGURED):
                await after_change()
            return action is not Action.IGNORED or bool(self._histories[release.stored_id])

        healthy = [pair for pair in self._found.releases if pair[1].id not in self._found.broken]
        self._tasks = {release.id: asyncio.create_task(one(unit, release)) for unit, release in healthy}
        try:
            await asyncio.gather(*self._tasks.values())
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _converge(self, unit: str, release: Release, ledger: Ledger) -> Action:
        history = self._histories[release.stored_id]
        if isinstance(history, KeyhaulError):
            raise history
        latest = history[-1] if history else None
        if release.is_paused:
            ledger.note(entry_of(unit, release), Action.IGNORED, "it is suspended")
            return Action.IGNORED
        await self._check_ownership(release, history)
        await self._await_dependencies(release)
        async with (
            self._slots,
            acting_as(
                self._client, self._rendered.redactor, release.id.namespace, release.service_account
            ) as client,
        ):
            uid = (latest and latest.owner == str(self._settings.name) and latest.uid) or secrets.token_hex(
                16
            )
            action, number, reason = await self._act(client, release, history, uid, ledger)
        ledger.entries[release.stored_id] = entry = entry_of(unit, release, uid, number)
        ledger.note(entry, action, reason or f"release {release.name}, revision {number}")
        return action

    async def _act(
        self, client: Client, release: Release, history: History, uid: str, ledger: Ledger
    ) -> tuple[Action, int, str | None]:
        redactor = self._rendered.redactor
        inputs = await in_thread(lambda: gather_inputs(self._rendered.context, self._lookup, release))
        digest = inputs.digest(self._digest_key, release.target_namespace)
        if history and history[-1].status == "deployed" and history[-1].was_made_from(digest):
            corrected = await self._handle_drift(client, release, history, ledger)
            return Action.CONFIGURED if corrected else Action.UNCHANGED, history[-1].number, corrected
        action = Action.CONFIGURED if last_good(history) else Action.CREATED
        with doing(f"running helm for {release.id}"):
            async with session(client, redactor, release.stored_id, release.target_namespace) as opened:
                try:
                    return (
                        action,
                        await Deployment(opened, release, inputs, digest, uid, self._settings).deploy(
                            history, redactor
                        ),
                        None,
                    )
                except HelmError as error:
                    words = " ".join(error.details)
                    if self._settings.dry_run and (
                        "no matches for kind" in words or "is in progress" in words
                    ):
                        return action, 0, "not validated: it needs a CRD or a recovery first"
                    raise

    async def _handle_drift(
        self, client: Client, release: Release, history: History, ledger: Ledger
    ) -> str | None:
        if release.drift == "disabled":
            return None
        from keyhaul.sync.releases.drift import check_drift

        objects = objects_of(await read_record(client, history[-1]))
        correct = release.drift == "enabled" and not self._settings.dry_run
        drifted = ", ".join(
            map(str, await check_drift(client, self._discovery, release, objects, correct=correct))
        )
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

    async def _await_dependencies(self, release: Release) -> None:
        for needed in release.depends_on:
            if needed in self._tasks or needed in self._found.broken:
                is_ready = needed in self._tasks and await self._tasks[needed]
            elif live := await self._get(needed):
                is_ready = bool(dig(live, "status", "conditions")) and not unready(needed, live)
            else:
                raise InputError(f"it depends on {needed}, which is not in the repository or the cluster")
            if not is_ready:
                raise NotReadyError(f"it depends on {needed}, which is not ready")

    async def _get(self, object_id: ObjectId) -> Object | None:
        served = self._discovery.versions(*object_id.type)
        return await self._client.get(served[0], object_id.namespace, object_id.name) if served else None

    def _from_cluster(self, object_id: ObjectId) -> Object | None:
        """Called from the threads that gather inputs."""
        if object_id.namespace == self._settings.name.state_namespace and object_id.kind == "Secret":
            raise InputError(f"{object_id} is in keyhaul's own namespace, which a release may not read")
        return asyncio.run_coroutine_threadsafe(self._get(object_id), self._loop).result()
