"""Units as the inventory remembers them, so that one that has left the repository still has its say."""

from collections.abc import Iterable, Sequence

from keyhaul.dialects.graph import Graph
from keyhaul.model import Unit
from keyhaul.sync.inventory import Entry, UnitRecord
from keyhaul.sync.report import storable
from keyhaul.sync.tenancy import account_of


class Lineage:
    def __init__(self, units: Sequence[Unit] = (), records: Iterable[UnitRecord] = ()) -> None:
        self._units = {storable(unit.name): unit for unit in units}
        self.records = {record.name: record for record in records}

    def update(self, graph: Graph) -> None:
        for node in graph.nodes.values():
            unit, old = node.unit, self.records.get(storable(node.name))
            if (
                unit is None or node.manifest is None or (unit.errors and old)
            ):  # its spec may be what is broken
                continue
            account = account_of(graph, node)
            self.records[storable(unit.name)] = UnitRecord(
                name=storable(unit.name),
                parent=storable(unit.parent or ""),
                file=storable(node.manifest.file),
                prunes_when_removed=unit.policy.prunes_when_removed and not unit.errors,
                service_account="/".join(account) if account.name else "",
                synced=old.synced if old else None,
            )

    def departed(self, name: str) -> list[UnitRecord]:
        """The unit and those above it, as far as they have left the render."""
        chain: list[UnitRecord] = []
        while name not in self._units and name in self.records and self.records[name] not in chain:
            chain.append(self.records[name])
            name = chain[-1].parent
        return chain

    def survivor(self, name: str) -> Unit | None:
        """The unit itself, or the nearest above it that is still in the render."""
        chain = self.departed(name)
        return self._units.get(chain[-1].parent if chain else name)

    def to_store(self, entries: Iterable[Entry]) -> tuple[UnitRecord, ...]:
        owners = {entry.unit for entry in entries}
        kept = {*self._units, *(record.name for name in owners for record in self.departed(name))}
        return tuple(record for name, record in sorted(self.records.items()) if name in kept)
