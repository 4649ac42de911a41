"""Which pruning is held back by the units that failed, and by those whose objects nobody has seen."""

from collections.abc import Mapping
from dataclasses import replace

from keyhaul.model import ObjectId
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.rules import HOW_TO_CONFIRM, Fate, Removal
from keyhaul.state.inventory import Entry
from keyhaul.state.report import UnitResult, UnitState
from keyhaul.tree.graph import Graph
from keyhaul.tree.unseen import HOLDS_PRUNING, Unseen

_NAMED_AT_MOST = 10


class Holds:
    def __init__(
        self, graph: Graph, lineage: Lineage, unseen: Unseen, results: Mapping[str, UnitResult]
    ) -> None:
        self._lineage, self._unseen = lineage, unseen
        self._failed = sorted(
            name for name, each in results.items() if each.state in (UnitState.FAILED, UnitState.BLOCKED)
        )
        self._unreadable = {unit.name for unit in graph.releases if unit.release is None}
        self._charts = {
            unit.release.target_namespace: unit.name
            for unit in graph.releases
            if unit.release and unit.name in self._failed
        }
        nodes = [graph.nodes[name] for name in self._failed]
        self._affected = {str(needed): node.name for node in nodes for needed in node.depends_on}
        self._affected |= {str(node.parent): node.name for node in nodes if node.is_release}
        self._affected |= {node.name: node.name for node in nodes}

    def doubted(self, removal: Removal) -> Removal:
        """A unit may be left unrendered for good, so here the operator's word takes the place of proof."""
        if removal.fate is not Fate.DELETE or removal.is_confirmed:
            return removal
        if not (spots := self._unseen.spots_for(_placed(removal.entry))):
            return removal
        hint = HOW_TO_CONFIRM
        if names := [each.name for each in spots if each.manifest][:_NAMED_AT_MOST]:
            hint += (
                f"\nif nothing will move there, annotate {', '.join(names)} in Git {HOLDS_PRUNING}: disabled"
            )
        reason = f"{spots[0].name} {spots[0].why}, and may declare it now"
        return replace(removal, fate=Fate.HOLD, reason=reason, hint=hint)

    def reason(self, entry: Entry) -> str | None:
        """For a hold that ends with the failure, which no confirmation lifts."""
        name = str(entry.declared_id)
        if entry.release and (name in self._failed or name in self._unreadable):
            return f"{name} is still declared, and nothing has taken this release's place"
        if not self._failed:
            return None
        if self._unseen.unrendered:
            return f"{self._unseen.unrendered} did not render, and may declare it now"
        unit = self._lineage.survivor(entry.unit)
        if unit is None or self._lineage.departed(entry.unit):
            return f"its unit has left, and {self._failed[0]}, which failed, may be the successor"
        if culprit := self._affected.get(unit.name):
            return f"{culprit} failed, and may still need it"
        # Any chart may declare a cluster-scoped object.
        namespace = _placed(entry).namespace
        if chart := self._charts.get(namespace) if namespace else next(iter(self._charts.values()), None):
            return f"{chart} failed, and its chart may declare it now"
        return None


def _placed(entry: Entry) -> ObjectId:
    """A release counts as being where its objects are."""
    if entry.release:
        return entry.declared_id._replace(namespace=entry.release.target_namespace)
    return entry.id
