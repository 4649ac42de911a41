"""What a release has in the cluster. helm deletes by name whatever a record lists, so here is the proof."""

from collections.abc import Iterable
from dataclasses import dataclass

from keyhaul.apply.ownership import claims, release_of, sync_of
from keyhaul.dialects.helm.release import Marks
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.live import read_for_deletion
from keyhaul.model import Object, ObjectId
from keyhaul.releases.history import History, created_at, objects_by_id, read_record, unfinished_tail

Objects = dict[ObjectId, Object]


@dataclass(frozen=True, repr=False)
class Holdings:
    marks: Marks
    """Where the release really is, by Helm's record."""
    settled: Objects
    """What the last finished revision lists."""
    attempts: list[Objects]
    """What each unfinished revision since then lists."""
    live: Objects
    """The metadata of all those that exist."""
    own: set[ObjectId]
    """Those that are the release's to delete."""
    is_outdated: bool = False

    @property
    def recorded(self) -> Objects:
        """What the latest revision lists."""
        return self.attempts[-1] if self.attempts else self.settled

    @property
    def listed(self) -> Objects:
        return {key: body for objects in (self.settled, *self.attempts) for key, body in objects.items()}


async def holdings(client: Client, discovery: Discovery, history: History) -> Holdings:
    """An object may have passed to another release, to a manifest or to another tool.

    One that is older than the failed attempts which alone list it was taken over by them, not made.
    """
    unfinished = unfinished_tail(history)
    finished = [
        each for each in history[: len(history) - len(unfinished)][-1:] if each.status != "uninstalled"
    ]
    records = [await read_record(client, each) for each in (*finished, *unfinished)]
    if not records:
        return Holdings(Marks("", ""), {}, [], {}, set())
    marks = Marks(str(records[-1].get("name")), str(records[-1].get("namespace")))
    attempts = [objects_by_id(record, discovery) for record in records]
    settled = attempts.pop(0) if finished else {}
    live = await read_metadata(client, discovery, set(settled).union(*attempts))
    own = {
        object_id
        for object_id, found in live.items()
        if release_of(found) == marks
        and not (sync_of(found) or claims(found, settled.get(object_id) or {}))
        and (object_id in settled or created_at(found["metadata"]) >= unfinished[0].tried_since)
    }
    return Holdings(marks, settled, attempts, live, own, any(each.is_outdated for each in finished))


async def read_metadata(client: Client, discovery: Discovery, ids: Iterable[ObjectId]) -> Objects:
    """Of those that exist. Raises if nobody can say."""
    existing = {}
    for object_id, found in (await read_for_deletion(client, discovery, ids)).items():
        if isinstance(found, KeyhaulError):
            raise found
        existing[object_id] = found
    return existing
