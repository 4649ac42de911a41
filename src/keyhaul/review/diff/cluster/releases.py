"""What a Helm release would change, object by object."""

from dataclasses import replace
from functools import partial
from typing import Any

from keyhaul.apply.ownership import HELM_MANAGER, managers_for_helm, release_of, sync_of
from keyhaul.apply.replicas import Count, count_to_keep
from keyhaul.apply.secret_paths import Patterns
from keyhaul.build.context import Context
from keyhaul.dialects.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.live import read_live
from keyhaul.model import ALL_SECRET, NOTHING_SECRET, Manifest, Object, ObjectId, dig
from keyhaul.problems import storable
from keyhaul.programs.threads import in_thread
from keyhaul.releases.history import Revision, objects_by_id, read_history, read_record
from keyhaul.releases.holdings import holdings
from keyhaul.releases.plan import ReleasePlan, may_shrink
from keyhaul.releases.preview import Preview, ReleasePreview
from keyhaul.releases.uninstall import to_delete
from keyhaul.releases.writing import apply_for_helm, apply_without_strays
from keyhaul.review.diff.cluster.objects import after_takeover, live_side, planned_side
from keyhaul.review.diff.cluster.witnesses import masked_revisions
from keyhaul.review.diff.fields import field_changes
from keyhaul.review.diff.result import FieldChange, ObjectChange
from keyhaul.state.inventory import Entry


