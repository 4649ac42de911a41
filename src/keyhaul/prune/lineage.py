"""Units as the inventory remembers them, so that one that has left the repository still has its say."""

from collections.abc import Container, Iterable
from functools import cache, partial

from msgspec.structs import replace

from keyhaul.dialects.argo.sync_policy import ApplicationPolicy
from keyhaul.dialects.kinds import APPLICATION_SET
from keyhaul.model import ObjectId, Unit
from keyhaul.problems import storable
from keyhaul.state.inventory import Entry, Inventory, UnitRecord
from keyhaul.tree.graph import Graph
from keyhaul.tree.tenancy import account_of, tenants_of
from keyhaul.tree.tenants import Account


class Lineage:
    def __init__(self, stored: Inventory) -> None:
        self._units: dict[str, Unit] = {}
        self.records = {record.name: record for record in stored.units}
        self._new_below: dict[str, list[str]] = {}
        # An inventory may have dependsOn only in its outcome, and no record for a release.
        for result in stored.outcome.units if stored.outcome else ():
            if result.depends_on:
                record = self.records.get(result.name) or UnitRecord(
                    name=result.name,
                    parent=result.parent or "",
                    file="",
                    prunes_when_removed=True,
                    service_account="",
                    synced=None,
                )
                self.records[result.name] = replace(record, depends_on=record.depends_on or result.depends_on)

    def update(self, graph: Graph, changed: Container[str] | None = None) -> None:
        """The units that are not among `changed` keep their records."""
        self._new_below = {}
        self._units = {storable(name): node.unit for name, node in graph.nodes.items()}
        tenants_above = cache(partial(tenants_of, graph))
        for name, node in graph.nodes.items():
            if changed is not None and name not in changed:
                continue
            unit, old = node.unit, self.records.get(storable(node.name))
            if node.manifest is None:
                continue
            if (unit.errors or unit.awaited) and old:  # its spec may be what is broken
                continue
            # What a tenant declares is pruned with rights of its own only once it has been admitted.
            tenants, parent = tenants_above(node.parent), storable(unit.parent or "")
            if not tenants:
                account = _stored(account_of(graph, node))
            elif old and old.parent == parent:
                account = old.service_account
            else:
                account = _stored(self.account(parent)) or _stored(tenants[0])
                self._new_below.setdefault(parent, []).append(storable(unit.name))
            is_read = not (unit.errors or unit.awaited or unit.policy.paused)
            argo = unit.policy if isinstance(unit.policy, ApplicationPolicy) else None
            self.records[storable(unit.name)] = UnitRecord(
                name=storable(unit.name),
                parent=parent,
                file=storable(node.manifest.file),
                prunes_when_removed=unit.policy.prunes_when_removed and not (unit.errors or unit.awaited),
                service_account=account,
                synced=old.synced if old else None,
                accepted=old.accepted if old else "",
                unsent=old.unsent if old else "",
                projects=old.projects if old else (),
                declaration=old.declaration if old else b"",
                confirms_removal=bool(is_read and argo and argo.confirms_removal),
                propagation=argo.removal_propagation if argo else "",
                delete_hooks=old.delete_hooks if old and not unit.runs_on else b"",
                depends_on=tuple(storable(str(each)) for each in node.depends_on),
                project=storable(unit.policy.project.name) if unit.policy.project else "",
            )

    def admit(self, name: str, account: Account) -> None:
        """The new units below it have its account until their own turn."""
        if record := self.records.get(storable(name)):
            self.records[record.name] = replace(record, service_account=_stored(account))
            for child in self._new_below.get(record.name, ()) if account.name else ():
                self.admit(child, account)

    def account(self, name: str) -> Account:
        """The one that prunes the unit's objects."""
        record = self.records.get(name)
        return Account(*record.service_account.split("/", 1)) if record else Account()

    def projects_of(self, entries: Iterable[Entry]) -> dict[ObjectId, str]:
        """For those of them whose unit is or was an Application. Empty if that was held to none."""
        records = ((each.id, self.records.get(each.unit)) for each in entries)
        return {
            object_id: record.project
            for object_id, record in records
            if record and record.name.startswith("Application/")
        }

    def accounts_from(self, name: str) -> list[Account]:
        """Those of the units that it has had below it."""
        return [self.account(each) for each in self.below(storable(name))]

    def is_unknown(self, name: str) -> bool:
        """Whether nobody can say what has left this unit."""
        unit = self.survivor(name)
        if (
            unit
            and unit.id
            and unit.id.type == APPLICATION_SET
            and any(each.doubtful for each in unit.skipped)
        ):
            return True  # one of its generators may lack a part of its answer
        return unit is not None and bool(unit.errors or unit.policy.paused or unit.awaited)

    def unbuilt_owner(self, entry: Entry | None, claimant: str) -> Unit | None:
        """Another unit that has the object now, and has not said whether it still declares it."""
        if entry is None or not entry.uid or entry.lost_from or entry.unit == storable(claimant):
            return None
        unit = self.survivor(entry.unit)
        return unit if unit and unit.name != claimant and (unit.errors or unit.awaited) else None

    def departed(self, name: str) -> list[UnitRecord]:
        """The unit and those above it, as far as they have left the render."""
        chain: list[UnitRecord] = []
        while name not in self._units and name in self.records and self.records[name] not in chain:
            chain.append(self.records[name])
            name = chain[-1].parent
        return chain

    def with_hooks_due(self) -> list[UnitRecord]:
        """The Applications that have left, and whose delete hooks have yet to run."""
        return [each for each in self.records.values() if each.delete_hooks and each.name not in self._units]

    def propagation(self, name: str) -> str:
        """For deleting the unit's objects. Empty unless its Application has chosen one."""
        if unit := self._units.get(name):
            return unit.policy.prune_propagation if isinstance(unit.policy, ApplicationPolicy) else ""
        return self.records[name].propagation if name in self.records else ""

    def survivor(self, name: str) -> Unit | None:
        """The unit itself, or the nearest above it that is still in the render."""
        chain = self.departed(name)
        return self._units.get(chain[-1].parent if chain else name)

    def above(self, name: str) -> list[str]:
        """The unit's parent, and so on up to its path."""
        chain: list[str] = []
        while name in self.records and (name := self.records[name].parent) not in chain:
            chain.append(name)
        return chain

    def below(self, name: str) -> list[str]:
        return [each for each in self.records if name in self.above(each)]

    def to_store(self, entries: Iterable[Entry]) -> tuple[UnitRecord, ...]:
        owners = {name for entry in entries for name in (entry.unit, entry.own_unit)}
        owners.update(filter(self.is_unknown, self.records))
        owners.update(each.name for each in self.with_hooks_due())
        kept = {*self._units, *(record.name for name in owners for record in self.departed(name))}
        self.records = {name: record for name, record in sorted(self.records.items()) if name in kept}
        return tuple(self.records.values())


def _stored(account: Account) -> str:
    return "/".join(account) if account.name else ""
