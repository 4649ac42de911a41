"""In which order objects are deleted, and what must stay while others have not gone. No I/O."""

from collections.abc import Collection, Iterable
from functools import cache

from keyhaul.apply.stages import Stage, stage_of
from keyhaul.model import CRD, NAMESPACE, ObjectId
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.rules import Removal, defined_by, is_finalized_by_operator

_WORKLOADS = {"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Pod"}
_RIGHTS = {"ServiceAccount", "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"}


def may_be_operator(object_id: ObjectId) -> bool:
    return object_id.kind in _WORKLOADS or stage_of(object_id) is Stage.RELEASES


class DeletionOrder:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._needs = cache(self._find_needs)
        self._above = cache(lineage.above)

    def next_batch(self, pending: Collection[Removal]) -> list[Removal]:
        """Those that can go side by side."""
        needed = self._needed_by(pending, pending)
        # Records from different commits may form a cycle.
        free = [each for each in pending if each.entry.id not in needed] or list(pending)
        latest: dict[str, tuple[bool, int]] = {}
        for each in free:
            latest[each.unit] = max(latest.get(each.unit, each.turn), each.turn)
        free = [each for each in free if each.turn == latest[each.unit]]
        # No dependsOn need name an operator, so what it finalizes goes as early as it can.
        if finalized := {each.unit for each in pending if _is_finalized(each)}:
            free = [each for each in free if _rank(each)[0] or self._needs(each.unit) & finalized] or free
        top = max((self._is_tenants(each), _rank(each)) for each in free)
        return [each for each in free if (self._is_tenants(each), _rank(each)) == top]

    def awaiting(self, terminating: Removal, pending: Collection[Removal]) -> list[Removal]:
        """Those that must stay until it has gone: what it depends on, its earlier waves, and its operator."""
        units = set(self._needs(terminating.unit))
        if is_finalized_by_operator(terminating.finalizers):
            units.update(each.unit for each in pending if may_be_operator(each.entry.id))
        return [
            each
            for each in pending
            if (each.unit in units or (each.unit == terminating.unit and each.turn < terminating.turn))
            and not each.is_insisted
        ]

    def supporting(self, staying: Removal, pending: Collection[Removal]) -> list[Removal]:
        """Those that it needs, now that it stays."""
        needed = self._needed_by([staying], pending)
        return [each for each in pending if each.entry.id in needed and not each.is_insisted]

    def all_needed_by(self, users: Collection[Removal], pending: Collection[Removal]) -> set[ObjectId]:
        """With what those need in turn."""
        found: set[ObjectId] = set()
        while new := self._needed_by(users, pending) - found:
            found |= new
            users = [each for each in pending if each.entry.id in new]
        return found

    def _needed_by(self, users: Collection[Removal], candidates: Iterable[Removal]) -> set[ObjectId]:
        units = {each.unit for each in users}
        dependencies = {name for unit in units for name in self._needs(unit)}
        parents = {name for unit in units for name in self._above(unit)}
        namespaces = {name for each in users for name in each.entry.namespaces}
        types = {each.entry.id.type for each in users}
        has_tenants = any(map(self._is_tenants, users))

        def is_needed(removal: Removal) -> bool:
            own = removal.entry.id
            return (
                removal.unit in dependencies
                or (removal.unit in parents and _rank(removal) <= (False, Stage.BINDINGS))
                or (own.type == NAMESPACE and own.name in namespaces)
                or (own.type == CRD and defined_by(removal.entry) in types)
                or (has_tenants and own.kind in _RIGHTS and not self._is_tenants(removal))
            )

        return {each.entry.id for each in candidates if is_needed(each)}

    def _is_tenants(self, removal: Removal) -> bool:
        return bool(self._lineage.account(removal.entry.unit).name)

    def _find_needs(self, unit: str) -> frozenset[str]:
        """The units that it or a parent depends on, however indirectly, with the units below those."""
        lineage, own = self._lineage, [unit, *self._above(unit)]
        found: set[str] = set()
        due = list(own)
        while due:
            record = lineage.records.get(due.pop())
            for name in record.depends_on if record else ():
                # Below a parent that it depends on are its siblings, which it does not need.
                if name not in found and name not in own:
                    new = {name, *lineage.below(name)} - found
                    found |= new
                    due += [*new, *self._above(name)]
        return frozenset(found.difference(own))


def _is_finalized(removal: Removal) -> bool:
    """A Namespace or CRD takes other objects with it, so it goes last even so."""
    is_definition = stage_of(removal.entry.id) is Stage.DEFINITIONS
    return is_finalized_by_operator(removal.finalizers) and not is_definition


def _rank(removal: Removal) -> tuple[bool, Stage]:
    """The highest goes first. A webhook does, since it could refuse the other deletions."""
    stage = stage_of(removal.entry.id)
    return _is_finalized(removal) or stage is Stage.WEBHOOKS, stage
