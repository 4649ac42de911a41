"""Whose rights each unit and release is applied with.

Flux keeps a tenant in by the right to create its objects. keyhaul sends none, so it checks that here.
"""

from typing import NamedTuple

from keyhaul.dialects.graph import Graph, Node
from keyhaul.errors import RejectedError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.model import dig
from keyhaul.sync.releases.session import acting_as

_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False
)


class Account(NamedTuple):
    namespace: str = ""
    name: str = ""
    """Empty for keyhaul's own rights."""


# They belong to the bootstrap, which is not applied, and have the rights that keyhaul now has.
_CONTROLLERS = (Account("flux-system", "kustomize-controller"), Account("flux-system", "helm-controller"))


def account_of(graph: Graph, node: Node) -> Account:
    """One that names no account has its parent's, if they share a namespace."""
    if node.id is None or node.manifest is None or node.parent is None:
        return Account()
    inherited = account_of(graph, graph.nodes[node.parent])
    named = (
        node.unit.policy.service_account
        if node.unit
        else dig(node.manifest.body, "spec", "serviceAccountName")
    )
    own = Account(node.id.namespace, str(named or ""))
    if own in _CONTROLLERS and not inherited.name:
        return Account()
    return own if own.name else inherited if inherited.namespace == own.namespace else Account()


async def check_may_declare(client: Client, graph: Graph, node: Node) -> None:
    """In another namespace it could use any account, and read any Secret as variables or values."""
    tenant = account_of(graph, graph.nodes[node.parent]) if node.parent else Account()
    if (
        node.id is None
        or not tenant.name
        or (tenant.namespace == node.id.namespace and "flux" in node.id.group)
    ):
        return
    wanted = {
        "verb": "create",
        "group": node.id.group,
        "resource": f"{node.id.kind.lower()}s",
        "namespace": node.id.namespace,
    }
    async with acting_as(client, client.transport.redactor, *tenant) as acting:
        review = await acting.create(
            _REVIEWS, {"metadata": {"name": ""}, "spec": {"resourceAttributes": wanted}}
        )
    if not dig(review, "status", "allowed"):
        raise RejectedError(
            f"{node.parent} acts as the ServiceAccount {tenant.namespace}/{tenant.name}, "
            f"which may not create a {node.id.kind} in {node.id.namespace}"
        )
