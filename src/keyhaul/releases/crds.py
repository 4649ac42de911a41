"""The files in a chart's crds/ folder. Helm itself would install them once and never upgrade them."""

import asyncio
import time
from collections.abc import Collection

from keyhaul.apply.applier import CRD_SECONDS
from keyhaul.apply.fluxd_marks import is_marked_by
from keyhaul.apply.ownership import HELM_MANAGER, claims, refusal, release_of, sync_of
from keyhaul.build.charts.chart import crd_files
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import CrdPolicy, Marks
from keyhaul.errors import InputError, NotReadyError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import discover
from keyhaul.kube.resources import CRDS
from keyhaul.model import CRD, Object, ObjectId
from keyhaul.releases.history import objects_in
from keyhaul.releases.takeover import hand_to_helm
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import defined_type


def crds_of(inputs: Inputs) -> list[Object]:
    objects = [each for data in crd_files(inputs.chart.members, inputs.values) for each in objects_in(data)]
    if others := sorted({str(each["kind"]) for each in objects} - {CRD[1]}):
        raise InputError(
            f"the chart's crds/ folder holds other kinds: {', '.join(others)}", hint="set crds: Skip"
        )
    return objects


async def apply_crds(
    client: Client, crds: list[Object], policy: CrdPolicy, own: Collection[Marks], settings: SyncSettings
) -> None:
    """They are in no inventory, so nothing ever deletes them. `own` are this sync's releases."""
    created, dry_run = [], settings.dry_run
    for crd in crds:
        exists = await client.get(CRDS, "", crd["metadata"]["name"], metadata_only=True)
        if exists and policy == "CreateReplace":
            await _take_over(client, crd, exists, own, settings)
        if not exists or policy == "CreateReplace":
            await client.apply(CRDS, crd, dry_run=dry_run, manager=HELM_MANAGER)
        created += [] if exists else [defined_type(crd)]
    deadline = time.monotonic() + CRD_SECONDS
    while created and not dry_run:
        discovery = await discover(client)
        if all(discovery.versions(*each) for each in created):
            break
        if time.monotonic() > deadline:
            raise NotReadyError("the API server does not serve the chart's CRDs yet")
        await asyncio.sleep(0.1)


async def _take_over(
    client: Client, crd: Object, live: Object, own: Collection[Marks], settings: SyncSettings
) -> None:
    """Charts often move a CRD from their templates to crds/, and it then keeps a release's marks."""
    object_id = ObjectId(*CRD, "", crd["metadata"]["name"])
    from_fluxd = is_marked_by(settings.fluxd, object_id, live)
    error = refusal(
        live, crd, settings.name, from_our_fluxd=from_fluxd, from_our_release=release_of(live) in own
    )
    if error and not settings.adopt:
        error.message = f"{object_id}: {error.message}"
        raise error
    is_foreign = claims(live, crd) or sync_of(live) not in (None, str(settings.name))
    if is_foreign and not settings.dry_run:
        await hand_to_helm(client, CRDS, crd, is_shared=False)
