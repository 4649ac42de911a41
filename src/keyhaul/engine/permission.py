"""Whether a unit may write now, by the gates that the repository sets."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from keyhaul.dialects.kinds import APP_PROJECT, APPLICATION
from keyhaul.engine.declarations import argo_objects, is_accepted
from keyhaul.engine.records import Records
from keyhaul.engine.status import Statuses
from keyhaul.model import dig
from keyhaul.problems import storable
from keyhaul.state.report import UnitState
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
        self.at_home: Callable[[str, bool], Hold | None] = lambda _name, _is_turn: None
        """On a spoke, what the hub says of a unit that it declares."""
        self.requests: dict[str, object] = {}
        """The units for which `trigger` has asked, each with its request."""
        self.hooks_due: set[str] = set()
        """Those of them whose hooks have yet to be run for it."""
        self.hook_failures: Counter[str] = Counter()
        """The failed runs of each unit's present input that count against its retries."""
        self._keepers: tuple[Tree | None, list[tuple[Node, dict[str, str]]]] = None, []

    def is_asked_for(self, name: str) -> bool:
        return not self._is_automatic or name in self.requests

    def withdraw(self, request: object) -> None:
        self.requests = {name: each for name, each in self.requests.items() if each is not request}

    def hold(self, tree: Tree, node: Node) -> Hold | None:
        return self._at_home(tree, node) or self._own_hold(tree, node) or self._project_hold(tree, node)

    def _at_home(self, tree: Tree, node: Node, *, is_turn: bool = False) -> Hold | None:
        return self.at_home(node.name, is_turn) if tree.rendered.is_the_hubs(node.unit) else None

    def turn_hold(self, tree: Tree, node: Node) -> Hold | None:
        """In a rollout, while a unit ahead of it is not ready. A paused one may have a change to come."""
        if hold := self._at_home(tree, node, is_turn=True):
            return hold
        ahead = [] if node.name in self.requests else list(map(str, node.unit.policy.after))
        for name in (each for each in ahead if each in tree.graph.nodes):
            status = self._statuses[name]
            if not status.is_ready or status.state is UnitState.PAUSED:
                return Hold(f"it comes after {name} in the rollout, which is {status.state}")
            ahead += set(map(str, tree.graph.nodes[name].unit.policy.after)).difference(ahead)
        return None

    def _own_hold(self, tree: Tree, node: Node) -> Hold | None:
        parent, policy = tree.graph.nodes[node.parent] if node.parent else None, node.unit.policy
        if parent and (why := _why_behind(parent)) and not is_accepted(self._records, node):
            return Hold(f"{parent.name}, which declares it, {why}", is_undeclared=True)
        if reason := self._frozen(tree, node) or self.closed_window(node):
            return Hold(reason)
        if self.is_asked_for(node.name):
            return None
        is_spent = policy.retries is not None and self.hook_failures[node.name] > policy.retries
        reason = policy.manual or ("it has been tried as often as its retry allows" * is_spent)
        return Hold(f"{reason}, so it waits for `keyhaul trigger {node.name}`") if reason else None

    def _project_hold(self, tree: Tree, node: Node) -> Hold | None:
        """Its build went by the project in Git, and Argo CD would go by the one that was last synced."""
        if not (node.id and node.id.type == APPLICATION and node.manifest):
            return None
        project = str(dig(node.manifest.body, "spec", "project") or "default")
        for keeper, declared in self._keepers_in(tree):
            record = self._records.lineage.records.get(storable(keeper.name))
            is_unknown = record is None or (record.synced is not None and not record.unsent)
            if (
                is_unknown
                or keeper is node
                or not record
                or dict(record.projects).get(project) == declared.get(project)
            ):
                continue
            if self._own_hold(tree, keeper):
                reason = (
                    f"its AppProject {project} has changed in {keeper.name}, which has not been synced since"
                )
                return Hold(reason, is_undeclared=True)
        return None

    def _keepers_in(self, tree: Tree) -> list[tuple[Node, dict[str, str]]]:
        """The units that declare projects, or did at their last sync."""
        if self._keepers[0] is not tree:
            records, found = self._records.lineage.records, []
            for name, targets in tree.by_unit.items():
                node, record = tree.graph.nodes[name], records.get(storable(name))
                if record and not (node.unit.errors or node.unit.awaited):
                    declared = (
                        dict(argo_objects(targets)[1])
                        if any(each.id.type == APP_PROJECT for each in targets)
                        else {}
                    )
                    found += [(node, declared)] if declared or record.projects else []
            self._keepers = tree, found
        return self._keepers[1]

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

        found = forbidding(
            node.unit.policy.windows, now := time.time(), is_manual=self.is_asked_for(node.name)
        )
        return (
            described(found, now) if found and not (is_under_way and all(w.overruns for w in found)) else None
        )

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
    # As under Flux, the units below a suspended Kustomization carry on.
    if parent.id is None or (parent.unit.policy.paused and parent.id.group != APPLICATION[0]):
        return None
    return "has not been synced since it was added or changed"
