"""What a Helm release would change, object by object."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import CRD, Manifest, Object, ObjectId, dig
from keyhaul.review.diff.cluster.vocabulary import Vocabulary
from keyhaul.review.diff.fields import field_changes
from keyhaul.review.diff.result import ObjectChange
from keyhaul.sync.live import read_live
from keyhaul.sync.preview import Preview, ReleasePreview
from keyhaul.sync.releases.history import objects_by_id, read_history
from keyhaul.sync.releases.uninstall import holdings, is_kept
from keyhaul.sync.report import storable
from keyhaul.sync.state.inventory import Entry


class ReleaseChanges:
    """`whole` is the change to the release as such."""

    def __init__(self, client: Client, discovery: Discovery, preview: Preview, whole: ObjectChange) -> None:
        self._client, self._discovery, self._preview, self._whole = client, discovery, preview, whole

    async def of_declared(self, release: Release) -> list[ObjectChange]:
        if seen := self._preview.releases.get(release.id):
            vocabulary = Vocabulary(release)
            vocabulary.add_inputs(seen.inputs)
            if seen.stored:
                entry = self._preview.entries.get(release.stored_id)
                revision = dig(seen.stored, "labels", "keyhaul.dev/uid"), str(seen.stored.get("version"))
                is_recorded = (
                    entry and revision[0] in (None, entry.uid) and revision[1] == entry.resource_version
                )
                vocabulary.add_stored(seen.stored, entry.secret_paths if entry and is_recorded else None)
            return [*await self._of_crds(seen, vocabulary), *self._of_revision(release, seen, vocabulary)]
        # Nothing says which values of the stored manifest were secret, so none is shown.
        hidden = partial(Manifest, file="", line=None, is_secret=lambda *_: True)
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
        held = await holdings(self._client, self._discovery, history, self._preview.declared)
        return [
            self._change("pruned", each, held.listed[each])
            for each in held.live
            if not is_kept(held.listed[each])
        ]

    def _of_revision(
        self, release: Release, seen: ReleasePreview, vocabulary: Vocabulary
    ) -> Iterator[ObjectChange]:
        if seen.planned is None:
            return
        side, by_id = partial(_side, vocabulary), partial(objects_by_id, discovery=self._discovery)
        old, new = by_id(seen.stored or {}), by_id(seen.planned)
        for object_id, body in new.items():
            before = old.get(object_id)
            fields = field_changes(side(before) if before else None, side(body))
            if fields or not before:
                yield self._change("configured" if before else "created", object_id, body, fields=fields)
        for object_id, body in old.items():
            if object_id not in new and not is_kept(body):
                yield self._change("pruned", object_id, body)
        operation, verb = (release.upgrade, "upgrade") if seen.stored else (release.install, "install")
        for hook in () if "--no-hooks" in operation.flags else seen.planned.get("hooks") or ():
            if {f"pre-{verb}", f"post-{verb}"} & set(hook.get("events") or ()):
                for object_id, body in by_id({**hook, "namespace": release.target_namespace}).items():
                    yield self._change("created", object_id, body, reason="a hook")

    async def _of_crds(self, seen: ReleasePreview, vocabulary: Vocabulary) -> list[ObjectChange]:
        crds = {ObjectId(*CRD, "", str(body["metadata"]["name"])): body for body in seen.crds}
        live = await read_live(self._client, self._discovery, crds, metadata_only=not seen.replaces_crds)
        changes = []
        for object_id, body in crds.items():
            if (before := live.get(object_id)) is None:
                changes.append(self._change("created", object_id, body, reason="from the chart's crds/"))
            elif seen.replaces_crds and isinstance(before, dict):
                resource = self._discovery.versions(*CRD)[0]
                after = await self._client.apply(resource, body, dry_run=True, manager="helm")
                if fields := field_changes(_side(vocabulary, before), _side(vocabulary, after)):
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


def _side(vocabulary: Vocabulary, body: Object) -> Manifest:
    return Manifest(body, "", None, vocabulary.is_secret, secret_keys=vocabulary.secret_keys(body))
