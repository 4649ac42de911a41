"""A hub may reach one cluster by several logins, and each has an inventory of its own there.

What has left one of them has not left the repository while another declares it.
"""

from collections.abc import Collection, Mapping, Set
from dataclasses import replace
from typing import NamedTuple, Protocol

from keyhaul.dialects.helm.release import Marks
from keyhaul.model import CRD, NAMESPACE, Object, ObjectId
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.rules import Fate, Removal, defined_by

_TO_DELETE = (Fate.DELETE, Fate.HOLD)


class TheirClaims(Protocol):
    """What only a login's own engine can say, since it takes helm."""

    async def in_charts(self, ids: Collection[ObjectId]) -> set[ObjectId]: ...

    async def unclaimed_here(self, ids: Collection[ObjectId]) -> set[ObjectId]: ...

    async def has_given_up(self, marks: Marks, object_id: ObjectId) -> bool: ...

    async def let_go(self, live: Mapping[ObjectId, Object]) -> None: ...


class Neighbour(NamedTuple):
    """Another login of the same sync to the same cluster."""

    name: str
    wanted: Set[ObjectId]
    unknown: Set[str]
    """Its units that may declare more than that."""
    claims: TheirClaims | None = None
    """None while it is out of reach."""

    async def unclaimed(self, ids: Collection[ObjectId]) -> set[ObjectId]:
        """Those that it does not declare, with proof."""
        if self.claims:
            return await self.claims.unclaimed_here(ids)
        return set() if self.unknown else set(ids)

    async def with_charts(self, ids: Collection[ObjectId]) -> "Neighbour":
        """It also wants those of them that its charts declare."""
        found = await self.claims.in_charts(ids) if self.claims and ids else None
        return self._replace(wanted={*self.wanted, *found}) if found else self


def with_neighbours(removal: Removal, neighbours: Collection[Neighbour], lineage: Lineage) -> Removal:
    entry = removal.entry
    uid = removal.uid or entry.uid
    for each in neighbours if removal.fate in (*_TO_DELETE, Fate.BLOCK, Fate.SPARE) else ():
        if entry.id in each.wanted and entry.dropped:  # only this entry proves that the chart has let it go
            return Removal(entry, Fate.SPARE, f"it is now synced through {each.name}")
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
