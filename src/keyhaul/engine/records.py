"""The one owner of the inventory. Units change its entries, and it stores their intents in groups."""

import asyncio
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from keyhaul.activity import doing
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.secret_paths import SecretPaths
from keyhaul.model import Object, ObjectId
from keyhaul.problems import storable
from keyhaul.prune.lineage import Lineage
from keyhaul.state.inventory import Entry, Inventory
from keyhaul.state.store import Store
from keyhaul.tree.targets import Target
from keyhaul.waiting import Coalesced


class Records:
    def __init__(
        self,
        store: Store | None,
        stored: Inventory | None,
        head: Inventory,
        with_status: Callable[[Inventory, bool], Inventory],
    ) -> None:
        """With no store, nothing is written. `with_status` is told whether writes are about to follow."""
        self._store, self.stored, self._with_status = store, stored, with_status
        self.head = replace(head, entries=(), units=())
        """All but the entries and the units."""
        self.entries = {entry.id: entry for entry in head.entries}
        self.secret_paths, self.lineage = SecretPaths(head.entries), Lineage(head)
        self._intents = _intents(head.entries)
        self._asked, self._done = int(stored is None), 0
        """Counts what must be stored before the next write, and how much of that has been."""
        self._is_before_writes = False
        self._save = Coalesced(self._save_now)
        self._turn = asyncio.Lock()
        self.moved: set[ObjectId] = set()
        """The objects that have passed to another unit, until that unit's revisions say so."""
        self._lost: dict[str, list[ObjectId]] = {}

    def whole(self) -> Inventory:
        units = tuple(self.lineage.records.values())
        return replace(self.head, entries=tuple(self.entries.values()), units=units)

    def recorder(self, on_applied: Callable[[ObjectId, Object], None] = lambda _id, _live: None) -> Recorder:
        return Recorder(self.entries, self.secret_paths, on_applied)

    def intend(self, intents: Mapping[ObjectId, Entry]) -> None:
        self.entries.update(intents)
        if not self._intents.issuperset(intents.values()):
            self.must_store()

    def must_store(self) -> None:
        self._asked += 1

    def move(self, targets: Iterable[Target]) -> None:
        """An object passes to the unit that declares it now, even if that unit does not get to run."""
        for target in targets:
            entry, unit = self.entries.get(target.id), storable(target.unit)
            if not entry or target.manifest.gives_way or self.lineage.unbuilt_owner(entry, target.unit):
                continue
            if entry.unit != unit or entry.lost_from:
                self.entries[target.id] = replace(entry, unit=unit, lost_from=0)
            if entry.unit != unit:
                self.moved.add(target.id)

    def mark_lost(self, ids: Iterable[ObjectId], total: int) -> None:
        """At once, so that what the same commit adds does not dilute a mass loss."""
        self._lost = {}
        for entry in map(self.entries.__getitem__, ids):
            self._lost.setdefault(entry.unit, []).append(entry.id)
            if not entry.lost_from and not self.lineage.is_unknown(entry.unit):
                self.entries[entry.id] = replace(entry, lost_from=total)

    def prunes_last(self, unit: str, is_for_all: bool) -> bool:
        """Whether an object with PruneLast has left the unit, and is still there."""
        lost = filter(None, map(self.entries.get, self._lost.get(storable(unit), ())))
        return any(is_for_all or each.prunes_last for each in lost)

    async def store_intents(self) -> None:
        """Before a unit's first write, so that a crash orphans nothing."""
        if self.secret_paths.has_grown:
            self.must_store()
        if self._done < self._asked:
            self._is_before_writes = True
            await self._save()

    async def store_now(self) -> None:
        self.must_store()
        await self.store_intents()

    async def store_status(self) -> None:
        await self._save()

    async def is_overtaken(self) -> bool:
        async with self._turn:
            return self._store is not None and await self._store.is_overtaken()

    async def close(self) -> None:
        await self._save.close()

    async def _save_now(self) -> None:
        if self.secret_paths.has_grown:
            self.must_store()
        asked, is_before_writes, self._is_before_writes = self._asked, self._is_before_writes, False
        entries = self.secret_paths.added_to(self.entries)
        head = self._with_status(self.head, is_before_writes)
        inventory = replace(head, entries=entries, units=self.lineage.to_store(entries))
        self._intents &= (intents := _intents(entries))  # those that go may be gone at any moment
        if self._store and inventory != self.stored:
            async with self._turn:
                with doing("writing the inventory"):
                    await self._store.save(inventory)
            self.stored = inventory
        self.head = replace(
            self.head,
            outcome=head.outcome,
            progress=head.progress,
            changed_at=head.changed_at,
            revisions=head.revisions,
        )
        self._done, self._intents = asked, intents


def _intents(entries: Iterable[Entry]) -> set[Entry]:
    return {replace(each, secret_paths=None, tried=None) for each in entries if not each.uid}
