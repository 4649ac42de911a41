"""The server writes a CRD's status just after the apply. Noting that spares the next sync its only write."""

from contextlib import suppress

from msgspec.structs import replace

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object, ObjectId
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.live import read_live


async def note_status_writes(
    client: Client, discovery: Discovery, ledger: Ledger, applied: dict[ObjectId, Object]
) -> None:
    """`applied` has the metadata that each apply returned."""
    with suppress(KeyhaulError):  # the next sync will look again
        for object_id, live in (await read_live(client, discovery, applied, metadata_only=True)).items():
            if isinstance(live, dict) and _apart_from_status(live["metadata"]) == _apart_from_status(
                applied[object_id]
            ):
                version = live["metadata"]["resourceVersion"]
                ledger.entries[object_id] = replace(ledger.entries[object_id], resource_version=version)


def _apart_from_status(metadata: Object) -> Object:
    managers = [each for each in metadata.get("managedFields") or () if each.get("subresource") != "status"]
    return {**metadata, "managedFields": managers, "resourceVersion": None}
