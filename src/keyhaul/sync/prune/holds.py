"""Which pruning is held back by the units that failed, and by those whose objects nobody has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from keyhaul.dialects.graph import Graph, Node
from keyhaul.dialects.kinds import is_for_another_cluster
from keyhaul.helm.release import Release
from keyhaul.model import dig
from keyhaul.sync.prune.lineage import Lineage
from keyhaul.sync.prune.rules import HOW_TO_CONFIRM, Fate, Removal
from keyhaul.sync.report import UnitResult, UnitState
from keyhaul.sync.state.inventory import Entry

_HOLDS_PRUNING = "keyhaul.dev/holds-pruning"


class Holds:
    def __init__(
        self, graph: Graph, lineage: Lineage, releases: Sequence[Release], results: Mapping[str, UnitResult]
    ) -> None:
        failed = {
            name for name, each in results.items() if each.state in (UnitState.FAILED, UnitState.BLOCKED)
        }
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
        holding = [node for node in graph.nodes.values() if _may_hold(node)]
        paused = {node.name for node in holding if results[node.name].state is UnitState.PAUSED}
        unreadable = paused & self._unreadable
        self._unseen = [node for node in holding if _is_unseen(node) or node.name in unreadable]
        self._paused_charts = {
            each.target_namespace: str(each.id) for each in releases if str(each.id) in paused
        }
        self._nodes = graph.nodes

    def doubted(self, removal: Removal) -> Removal:
        """A unit may be left unrendered for good, so here the operator's word takes the place of proof."""
        if removal.fate is not Fate.DELETE or removal.is_confirmed:
            return removal
        if self._unseen:
            node = self._unseen[0]
            is_followed = node.unit is None or node.unit.is_followed
            doubt = "is paused and renders nothing" if is_followed else "is not followed"
        elif chart := _chart_near(removal.entry, self._paused_charts):
            node, doubt = self._nodes[chart], "is a paused release"
        else:
            return removal
        hint = HOW_TO_CONFIRM
        if names := ", ".join(each.name for each in self._unseen or [node] if each.manifest):
            hint += f"\nif nothing will move there, annotate {names} in Git {_HOLDS_PRUNING}: disabled"
        return replace(
            removal, fate=Fate.HOLD, reason=f"{node.name} {doubt}, and may declare it now", hint=hint
        )

    def reason(self, entry: Entry) -> str | None:
        """For a hold that ends with the failure, which no confirmation lifts."""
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
        if chart := _chart_near(entry, self._charts):
            return f"{chart} failed, and its chart may declare it now"
        return None


def _is_unseen(node: Node) -> bool:
    return bool(node.unit and node.unit.policy.paused and not node.unit.manifests)


def _may_hold(node: Node) -> bool:
    if node.manifest is None:
        return True
    mark = dig(node.manifest.body, "metadata", "annotations", _HOLDS_PRUNING)
    return str(mark).lower() != "disabled" and not is_for_another_cluster(node.manifest)


def _chart_near(entry: Entry, charts: Mapping[str, str]) -> str | None:
    """`charts` are by target namespace. Any of them may declare a cluster-scoped object."""
    namespace = entry.release.target_namespace if entry.release else entry.namespace
    return charts.get(namespace) if namespace else next(iter(charts.values()), None)
