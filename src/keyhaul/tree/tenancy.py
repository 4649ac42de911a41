"""Whose rights each unit and release is applied with.

Flux keeps a tenant in by the right to create its objects. keyhaul sends none, so it checks that here.
"""

import re
from collections.abc import Callable, Iterator, Mapping

from keyhaul.dialects.kinds import CONTROLLER_ACCOUNTS
from keyhaul.errors import KeyhaulError, RejectedError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.resources import Resource
from keyhaul.model import Manifest, Object, ObjectId, dig
from keyhaul.tree.graph import Graph, Node
from keyhaul.tree.targets import Target
from keyhaul.tree.tenants import Account, Chain, audience

_WRITING = ("patch", "create")
_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False
)


def acting_as(client: Client, account: Account) -> Client:
    if not account.name:
        return client
    return client.acting_as(f"system:serviceaccount:{account.namespace}:{account.name}")


def account_of(graph: Graph, node: Node) -> Account:
    """One that names no account has its parent's, if they share a namespace."""
    if node.id is None or node.manifest is None or node.parent is None:
        return Account()
    inherited = account_of(graph, graph.nodes[node.parent])
    own = Account(node.unit.account_namespace, node.unit.policy.service_account)
    if own in CONTROLLER_ACCOUNTS and not inherited.name:
        return Account()
    return own if own.name else inherited if inherited.namespace == own.namespace else Account()


def tenants_of(graph: Graph, name: str | None) -> Chain:
    """Who has a say over what the unit declares."""
    names = graph.chain(graph.nodes[name]) if name else ()
    accounts = (account_of(graph, graph.nodes[each]) for each in names)
    return tuple(dict.fromkeys(each for each in accounts if each.name))


class VisibleObjects(Mapping[ObjectId, Manifest]):
    """What another tenant declares outside its namespace counts only once the cluster has accepted it."""

    def __init__(self, tenants: Chain, graph: Graph, targets: Mapping[ObjectId, Target]) -> None:
        self._tenants, self._graph, self._targets = tenants, graph, targets

    def __getitem__(self, object_id: ObjectId) -> Manifest:
        target = self._targets[object_id]
        below = audience(tenants_of(self._graph, target.unit), object_id.namespace)
        if self._tenants[: len(below)] != below:
            raise KeyError(object_id)
        return target.manifest

    def __iter__(self) -> Iterator[ObjectId]:
        return (each for each in self._targets if each in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._targets)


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
    as_other = {
        "verb": "impersonate",
        "resource": "serviceaccounts",
        "name": own.name,
        "namespace": namespace,
    }
    if await may_create(client, tenant, node.id) or (
        stays_inside and await _is_allowed(client, tenant, as_other)
    ):
        return
    raise RejectedError(
        f"{node.parent} acts as the ServiceAccount {tenant.namespace}/{tenant.name}, "
        f"which may not create a {node.id.kind} in {namespace}"
        + (f", nor act as {own.name}" if stays_inside else "")
    )


async def may_create(client: Client, account: Account, object_id: ObjectId) -> bool:
    """For Flux's and Argo CD's kinds, which the cluster need not serve."""
    plural = _plural(object_id.kind)
    right = {"verb": "create", "group": object_id.group, "resource": plural, "namespace": object_id.namespace}
    return await _is_allowed(client, account, right)


class Rights:
    """What accounts may write, as the cluster says. It is asked once for each kind and namespace."""

    def __init__(self, client: Client, discovery: Callable[[], Discovery]) -> None:
        self._client, self._discovery = client, discovery
        self._answers: dict[tuple[Account, ObjectId], bool] = {}

    async def may_write(self, account: Account, object_id: ObjectId) -> bool:
        """True unless the cluster denies it."""
        key = account, object_id._replace(name="")
        if key not in self._answers:
            served = self._discovery().versions(*object_id.type)
            plural = served[0].plural if served else _plural(object_id.kind)
            place = {"group": object_id.group, "resource": plural, "namespace": object_id.namespace}
            try:
                self._answers[key] = any(
                    [await _is_allowed(self._client, account, {**place, "verb": verb}) for verb in _WRITING]
                )
            except KeyhaulError:
                self._answers[key] = True
        return self._answers[key]


def _plural(kind: str) -> str:
    return re.sub("y$", "ie", kind.lower()) + "s"


async def _is_allowed(client: Client, account: Account, right: Object) -> bool:
    question = {"metadata": {"name": ""}, "spec": {"resourceAttributes": right}}
    review = await acting_as(client, account).create(_REVIEWS, question)
    return bool(dig(review, "status", "allowed"))
