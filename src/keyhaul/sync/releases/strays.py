"""Objects that an unfinished upgrade left. helm compares with one revision only, so it forgets them."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import ObjectId
from keyhaul.sync.prune_rules import is_expendable
from keyhaul.sync.releases.history import History
from keyhaul.sync.releases.uninstall import holdings, is_kept


async def delete_strays(
    client: Client,
    discovery: Discovery,
    earlier: History,
    uid: str,
    wanted: Sequence[Release],
    declared: Collection[ObjectId],
) -> list[ObjectId]:
    """`earlier` is the history before the deployed revision, whose release must be among the `wanted`."""
    deleted = []
    for revision in takewhile(lambda each: each.is_unfinished and each.uid == uid, reversed(earlier)):
        held = await holdings(client, discovery, [revision], wanted)
        for object_id, live in held.live.items():
            if object_id not in declared and is_expendable(object_id, live) and not is_kept(live):
                resource = discovery.versions(*object_id.type)[0]
                await client.delete(resource, object_id.namespace, object_id.name, live["metadata"]["uid"])
                deleted.append(object_id)
    return deleted
