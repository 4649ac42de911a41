"""Namespaces that are made when they are missing, and belong to no inventory."""

from collections.abc import Iterable
from contextlib import suppress

from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.dialects.kinds import APPLICATION
from keyhaul.errors import RejectedError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import NAMESPACES
from keyhaul.model import NAMESPACE, Object, ObjectId, dig
from keyhaul.tree.tenancy import tenants_of
from keyhaul.tree.tree import Tree


def controllers_namespaces(tree: Tree) -> set[str]:
    """Installing Flux or Argo CD would have made these, so a repository need not declare them."""
    nodes, roots = tree.graph.nodes, {node.name for node in tree.graph.children[None]}
    homes = [
        (node.id.namespace, name)
        for name, node in nodes.items()
        if node.id and not node.is_release and (node.parent in roots or node.id.type == APPLICATION)
        if not tree.rendered.is_the_hubs(node.unit)
    ]
    homes += [
        (key.name, each.unit)
        for key, each in tree.targets.items()
        if key.kind == NAMESPACE[1] and each.manifest.unsent
    ]
    names: set[str] = set()
    for name, unit in homes:
        if name not in names and not tenants_of(
            tree.graph, unit
        ):  # none is made for it with keyhaul's rights
            names.add(name)
    declared = (tree.targets.get(ObjectId(*NAMESPACE, "", name)) for name in names)
    names -= {each.id.name for each in declared if each and tree.is_applied(each)}
    return names


def namespaces_used(tree: Tree, units: Iterable[str]) -> set[str]:
    used = set()
    for node in filter(None, map(tree.graph.nodes.get, units)):
        used |= {each.id.namespace for each in tree.by_unit.get(node.name, ()) if tree.is_applied(each)}
        if (
            isinstance(node.unit, ReleaseUnit)
            and node.unit.release
            and node.name not in tree.suspended.reasons
        ):
            used |= {node.unit.release.target_namespace, node.unit.release.storage_namespace}
    return used


async def ensure_namespace(client: Client, wanted: Object) -> bool:
    """Returns whether it wrote. If it may not, what goes into the namespace will say so."""
    name, metadata = wanted["metadata"]["name"], wanted["metadata"]
    with suppress(RejectedError):
        live = await client.get(NAMESPACES, "", name, metadata_only=True)
        if live is None:
            await client.create(NAMESPACES, wanted)
            return True
        given = {part: metadata[part] for part in ("labels", "annotations") if metadata.get(part)}
        if any(
            not values.items() <= (dig(live, "metadata", part) or {}).items()
            for part, values in given.items()
        ):
            await client.merge(NAMESPACES, "", name, {"metadata": given})
            return True
    return False
