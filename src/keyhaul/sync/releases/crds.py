"""The files in a chart's crds/ folder. Helm itself would install them once and never upgrade them."""

import asyncio
import time

from keyhaul.errors import InputError, NotReadyError
from keyhaul.helm.inputs import Inputs
from keyhaul.helm.release import CrdPolicy
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import discover
from keyhaul.kube.resources import CRDS
from keyhaul.model import CRD, Object
from keyhaul.render.charts.chart import crd_files
from keyhaul.sync.apply.applier import CRD_SECONDS
from keyhaul.sync.releases.history import objects_in
from keyhaul.sync.targets import defined_type


def crds_of(inputs: Inputs) -> list[Object]:
    objects = [each for data in crd_files(inputs.chart.members, inputs.values) for each in objects_in(data)]
    if others := sorted({str(each["kind"]) for each in objects} - {CRD[1]}):
        raise InputError(
            f"the chart's crds/ folder holds other kinds: {', '.join(others)}", hint="set crds: Skip"
        )
    return objects


async def apply_crds(client: Client, crds: list[Object], policy: CrdPolicy, *, dry_run: bool) -> None:
    """They are in no inventory, so nothing ever deletes them."""
    created = []
    for crd in crds:
        exists = await client.get(CRDS, "", crd["metadata"]["name"], metadata_only=True)
        if not exists or policy == "CreateReplace":
            await client.apply(CRDS, crd, dry_run=dry_run, manager="helm")
        created += [] if exists else [defined_type(crd)]
    deadline = time.monotonic() + CRD_SECONDS
    while created and not dry_run:
        discovery = await discover(client)
        if all(discovery.versions(*each) for each in created):
            break
        if time.monotonic() > deadline:
            raise NotReadyError("the API server does not serve the chart's CRDs yet")
        await asyncio.sleep(0.1)
