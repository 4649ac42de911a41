"""Takes a chart's placeholders out of helm's patches, so that what a controller has filled in stays."""

import json

from keyhaul.apply.filled_fields import is_aggregated, may_be_filled, without_placeholders
from keyhaul.apply.ownership import HELM_MANAGERS
from keyhaul.kube.client import Client
from keyhaul.kube.gateway import Relayed
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig


async def leave_out_placeholders(
    client: Client, request: Relayed, resource: Resource, object_id: ObjectId, body: Object
) -> None:
    """`body` is the whole object, of which a client-side patch holds only what differs."""
    kind = object_id.type
    if request.method != "PATCH" or not may_be_filled(kind):
        return
    if not isinstance(patch := json.loads(request.body), dict):  # helm merges its field managers
        return
    if is_aggregated(kind, body):
        left = {key: value for key, value in patch.items() if key != "rules"}
    else:
        left = without_placeholders(kind, patch)
        # A null is an empty value in the chart, or removes a bundle that the chart used to have.
        removing = without_placeholders(kind, patch, keeps_nulls=True)
        is_apply = request.content_type == "application/apply-patch+yaml"
        if removing != left and not is_apply and not await _is_filled(client, resource, object_id):
            left = removing
    if left != patch:
        request.body = json.dumps(left).encode()


async def _is_filled(client: Client, resource: Resource, object_id: ObjectId) -> bool:
    live = await client.get(resource, object_id.namespace, object_id.name, metadata_only=True)
    return any(
        each.get("manager") not in HELM_MANAGERS and "f:caBundle" in str(each.get("fieldsV1"))
        for each in dig(live, "metadata", "managedFields") or ()
    )
