"""A hub may reach one cluster by several logins, and each has an inventory of its own there.

What has left one of them has not left the repository while another declares it.
"""

from collections.abc import Collection, Set
from dataclasses import replace
from typing import NamedTuple

from keyhaul.model import CRD, NAMESPACE, ObjectId
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.rules import Fate, Removal, defined_by

_TO_DELETE = (Fate.DELETE, Fate.HOLD)


class Neighbour(NamedTuple):
    """Another login of the same sync to the same cluster."""

    name: str
    wanted: Set[ObjectId]
    unknown: Set[str]
    """Its units that may declare more than that."""


def with_neighbours(removal: Removal, neighbours: Collection[Neighbour], lineage: Lineage) -> Removal:
    entry = removal.entry
    uid = removal.uid or entry.uid
    for each in neighbours if removal.fate in (*_TO_DELETE, Fate.BLOCK, Fate.SPARE) else ():
        if entry.id in each.wanted and uid:
            return Removal(entry, Fate.RELEASE, f"it is now synced through {each.name}", uid)
    unit = lineage.survivor(removal.unit)
    for each in neighbours if removal.fate in _TO_DELETE else ():
        if unit and unit.name in each.unknown:
            reason = f"{unit.name} is now synced through {each.name}, and may still declare it"
        elif _holds_any(removal, each.wanted):
            reason = f"deleting it would delete objects that are synced through {each.name}"
        else:
            continue
        return replace(removal, fate=Fate.BLOCK, reason=reason, hint=None)
    return removal


def _holds_any(removal: Removal, objects: Set[ObjectId]) -> bool:
    entry = removal.entry
    if entry.id.type == NAMESPACE:
        return any(each.namespace == entry.name for each in objects)
    return entry.id.type == CRD and any(each.type == defined_by(entry) for each in objects)
