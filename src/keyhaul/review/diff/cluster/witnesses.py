"""Masks two revisions of a release. Each has a witness that is templated offline from public inputs."""

import base64
from dataclasses import replace

from keyhaul.apply.secret_paths import EVERYTHING, Patterns, covers
from keyhaul.build.charts.chart import Chart, document
from keyhaul.build.context import Context
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.template import Templating
from keyhaul.masking.decoys import decoyed
from keyhaul.masking.witness import Witness
from keyhaul.model import NOTHING_SECRET, Manifest, Mask, Object, ObjectId
from keyhaul.releases.preview import ReleasePreview
from keyhaul.yamlio.objects import dump_values, leaves

Objects = dict[ObjectId, Object]
Masked = dict[ObjectId, Manifest]


def masked_revisions(
    context: Context,
    release: Release,
    seen: ReleasePreview,
    record: Patterns | None,
    old: Objects,
    new: Objects,
) -> tuple[Masked, Masked]:
    """`record` says which of the stored values were secret. Without one, the stored chart may be too."""

    def chart(*, is_upgrade: bool) -> Templating:
        flags = ["--is-upgrade"] * is_upgrade
        return Templating(context, release.name, release.target_namespace, seen.inputs, *flags)

    before = after = chart(is_upgrade=bool(seen.stored)).witness()
    public = seen.inputs.decoy if seen.inputs.has_secrets else seen.inputs
    if seen.stored and public and record not in (None, EVERYTHING):
        stored = _stored_inputs(seen.stored, record or (), public)
        before = chart(is_upgrade=seen.stored.get("version") != 1).witness(stored)
    return _masked(old, before), _masked(new, after)


def _stored_inputs(stored: Object, secret: Patterns, current: Inputs) -> Inputs:
    """Helm stores no subcharts and no post-renderers, so the present ones have to do."""
    chart, present = stored.get("chart") or {}, current.chart.members
    members = {name: data for name, data in present.items() if name.startswith("charts/")}
    for file in (*(chart.get("templates") or ()), *(chart.get("files") or ())):
        members[str(file["name"])] = base64.b64decode(file.get("data") or "")
    metadata = {
        **chart.get("metadata", {}),
        "dependencies": document(present, "Chart.yaml").get("dependencies"),
    }
    members["Chart.yaml"] = dump_values(metadata).encode()
    members["values.yaml"] = dump_values(chart.get("values") or {}).encode()
    values = stored.get("config") or {}
    mask = Mask(frozenset(path for path, _ in leaves(values) if covers(secret, path)))
    return Inputs(Chart.of(members), decoyed(values, mask), current.post_renderers)


def _masked(objects: Objects, witness: Witness) -> Masked:
    manifests = [Manifest(body, "", None, NOTHING_SECRET) for body in objects.values()]
    pairs = zip(objects, manifests, witness.masks(manifests), strict=True)
    return {object_id: replace(each, mask=mask) for object_id, each, mask in pairs}
