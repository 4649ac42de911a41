"""Points helm at the cluster, with the rights of one release."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from keyhaul.helm.program import Helm, helm
from keyhaul.kube.client import Client
from keyhaul.kube.config import ClusterConfig
from keyhaul.model import ObjectId


@asynccontextmanager
async def helm_session(client: Client, stored_id: ObjectId, target_namespace: str) -> AsyncIterator[Helm]:
    async with AsyncExitStack() as stack:
        config, redactor = client.transport.config, client.transport.redactor
        if stored_id.namespace != target_namespace:
            from keyhaul.kube.gateway import storage_gateway

            gateway = storage_gateway(client.transport, target_namespace, stored_id.namespace)
            config = ClusterConfig({"server": await stack.enter_async_context(gateway)}, {})
        kubeconfig = replace(config, namespace=target_namespace).as_kubeconfig()
        yield stack.enter_context(helm(redactor, [*stored_id, target_namespace], kubeconfig))
