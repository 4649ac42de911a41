"""Uninstalls a release, with helm's record cut down to what may be deleted."""

import asyncio
from collections.abc import Collection

import msgspec

from keyhaul.apply.ownership import HELM_MANAGER, refusal, sync_of
from keyhaul.apply.running import wait_while_running
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.release import Uninstall, stored_as
from keyhaul.errors import KeyhaulError, OwnershipError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.gateway import GatewayAnswer, Relayed
from keyhaul.model import CRD, NAMESPACE, ObjectId
from keyhaul.prune.order import may_be_operator
from keyhaul.prune.rules import is_finalized_by_operator, opts_out
from keyhaul.prune.terminating import Deletions, finalizers_of
from keyhaul.releases.history import Revision, read_record, rewrite_record
from keyhaul.releases.holdings import Holdings, read_metadata
from keyhaul.releases.hooks import Hooks, displacement, hooks_of, run_at
from keyhaul.releases.progress import Progress, still_running
from keyhaul.releases.removed_apis import as_served
from keyhaul.releases.session import is_about_history, named_by, only_with_uid
from keyhaul.state.settings import OWNER_ANNOTATION, SyncSettings
from keyhaul.yamlio.objects import dump_yaml


def to_delete(held: Holdings, declared: Collection[ObjectId]) -> set[ObjectId]:
    listed = held.listed
    return {
        each
        for each in held.own
        if not (each in declared or opts_out(held.live[each]) or opts_out(listed[each]))
    }


async def uninstall(
    client: Client,
    discovery: Discovery,
    latest: Revision,
    held: Holdings,
    doomed: set[ObjectId],
    declared: Collection[ObjectId],
    how: Uninstall,
    settings: SyncSettings,
    interruption: asyncio.Event | None = None,
) -> None:
    """A dry run only checks the hooks. After an interruption, the caller must correct helm's record."""
    existing, listed = held.recorded.keys() & held.live.keys(), held.listed
    if any(not opts_out(held.live[each]) for each in existing - doomed):  # the application lives on
        how = msgspec.structs.replace(how, runs_hooks=False)
    hooks: Hooks = {}
    if how.runs_hooks:
        hooks = run_at(hooks_of(await read_record(client, latest), discovery), "pre-delete", "post-delete")
        await _check_hooks(client, discovery, hooks, doomed, declared, settings)
    if settings.dry_run:
        return
    if running := await wait_while_running(client, hooks, how.seconds):
        raise still_running(running, how.seconds)
    await _mark_spared(client, discovery, held, held.own.intersection(declared) - doomed, settings)
    recorded = list(held.recorded.values())
    if existing != doomed or as_served(recorded, discovery) != recorded:
        bodies = as_served((listed[each] for each in sorted(doomed)), discovery)
        await rewrite_record(client, latest, manifest=dump_yaml(bodies))
    guard = _Guard(client, discovery, held, doomed, how.seconds)
    stored_id = stored_as(latest.metadata["namespace"], held.marks.name)
    progress = Progress(client, lambda: discovery, stored_id, guard, interruption)
    progress.expect(f"uninstall {held.marks.name}", doomed, hooks)
    try:
        await progress.run(held.marks.namespace, lambda helm: helm.uninstall(held.marks.name, how))
    except HelmError as error:
        raise guard.refusal or error from None


async def _mark_spared(
    client: Client, discovery: Discovery, held: Holdings, spared: set[ObjectId], settings: SyncSettings
) -> None:
    """Their new unit has yet to take them. Once the release has gone, only this says that they were ours."""
    for each in sorted(each for each in spared if not sync_of(held.live[each])):
        mark = {
            "uid": held.live[each]["metadata"]["uid"],
            "annotations": {OWNER_ANNOTATION: str(settings.name)},
        }
        resource = discovery.versions(*each.type)[0]
        await client.merge(resource, each.namespace, each.name, {"metadata": mark}, manager=HELM_MANAGER)


async def _check_hooks(
    client: Client,
    discovery: Discovery,
    hooks: Hooks,
    doomed: set[ObjectId],
    declared: Collection[ObjectId],
    settings: SyncSettings,
) -> None:
    live = await read_metadata(client, discovery, hooks.keys() - doomed)
    for object_id, hook in hooks.items():
        error: KeyhaulError | None = None
        if object_id in declared:
            error = OwnershipError("a hook of the chart would displace it, and it is still declared")
        elif found := live.get(object_id):
            error = refusal(found, hook.body, settings.name) or displacement(
                object_id, hook, found, settings, was_declared=False
            )
        if error:
            error.message = f"not uninstalled, because of {object_id}: {error.message}"
            error.hint = "restore the HelmRelease with uninstall.disableHooks, sync, and remove it again"
            raise error


class _Guard:
    def __init__(
        self, client: Client, discovery: Discovery, held: Holdings, doomed: set[ObjectId], seconds: float
    ) -> None:
        self._client, self._discovery, self._held = client, discovery, held
        self._doomed, self._seconds = doomed, seconds
        self._lock, self._has_finalized = asyncio.Lock(), False
        self.refusal: KeyhaulError | None = None

    async def __call__(self, request: Relayed) -> GatewayAnswer | None:
        if request.method == "GET" or is_about_history(request, self._held.marks.name):
            return None
        if not (named := named_by(request, self._discovery)):
            return None
        object_id = named[1]
        if object_id in self._doomed and request.method == "DELETE":
            async with self._lock:  # helm deletes side by side
                if not self._has_finalized:
                    await self._finalize_first()
                    self._has_finalized = True
            only_with_uid(request, self._held.live[object_id])
        if self.refusal:
            raise self.refusal
        return None

    async def _finalize_first(self) -> None:
        """helm would delete an operator before the objects that it has to finalize."""
        if not any(map(may_be_operator, self._doomed)):
            return
        deletions = Deletions(self._client, self._discovery, self._seconds)
        for each in self._doomed:
            live = self._held.live[each]
            if each.type not in (CRD, NAMESPACE) and is_finalized_by_operator(finalizers_of(live)):
                resource, uid = self._discovery.versions(*each.type)[0], live["metadata"]["uid"]
                await self._client.delete(resource, each.namespace, each.name, uid)
                deletions.add(each, uid, live["metadata"].get("deletionTimestamp"))
        await deletions.wait(self._doomed)
        for object_id, state in deletions.remaining.items():
            self.refusal = state.error(object_id)
            self.refusal.message = f"not uninstalled, because of {object_id}: {state.reason}"
            self.refusal.subject = None
