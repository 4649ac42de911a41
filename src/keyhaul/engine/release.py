"""Brings the releases of a render to their desired state."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from keyhaul.activity import doing
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.inputs import Inputs, gather_inputs
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.units import ReleaseUnit, releases_of
from keyhaul.dialects.paths import Rendered
from keyhaul.engine.reader import check_may_read
from keyhaul.errors import DriftError, KeyhaulError, OwnershipError
from keyhaul.kube.client import Client
from keyhaul.model import CRD, Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.prune.rules import Contents
from keyhaul.releases.claims import Claims, Declared
from keyhaul.releases.contents import contents_of, read_contents
from keyhaul.releases.crds import crds_of
from keyhaul.releases.deploy import Deployment
from keyhaul.releases.entries import entry_of
from keyhaul.releases.history import (
    History,
    last_good,
    mark_superseded,
    next_number,
    objects_by_id,
    read_histories,
    read_history,
    read_record,
    recovered,
)
from keyhaul.releases.planner import Planner
from keyhaul.releases.session import HELM_AT_ONCE
from keyhaul.releases.setbacks import Setbacks
from keyhaul.state.report import Action, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.tenancy import acting_as, check_may_declare, lookup_for, tenants_of
from keyhaul.tree.tenants import Account
from keyhaul.tree.unseen import Unseen

_NO_KIND = "no matches for kind"
_NOT_VALIDATED = "not validated: it needs a CRD or a recovery first"


class _Result(NamedTuple):
    action: Action
    revision: int
    reason: str | None = None


class Releases:
    def __init__(
        self,
        view: ClusterView,
        graph: Graph,
        rendered: Rendered,
        tree: Declared,
        unseen: Unseen,
        recorder: Recorder,
        settings: SyncSettings,
        digest_key: bytes,
        save_inventory: Callable[[], Awaitable[None]],
    ) -> None:
        self._client, self._view, self._graph, self._rendered = view.client, view, graph, rendered
        self._tree, self._unseen, self._recorder = tree, unseen, recorder
        self._settings, self._digest_key = settings, digest_key
        self._slots = asyncio.Semaphore(HELM_AT_ONCE)
        # A release that asks what another declares holds its own slot meanwhile.
        self._foresight_slots = asyncio.Semaphore(HELM_AT_ONCE)
        self._loop = asyncio.get_running_loop()
        namespace = settings.namespace or self._client.transport.config.namespace
        self._lookup_for = cache(
            lambda tenants: lookup_for(tenants, graph, namespace, rendered.redactor, self._from_cluster)
        )
        self._histories: dict[ObjectId, History | KeyhaulError] = {}
        self._crds: dict[ObjectId, set[ObjectId]] = {}
        self._converged: set[ObjectId] = set()
        self.declared = releases_of(graph.releases)
        self.in_tree = tree.releases
        """Those, or the ones that are delegated."""
        self._setbacks = settings.setbacks or Setbacks()
        self._setbacks.keep_only({each.id for each in self.declared})
        self.claims = Claims(view, settings, tree, recorder.entries, unseen, self._foresee)
        self._planner = Planner(rendered.context, view, self.claims, recorder, settings, save_inventory)

    async def recover(self) -> None:
        """Reads each history. helm cannot say what a chart declares while a killed run has left it locked."""
        self._histories = await read_histories(self._client, [each.stored_id for each in self.declared])
        active = releases_of(each for each in self._graph.releases if not (each.policy.paused or each.errors))
        for release in () if self._settings.dry_run else active:
            history = self._histories[release.stored_id]
            if isinstance(history, list) and history and history[-1].owner == str(self._settings.name):
                with suppress(KeyhaulError):  # its own turn tries again
                    self._histories[release.stored_id] = await recovered(self._client_for(release), history)

    def intend(self) -> None:
        """Adds the intent to install, for each release that is not known to be ours."""
        entries = self._recorder.entries
        for unit in self._graph.releases:
            if not (release := unit.release):
                continue
            history, recorded = self._histories[release.stored_id], entries.get(release.stored_id)
            is_recorded = (
                isinstance(history, list) and history and recorded and recorded.uid == history[-1].uid
            )
            if not is_recorded and not release.is_paused and not unit.errors:
                entries[release.stored_id] = entry_of(unit.parent, release)
            elif recorded:  # a new pruning annotation counts even if this pass fails
                revision = int(recorded.resource_version or 0)
                entries[release.stored_id] = entry_of(unit.parent, release, recorded.uid, revision)

    def installed(self) -> set[str]:
        return {str(each.id) for each in self.declared if self._histories[each.stored_id]}

    def creating_namespaces(self, parent: str) -> list[Release]:
        units = (node.unit for node in self._graph.children.get(parent, ()))
        active = (each for each in units if isinstance(each, ReleaseUnit) and not each.errors)
        return [
            release
            for release in releases_of(each for each in active if not each.policy.paused)
            if release.create_namespace and self._histories[release.stored_id] == []
        ]

    async def reconcile(self, unit: ReleaseUnit) -> tuple[UnitState, str | None]:
        release, recorder = unit.release, self._recorder
        if unit.policy.paused:
            if release:
                recorder.note(entry_of(unit.parent, release), Action.IGNORED, unit.policy.paused)
            return UnitState.PAUSED, unit.policy.paused
        if unit.errors or release is None:
            raise unit.errors[0]
        try:
            action = await self._converge_patiently(unit.parent, release)
        except KeyhaulError:
            recorder.note(entry_of(unit.parent, release), Action.FAILED)
            raise
        self._converged.add(release.id)
        if action in (Action.CREATED, Action.CONFIGURED):
            self._view.changes += 1
            self._view.has_changed_release = True
        return UnitState.SYNCED, None

    async def contents(self) -> dict[ObjectId, Contents]:
        """Of each release in the tree or the inventory, once all have had their turn."""
        stored_ids = {each.stored_id for each in self.in_tree}
        stored_ids.update(key for key, entry in self._recorder.entries.items() if entry.release)
        contents = await read_contents(self._client, self._view.discovery, stored_ids)
        for release in self.in_tree:
            stored, planned = contents[release.stored_id], self.claims.planned(release)
            settled, tried = stored.settled, stored.tried.union(planned or (), self._crds.get(release.id, ()))
            if release.id in self._converged:
                settled = frozenset(settled if planned is None else planned).union(
                    self._crds.get(release.id, ())
                )
                tried = frozenset()
            contents[release.stored_id] = Contents(settled, tried, stored.is_known, stored.hooks)
            self._unseen.add_chart(release, settled | tried)
        return contents

    async def _foresee(self, release: Release) -> Collection[ObjectId] | None:
        node, client = self._graph.nodes[str(release.id)], self._client_for(release)
        with suppress(KeyhaulError):
            async with self._foresight_slots:
                history = await read_history(self._client, release.stored_id)
                if not node.unit.policy.paused and release.id not in self._converged:
                    for name in self._graph.chain(node):  # before any Secret is read for it
                        await check_may_declare(self._client, self._graph, self._graph.nodes[name])
                    inputs, digest = await self._inputs_of(release)
                    if not _is_current(history, digest):
                        deployment = Deployment(client, self._planner, release, inputs, digest, "")
                        return objects_by_id(await deployment.foresee(history), self._view.discovery)
                contents = await contents_of(self._client, self._view.discovery, history)
                return contents.settled | contents.tried
        return None

    def _client_for(self, release: Release) -> Client:
        return acting_as(self._client, Account(release.id.namespace, release.service_account))

    async def _inputs_of(self, release: Release) -> tuple[Inputs, str]:
        lookup = self._lookup_for(tenants_of(self._graph, self._graph.nodes[str(release.id)].parent))
        inputs = await in_thread(lambda: gather_inputs(self._rendered.context, lookup, release))
        return inputs, inputs.digest(self._digest_key, release.target_namespace)

    async def _note_crds(self, release: Release, inputs: Inputs) -> None:
        """A CRD that has left the manifests may have moved into crds/, which no record lists."""
        entries = self._recorder.entries
        if any(each.type == CRD and each not in self._tree.targets for each in entries):
            with suppress(KeyhaulError):  # a release that needs them reports it
                crds = await in_thread(lambda: crds_of(inputs))
                self._crds[release.id] = {ObjectId(*CRD, "", str(each["metadata"]["name"])) for each in crds}

    async def _converge_patiently(self, parent: str, release: Release) -> Action:
        """Its chart may need a CRD that another unit brings, though no dependsOn says so."""
        while True:
            known = self._view.discovery
            try:
                return await self._converge(parent, release)
            except HelmError as error:
                if _NO_KIND not in error.said or not await self._view.has_new_kinds(known):
                    raise
            self._histories |= await read_histories(self._client, [release.stored_id])

    async def _converge(self, parent: str, release: Release) -> Action:
        history, recorder = self._histories[release.stored_id], self._recorder
        if isinstance(history, KeyhaulError):
            raise history
        await self._check_ownership(release, history)
        latest = history[-1] if history else None
        is_ours = latest and latest.owner == str(self._settings.name)
        uid = latest.uid if latest and is_ours and latest.uid else secrets.token_hex(16)
        client = self._client_for(release)
        async with self._slots:
            if not self._settings.dry_run:
                await mark_superseded(client, history)
            inputs, digest = await self._inputs_of(release)
            recorder.secret_paths.try_release(release, inputs)
            if _is_current(history, digest):
                corrected = await self._handle_drift(client, release, history)
                result = _Result(
                    Action.CONFIGURED if corrected else Action.UNCHANGED, history[-1].number, corrected
                )
            else:
                deployment = Deployment(client, self._planner, release, inputs, digest, uid)
                result = await self._deploy(deployment, release, history, digest)
            await self._note_crds(release, inputs)
        recorder.entries[release.stored_id] = entry = entry_of(parent, release, uid, result.revision)
        recorder.note(
            entry, result.action, result.reason or f"release {release.name}, revision {result.revision}"
        )
        return result.action

    async def _deploy(
        self, deployment: Deployment, release: Release, history: History, digest: str
    ) -> _Result:
        action = Action.CONFIGURED if last_good(history) else Action.CREATED
        attempt = digest, release.manifest.body.get("spec")
        self._setbacks.check(release.id, attempt)
        with doing(f"running helm for {release.id}"):
            try:
                number = await deployment.deploy(history)
            except HelmError as error:
                words = error.said
                if self._settings.dry_run and (_NO_KIND in words or "is in progress" in words):
                    return _Result(action, next_number(history), _NOT_VALIDATED)
                if _NO_KIND not in words:  # that makes no revision, and its CRD may come any moment
                    self._setbacks.failed(release.id, attempt, error)
                raise
        self._setbacks.succeeded(release.id)
        return _Result(action, number)

    async def _handle_drift(self, client: Client, release: Release, history: History) -> str | None:
        if release.drift == "disabled":
            return None
        from keyhaul.releases.drift import check_drift

        objects = objects_by_id(await read_record(client, history[-1]), self._view.discovery)
        correct = release.drift == "enabled" and not self._settings.dry_run
        found = await check_drift(client, self._view.discovery, release, objects, correct=correct)
        if self._settings.preview and release.drift == "enabled":
            self._settings.preview.drifted[release.id] = found
        drifted = ", ".join(map(str, found))
        if drifted and release.drift == "warn":
            self._recorder.warn(release.blame(DriftError(f"differs from the release: {drifted}")))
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
        served = self._view.discovery.versions(*object_id.type)
        return await self._client.get(served[0], object_id.namespace, object_id.name) if served else None

    def _from_cluster(self, object_id: ObjectId) -> Object | None:
        """Called from the threads that gather inputs."""
        check_may_read(object_id, self._settings)
        return asyncio.run_coroutine_threadsafe(self._get(object_id), self._loop).result()


def _is_current(history: History, digest: str) -> bool:
    return bool(history) and history[-1].status == "deployed" and history[-1].was_made_from(digest)
