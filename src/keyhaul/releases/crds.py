"""The files in a chart's crds/ folder. Helm itself would install them once and never upgrade them."""

import asyncio
import time
from collections.abc import Collection
from functools import partial

from keyhaul.apply.applier import CRD_SECONDS
from keyhaul.apply.fluxd_marks import is_marked_by
from keyhaul.apply.ownership import claims, refusal, release_of, sync_of
from keyhaul.apply.strays import dotted
from keyhaul.build.charts.chart import crd_files
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import CrdPolicy, Marks
from keyhaul.errors import InputError, KeyPath, NotReadyError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import CRDS, Resource
from keyhaul.model import CRD, Object, ObjectId
from keyhaul.releases.history import by_id, objects_in
from keyhaul.releases.takeover import hand_to_helm
from keyhaul.releases.writing import apply_without_strays
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import defined_type


def crds_of(inputs: Inputs) -> list[Object]:
    """With the objects of other kinds that lie among them."""
    return [each for data in crd_files(inputs.chart.members, inputs.values) for each in objects_in(data)]


async def apply_crds(
    client: Client,
    discovery: Discovery,
    objects: list[Object],
    namespace: str,
    policy: CrdPolicy,
    own: Collection[Marks],
    settings: SyncSettings,
) -> None:
    """They are in no inventory, so nothing ever deletes them. `own` are this sync's releases."""

    async def put(resource: Resource, object_id: ObjectId, body: Object) -> bool:
        if object_id.namespace or body["metadata"].get("namespace"):
            body = body | {"metadata": body["metadata"] | {"namespace": object_id.namespace}}
        exists = await client.get(resource, object_id.namespace, object_id.name, metadata_only=True)
        if exists and policy == "CreateReplace":
            await _take_over(client, resource, object_id, body, exists, own, settings)
        if not exists or policy == "CreateReplace":
            try:
                warn = partial(_warn_of_stray, client, object_id)
                await apply_without_strays(client, resource, body, dry_run=settings.dry_run, on_stray=warn)
            except ApiError as error:
                if not (settings.dry_run and error.missing_kind == "namespaces"):
                    error.message = f"{object_id}, of the chart's crds/: {error.message}"
                    raise
        return not exists

    crds, others = (
        [each for each in objects if (each["kind"] == CRD[1]) is is_crd] for is_crd in (True, False)
    )
    created = [
        defined_type(crd) for crd in crds if await put(CRDS, ObjectId(*CRD, "", crd["metadata"]["name"]), crd)
    ]
    if created and not settings.dry_run:
        await _await_kinds(client, created)
    if not all(discovery.find(str(each["apiVersion"]), str(each["kind"])) for each in others):
        discovery = await discover(client)
    for object_id, body in by_id(others, discovery, namespace).items():
        if resource := discovery.find(str(body["apiVersion"]), object_id.kind):
            await put(resource, object_id, body)
        elif not (settings.dry_run and object_id.type in created):
            raise InputError(
                f"the chart's crds/ holds {object_id}, and the cluster does not serve {body['apiVersion']}",
                hint="install that API first, or set crds: Skip and declare the CRDs yourself",
            )


def _warn_of_stray(client: Client, object_id: ObjectId, path: KeyPath) -> None:
    field = client.transport.scrub(dotted(path), object_id)
    words = f"{object_id}, of the chart's crds/: not sent, because its kind has no such field: {field}"
    client.transport.warnings[words] = None


async def _await_kinds(client: Client, created: list[tuple[str, str]]) -> None:
    deadline = time.monotonic() + CRD_SECONDS
    while True:
        discovery = await discover(client)
        if all(discovery.versions(*each) for each in created):
            break
        if time.monotonic() > deadline:
            raise NotReadyError("the API server does not serve the chart's CRDs yet")
        await asyncio.sleep(0.1)


async def _take_over(
    client: Client,
    resource: Resource,
    object_id: ObjectId,
    crd: Object,
    live: Object,
    own: Collection[Marks],
    settings: SyncSettings,
) -> None:
    """Charts often move a CRD from their templates to crds/, and it then keeps a release's marks."""
    from_fluxd = is_marked_by(settings.fluxd, object_id, live)
    error = refusal(
        live, crd, settings.name, from_our_fluxd=from_fluxd, from_our_release=release_of(live) in own
    )
    if error and not settings.adopt:
        error.message = f"{object_id}: {error.message}"
        raise error
    is_foreign = claims(live, crd) or sync_of(live) not in (None, str(settings.name))
    if is_foreign and not settings.dry_run:
        await hand_to_helm(client, resource, crd, is_shared=False)
