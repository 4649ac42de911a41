"""The parts of a tree that keyhaul cannot see into. An object that has left may have moved there."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from keyhaul.dialects.helm.delegate import values_secret_name
from keyhaul.dialects.helm.release import V1_GROUP, V2_GROUP, Release, is_release
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.dialects.kinds import (
    APPLICATION,
    APPLICATION_SET,
    KUSTOMIZATION,
    RESOURCE_SET,
    is_for_another_cluster,
)
from keyhaul.model import SECRET, Manifest, ObjectId, Unit, dig
from keyhaul.tree.graph import Graph, Node
from keyhaul.tree.targets import Target
from keyhaul.tree.tenancy import account_of
from keyhaul.tree.tenants import Account

HOLDS_PRUNING = "keyhaul.dev/holds-pruning"
_CHARTS = {(V2_GROUP, "HelmRelease"), (V1_GROUP, "HelmRelease"), ("helm.cattle.io", "HelmChart")}
_TREES = {KUSTOMIZATION, APPLICATION, APPLICATION_SET, RESOURCE_SET}
# Where each names the Secret that its controller makes. The default is its own name.
_SECRET_MAKERS = {
    ("external-secrets.io", "ExternalSecret"): ("spec", "target", "name"),
    ("bitnami.com", "SealedSecret"): ("metadata", "name"),
    ("cert-manager.io", "Certificate"): ("spec", "secretName"),
}
_TO_CONTROLLER = "is left to a controller"


@dataclass(repr=False)
class BlindSpot:
    name: str
    why: str
    manifest: Manifest | None
    namespaces: set[str] | None = None
    """It can declare objects only there, and cluster-scoped ones. None for anywhere."""
    names: set[tuple[str, str]] = field(default_factory=set)
    """If given, it can declare only these kinds and names."""
    unit: str = ""
    """The one that declares it, if it is no unit itself."""

    def may_declare(self, object_id: ObjectId) -> bool:
        if self.names and (object_id.kind, object_id.name) not in self.names:
            return False
        return self.namespaces is None or not object_id.namespace or object_id.namespace in self.namespaces


MayWrite = Callable[[Account, ObjectId], Awaitable[bool]]


class Unseen:
    def __init__(
        self,
        graph: Graph,
        targets: Collection[Target],
        may_write: MayWrite,
        accounts_below: Callable[[str], list[Account]],
    ) -> None:
        """`accounts_below` gives those of the units that a unit had below it when it was last built."""
        self._graph, self._targets, self._may_write = graph, targets, may_write
        self._accounts_below = cache(accounts_below)
        self._in_charts: dict[str, BlindSpot] = {}

    async def unbuilt_claimant(self, object_id: ObjectId) -> Unit | None:
        """A unit that has not said what it declares, and could declare this."""
        for unit in self._unbuilt:
            if await self.may_claim(unit.name, object_id):
                return unit
        return None

    async def may_claim(self, name: str, object_id: ObjectId) -> bool:
        """Whether the unit, or one that it has had below it, could apply the object."""
        node, below = self._graph.nodes[name], self._accounts_below(name)
        if node.id and node.id.type == KUSTOMIZATION and node.manifest and not below:
            confined_to = dig(node.manifest.body, "spec", "targetNamespace")
            if confined_to and object_id.namespace not in ("", confined_to):
                return False
        return await self._may_apply([await self._account_of(node), *below], object_id)

    async def _account_of(self, node: Node) -> Account:
        """A unit that a tenant may not declare gets no rights but the tenant's."""
        own = account_of(self._graph, node)
        if node.id is None or node.parent is None:
            return own
        parent = self._graph.nodes[node.parent]
        tenant = await self._account_of(parent)
        if not tenant.name or tenant != account_of(self._graph, parent):
            return tenant if tenant.name else own
        is_at_home = own.name and own.namespace == tenant.namespace
        return own if is_at_home or await self._may_write(tenant, node.id) else tenant

    async def _may_apply(self, accounts: Iterable[Account], object_id: ObjectId) -> bool:
        for account in dict.fromkeys(accounts):
            # It may be about to get its rights, and its own namespace is where it would have them.
            is_at_home = account.namespace == object_id.namespace
            if not account.name or is_at_home or await self._may_write(account, object_id):
                return True
        return False

    @cached_property
    def _unbuilt(self) -> list[Unit]:
        def is_unbuilt(unit: Unit) -> bool:
            if isinstance(unit, ReleaseUnit):
                return unit.release is None and not unit.policy.paused
            return bool(unit.errors or unit.awaited) and not unit.policy.cluster

        return [node.unit for node in self._graph.nodes.values() if is_unbuilt(node.unit)]

    def add_chart(self, release: Release, objects: Collection[ObjectId]) -> None:
        name = str(release.id)
        for spot in self._spots:
            if spot.name == name and spot.namespaces is not None:
                spot.namespaces.update(each.namespace for each in objects)
        inner = next((each for each in objects if each.type in _TREES or each.type in _CHARTS), None)
        if inner and _may_hold(release.manifest):
            self._in_charts[name] = BlindSpot(name, f"has {inner}, which {_TO_CONTROLLER}", release.manifest)

    async def spots_for(self, object_id: ObjectId) -> list[BlindSpot]:
        if object_id in self._values_secrets:
            return []
        spots = [each for each in (*self._spots, *self._in_charts.values()) if each.may_declare(object_id)]
        return [each for each in spots if await self._has_the_right(each, object_id)]

    async def _has_the_right(self, spot: BlindSpot, object_id: ObjectId) -> bool:
        """A tenant's holds only what the tenant could claim."""
        name = spot.name if spot.name in self._graph.nodes else spot.unit
        if not (node := self._graph.nodes.get(name)):
            return True
        below = [] if spot.unit else self._accounts_below(name)
        return await self._may_apply([await self._account_of(node), *below], object_id)

    @cached_property
    def _values_secrets(self) -> set[ObjectId]:
        """keyhaul makes these itself, so none can have moved while its HelmRelease is still here."""
        releases = (each.id for each in self._targets if is_release(each.id))
        return {ObjectId(*SECRET, each.namespace, values_secret_name(each.name)) for each in releases}

    @cached_property
    def _spots(self) -> list[BlindSpot]:
        found = list(self._paused_units())
        for target in self._targets:
            if spot := self._left_to_controller(target):
                found.append(replace(spot, unit=target.unit))
        return [each for each in found if each.manifest is None or _may_hold(each.manifest)]

    def _paused_units(self) -> Iterator[BlindSpot]:
        for name, node in self._graph.nodes.items():
            unit = node.unit
            if unit.manifests or not unit.policy.paused or _is_surely_elsewhere(unit):
                continue
            if unit.runs_on and unit.is_followed:
                continue
            if isinstance(unit, ReleaseUnit) and unit.release:
                yield BlindSpot(name, "is a paused release", node.manifest, {unit.release.target_namespace})
            else:
                why = "is paused and renders nothing" if unit.is_followed else "is not followed"
                yield BlindSpot(name, why, node.manifest)

    def _left_to_controller(self, target: Target) -> BlindSpot | None:
        own, name, manifest = target.id, str(target.id), target.manifest
        if "." not in own.group or manifest.unsent or name in self._graph.nodes:
            return None
        if is_for_another_cluster(manifest):
            return None
        if own.type in _TREES:
            return BlindSpot(name, _TO_CONTROLLER, manifest)
        if own.type in _CHARTS:
            namespace = str(dig(target.body, "spec", "targetNamespace") or own.namespace)
            return BlindSpot(name, _TO_CONTROLLER, manifest, {namespace})
        if own.type in _SECRET_MAKERS:
            made = str(dig(target.body, *_SECRET_MAKERS[own.type]) or own.name)
            return BlindSpot(name, _TO_CONTROLLER, manifest, {own.namespace}, {("Secret", made)})
        if embedded := set(_embedded_names([target.body.get("spec")])):
            return BlindSpot(name, _TO_CONTROLLER, manifest, names=embedded)
        return None


def _is_surely_elsewhere(unit: Unit) -> bool:
    """A name that no Secret has yet may turn out to be this cluster's."""
    cluster = unit.policy.cluster
    return bool(cluster and (cluster.holder or cluster.server))


def _embedded_names(values: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """Many custom kinds carry whole manifests for their controller to apply."""
    for value in values:
        if isinstance(value, dict):
            if value.get("apiVersion") and value.get("kind") and dig(value, "metadata", "name"):
                yield str(value["kind"]), str(value["metadata"]["name"])
            yield from _embedded_names(value.values())
        elif isinstance(value, list):
            yield from _embedded_names(value)


def _may_hold(manifest: Manifest) -> bool:
    mark = dig(manifest.body, "metadata", "annotations", HOLDS_PRUNING)
    return str(mark).lower() != "disabled"
