"""Uninstalls a release. helm deletes by name whatever its record lists, so the proof is checked here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from keyhaul.errors import KeyhaulError, OwnershipError
from keyhaul.helm.program import Helm, operation_flags
from keyhaul.helm.release import Operation, Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.sync.inventory import Entry, ReleaseRecord
from keyhaul.sync.live import read_live
from keyhaul.sync.ownership import sync_of
from keyhaul.sync.releases.history import History, objects_of, read_history, read_record, rewrite_record
from keyhaul.sync.releases.session import acting_as, session
from keyhaul.yamlio.objects import dump_yaml


@dataclass(frozen=True, repr=False)
class Holdings:
    namespace: str
    """Where the release really is, by Helm's record."""
    own: list[Object]
    live: dict[ObjectId, Object]
    """The metadata of the same objects."""
    has_lost_some: bool
    has_unlisted: bool
    """Some are missing from the latest record, since an upgrade ended before it had deleted them."""


async def holdings(
    client: Client, discovery: Discovery, history: History, wanted: Sequence[Release]
) -> Holdings:
    """An object may have passed to a renamed release, to one with another history, or to a plain manifest."""
    record = await read_record(client, history[-1])
    name, namespace = str(record.get("name")), str(record.get("namespace"))
    latest = listed = _by_id(discovery, record)
    for revision, following in reversed(list(pairwise(history))):
        if not following.is_unfinished or revision.status == "uninstalled":
            break
        listed = _by_id(discovery, await read_record(client, revision)) | listed
    inherited: set[ObjectId] = set()
    for twin in wanted:
        if (twin.name, twin.target_namespace) == (name, namespace):  # the marks on their objects are alike
            for revision in (await read_history(client, twin.stored_id))[-1:]:
                inherited |= _by_id(discovery, await read_record(client, revision)).keys()
    live = await read_live(client, discovery, listed, metadata_only=True)
    own = {}
    for object_id, found in live.items():
        if isinstance(found, KeyhaulError):
            raise found
        marks = [
            dig(found, "metadata", "annotations", f"meta.helm.sh/release-{each}")
            for each in ("name", "namespace")
        ]
        if marks == [name, namespace] and not sync_of(found) and object_id not in inherited:
            own[object_id] = found
    own = {each: found for each, found in own.items() if each in latest or not is_kept(found)}
    return Holdings(
        namespace,
        [listed[each] for each in own],
        own,
        has_lost_some=any(each in latest and each not in own for each in live),
        has_unlisted=not own.keys() <= latest.keys(),
    )


def is_kept(body: Object) -> bool:
    return bool(dig(body, "metadata", "annotations", "helm.sh/resource-policy") == "keep")


def _by_id(discovery: Discovery, record: Object) -> dict[ObjectId, Object]:
    objects = {}
    for body in objects_of(record):
        group, kind, metadata = (
            str(body["apiVersion"]).rpartition("/")[0],
            str(body["kind"]),
            body["metadata"],
        )
        is_namespaced = all(resource.namespaced for resource in discovery.versions(group, kind))
        namespace = str(metadata.get("namespace") or record.get("namespace")) if is_namespaced else ""
        objects[ObjectId(group, kind, namespace, str(metadata["name"]))] = body
    return objects


async def uninstall_entry(
    client: Client,
    discovery: Discovery,
    entry: Entry,
    record: ReleaseRecord,
    uid: str,
    wanted: Sequence[Release],
) -> None:
    redactor = client.transport.redactor
    async with acting_as(client, redactor, entry.namespace, record.service_account) as acting:
        history = await read_history(acting, entry.id)
        if not history:
            return
        if history[-1].uid != uid:
            raise OwnershipError("the release was installed anew meanwhile, so it stays")
        held, flags = await holdings(acting, discovery, history, wanted), record.uninstall_flags
        if held.has_lost_some or held.has_unlisted:
            await rewrite_record(acting, history[-1], manifest=dump_yaml(held.own))
        if held.has_lost_some:
            flags += ("--no-hooks",)  # the application lives on
        async with session(acting, redactor, entry.id, held.namespace) as opened:
            await uninstall(
                opened.helm,
                record.name,
                Operation(record.uninstall_seconds, record.uninstall_waits, flags=flags),
            )


async def uninstall(helm: Helm, name: str, operation: Operation) -> None:
    await in_thread(lambda: helm.call(["uninstall", name, *operation_flags(operation)], operation.seconds))