class ReleaseChanges:
    """`whole` is the change to the release as such."""

    def __init__(
        self, context: Context, client: Client, discovery: Discovery, preview: Preview, whole: ObjectChange
    ) -> None:
        self._context, self._client, self._discovery = context, client, discovery
        self._preview, self._whole = preview, whole

    async def of_declared(self, release: Release) -> list[ObjectChange]:
        if seen := self._preview.releases.get(release.id):
            return [*await self._of_crds(seen), *await self._of_revision(release, seen)]
        # Nothing says which values of the stored manifest were secret, so none is shown.
        hidden = partial(Manifest, file="", line=None, mask=ALL_SECRET)
        return [
            self._change(
                "configured" if live else "created",
                object_id,
                after,
                reason="it has drifted",
                fields=field_changes(hidden(live) if live else None, hidden(after)),
            )
            for object_id, (live, after) in self._preview.drifted.get(release.id, {}).items()
        ]

    async def of_departed(self, entry: Entry) -> list[ObjectChange]:
        history = await read_history(self._client, entry.id)
        if not history:
            return []
        held = await holdings(self._client, self._discovery, history)
        listed = held.listed
        return [self._change("pruned", each, listed[each]) for each in to_delete(held, self._preview.claimed)]

    def _recorded_paths(self, release: Release, stored: Object) -> Patterns | None:
        entry = self._preview.entries.get(release.stored_id)
        is_ours = entry and dig(stored, "labels", "keyhaul.dev/uid") in (None, entry.uid)
        return (
            entry.secret_paths
            if entry and is_ours and str(stored.get("version")) == entry.resource_version
            else None
        )

    async def _of_revision(self, release: Release, seen: ReleasePreview) -> list[ObjectChange]:
        """What the chart drops is in the report, with what becomes of it."""
        if (plan := seen.plan) is None:
            return []
        record = self._recorded_paths(release, seen.stored or {})
        if self._preview.public is not None and (failed := await self._unfinished(release)):
            seen = replace(seen, stored=await read_record(self._client, failed))
            record = tried_paths(self._preview.entries.get(release.stored_id), failed)
        listed, changes = objects_by_id(seen.stored or {}, self._discovery), []
        old, new = await in_thread(
            lambda: masked_revisions(self._context, release, seen, record, listed, plan.written)
        )
        for object_id, after in new.items():
            before, live, change = (
                old.get(object_id),
                plan.live.get(object_id),
                partial(self._change, object_id=object_id, body=after.body),
            )
            if live and (object_id in plan.inherited or object_id in plan.marked):
                fields = await self._taken_over(plan, object_id, after)
                changes.append(change("configured", fields=fields, reason=_taken_from(live)))
            elif not (before and live):
                changes.append(change("created", fields=field_changes(None, after)))
            elif fields := field_changes(await self._less_kept_count(plan, object_id, before), after):
                changes.append(change("configured", fields=fields))
            if self._preview.public is not None:
                shown = {each.path for each in field_changes(None, after) if not each.is_secret}
                self._preview.public[str(object_id)] = shown
        for object_id, hook in plan.hooks.items():
            action = "recreated" if object_id in plan.live and hook.is_deleted_before else "created"
            changes.append(self._change(action, object_id, hook.body, reason="a hook"))
        return changes

    async def _unfinished(self, release: Release) -> Revision | None:
        """A failed upgrade has left its objects in the cluster, and a rollback is there to replace them."""
        history = await read_history(self._client, release.stored_id)
        return history[-1] if history and history[-1].is_unfinished else None

    async def _taken_over(
        self, plan: ReleasePlan, object_id: ObjectId, declared: Manifest
    ) -> tuple[FieldChange, ...]:
        """No record of this release says what the object holds now."""
        client, body = self._client, plan.objects[object_id]
        resource = self._discovery.find(body["apiVersion"], object_id.kind)
        if not (resource and (live := await client.get(resource, object_id.namespace, object_id.name))):
            return field_changes(None, declared)
        if count := await self._kept_count(plan, object_id):
            body = count.put_into(body)
        absorbed = managers_for_helm(live, body, is_shared=object_id in plan.shared)
        after = await apply_for_helm(client, resource, body, dry_run=True)
        after = await after_takeover(client, resource, live, after, absorbed, HELM_MANAGER)
        redactor = client.transport.redactor
        sides = live_side(live, declared, (), redactor), planned_side(after, declared, redactor)
        return field_changes(*sides, is_doubtful=lambda *_: True)

    async def _kept_count(self, plan: ReleasePlan, object_id: ObjectId) -> Count | None:
        client, body = self._client, plan.objects[object_id]
        resource = self._discovery.find(body["apiVersion"], object_id.kind)
        if not (resource and may_shrink(plan, object_id)):
            return None
        live = await client.get(resource, object_id.namespace, object_id.name) or {}
        return await count_to_keep(client, resource, body, live, is_autoscaled=object_id in plan.autoscaled)

    async def _less_kept_count(self, plan: ReleasePlan, object_id: ObjectId, before: Manifest) -> Manifest:
        count = await self._kept_count(plan, object_id)
        return replace(before, body=count.left_out_of(before.body)) if count else before

    async def _of_crds(self, seen: ReleasePreview) -> list[ObjectChange]:
        inputs = seen.inputs
        is_public = not inputs.has_secrets or (
            inputs.decoy and inputs.decoy.chart.digest == inputs.chart.digest
        )
        side = partial(Manifest, file="", line=None, mask=NOTHING_SECRET if is_public else ALL_SECRET)
        crds = seen.crds
        live = await read_live(self._client, self._discovery, crds, metadata_only=not seen.replaces_crds)
        changes = []
        for object_id, body in crds.items():
            if (before := live.get(object_id)) is None:
                changes.append(self._change("created", object_id, body, reason="from the chart's crds/"))
            elif seen.replaces_crds and isinstance(before, dict):
                resource = (
                    self._discovery.find(body["apiVersion"], object_id.kind)
                    or self._discovery.versions(*object_id.type)[0]
                )
                body = body | {"metadata": body["metadata"] | {"namespace": object_id.namespace}}
                after = await apply_without_strays(self._client, resource, body, dry_run=True)
                if fields := field_changes(side(before), side(after)):
                    changes.append(self._change("configured", object_id, body, fields=fields))
        return changes

    def _change(self, action: Any, object_id: ObjectId, body: Object, **rest: Any) -> ObjectChange:
        whole = self._whole
        return ObjectChange(
            action=action,
            api_version=storable(str(body["apiVersion"])),
            kind=storable(object_id.kind),
            namespace=storable(object_id.namespace) or None,
            name=storable(object_id.name),
            unit=whole.unit,
            file=whole.file,
            release=f"{whole.kind}/{whole.namespace}/{whole.name}",
            **rest,
        )


def tried_paths(entry: Entry | None, revision: Revision) -> Patterns | None:
    """None for a revision that someone else has made, such as a `helm upgrade` by hand."""
    if not (entry and (tried := entry.tried)):
        return None
    is_interrupted = revision.was_interrupted and revision.number == tried.revision
    return tried.secret_paths if is_interrupted or revision.was_made_from(tried.inputs) else None


def _taken_from(live: Object) -> str:
    if sync := sync_of(live):
        return storable(f"it exists, and is taken over from the sync {sync}")
    marks = release_of(live)
    return storable(
        "it exists, and is taken over" + (f" from the Helm release {marks.name}" if marks else "")
    )
