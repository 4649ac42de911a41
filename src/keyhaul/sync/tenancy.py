"""Whose rights each unit and release is applied with.

Flux keeps a tenant in by the right to create its objects. keyhaul sends none, so it checks that here.
"""

from typing import NamedTuple

from keyhaul.dialects.graph import Graph, Node
from keyhaul.dialects.kinds import CONTROLLER_ACCOUNTS
from keyhaul.errors import RejectedError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, dig
from keyhaul.sync.releases.session import acting_as

_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False
)


class Account(NamedTuple):
    namespace: str = ""
    name: str = ""
    """Empty for keyhaul's own rights."""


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
    if own in CONTROLLER_ACCOUNTS and not inherited.name:
        return Account()
    return own if own.name else inherited if inherited.namespace == own.namespace else Account()


def tenant_above(graph: Graph, node: Node) -> Account:
    """The outermost, since a tenant chooses the accounts below it."""
    accounts = (account_of(graph, graph.nodes[name]) for name in graph.chain(node)[:-1])
    return next((each for each in accounts if each.name), Account())


def tenant_of(graph: Graph, node: Node) -> Account:
    """Who has the say over what it declares."""
    above = tenant_above(graph, node)
    return above if above.name else account_of(graph, node)


async def check_may_declare(client: Client, graph: Graph, node: Node) -> None:
    """In another namespace it could use any account, and read any Secret as variables or values."""
    tenant = account_of(graph, graph.nodes[node.parent]) if node.parent else Account()
    if node.id is None or not tenant.name:
        return
    own, namespace = account_of(graph, node), node.id.namespace
    # An Application, or a Flux v1 release, can name Secrets outside its namespace.
    stays_inside = tenant.namespace == namespace and node.id.group.endswith(".toolkit.fluxcd.io")
    if stays_inside and own == tenant:
        return
    rights = [{"verb": "create", "group": node.id.group, "resource": f"{node.id.kind.lower()}s"}]
    if stays_inside:
        rights.append({"verb": "impersonate", "resource": "serviceaccounts", "name": own.name})
    async with acting_as(client, client.transport.redactor, *tenant) as acting:
        for right in rights:
            if await _is_allowed(acting, {**right, "namespace": namespace}):
                return
    raise RejectedError(
        f"{node.parent} acts as the ServiceAccount {tenant.namespace}/{tenant.name}, "
        f"which may not create a {node.id.kind} in {namespace}"
        + (f", nor act as {own.name}" if stays_inside else "")
    )


async def _is_allowed(client: Client, right: Object) -> bool:
    review = await client.create(_REVIEWS, {"metadata": {"name": ""}, "spec": {"resourceAttributes": right}})
    return bool(dig(review, "status", "allowed"))
