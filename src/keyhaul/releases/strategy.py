"""The server gives a workload a rollingUpdate that nobody owns, and then forbids it beside another type."""

from keyhaul.apply.ownership import HELM_MANAGER
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig

_WITHOUT_ROLLING = {
    ("apps", "Deployment"): ("strategy", "Recreate"),
    ("apps", "StatefulSet"): ("updateStrategy", "OnDelete"),
}


async def switch_strategy(client: Client, resource: Resource, object_id: ObjectId, body: Object) -> None:
    """Ahead of helm's write. It restarts no pod."""
    field, wanted = _WITHOUT_ROLLING.get(object_id.type, ("", ""))
    strategy = dig(body, "spec", field)
    if not field or dig(strategy, "type") != wanted or dig(strategy, "rollingUpdate") is not None:
        return
    address = resource, object_id.namespace, object_id.name
    if dig(await client.get(*address), "spec", field, "rollingUpdate") is not None:
        patch = {"spec": {field: {"type": wanted, "rollingUpdate": None}}}
        await client.merge(*address, patch, manager=HELM_MANAGER)
