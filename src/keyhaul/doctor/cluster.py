"""Whether the API server answers, knows us, and lets us keep an inventory. Nothing is stored."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.doctor.findings import Check, CheckStatus, failed, passed
from keyhaul.errors import KeyhaulError, RejectedError, UnavailableError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.model import dig

CLUSTER_SECONDS = 15.0
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_STATE = [
    (verb, group, resource)
    for group, resource in (("", "secrets"), ("coordination.k8s.io", "leases"))
    for verb in ("get", "create", "update")
]


@dataclass(frozen=True)
class ClusterChoice:
    kubeconfig: Path | None
    context: str | None
    state_namespace: str


def check_cluster(choice: ClusterChoice) -> Check:
    started = time.monotonic()
    try:
        config = load_config(choice.kubeconfig, choice.context)
    except KeyhaulError as error:
        # With no kubeconfig at all, this machine only renders and decrypts.
        is_meant = choice.kubeconfig or choice.context or error.file
        return failed("cluster", error, status=CheckStatus.FAILED if is_meant else CheckStatus.NOT_NEEDED)
    try:
        with doing("waiting for the API server"):
            detail = asyncio.run(_probe(config, choice.state_namespace))
    except KeyhaulError as error:
        return failed("cluster", error, time.monotonic() - started)
    return passed("cluster", detail, time.monotonic() - started)


async def _probe(config: ClusterConfig, namespace: str) -> str:
    try:
        async with asyncio.timeout(CLUSTER_SECONDS), connect(config) as client:
            version = await client.transport.request("GET", "/version")
            refused = [
                f"{verb} {resource}"
                for verb, group, resource in _STATE
                if not await _may(client, verb=verb, group=group, resource=resource, namespace=namespace)
            ]
    except TimeoutError:
        raise UnavailableError(
            f"the API server gave no answer within {CLUSTER_SECONDS:g} s",
            hint="check the context and the network",
        ) from None
    if refused:
        raise RejectedError(
            f"this user may not {', '.join(refused)} in the namespace {namespace}",
            hint="a sync keeps its inventory and Lease there: grant that, or change --state-namespace",
        )
    return f"Kubernetes {version.get('gitVersion')} at {config.server.rpartition('@')[2]}"


async def _may(client: Client, **attributes: str) -> bool:
    review = await client.transport.request(
        "POST", _REVIEWS, body={"spec": {"resourceAttributes": attributes}}
    )
    return dig(review, "status", "allowed") is True
