"""Namespaces that are made when they are missing, and belong to no inventory."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from keyhaul.dialects.kinds import APPLICATION
from keyhaul.errors import RejectedError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import NAMESPACES
from keyhaul.model import NAMESPACE, Object, Unit, dig
from keyhaul.tree.targets import Target


def controllers_namespaces(
    units: Sequence[Unit], sent: Sequence[Target], more: Iterable[str]
) -> list[Object]:
    """Installing Flux or Argo CD would have made these, so a repository need not declare them."""
    roots = {unit.name for unit in units if unit.id is None}
    homes = {
        unit.id.namespace
        for unit in units
        if unit.id and (unit.parent in roots or unit.id.type == APPLICATION)
    }
    homes |= {
        each.id.name for unit in units for each in unit.manifests if each.unsent and each.id.type == NAMESPACE
    }
    declared = {target.id.name for target in sent if target.id.type == NAMESPACE}
    used = {target.id.namespace for target in sent}.union(more)
    return [{"metadata": {"name": name}} for name in sorted((homes & used) - declared)]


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
