"""Pod specs that repeat an env name, a port or the like.

The server stores such a list, but an apply refuses it and a strategic patch garbles it. So the server
merges the rest in a dry run, and the outcome is written whole, with the list as the chart has it.
"""

import copy
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, NamedTuple

from keyhaul.apply.ownership import HELM_MANAGER
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.gateway import GatewayAnswer, Relayed, refusal
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, dig

_POD_SPECS = {
    ("v1", "Pod"): ("spec",),
    ("v1", "PodTemplate"): ("template", "spec"),
    ("v1", "ReplicationController"): ("spec", "template", "spec"),
    ("batch/v1", "Job"): ("spec", "template", "spec"),
    ("batch/v1", "CronJob"): ("spec", "jobTemplate", "spec", "template", "spec"),
    **{
        ("apps/v1", kind): ("spec", "template", "spec")
        for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
    },
}
_KEYS = {"env": "name", "ports": "containerPort", "imagePullSecrets": "name", "hostAliases": "ip"}
_ATTEMPTS = 5


class KeyedList(NamedTuple):
    pod_spec: tuple[str, ...]
    containers: str
    """Empty for a list of the pod itself."""
    container: str
    field: str

    def __str__(self) -> str:
        return f"{self.field} of the container {self.container}" if self.containers else self.field

    def holder(self, body: Object) -> Object:
        found = dig(body, *self.pod_spec)
        if self.containers:
            named = (each for each in _maps(found, self.containers) if each.get("name") == self.container)
            found = next(named, None)
        return found if isinstance(found, dict) else {}

    def entries(self, body: Object) -> list[Object]:
        return _maps(self.holder(body), self.field)

    def key(self, entry: Object) -> str:
        return f"{entry.get(_KEYS[self.field])}/{entry.get('protocol') or 'TCP'}"


def repeats_in(*bodies: Object) -> list[KeyedList]:
    found = (
        each
        for body in bodies
        for each in _keyed_lists(body)
        if len(entries := each.entries(body)) > len(set(map(each.key, entries)))
    )
    return list(dict.fromkeys(found))


async def apply_with_repeats(
    client: Client, resource: Resource, body: Object, *, dry_run: bool, manager: str
) -> Object:
    """A server-side apply that also takes repeats."""
    if not (lists := repeats_in(body)):
        return await client.apply(resource, body, dry_run=dry_run, manager=manager)
    unique = copy.deepcopy(body)
    for each in lists:
        each.holder(unique)[each.field] = list({each.key(one): one for one in each.entries(body)}.values())

    async def merged() -> Object:
        outcome = await client.apply(resource, unique, dry_run=True, manager=manager)
        if not dig(outcome, "metadata", "resourceVersion"):  # it is new
            return body
        return _with_lists(outcome, lists, body, ())

    return await _write(client, resource, merged, dry_run, manager)


async def answer_patch(
    client: Client, resource: Resource, request: Relayed, body: Object, earlier: list[Object]
) -> GatewayAnswer | None:
    """None unless helm's strategic patch is for an object with repeats.

    `earlier` is the object in the revisions that `body` replaces.
    """
    if not (lists := repeats_in(body, *earlier)):
        return None
    rest = json.loads(request.body)
    for each in lists:
        for name in (each.field, f"$setElementOrder/{each.field}"):
            each.holder(rest).pop(name, None)

    async def merged() -> Object:
        outcome = await client.transport.request(
            "PATCH",
            request.path,
            query={"dryRun": "All", "fieldManager": HELM_MANAGER},
            body=rest,
            content_type="application/strategic-merge-patch+json",
        )
        return _with_lists(outcome, lists, body, earlier)

    return await answer_with(request, _write(client, resource, merged, False, HELM_MANAGER))


async def answer_with(request: Relayed, writing: Awaitable[Object]) -> GatewayAnswer:
    try:
        return GatewayAnswer(200, await writing)
    except ApiError as error:
        return refusal(error.status, "; ".join([f"{request.address.name}: {error.message}", *error.details]))


async def _write(
    client: Client, resource: Resource, merged: Callable[[], Awaitable[Object]], dry_run: bool, manager: str
) -> Object:
    query, attempts_left = {"fieldManager": manager, **({"dryRun": "All"} if dry_run else {})}, _ATTEMPTS
    while True:
        body = await merged()
        metadata, attempts_left = body["metadata"], attempts_left - 1
        method, name = ("PUT", metadata["name"]) if metadata.get("resourceVersion") else ("POST", "")
        try:
            path = resource.path(metadata["namespace"], name)
            return await client.transport.request(method, path, query=query, body=body)
        except ApiError as error:
            if error.status != 409 or not attempts_left:
                raise


def _with_lists(outcome: Object, lists: list[KeyedList], body: Object, earlier: Iterable[Object]) -> Object:
    """The entries that others have added stay."""
    for each in lists:
        own = {each.key(entry) for version in (body, *earlier) for entry in each.entries(version)}
        others = [entry for entry in each.entries(outcome) if each.key(entry) not in own]
        each.holder(outcome)[each.field] = [*each.entries(body), *others]
    return outcome


def _keyed_lists(body: Object) -> Iterator[KeyedList]:
    if path := _POD_SPECS.get((str(body.get("apiVersion")), str(body.get("kind")))):
        yield from (KeyedList(path, "", "", field) for field in ("imagePullSecrets", "hostAliases"))
        for group in ("initContainers", "containers"):
            for container in _maps(dig(body, *path), group):
                yield from (
                    KeyedList(path, group, str(container.get("name")), each) for each in ("env", "ports")
                )


def _maps(holder: Any, field: str) -> list[Object]:
    listed = dig(holder, field)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
