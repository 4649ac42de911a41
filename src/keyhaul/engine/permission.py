"""Whether a unit may write now, by the gates that the repository sets."""

import time
from typing import NamedTuple

from keyhaul.dialects.kinds import APPLICATION
from keyhaul.engine.declarations import is_accepted
from keyhaul.engine.records import Records
from keyhaul.engine.status import Statuses
from keyhaul.problems import storable
from keyhaul.tree.graph import Node
from keyhaul.tree.tree import Tree


class Hold(NamedTuple):
    """Why a unit is only compared with the cluster."""

    reason: str
    is_undeclared: bool = False
    """In a cluster it would not be declared like this yet, so it is behind even if no object differs."""


class Permission:
    def __init__(self, records: Records, statuses: Statuses, *, is_automatic: bool, is_preview: bool) -> None:
        self._records, self._is_automatic, self.is_preview = records, is_automatic, is_preview
        self._statuses = statuses
        self.requests: dict[str, object] = {}
        """The units for which `trigger` has asked, each with its request."""

    def is_asked_for(self, name: str) -> bool:
        return not self._is_automatic or name in self.requests

    def hold(self, tree: Tree, node: Node) -> Hold | None:
        parent = tree.graph.nodes[node.parent] if node.parent else None
        if parent and (why := _why_behind(parent)) and not is_accepted(self._records, node):
            return Hold(f"{parent.name}, which declares it, {why}", is_undeclared=True)
        if reason := self._frozen(tree, node):
            return Hold(reason)
        if reason := self.closed_window(node):
            return Hold(reason)
        if (manual := node.unit.policy.manual) and not self.is_asked_for(node.name):
            return Hold(f"{manual}, so it waits for `keyhaul trigger {node.name}`")
        return None

    def drift_hold(self, node: Node) -> Hold | None:
        """It counts only while the unit has no new input."""
        if node.unit.policy.self_heals or self.is_asked_for(node.name):
            return None
        return Hold(f"it has drifted and has no selfHeal, so it waits for `keyhaul trigger {node.name}`")

    def closed_window(self, node: Node, *, is_under_way: bool = False) -> str | None:
        """`diff` shows what a sync would change once it may."""
        if not node.unit.policy.windows or self.is_preview:
            return None
        from keyhaul.dialects.argo.windows import described, forbidding

        found = forbidding(node.unit.policy.windows, time.time(), is_manual=self.is_asked_for(node.name))
        return described(found) if found and not (is_under_way and all(w.overruns for w in found)) else None

    def _frozen(self, tree: Tree, node: Node) -> str | None:
        """Only an agent that ran when the source was suspended has the revision that Flux would use."""
        own, included = node.unit.policy.suspended_source, node.unit.policy.suspended_include
        record = self._records.lineage.records.get(storable(node.name)) if own or included else None
        if record is None or record.synced is None:
            return None
        if included:
            return f"its source includes {included}, which is suspended"
        last = self._statuses[node.name].revision
        has_moved = last is None or last != tree.revision_of(node.name)
        return f"{own} is suspended, and has changed since this unit was last synced" if has_moved else None


def _why_behind(parent: Node) -> str | None:
    if parent.unit.policy.fixes_declarations:
        return "may not update it, and changed it in the very commit that said so"
    policy = parent.unit.policy
    if policy.suspended_source or policy.suspended_include or (parent.id and parent.id.type == APPLICATION):
        return "has not been synced since it was added or changed"
    return None
