"""Which pruning is held back by units that have not succeeded, and by those whose objects nobody has seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.model import ObjectId
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.rules import HOW_TO_CONFIRM, Fate, Removal
from keyhaul.state.inventory import Entry
from keyhaul.tree.graph import Graph
from keyhaul.tree.unseen import HOLDS_PRUNING, Unseen

_NAMED_AT_MOST = 10


class Unsettled(NamedTuple):
    """A unit that has failed, is blocked or is still running."""

    name: str
    is_running: bool = False
    is_applied: bool = False
    """It is only waiting for its objects to be ready, and has been synced before."""
    is_chart_known: bool = False
    """For a running release: what it will declare is among the contents that the rules were given."""
    may_emit: bool = False
    """It is a release whose chart may declare units, and so anything."""

    @property
    def condition(self) -> str:
        return "is still running" if self.is_running else "failed"


class Holds:
    def __init__(self, graph: Graph, lineage: Lineage, unseen: Unseen, units: Iterable[Unsettled]) -> None:
        self._graph, self._lineage, self._unseen = graph, lineage, unseen
        self._units: Mapping[str, Unsettled] = {each.name: each for each in sorted(units)}
        self._unreadable = {unit.name for unit in graph.releases if unit.release is None}
        nodes = [(graph.nodes[name], each) for name, each in self._units.items()]
        self._affected = {
            str(needed): each for node, each in nodes for needed in node.depends_on if not each.is_applied
        }
        self._affected |= {
            str(node.parent): each for node, each in nodes if node.is_release and not each.is_applied
        }
        self._affected |= self._units

    async def doubted(self, removal: Removal) -> Removal:
        """A unit may be left unrendered for good, so here the operator's word takes the place of proof."""
        if removal.fate is not Fate.DELETE or removal.is_confirmed:
            return removal
        if not (spots := await self._unseen.spots_for(_placed(removal.entry)[0])):
            return removal
        hint = HOW_TO_CONFIRM
        if names := [each.name for each in spots if each.manifest][:_NAMED_AT_MOST]:
            hint += (
                f"\nif nothing will move there, annotate {', '.join(names)} in Git {HOLDS_PRUNING}: disabled"
            )
        reason = f"{spots[0].name} {spots[0].why}, and may declare it now"
        return replace(removal, fate=Fate.HOLD, reason=reason, hint=hint)

    async def reason(self, entry: Entry, contents: Sequence[ObjectId] = ()) -> str | None:
        """For a hold that ends with the failure, which no confirmation lifts.

        `contents` are the objects that would go with a release.
        """
        name, places = str(entry.declared_id), [*_placed(entry), *contents]
        if entry.release and (name in self._units or name in self._unreadable):
            return f"{name} is still declared, and nothing has taken this release's place"
        for place in places:
            if claimant := await self._unseen.unbuilt_claimant(place):
                verb = "is still being built" if claimant.awaited else "did not render"
                return f"{claimant.name} {verb}, and may declare it now"
        unit = self._lineage.survivor(entry.unit)
        if unit is None or self._lineage.departed(entry.unit):
            for other in self._units.values():
                if not other.is_applied and await self._may_claim(other, places):
                    return (
                        f"its unit has left, and {other.name}, which {other.condition}, may be the successor"
                    )
        elif culprit := self._affected.get(unit.name):
            return f"{culprit.name} {culprit.condition}, and may still need it"
        for other in self._units.values():
            if self._may_be_in_chart(other, places[0]) and await self._may_claim(other, places):
                return f"{other.name} {other.condition}, and its chart may declare it now"
        return None

    async def _may_claim(self, unit: Unsettled, places: Sequence[ObjectId]) -> bool:
        return any([await self._unseen.may_claim(unit.name, place) for place in places])

    def _may_be_in_chart(self, unsettled: Unsettled, place: ObjectId) -> bool:
        """Any chart may declare a cluster-scoped object."""
        unit = self._graph.nodes[unsettled.name].unit
        if unsettled.may_emit:
            return True
        if not isinstance(unit, ReleaseUnit) or not unit.release or unsettled.is_chart_known:
            return False
        return unsettled.is_running or place.namespace in ("", unit.release.target_namespace)


def _placed(entry: Entry) -> list[ObjectId]:
    """A release counts as being where its objects are, and where it is stored."""
    if not entry.release:
        return [entry.id]
    stored = ObjectId("", "Secret", entry.release.storage_namespace, "")
    return [entry.declared_id._replace(namespace=entry.release.target_namespace), stored]
