"""The result of the last pass, as the inventory keeps it."""

from datetime import UTC, datetime

from msgspec.structs import replace

from keyhaul.kube.client import Client
from keyhaul.state.inventory import Inventory, Outcome
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store

_STORED_ERRORS = 100


def concluded(inventory: Inventory, report: Report, *, has_written: bool) -> Inventory:
    last = inventory.outcome or Outcome(source="", revision=None, errors=())
    outcome = Outcome(
        source=report.source or last.source,
        revision=report.revision if report.source else last.revision,
        errors=tuple(report.errors[:_STORED_ERRORS]),
        units=tuple(report.units) or last.units,
    )
    if outcome == inventory.outcome and not has_written:
        return inventory
    return replace(inventory, outcome=outcome, changed_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))


async def record_failure(client: Client, name: SyncName, report: Report) -> None:
    """For the holder of the Lease, after a pass that did not get as far as the inventory."""
    store = Store(client, name)
    if (stored := await store.load()) and (changed := concluded(stored, report, has_written=False)) != stored:
        await store.save(changed)
