"""Releases in the inventory, and in the form that the pruning rules judge."""

from collections.abc import Sequence

from keyhaul.errors import KeyhaulError
from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import CRD, Object, dig, flux_v1_ignore, policy
from keyhaul.sync.live import CONTENTS, Live
from keyhaul.sync.ownership import OWNER_ANNOTATION
from keyhaul.sync.releases.history import read_histories
from keyhaul.sync.releases.uninstall import holdings, is_kept
from keyhaul.sync.report import storable
from keyhaul.sync.state.inventory import Entry, ReleaseRecord
from keyhaul.sync.targets import defined_type


def entry_of(unit: str, release: Release, uid: str = "", revision: int = 0) -> Entry:
    body = release.manifest.body
    is_spared = (
        release.is_paused
        or policy(body, "prune") == "disabled"
        or flux_v1_ignore(body) in ("true", "sync_only")
    )
    return Entry(
        api_version=body["apiVersion"],
        kind=release.id.kind,
        namespace=release.id.namespace,
        name=release.id.name,
        unit=storable(unit),
        file=storable(release.manifest.file),
        uid=uid,
        resource_version=str(revision or ""),
        release=ReleaseRecord(
            name=release.name,
            storage_namespace=release.storage_namespace,
            target_namespace=release.target_namespace,
            service_account=release.service_account,
            prune="disabled"
            if is_spared
            else dig(body, "metadata", "annotations", "keyhaul.dev/prune") or "",
            uninstall=release.uninstall,
        ),
    )


async def read_departed(
    client: Client, discovery: Discovery, entries: Sequence[Entry], wanted: Sequence[Release]
) -> Live:
    """Each release that has left the render, as if it were one object that contains others."""
    histories = await read_histories(client, [entry.id for entry in entries])
    live: Live = {}
    for entry in entries:
        history = histories[entry.id]
        if isinstance(history, KeyhaulError):
            live[entry.id] = history
        elif history and history[-1].status != "uninstalled" and entry.release:
            latest = history[-1]
            annotations = {OWNER_ANNOTATION: latest.owner, "keyhaul.dev/prune": entry.release.prune}
            try:
                held = await holdings(client, discovery, history, wanted)
                contents = [_content(entry, each) for each in held.own if not is_kept(each)]
            except KeyhaulError as error:
                live[entry.id] = error
            else:
                live[entry.id] = {
                    "metadata": {"uid": latest.uid or "unknown", "annotations": annotations},
                    CONTENTS: contents,
                }
    return live


def _content(release: Entry, body: Object) -> Entry:
    defines = defined_type(body)[1] if body["kind"] == CRD[1] else ""
    version, kind, name = map(str, (body["apiVersion"], body["kind"], body["metadata"]["name"]))
    return Entry(
        api_version=version, kind=kind, name=name, unit=release.unit, file=release.file, defines=defines
    )
