"""Objects that an unfinished upgrade left. helm compares with one revision only, so it forgets them."""

from collections.abc import Collection, Sequence

from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object, ObjectId
from keyhaul.sync.releases.history import History, last_good, objects_by_id, read_history, read_record
from keyhaul.sync.releases.uninstall import holdings, is_kept


async def find_strays(
    client: Client,
    discovery: Discovery,
    release: Release,
    attempts: History,
    planned: Object | None,
    wanted: Sequence[Release],
    declared: Collection[ObjectId],
) -> dict[ObjectId, str]:
    """With their UIDs. Without the `planned` record of a dry run, the last good one says what stays."""
    if planned is None and (good := last_good(await read_history(client, release.stored_id))):
        planned = await read_record(client, good)
    current = objects_by_id(planned or {}, discovery)
    others = [each for each in wanted if each is not release]
    held = (await holdings(client, discovery, attempts, others)).only_expendable()
    return {
        each: live["metadata"]["uid"]
        for each, live in sorted(held.live.items())
        if each not in current and each not in declared and not is_kept(live)
    }
