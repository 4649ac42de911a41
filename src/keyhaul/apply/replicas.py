"""Keeps a workload's size when Git leaves its replica count to an autoscaler.

An apply that drops a field resets it, unless another manager holds it too. An autoscaler holds the count
only once it has changed it, so the workload would fall to one pod.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keyhaul.kube.autoscalers import HPAS, SCALED_OBJECTS, scaled_by
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import CRDS, Resource
from keyhaul.model import Object, ObjectId, dig

HOLDER = "keyhaul-replicas"
"""The field manager that holds the count until the autoscaler first changes it."""

_REPLICAS = ("spec", "replicas")
_BUILT_IN = {
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "ReplicaSet"),
    ("", "ReplicationController"),
}


class Count(NamedTuple):
    """A live replica count, and where the workload's kind keeps it."""

    path: tuple[str, ...]
    value: int

    def put_into(self, body: Object) -> Object:
        return _with(body, self.path, self.value)

    def left_out_of(self, body: Object) -> Object:
        """A chart may leave `replicas:` blank, and a null would reset the count."""
        return _with(body, self.path, None)


async def count_to_keep(
    client: Client, resource: Resource, desired: Object, live: Object, *, is_autoscaled: bool = False
) -> Count | None:
    """The count of `live`, if `desired` has none and an autoscaler is to decide it.

    `is_autoscaled` says that the repository declares one, which the cluster may not have yet.
    """
    path = await _path_of_count(client, resource)
    if path is None or dig(desired, *path) is not None or not isinstance(dig(live, *path), int):
        return None
    metadata = live["metadata"]
    workload = ObjectId(resource.group, resource.kind, metadata.get("namespace", ""), metadata["name"])
    if is_autoscaled or await _has_autoscaler(client, workload):
        return Count(path, dig(live, *path))
    return None


async def hold(client: Client, resource: Resource, live: Object, count: Count) -> Object:
    """After this, any manager may drop the count. Raises a 409 if the object has changed since `live`."""
    known = ("name", "namespace", "resourceVersion")
    metadata = {key: value for key, value in live["metadata"].items() if key in known}
    body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    return await client.apply(resource, count.put_into(body), manager=HOLDER)


def may_have_count(kind: tuple[str, str]) -> bool:
    return "." in kind[0] or kind in _BUILT_IN


def may_reset_count(kind: tuple[str, str], desired: Object, managers: Iterable[Object]) -> bool:
    """Asks nothing of the cluster. `managers` are the managedFields entries that the apply replaces."""
    if not may_have_count(kind):
        return False
    spec = desired.get("spec")
    if isinstance(spec, dict) and spec.get("replicas", 0) is None:
        return True
    dropped = {
        path
        for manager in managers
        for path in _leaves(dig(manager, "fieldsV1", "f:spec") or {}, ("spec",))
        if dig(desired, *path) is None
    }
    return _REPLICAS in dropped if kind in _BUILT_IN else bool(dropped)


async def _has_autoscaler(client: Client, workload: ObjectId) -> bool:
    if not workload.namespace:
        return False
    for resource in (HPAS, SCALED_OBJECTS):
        autoscaler = ObjectId(resource.group, resource.kind, workload.namespace, "")
        try:
            if workload in [
                scaled_by(autoscaler, each) async for each in client.list(resource, workload.namespace)
            ]:
                return True
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            # With no right to look, too many pods are the smaller harm. KEDA works through an HPA.
            if error.status == 403 and resource is HPAS:
                return True
    return False


async def _path_of_count(client: Client, resource: Resource) -> tuple[str, ...] | None:
    if "." not in resource.group:
        return _REPLICAS if (resource.group, resource.kind) in _BUILT_IN else None
    try:
        crd = await client.get(CRDS, "", f"{resource.plural}.{resource.group}")
    except ApiError as error:
        if error.status != 403:
            raise
        crd = None
    if crd is None:
        return _REPLICAS
    for version in crd["spec"]["versions"]:
        path = dig(version, "subresources", "scale", "specReplicasPath")
        if path and version["name"] == resource.version:
            return tuple(path.strip(".").split("."))
    return None


def _leaves(fields: Object, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not fields:
        yield path
    for key, below in fields.items():
        if key.startswith("f:"):
            yield from _leaves(below, (*path, key[2:]))


def _with(body: Object, path: tuple[str, ...], value: int | None) -> Object:
    """A copy. None removes the field."""
    key, below = path[0], body.get(path[0])
    if len(path) == 1 and value is None:
        return {name: each for name, each in body.items() if name != key}
    if len(path) == 1:
        return {**body, key: value}
    if isinstance(below, dict):
        return {**body, key: _with(below, path[1:], value)}
    return body if value is None else {**body, key: _with({}, path[1:], value)}
