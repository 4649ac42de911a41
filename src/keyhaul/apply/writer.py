"""Brings one object to its desired state, writing only if it differs."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from keyhaul.activity import doing
from keyhaul.apply import client_side
from keyhaul.apply.annotations import is_create_only
from keyhaul.apply.filled_fields import without_placeholders
from keyhaul.apply.ignored_fields import rules_for, with_live_values
from keyhaul.apply.immutable import (
    BINDINGS,
    STORAGE,
    immutable_fields,
    is_immutable_error,
    obstacle_to_recreation,
)
from keyhaul.apply.lockout import check_may_bind_again
from keyhaul.apply.ownership import claims, managers_after_takeover, marks_to_remove, sync_of
from keyhaul.apply.plan import Change, Step
from keyhaul.apply.replicas import Count, count_to_keep, hold, may_reset_count
from keyhaul.apply.strays import dotted, droppable, strays_in, without
from keyhaul.apply.takeover import absorbed_by
from keyhaul.apply.view import Versions
from keyhaul.errors import (
    ImmutableError,
    InputError,
    InterruptedWaitError,
    KeyhaulError,
    KeyPath,
    NotReadyError,
)
from keyhaul.kube.client import FIELD_MANAGER, Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig
from keyhaul.state.report import Action
from keyhaul.state.settings import OWNER_ANNOTATION, SyncSettings
from keyhaul.waiting import is_set_within, waiting_for
from keyhaul.yamlio.blanks import has_no_break_space

_ATTEMPTS = 5
_SCHEMA_SECONDS = 2
_UNDECLARED = "field not declared in schema"
CORRECT_FIELD = "correct that field in the repository, or in the values that it is made from"
_CORRECT_NAME = "correct the field's name or indentation, or remove it"
_RETYPE_NAME = "the field's name has a no-break space, which YAML takes for a letter; type a plain space"
_T = TypeVar("_T")
_BOOKKEEPING = ("managedFields", "resourceVersion", "generation")


class Writer:
    def __init__(
        self,
        client: Client,
        resource: Resource,
        change: Change,
        settings: SyncSettings,
        reader: Client | None = None,
        *,
        has_new_schema: bool = False,
    ) -> None:
        """`reader` looks for autoscalers, which a tenant's `client` may not see.

        `has_new_schema` says that the kind's CRD has just changed, so the server may still judge by the old.
        """
        if (
            body := without_placeholders(change.target.id.type, change.target.body)
        ) is not change.target.body:
            change = replace(change, target=replace(change.target, body=body))
        self._has_new_schema = has_new_schema
        self.warnings: list[KeyhaulError] = []
        self._client = client
        self._reader = reader or client
        self._resource = resource
        self._change = change
        self._settings = settings
        self._body = change.target.body
        self.previewed: Versions | None = None
        self.replaced: Object | None = None
        """The whole live object, if the write had to read it."""
        self._address = resource, change.target.id.namespace, change.target.id.name

    async def write(self) -> tuple[Action, Object]:
        """What happened, and the object afterwards."""
        try:
            return await self._write_or_recreate()
        except ApiError as error:
            _explain(error)
            raise

    async def _write_or_recreate(self) -> tuple[Action, Object]:
        target = self._change.target
        if self._change.is_changed and target.is_rerun:
            live = await self._client.get(*self._address)
            if live and not obstacle_to_recreation(target, live, self._settings):
                return Action.RECREATED, await self._recreate(live)
        try:
            return await self._dropping_strays(self._write)
        except ApiError as error:
            if not is_immutable_error(error) or not (live := await self._client.get(*self._address)):
                raise
            if hint := obstacle_to_recreation(target, live, self._settings):
                fields = ", ".join(immutable_fields(error, self._body, live))
                raise ImmutableError(f"cannot be changed in place: {fields}", hint=hint) from None
            return Action.RECREATED, await self._recreate(live)

    async def _dropping_strays(self, write: Callable[[], Awaitable[_T]]) -> _T:
        """The server names only some of them at a time."""
        while True:
            try:
                return await write()
            except ApiError as error:
                target = self._change.target
                strays = strays_in(target.body, error)
                if not (dropped := droppable(target, strays)):
                    if strays and error.status != 500:
                        error.details = tuple(f"{self._shown(each)}: {_UNDECLARED}" for each in strays)
                    if strays:
                        error.hint = self._how_to_correct(*strays)
                    raise
                if self._has_new_schema:
                    if self._settings.dry_run:
                        raise
                    self._has_new_schema = False
                    await asyncio.sleep(_SCHEMA_SECONDS)
                    continue
                for path in dropped:
                    target = replace(target, body=without(target.body, path))
                    self._body = without(self._body, path)
                    message = f"not sent, because a {target.id.kind} has no such field: {self._shown(path)}"
                    self.warnings.append(InputError(message, hint=self._how_to_correct(path)))
                self._change = replace(self._change, target=target)

    def _shown(self, path: KeyPath) -> str:
        return dotted(self._change.target.manifest.mask.shown(path))

    def _how_to_correct(self, *strays: KeyPath) -> str:
        return (
            _RETYPE_NAME if any(has_no_break_space(self._shown(each)) for each in strays) else _CORRECT_NAME
        )

    async def _write(self) -> tuple[Action, Object]:
        before, dry_run = self._change.live, self._settings.dry_run
        if before is None:
            return Action.CREATED, await self._create()
        if dig(before, "metadata", "deletionTimestamp"):
            await self._await_deletion(before)
            return Action.CREATED, await self._create()
        if is_create_only(self._body):
            return Action.CONFIGURED, before if dry_run else await self._swap_marks(before)
        attempts_left = _ATTEMPTS
        while True:
            try:
                return await self._update_either_way(before)
            except ApiError as error:
                attempts_left -= 1
                if error.status != 409 or not attempts_left:
                    raise

    async def _create(self) -> Object:
        dry_run = self._settings.dry_run
        try:
            return await self._client.apply(self._resource, self._body, dry_run=dry_run)
        except ApiError as error:
            if not client_side.is_beyond_apply(error):
                raise
        return await client_side.create(self._client, self._resource, self._body, dry_run=dry_run)

    async def _update_either_way(self, before: Object) -> tuple[Action, Object]:
        try:
            return await self._update(before)
        except ApiError as error:
            if not (client_side.is_beyond_apply(error) or client_side.may_be_in_the_live_object(error)):
                raise
            refusal = error
        if not (live := await self._client.get(*self._address)):
            return Action.CREATED, await self._create()
        target, self.replaced = self._change.target, live
        self._body = with_live_values(target, live) if rules_for(target) else target.body
        count, absorbed = await self._count_to_keep(live), self._absorbed(live)
        update = client_side.Update(self._client, self._resource, live, absorbed)
        body = count.put_into(self._body) if count else self._body
        preview = await update.preview(body, refusal, may_reset=target.id.type not in STORAGE)
        controllers = claims(before, target.body)
        if content_of(live) == content_of(preview) and not (absorbed or controllers):
            return Action.UNCHANGED, live
        if self._turns_to_replacing(live):
            return await self._update_either_way(before)
        if self._settings.dry_run:
            self.previewed = Versions(live, preview)
            return Action.CONFIGURED, preview
        return Action.CONFIGURED, await self._without_marks(before, await update.write())

    def _absorbed(self, live: Object) -> list[Object]:
        return absorbed_by(self._change.target, live, is_changed=self._change.is_changed)

    def _turns_to_replacing(self, drifted: Object) -> bool:
        """As in Argo CD, others' fields are no drift, but Replace=true removes them when it repairs one."""
        change = self._change
        if change.is_changed or sync_of(drifted) != str(self._settings.name):
            return False
        if absorbed_by(change.target, drifted, is_changed=True) == self._absorbed(drifted):
            return False
        self._change = replace(change, is_changed=True)
        return True

    async def _without_marks(self, before: Object, after: Object) -> Object:
        """The write has dropped the old owner's marks, unless some other manager holds them too."""
        body = self._change.target.body
        marks = marks_to_remove(before, body, claims(before, body))
        if any(dig(after, "metadata", section, key) for section in marks for key in marks[section]):
            return await self._client.merge(*self._address, {"metadata": marks})
        return after

    async def _update(self, before: Object) -> tuple[Action, Object]:
        """Raises a 409 if the object changed between reading it and a write that relies on what was read."""
        target, dry_run = self._change.target, self._settings.dry_run
        ignores = bool(rules_for(target))
        controllers = claims(before, target.body)
        others = self._absorbed(before)
        takes_over = bool(controllers or others)
        ours = [
            each
            for each in dig(before, "metadata", "managedFields") or ()
            if each.get("manager") == FIELD_MANAGER
        ]
        may_shrink = may_reset_count(target.id.type, target.body, [*ours, *others])
        previews = dry_run or (not takes_over and (ignores or self._change.step is Step.VERIFY))
        live = await self._client.get(*self._address) if previews or takes_over or may_shrink else None
        self.replaced = live
        if live and not dry_run and (absorbed := self._absorbed(live)):
            patch = {"metadata": {"managedFields": managers_after_takeover(live, absorbed)}}
            live = await self._client.merge(*self._address, _only_at_version_of(live, patch))
        sent = self._body = target.body
        if live and ignores:
            self._body = with_live_values(target, live)
            sent = _only_at_version_of(live, self._body)
        count = await self._count_to_keep(live) if live and may_shrink else None
        if previews:
            tried = count.put_into(sent) if count else sent
            preview = await self._client.apply(self._resource, tried, dry_run=True)
            if live and content_of(live) == content_of(preview) and not takes_over:
                return Action.UNCHANGED, live
            if live and self._turns_to_replacing(live):
                return await self._update(before)
            if dry_run:
                self.previewed = Versions(live, preview)
                return Action.CONFIGURED, preview
        if live and count:
            held = await hold(self._client, self._resource, live, count)
            self._body = count.left_out_of(self._body)
            sent = _only_at_version_of(held, self._body) if ignores else self._body
        after = await self._without_marks(before, await self._client.apply(self._resource, sent))
        is_same = after["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]
        if live and count and not takes_over:  # only its managers may have changed
            is_same = content_of(live) == content_of(after)
        return Action.UNCHANGED if is_same else Action.CONFIGURED, after

    async def _count_to_keep(self, live: Object) -> Count | None:
        is_autoscaled = self._change.target.is_autoscaled
        return await count_to_keep(
            self._reader, self._resource, self._body, live, is_autoscaled=is_autoscaled
        )

    async def _swap_marks(self, live: Object) -> Object:
        marks = marks_to_remove(live, self._body, claims(live, self._body))
        marks.setdefault("annotations", {})[OWNER_ANNOTATION] = str(self._settings.name)
        return await self._client.merge(*self._address, {"metadata": marks})

    async def _recreate(self, live: Object) -> Object:
        self.replaced = live
        if count := await self._count_to_keep(live):
            self._body = count.put_into(self._body)
        await self._dropping_strays(self._check_creatable)
        if self._change.target.id.type in BINDINGS:
            await check_may_bind_again(self._client, self._resource, live, self._body)
        dry_run = self._settings.dry_run
        # A StatefulSet can be set to take its volumes with it.
        orphan = dig(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
        uid, propagation = live["metadata"]["uid"], "Orphan" if orphan else ""
        await self._client.delete(*self._address, uid, dry_run=dry_run, propagation=propagation)
        if dry_run:
            return live
        await self._await_deletion(live)
        return await self._create()

    async def _check_creatable(self) -> None:
        """The server validates a new object before it finds that the name, or a Service's port, is taken."""
        try:
            await self._client.create(self._resource, self._body, dry_run=True, strict=True)
        except ApiError as error:
            is_taken = all("already allocated" in cause.message for cause in error.causes)
            if error.reason != "AlreadyExists" and not is_taken:
                raise

    async def _await_deletion(self, old: Object) -> None:
        seconds = 0 if self._settings.dry_run else min(self._settings.timeout, 60)
        object_id, interruption = self._change.target.id, self._settings.interruption
        await await_deletion(self._client, self._resource, object_id, old, seconds, interruption)


async def await_deletion(
    client: Client,
    resource: Resource,
    object_id: ObjectId,
    old: Object,
    seconds: float,
    interruption: asyncio.Event | None = None,
) -> None:
    deadline = time.monotonic() + seconds
    with doing(f"waiting for the old {object_id} to go"), waiting_for(f"the old {object_id} to go"):
        while live := await client.get(resource, object_id.namespace, object_id.name, metadata_only=True):
            if live["metadata"]["uid"] != old["metadata"]["uid"]:
                return
            if time.monotonic() > deadline:
                finalizers = ", ".join(live["metadata"].get("finalizers") or ())
                details = [f"its finalizers: {finalizers}"] if finalizers else []
                raise NotReadyError(
                    "it is still being deleted",
                    details=details,
                    hint="the first sync after it is gone makes it anew",
                )
            if await is_set_within(interruption or asyncio.Event(), 0.25):
                raise InterruptedWaitError("it was still being deleted when the wait was interrupted")


def _explain(error: ApiError) -> None:
    """The server answers 500 to a body that does not fit the schema, as if the fault were its own."""
    words = "\n".join(error.details)
    if _UNDECLARED in words or "failed to create typed patch" in words:
        error.message = "it does not fit the schema of its kind"
        wrong_type = (
            "give the field a value of the type that is expected; text such as 1 or true needs quotes"
        )
        if error.hint != _RETYPE_NAME:
            error.hint = _CORRECT_NAME if _UNDECLARED in words else wrong_type
    elif error.status == 422 and not error.hint and any(cause.field for cause in error.causes):
        error.hint = CORRECT_FIELD


def _only_at_version_of(live: Object, body: Object) -> Object:
    return {**body, "metadata": {**body["metadata"], "resourceVersion": live["metadata"]["resourceVersion"]}}


def content_of(body: Object) -> Object:
    metadata = {key: value for key, value in body["metadata"].items() if key not in _BOOKKEEPING}
    return {**body, "metadata": metadata, "status": None}
