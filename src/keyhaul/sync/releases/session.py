"""Access to the cluster on behalf of one release, for keyhaul's own requests and for helm's."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from keyhaul.helm.program import Helm, helm
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.model import ObjectId
from keyhaul.redact import Redactor


@dataclass(frozen=True)
class Session:
    client: Client
    helm: Helm


@asynccontextmanager
async def acting_as(
    client: Client, redactor: Redactor, namespace: str, service_account: str
) -> AsyncIterator[Client]:
    if not service_account:
        yield client
        return
    config = client.transport.config
    user = {name: value for name, value in config.user.items() if not name.startswith("as-")}
    user["as"] = f"system:serviceaccount:{namespace}:{service_account}"
    async with connect(replace(config, user=user), redactor) as impersonating:
        yield impersonating


@asynccontextmanager
async def session(
    client: Client, redactor: Redactor, stored_id: ObjectId, target_namespace: str
) -> AsyncIterator[Session]:
    async with AsyncExitStack() as stack:
        config = client.transport.config
        if stored_id.namespace != target_namespace:
            from keyhaul.kube.gateway import storage_gateway

            gateway = storage_gateway(client.transport, target_namespace, stored_id.namespace)
            config = ClusterConfig({"server": await stack.enter_async_context(gateway)}, {})
        kubeconfig = replace(config, namespace=target_namespace).as_kubeconfig()
        yield Session(client, stack.enter_context(helm(redactor, [*stored_id, target_namespace], kubeconfig)))
