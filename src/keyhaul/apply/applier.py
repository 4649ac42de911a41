"""Applies a Plan's changes, stage by stage. An object that fails does not stop its neighbours."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from keyhaul.activity import doing
from keyhaul.apply.denials import redacting_client
from keyhaul.apply.edits import edit_of, refused_repair
from keyhaul.apply.misfits import name_misfit
from keyhaul.apply.ownership import release_of
from keyhaul.apply.plan import Change, Step
from keyhaul.apply.ports import is_allocation_error
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.stages import Stage, stage_of
from keyhaul.apply.strays import is_built_in
from keyhaul.apply.view import ClusterView
from keyhaul.apply.webhooks import backends_of, is_webhook_outage
from keyhaul.apply.writer import Writer
from keyhaul.errors import KeyhaulError, NotReadyError, RejectedError
from keyhaul.health.wait import wait_until_ready
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.live import read_live
from keyhaul.kube.pool import for_each
from keyhaul.kube.resources import Resource
from keyhaul.model import CRD, NAMESPACE, Object, ObjectId, dig
from keyhaul.state.report import Action
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target, defined_type

CRD_SECONDS = 60.0
BACKEND_SECONDS = 30.0

RoomMaker = Callable[[Resource, Target], Awaitable[list[ObjectId]]]
"""Prunes ahead of time the objects that hold what this one needs, and names them."""


class Applier:
    """For one unit."""

    def __init__(
        self,
        client: Client,
        view: ClusterView,
        recorder: Recorder,
        settings: SyncSettings,
        make_room: RoomMaker,
    ) -> None:
        self._client = client
        self._view = view
        self._recorder = recorder
        self._settings = settings
        self._make_room = make_room
        self._written: list[Target] = []
        self._new_crds: dict[ObjectId, Object] = {}
        self._may_postpone = True
        self.postponed: list[tuple[Change, KeyhaulError]] = []
        """They lack a CRD, a Namespace or a permission, which another unit or a release may bring."""
        self._deferred: list[tuple[Change, KeyhaulError]] = []

    async def apply(self, changes: Sequence[Change]) -> None:
        self._written, self._new_crds = [], {}
        stages: dict[Stage, list[Change]] = defaultdict(list)
        terminating = []
        for change in changes:
            if change.step is Step.KEEP:
                self._succeeded(change.target, Action.UNCHANGED, change.live, change.reason)
            elif change.step is Step.IGNORE:
                self._recorder.note(change.target.entry(), Action.IGNORED, change.reason)
            elif change.refusal:
                self._recorder.failed(change.target, change.refusal)
            elif _awaits_finalizer(change):
                terminating.append(change)
            else:
                stages[stage_of(change.target.id)].append(change)
        for stage in Stage:
            if stage is Stage.WEBHOOKS:
                await self._await_backends(stages[stage])
            await for_each(f"applying {stage.name.lower()}", stages[stage], self._apply_one)
            if stage is Stage.DEFINITIONS:
                await self._await_new_types()
        await self._retry_deferred()
        await for_each("replacing deleted objects", terminating, self._apply_one)
        if self._written:
            self._view.note_change()

    def pass_those_provided_for(self) -> None:
        """In a dry run, what another unit would have made by now is as good as made."""
        waiting, self.postponed = self.postponed, []
        for change, error in waiting:
            self._handle_failure(change, error)
        if len(self.postponed) < len(waiting):
            self._view.note_change()

    def take_those_now_served(self) -> list[Target]:
        waiting, self.postponed, due = self.postponed, [], []
        for change, error in waiting:
            if self._view.discovery.find(change.target.body["apiVersion"], change.target.id.kind):
                due.append(change.target)
            else:
                self.postponed.append((change, error))
        return due

    def give_up_waiting(self) -> None:
        waiting, self.postponed, self._may_postpone = self.postponed, [], False
        for change, error in waiting:
            self._handle_failure(change, error)
        self._may_postpone = True

    async def _apply_one(self, change: Change) -> None:
        target, writer = change.target, None
        try:
            resource = self._view.discovery.find(target.body["apiVersion"], target.id.kind)
            # Its kind may have come since the plan, which could only guess at its scope.
            if resource is None or resource.namespaced != bool(target.id.namespace):
                raise self._not_served(target)
            async with redacting_client(self._client, self._view.discovery, target) as client:
                crd = ObjectId(*CRD, "", f"{resource.plural}.{resource.group}")
                writer = Writer(
                    client,
                    resource,
                    change,
                    self._settings,
                    self._view.client,
                    has_new_schema=crd in self._view.written,
                )
                former = earlier = None
                if change.is_changed and not self._settings.dry_run:
                    former = self._recorder.former.declared(target.id)
                    earlier = (
                        None if former else await self._recorder.former.live(client, resource, target.id)
                    )
                try:
                    action, result = await writer.write()
                except ApiError as error:
                    await name_misfit(client, resource, target, error)
                    if not (is_allocation_error(error) and (old := await self._make_room(resource, target))):
                        raise
                    if self._settings.dry_run:
                        action = Action.CONFIGURED if change.live else Action.CREATED
                        self._succeeded(target, action, None, f"not validated: {old[0]} is pruned first")
                        return
                    action, result = await writer.write()
        except KeyhaulError as error:
            self._handle_failure(change, error)
            self._note_drift(change, writer)
            return
        if action is not Action.UNCHANGED and not self._settings.dry_run:
            before, after = (former.body, target.body) if former else (writer.replaced or earlier, result)
            known = self._recorder.secret_paths.of(target.id)
            drifted = (change.live or {}) if change.is_as_applied else None
            edit = edit_of(target, before, after, known, drifted)
            self._recorder.edits[target.body["apiVersion"], str(target.id)] = edit
        marks = release_of(change.live) if change.live and target.leaves_release else None
        self._succeeded(target, action, result, marks and f"taken over from the Helm release {marks.name}")
        for warning in writer.warnings:
            self._recorder.warn(target.blame(warning))
        if writer.warnings and not is_built_in(target):  # a later CRD may have the field
            self._recorder.doubt(target.id)
        if writer.previewed:
            self._view.previewed[target.id] = writer.previewed
        if action is not Action.UNCHANGED and target.id.type == CRD:
            self._new_crds[target.id] = {"metadata": result["metadata"]}

    def _note_drift(self, change: Change, writer: Writer | None) -> None:
        """Of a write that has failed."""
        if writer and change.is_as_applied and not self._settings.dry_run:
            known = self._recorder.secret_paths.of(change.target.id)
            if refused := refused_repair(change.target, change.live, writer.replaced, known):
                self._recorder.found_drift(change.target.entry(), refused)

    def _succeeded(
        self, target: Target, action: Action, result: Object | None, reason: str | None = None
    ) -> None:
        self._recorder.succeeded(target, action, result, reason)
        if action is not Action.UNCHANGED:
            self._written.append(target)
            self._view.written[target.id] = target
            if self._settings.dry_run:
                self._view.previewed.setdefault(target.id, None)

    def _handle_failure(self, change: Change, error: KeyhaulError) -> None:
        if self._settings.dry_run and (needed := self._unwritten_need(change.target, error)):
            action = Action.CONFIGURED if change.live else Action.CREATED
            self._succeeded(change.target, action, None, f"not validated: {needed}")
        elif self._may_postpone and (_lacks_definition(error) or self._lacks_permission(error)):
            self.postponed.append((change, error))
        elif is_webhook_outage(error) and not self._settings.dry_run:
            self._deferred.append((change, error))
        else:
            self._recorder.failed(change.target, error)
            if change.step is Step.CREATE and not error.temporary:
                self._recorder.forget(change.target.id)

    def _lacks_permission(self, error: KeyhaulError) -> bool:
        """A tenant's RoleBinding is often in the same tree."""
        is_refused = isinstance(error, ApiError) and error.status == 403
        return is_refused and bool(self._client.transport.user)

    def _unwritten_need(self, target: Target, error: KeyhaulError) -> str | None:
        view = self._view
        if earlier := self._unwritten_prerequisite(target, error):
            return f"it needs {earlier.id} first"
        if (
            _lacks_definition(error)
            and isinstance(error, ApiError)
            and target.id.namespace in view.namespaces_to_come
        ):
            return f"it needs Namespace/{target.id.namespace} first"
        if self._lacks_permission(error) and view.has_changed_binding:
            return "its ServiceAccount may need a new binding first"
        return (
            "it may need a release first" if _lacks_definition(error) and view.has_changed_release else None
        )

    def _unwritten_prerequisite(self, target: Target, error: KeyhaulError) -> Target | None:
        """A dry run stores nothing, so the server misses what an earlier stage would have made."""
        for earlier in self._view.written.values():
            if earlier.id.type == CRD:
                # Either nothing serves its version yet, or the old schema judged it.
                is_new = target.body["apiVersion"] in _served_versions(earlier)
                needed = defined_type(earlier.body) == target.id.type and (
                    is_new or isinstance(error, ApiError)
                )
            elif not isinstance(error, ApiError):
                needed = False
            elif error.missing_kind == "namespaces":
                needed = earlier.id.type == NAMESPACE and earlier.id.name == target.id.namespace
            else:
                words = error.causes[0].message
                is_named = (
                    f'"{earlier.id.name}" not found' in words or f"name {earlier.id.name} was found" in words
                )
                needed = is_named and stage_of(earlier.id) is Stage.PREREQUISITES
            if needed:
                return earlier
        return None

    def _not_served(self, target: Target) -> RejectedError:
        others = [
            resource.api_version
            for (_, kind), served in self._view.discovery.served.items()
            if kind == target.id.kind
            for resource in served
        ]
        return _NotServedError(
            f"the cluster does not serve {target.id.kind} in {target.body['apiVersion']}",
            hint=f"it serves that kind in {', '.join(others)}"
            if others
            else "add its CRD, or check the spelling",
        )

    async def _await_new_types(self) -> None:
        waiting = [target for target in self._written if target.id.type == CRD]
        if not waiting or self._settings.dry_run:
            return
        deadline = time.monotonic() + min(self._settings.timeout, CRD_SECONDS)
        with doing("waiting until the new CRDs are served"):
            while True:
                await self._view.rediscover(always=True)
                waiting = [crd for crd in waiting if not self._is_served(crd)]
                if not waiting or time.monotonic() > deadline:
                    break
                await asyncio.sleep(0.1)
        await self._note_status_writes()
        for crd in waiting:
            hint = f"`kubectl describe crd {crd.id.name}` shows why; its names may clash with another's"
            self._recorder.error(crd.blame(NotReadyError("the API server does not serve it yet", hint=hint)))

    async def _note_status_writes(self) -> None:
        """The server writes a new CRD's status at once. Noting that spares the next sync its only write."""
        with suppress(KeyhaulError):  # the next sync will look again
            found = await read_live(self._client, self._view.discovery, self._new_crds, metadata_only=True)
            for crd, live in found.items():
                applied = self._new_crds[crd]
                if isinstance(live, dict) and _apart_from_status(live) == _apart_from_status(applied):
                    self._recorder.advance(crd, applied, live)

    def _is_served(self, crd: Target) -> bool:
        kind = defined_type(crd.body)[1]
        found = [self._view.discovery.find(version, kind) for version in _served_versions(crd)]
        return all(
            resource and resource.plural == dig(crd.body, "spec", "names", "plural") for resource in found
        )

    async def _await_backends(self, changes: Sequence[Change]) -> None:
        """Some backends become ready only once they are registered, so this wait is short and not fatal."""
        new = [change.target for change in changes if change.step is Step.CREATE]
        backends = backends_of(new, [*self._recorder.applied, *self._view.written.values()]) if new else []
        if backends and not self._settings.dry_run:
            seconds = min(self._settings.timeout, BACKEND_SECONDS)
            for error in await wait_until_ready(
                self._client, self._view.discovery, backends, seconds, self._settings.interruption
            ):
                error.hint = "its webhook was registered all the same"
                self._recorder.warn(error)

    async def _retry_deferred(self) -> None:
        deadline = time.monotonic() + min(self._settings.timeout, BACKEND_SECONDS)
        while self._deferred and time.monotonic() < deadline:
            changes, self._deferred = [change for change, _ in self._deferred], []
            await asyncio.sleep(1)
            await for_each("waiting for an admission webhook", changes, self._apply_one)
        for change, error in self._deferred:
            self._recorder.failed(change.target, error)
        self._deferred = []


class _NotServedError(RejectedError):
    pass


def _awaits_finalizer(change: Change) -> bool:
    """It goes last, since that can take long. What goes into a Namespace or needs a CRD has to wait."""
    is_deleted = bool(dig(change.live, "metadata", "deletionTimestamp"))
    return is_deleted and stage_of(change.target.id) is not Stage.DEFINITIONS


def _lacks_definition(error: KeyhaulError) -> bool:
    return isinstance(error, _NotServedError) or (
        isinstance(error, ApiError) and error.missing_kind == "namespaces"
    )


def _apart_from_status(body: Object) -> Object:
    metadata = body["metadata"]
    managers = [each for each in metadata.get("managedFields") or () if each.get("subresource") != "status"]
    return {**metadata, "managedFields": managers, "resourceVersion": None}


def _served_versions(crd: Target) -> list[str]:
    group = defined_type(crd.body)[0]
    return [
        f"{group}/{each['name']}" for each in dig(crd.body, "spec", "versions") or () if each.get("served")
    ]
