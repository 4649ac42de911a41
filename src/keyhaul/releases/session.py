"""Points helm at the cluster through a gateway, with the rights of one release."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from keyhaul.dialects.helm.program import Helm, helm
from keyhaul.kube.client import Client
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.gateway import GatewayAnswer, Relayed, Rule, gateway
from keyhaul.kube.resources import SECRETS, Resource
from keyhaul.model import SECRET, Object, ObjectId, dig
from keyhaul.releases.openapi import answer_openapi
from keyhaul.releases.writing import answer_apply

_RECORD = "sh.helm.release.v1."


@asynccontextmanager
async def helm_session(
    client: Client, stored_id: ObjectId, target_namespace: str, guard: Rule | None = None
) -> AsyncIterator[Helm]:
    in_target, in_storage = SECRETS.path(target_namespace), SECRETS.path(stored_id.namespace)

    async def rule(request: Relayed) -> GatewayAnswer | None:
        # Flux can store a release apart from where it installs it. The helm program has no option for that.
        if request.path.startswith(in_target) and is_about_history(request, stored_id.name):
            request.path = in_storage + request.path.removeprefix(in_target)
        answer = await guard(request) if guard else None
        return answer or await answer_openapi(client, request) or await answer_apply(client, request)

    async with gateway(client, rule) as address:
        kubeconfig = ClusterConfig({"server": address}, {}, target_namespace).as_kubeconfig()
        with helm(client.transport.redactor, [*stored_id, target_namespace], kubeconfig) as program:
            yield program


def record_id(stored_id: ObjectId, revision: int) -> ObjectId:
    """The Secret in which helm keeps a revision."""
    return ObjectId(*SECRET, stored_id.namespace, f"{_RECORD}{stored_id.name}.v{revision}")


def is_record(object_id: ObjectId) -> bool:
    return object_id.type == SECRET and object_id.name.startswith(_RECORD)


def is_about_history(request: Relayed, release_name: str) -> bool:
    address, record = request.address, f"{_RECORD}{release_name}.v"
    if (address.group, address.plural) != ("", "secrets"):
        return False
    if request.method == "POST":  # as JSON or as Protobuf
        return record.encode() in request.body and b"helm.sh/release.v1" in request.body
    return address.name.startswith(record) or "owner=helm" in request.query.get("labelSelector", "")


def named_by(request: Relayed, discovery: Discovery) -> tuple[Resource, ObjectId] | None:
    """The object that a write is for, in the version that the request uses."""
    address = request.address
    name = address.name
    if request.method == "POST" and request.content_type == "application/json":
        name = str(dig(json.loads(request.body), "metadata", "name") or "")
    for served in discovery.served.values():
        for resource in served:
            is_named = (resource.group, resource.plural) == (address.group, address.plural)
            if name and is_named and resource.version == address.version:
                return resource, ObjectId(resource.group, resource.kind, address.namespace, name)
    return None


def only_with_uid(deletion: Relayed, live: Object) -> None:
    options = json.loads(deletion.body or b"{}") | {"preconditions": {"uid": live["metadata"]["uid"]}}
    deletion.body = json.dumps(options).encode()
