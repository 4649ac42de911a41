"""A sync leaves a cluster's objects alone when the cluster goes, or when their unit goes to another."""

from msgspec.structs import replace

from keyhaul.problems import storable
from keyhaul.review.diff.commits.sides import Side
from keyhaul.review.diff.result import ObjectChange


def with_holds(changes: list[ObjectChange], before: Side, after: Side) -> list[ObjectChange]:
    """For the changes of one cluster."""

    def weighed(change: ObjectChange) -> ObjectChange:
        reason = change.action == "pruned" and (of_all or _move_of(change, before, after))
        return replace(change, action="held", reason=storable(reason)) if reason else change

    of_all = _departure(before, after)
    return list(map(weighed, changes))


def _departure(before: Side, after: Side) -> str | None:
    was, now = before.rendered.visit, after.rendered.visit
    if not (was and before.hub and after.hub):
        return None
    if not now:
        return "no unit is left for its cluster"
    holder = was.cluster.holder
    # Other credentials may have taken the place of those.
    is_replaced = now.cluster.holder not in (None, holder)
    if holder in before.hub.objects and holder not in after.hub.objects and not is_replaced:
        return f"{holder}, by which its cluster is reached, has left the repository"
    return None


def _move_of(change: ObjectChange, before: Side, after: Side) -> str | None:
    """A release is told by its own name, since it is in no lineage."""
    here = before.rendered.visit.cluster.name if before.rendered.visit else ""
    unit = before.units.get(change.unit)
    own = [f"HelmRelease/{change.namespace or before.namespace}/{change.name}"] * (
        change.kind == "HelmRelease"
    )
    for name in sorted({*own, change.unit, *(before.lineage(unit) if unit else ())}):
        now = (after.hub or after).units.get(name)
        if now and now.id and now.runs_on != here and (not here or before.rendered.is_visitor(name)):
            return f"{name} is now for {now.runs_on or 'the hub'}"
    return None
