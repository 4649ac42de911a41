"""What installed releases have, in the form that the pruning rules judge."""

from collections.abc import Collection, Iterable, Sequence

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.live import Live
from keyhaul.kube.pool import for_each
from keyhaul.model import ObjectId
from keyhaul.prune.rules import REMAINS, Contents, Remains, danger_of_deleting
from keyhaul.prune.terminating import finalizers_of
from keyhaul.releases.entries import dropped_entry
from keyhaul.releases.history import (
    History,
    last_good,
    objects_by_id,
    read_histories,
    read_record,
    unfinished_tail,
)
from keyhaul.releases.holdings import holdings
from keyhaul.releases.hooks import hooks_of
from keyhaul.releases.uninstall import to_delete
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import OWNER_ANNOTATION


async def read_contents(
    client: Client, discovery: Discovery, stored_ids: Iterable[ObjectId]
) -> dict[ObjectId, Contents]:
    histories, contents = await read_histories(client, stored_ids), {}

    async def read(stored_id: ObjectId) -> None:
        history = histories[stored_id]
        try:
            if isinstance(history, KeyhaulError):
                raise history
            contents[stored_id] = await contents_of(client, discovery, history)
        except KeyhaulError:
            contents[stored_id] = Contents(is_known=False)

    await for_each("reading Helm's records", list(histories), read)
    return contents


async def contents_of(client: Client, discovery: Discovery, history: History) -> Contents:
    good, tried = last_good(history), set[ObjectId]()
    for revision in unfinished_tail(history) if good else history[-1:]:
        if revision.status != "uninstalled":
            tried.update(objects_by_id(await read_record(client, revision), discovery))
    record = await read_record(client, good) if good else {}
    settled, hooks = objects_by_id(record, discovery), hooks_of(record, discovery)
    return Contents(frozenset(settled), frozenset(tried), hooks=frozenset(hooks))


async def read_departed(
    client: Client, discovery: Discovery, entries: Sequence[Entry], declared: Collection[ObjectId]
) -> Live:
    """Each release that has left the render, as if it were one object that contains others."""
    histories = await read_histories(client, [entry.id for entry in entries])
    live: Live = {}
    for entry in entries:
        history = histories[entry.id]
        if isinstance(history, KeyhaulError):
            live[entry.id] = history
        elif history and history[-1].status != "uninstalled" and entry.release:
            annotations = {OWNER_ANNOTATION: history[-1].owner, "keyhaul.dev/prune": entry.release.prune}
            try:
                held = await holdings(client, discovery, history)
            except KeyhaulError as error:
                live[entry.id] = error
                continue
            doomed, listed = to_delete(held, declared), held.listed
            deleted = [
                dropped_entry(entry.unit, entry.file, held.marks, each, listed[each], held.live[each])
                for each in doomed
            ]
            finalizers = sorted({name for each in doomed for name in finalizers_of(held.live[each])})
            dangers = (danger_of_deleting(each, held.live[each]) for each in sorted(doomed))
            live[entry.id] = {
                "metadata": {
                    "uid": history[-1].uid or "unknown",
                    "annotations": annotations,
                    "finalizers": finalizers,
                },
                REMAINS: Remains(deleted, held.own - doomed, next(filter(None, dangers), None)),
            }
    return live
