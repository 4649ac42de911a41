"""Passes a live object to a chart, so that the fields which only its last owner declared can go."""

from keyhaul.apply.ownership import (
    HELM_MANAGER,
    claims,
    managers_after_takeover,
    managers_for_helm,
    marks_to_remove,
    release_of,
    with_marks,
)
from keyhaul.apply.replicas import count_to_keep, hold
from keyhaul.dialects.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId
from keyhaul.releases.history import last_good, objects_by_id, read_history, read_record
from keyhaul.releases.plan import as_applied
from keyhaul.releases.writing import apply_for_helm
from keyhaul.state.settings import OWNER_ANNOTATION

_ATTEMPTS = 5


async def hand_to_helm(client: Client, resource: Resource, body: Object, *, is_shared: bool) -> None:
    """Changes only marks and managers. The next apply of `body` under helm's name does the rest."""
    address = resource, body["metadata"].get("namespace", ""), body["metadata"]["name"]
    for attempts_left in reversed(range(_ATTEMPTS)):
        if (live := await client.get(*address, metadata_only=True)) is None:
            return
        try:
            await client.merge(*address, _patch(live, body, is_shared), manager=HELM_MANAGER)
            return
        except ApiError as error:
            if error.status != 409 or not attempts_left:
                raise


async def leave_to_release(
    client: Client, discovery: Discovery, release: Release, object_id: ObjectId
) -> bool:
    """Removes the fields of a manifest that has shared the object. False if no revision lists it."""
    good = last_good(await read_history(client, release.stored_id))
    body = objects_by_id(await read_record(client, good), discovery).get(object_id) if good else None
    resource = body and discovery.find(body["apiVersion"], object_id.kind)
    if not (body and resource and (live := await client.get(resource, object_id.namespace, object_id.name))):
        return False
    body = as_applied(release, object_id, body)
    if count := await count_to_keep(client, resource, body, live):
        await hold(client, resource, live, count)
        body = count.left_out_of(body)
    await hand_to_helm(client, resource, body, is_shared=False)
    await apply_for_helm(client, resource, body)
    return True


def _patch(live: Object, body: Object, is_shared: bool) -> Object:
    metadata = marks_to_remove(live, body, claims(live, body))
    metadata["resourceVersion"] = live["metadata"]["resourceVersion"]
    if not is_shared:
        metadata.setdefault("annotations", {})[OWNER_ANNOTATION] = None
    if absorbed := managers_for_helm(live, body, is_shared=is_shared):
        metadata["managedFields"] = managers_after_takeover(live, absorbed, HELM_MANAGER)
    # With the marks at once, an object whose apply fails is still known to have changed hands.
    marks = release_of(body)
    return with_marks({"metadata": metadata}, marks) if marks else {"metadata": metadata}
