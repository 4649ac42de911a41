"""Lets a renamed Service have the node port or address of the old one, which no two can hold at once."""

from collections.abc import Mapping

from keyhaul.apply.writer import await_deletion
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig
from keyhaul.yamlio.objects import leaves

SERVICE = ("", "Service")
_ALLOCATED = {"nodePort", "healthCheckNodePort", "clusterIP", "clusterIPs"}
_DELETION_SECONDS = 60


def is_allocation_error(error: ApiError) -> bool:
    return error.status == 422 and all("already allocated" in cause.message for cause in error.causes)


async def holders_of_ports(
    client: Client, resource: Resource, new: Object, doomed: Mapping[ObjectId, str]
) -> dict[ObjectId, Object]:
    """Those of `doomed`, which are given with their UIDs, that alone keep `new` from being applied."""
    wanted, holders = _allocations(new), {}
    for object_id, uid in doomed.items() if wanted else ():
        if object_id.type == SERVICE:
            live = await client.get(resource, object_id.namespace, object_id.name)
            if live and live["metadata"]["uid"] == uid and wanted & _allocations(live):
                holders[object_id] = live
    if not holders:
        return {}
    # The server allocates before it validates, so a clash hides any other fault.
    taken = set().union(*map(_allocations, holders.values()))
    try:
        await client.apply(resource, {**new, "spec": _without(new["spec"], taken)}, dry_run=True)
    except ApiError:
        return {}
    return holders


async def delete_holders(client: Client, resource: Resource, holders: Mapping[ObjectId, Object]) -> None:
    for object_id, live in holders.items():
        await client.delete(resource, object_id.namespace, object_id.name, live["metadata"]["uid"])
        await await_deletion(client, resource, object_id, live, _DELETION_SECONDS)


def _allocations(service: Object) -> set[object]:
    return {
        value
        for path, value in leaves(dig(service, "spec"))
        if not _ALLOCATED.isdisjoint(path) and value and value != "None"
    }


def _without(spec: Object, taken: set[object]) -> Object:
    def is_taken(key: str, value: object) -> bool:
        return key in _ALLOCATED and any(each in taken for _, each in leaves([value]))

    kept = {key: value for key, value in spec.items() if not is_taken(key, value)}
    if ports := kept.get("ports"):
        kept["ports"] = [_without(each, taken) for each in ports]
    return kept
