"""Which pruning the failures of a pass hold back."""

from collections.abc import Collection, Sequence

from keyhaul.dialects.graph import Graph
from keyhaul.helm.release import Release
from keyhaul.sync.inventory import Entry
from keyhaul.sync.lineage import Lineage


class Holds:
    def __init__(
        self, graph: Graph, lineage: Lineage, releases: Sequence[Release], failed: Collection[str]
    ) -> None:
        self._lineage, self._failed = lineage, sorted(failed)
        nodes = [graph.nodes[name] for name in self._failed]
        readable = {str(each.id) for each in releases}
        self._unreadable = {name for name, node in graph.nodes.items() if not node.unit} - readable
        self._unrendered = next(
            (
                node.name
                for node in nodes
                if (node.unit and node.unit.errors) or node.name in self._unreadable
            ),
            None,
        )
        self._charts = {each.target_namespace: str(each.id) for each in releases if str(each.id) in failed}
        self._affected = {str(needed): node.name for node in nodes for needed in node.depends_on}
        self._affected |= {node.name if node.unit else str(node.parent): node.name for node in nodes}

    def reason(self, entry: Entry) -> str | None:
        name = str(entry.declared_id)
        if entry.release and (name in self._failed or name in self._unreadable):
            return f"{name} is still declared, and nothing has taken this release's place"
        if not self._failed:
            return None
        if self._unrendered:
            return f"{self._unrendered} did not render, and may declare it now"
        unit = self._lineage.survivor(entry.unit)
        if unit is None or self._lineage.departed(entry.unit):
            return f"its unit has left, and {self._failed[0]}, which failed, may be the successor"
        if culprit := self._affected.get(unit.name):
            return f"{culprit} failed, and may still need it"
        if (
            chart := self._charts.get(entry.namespace)
            if entry.namespace
            else next(iter(self._charts.values()), None)
        ):
            return f"{chart} failed, and its chart may declare it now"
        return None
