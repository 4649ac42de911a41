"""Reads the objects that a sync cares about, with as few requests as it can."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec

from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.cluster import Cluster
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.kube.pool import for_each
from keyhaul.model import CRD, Object, ObjectId, dig
from keyhaul.waiting import cancel_all

Live = dict[ObjectId, Object | KeyhaulError]
"""An object that does not exist is absent. An error means that nobody knows."""

STATEFUL_SET = ("apps", "StatefulSet")
_WORTH_A_LIST = 5
_ITEMS_PER_REQUEST = 50
"""About as many listed items cost as much as one request for a single object."""
_sizes: WeakKeyDictionary[Cluster, dict[tuple[str, str, str], int]] = WeakKeyDictionary()
"""How many objects of a kind a namespace had at least, when it was last listed."""


async def read_live(
    client: Client, discovery: Discovery, ids: Iterable[ObjectId], *, metadata_only: bool
) -> Live:
    live: Live = {}
    groups: dict[tuple[str, str, str], dict[str, ObjectId]] = defaultdict(dict)
    for each in ids:
        if discovery.versions(*each.type):
            groups[each.group, each.kind, each.namespace][each.name] = each
        elif each.group in discovery.unavailable_groups:
            live[each] = UnavailableError(f"the server of the API group {each.group} does not answer")

    sizes, field_sets = _sizes.setdefault(client.cluster, {}), dict[bytes, Object]()

    def is_worth_a_list(key: tuple[str, str, str]) -> bool:
        wanted = len(groups[key])
        return wanted >= _WORTH_A_LIST and wanted * _ITEMS_PER_REQUEST >= sizes.get(key, 0)

    async def list_group(key: tuple[str, str, str]) -> None:
        resource, wanted, size = discovery.versions(*key[:2])[0], groups[key], 0
        with suppress(ApiError):  # a role may allow get and not list
            async for item in client.list(resource, key[2], metadata_only=metadata_only):
                size += 1
                if found := wanted.get(item["metadata"]["name"]):
                    live[found] = _sharing_fields(item, field_sets) if metadata_only else item
            sizes[key] = size
            del groups[key]

    async def get(each: ObjectId) -> None:
        resource = discovery.versions(*each.type)[0]
        try:
            if item := await client.get(resource, each.namespace, each.name, metadata_only=metadata_only):
                live[each] = item
        except ApiError as error:
            live[each] = error

    await for_each("reading the cluster", list(filter(is_worth_a_list, groups)), list_group)
    await for_each("reading the cluster", [each for group in groups.values() for each in group.values()], get)
    return live


def _sharing_fields(item: Object, field_sets: dict[bytes, Object]) -> Object:
    """Who manages which field is most of the metadata, and much the same from one object to the next."""
    for manager in item["metadata"].get("managedFields") or ():
        if fields := manager.get("fieldsV1"):
            manager["fieldsV1"] = field_sets.setdefault(msgspec.json.encode(fields), fields)
    return item


class MetadataReader:
    """Joins the reads of units that start together, so that one list can serve them all."""

    def __init__(self) -> None:
        self._open: tuple[set[ObjectId], asyncio.Task[Live]] | None = None
        self._tasks: set[asyncio.Task[Live]] = set()
        self._discovery = Discovery()

    async def read(self, client: Client, discovery: Discovery, ids: list[ObjectId]) -> Live:
        if not ids:
            return {}
        if self._open is None:
            joined: set[ObjectId] = set()
            self._open = joined, asyncio.create_task(self._read_all(client, joined))
            self._tasks.add(self._open[1])
            self._open[1].add_done_callback(self._tasks.discard)
        self._discovery = discovery
        self._open[0].update(ids)
        live = await asyncio.shield(self._open[1])
        return {each: live[each] for each in ids if each in live}

    async def close(self) -> None:
        await cancel_all(self._tasks)

    async def _read_all(self, client: Client, ids: set[ObjectId]) -> Live:
        await asyncio.sleep(0)  # for the units that were woken in the same turn
        self._open = None
        return await read_live(client, self._discovery, ids, metadata_only=True)


async def read_for_deletion(client: Client, discovery: Discovery, ids: Iterable[ObjectId]) -> Live:
    """Metadata, and all of a StatefulSet, whose spec says whether its claims go with it."""
    wanted = set(ids)
    whole = {each for each in wanted if each.type == STATEFUL_SET}
    live = await read_live(client, discovery, wanted - whole, metadata_only=True)
    return live | await read_live(client, discovery, whole, metadata_only=False)


async def unserved_but_stored(client: Client, discovery: Discovery, ids: Iterable[ObjectId]) -> Live:
    """A CRD that serves no version hides its objects from discovery, but they are not gone."""
    unserved = [each for each in ids if not discovery.versions(*each.type)]
    groups, hidden = {each.group for each in unserved}, set()
    for definitions in discovery.versions(*CRD)[:1] if unserved else ():
        with suppress(ApiError):  # a role that cannot see CRDs has only discovery to go by
            async for item in client.list(definitions, "", metadata_only=True):
                if (group := item["metadata"]["name"].partition(".")[2]) in groups:
                    crd = await client.get(definitions, "", item["metadata"]["name"])
                    hidden.add((group, dig(crd, "spec", "names", "kind")))
    return {each: UnavailableError("its CRD serves no version") for each in unserved if each.type in hidden}
