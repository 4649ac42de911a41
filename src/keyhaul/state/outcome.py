"""The statuses of a sync, as the inventory keeps them."""

from msgspec.structs import replace

from keyhaul.kube.client import Client
from keyhaul.state.inventory import Inventory, Outcome
from keyhaul.state.report import Report, timestamp
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store

_STORED_ERRORS = 100


def with_outcome(inventory: Inventory, report: Report, *, is_running: bool, has_written: bool) -> Inventory:
    last = inventory.latest or Outcome(source="", revision=None, errors=())
    outcome = Outcome(
        source=report.source or last.source,
        revision=report.revision if report.source else last.revision,
        errors=tuple(report.errors[:_STORED_ERRORS]),
        units=tuple(report.units) or last.units,
    )
    if is_running:
        changed_at = timestamp() if has_written else inventory.changed_at
        return replace(inventory, outcome=None, progress=outcome, changed_at=changed_at)
    if outcome == inventory.outcome and not has_written:
        return inventory
    return replace(inventory, outcome=outcome, progress=None, changed_at=timestamp())


async def record_failure(client: Client, name: SyncName, report: Report) -> None:
    """For the holder of the Lease, after a pass that did not get as far as its units."""
    store = Store(client, name)
    if stored := await store.load():
        changed = with_outcome(stored, report, is_running=False, has_written=False)
        if changed != stored:
            await store.save(changed)
