"""Uninstalls a release. helm deletes by name whatever its record lists, so the proof is checked here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from keyhaul.errors import KeyhaulError
from keyhaul.helm.program import Helm
from keyhaul.helm.release import Release, Uninstall
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.sync.live import read_live
from keyhaul.sync.ownership import release_of, sync_of
from keyhaul.sync.prune.rules import is_expendable
from keyhaul.sync.releases.history import (
    History,
    Revision,
    created_at,
    objects_by_id,
    read_history,
    read_record,
    rewrite_record,
    unfinished_tail,
)
from keyhaul.yamlio.objects import dump_yaml


@dataclass(frozen=True, repr=False)
class Holdings:
    revision: Revision
    """The latest."""
    name: str
    namespace: str
    """Where the release really is, by Helm's record."""
    recorded: dict[ObjectId, Object]
    """What the latest revision lists."""
    listed: dict[ObjectId, Object]
    """Also what earlier ones list, if an upgrade ended before it had deleted that."""
    settled: set[ObjectId]
    """What the last finished revision lists."""
    existing: set[ObjectId]
    live: dict[ObjectId, Object]
    """The metadata of those that are the release's to delete."""

    @property
    def own(self) -> list[Object]:
        return [self.listed[each] for each in self.live]

    @property
    def spared(self) -> set[ObjectId]:
        """What helm would delete, and must not."""
        return (self.recorded.keys() & self.existing) - self.live.keys()

    def only_expendable(self) -> Self:
        """For a deletion that nobody can confirm."""
        return replace(
            self, live={each: live for each, live in self.live.items() if is_expendable(each, live)}
        )


async def holdings(
    client: Client, discovery: Discovery, history: History, wanted: Sequence[Release]
) -> Holdings:
    """An object may have passed to a renamed release, to one with another history, or to a plain manifest.

    One that is older than the failed attempts which alone list it was taken over by them, not made.
    """
    record = await read_record(client, history[-1])
    name, namespace = str(record.get("name")), str(record.get("namespace"))
    recorded, attempts = objects_by_id(record, discovery), unfinished_tail(history)
    settled = recorded
    if attempts:
        before = [each for each in history[: -len(attempts)][-1:] if each.status != "uninstalled"]
        settled = await _listed_by(client, discovery, before)
    listed = settled | await _listed_by(client, discovery, attempts[:-1]) | recorded
    inherited: set[ObjectId] = set()
    for twin in wanted:
        if (twin.name, twin.target_namespace) == (name, namespace):  # the marks on their objects are alike
            latest = (await read_history(client, twin.stored_id))[-1:]
            inherited.update(await _listed_by(client, discovery, latest))
    live = await read_live(client, discovery, listed, metadata_only=True)
    own = {}
    for object_id, found in live.items():
        if isinstance(found, KeyhaulError):
            raise found
        is_marked = (
            release_of(found) == (name, namespace) and not sync_of(found) and object_id not in inherited
        )
        is_made = object_id in settled or created_at(found["metadata"]) >= attempts[0].tried_since
        if is_marked and is_made and (object_id in recorded or not is_kept(found)):
            own[object_id] = found
    return Holdings(history[-1], name, namespace, recorded, listed, set(settled), set(live), own)


def is_kept(body: Object) -> bool:
    return bool(dig(body, "metadata", "annotations", "helm.sh/resource-policy") == "keep")


async def uninstall(client: Client, helm: Helm, held: Holdings, how: Uninstall) -> None:
    if held.spared or not held.live.keys() <= held.recorded.keys():
        await rewrite_record(client, held.revision, manifest=dump_yaml(held.own))
    if held.spared:  # the application lives on
        how = msgspec.structs.replace(how, runs_hooks=False)
    await in_thread(lambda: helm.uninstall(held.name, how))


async def _listed_by(
    client: Client, discovery: Discovery, revisions: Iterable[Revision]
) -> dict[ObjectId, Object]:
    listed: dict[ObjectId, Object] = {}
    for revision in revisions:
        listed |= objects_by_id(await read_record(client, revision), discovery)
    return listed
