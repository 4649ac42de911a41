"""The statuses of a sync, as the inventory keeps them."""

from msgspec import UNSET
from msgspec.structs import replace

from keyhaul.kube.client import Client
from keyhaul.problems import Problem
from keyhaul.state.health import to_store, without_health
from keyhaul.state.inventory import Inventory, Outcome
from keyhaul.state.report import ObjectResult, Report, timestamp
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store

STORED_ERRORS = 100


def with_outcome(
    inventory: Inventory,
    report: Report,
    *,
    is_running: bool,
    has_written: bool,
    lingering: tuple[ObjectResult, ...] | None = None,
) -> Inventory:
    last = inventory.latest or Outcome(source="", revision=None, errors=())
    outcome = Outcome(
        source=report.source or last.source,
        revision=report.revision if report.source else last.revision,
        errors=_kept(report.errors),
        units=tuple(report.units) or last.units,
        unwell=last.unwell if report.object_health is UNSET else to_store(report.object_health),
        has_old_health=report.object_health is UNSET,
        lingering=last.lingering if lingering is None else lingering,
    )
    if is_running:
        changed_at = timestamp() if has_written else inventory.changed_at
        return replace(inventory, outcome=None, progress=outcome, changed_at=changed_at)
    if outcome == inventory.outcome and not has_written:
        return inventory
    # What a pod does is no change of the sync's.
    is_same = not has_written and inventory.outcome and _bare(outcome) == _bare(inventory.outcome)
    return replace(
        inventory, outcome=outcome, progress=None, changed_at=inventory.changed_at if is_same else timestamp()
    )


def _bare(outcome: Outcome) -> Outcome:
    return replace(
        outcome,
        units=tuple(map(without_health, outcome.units)),
        unwell=None,
        has_old_health=False,
        lingering=(),
    )


def _kept(errors: list[Problem]) -> tuple[Problem, ...]:
    """The first ones, and one for each further unit, so that `status UNIT` can say why it has failed."""
    kept, explained = list[Problem](), set[str]()
    for each in errors:
        if len(kept) < STORED_ERRORS or not explained.issuperset(each.units or ()):
            kept.append(each)
            explained.update(each.units or ())
    return tuple(kept)


async def record_failure(client: Client, name: SyncName, report: Report) -> None:
    """For the holder of the Lease, after a pass that did not get as far as its units."""
    store = Store(client, name)
    if stored := await store.load():
        changed = with_outcome(stored, report, is_running=False, has_written=False)
        if changed != stored:
            await store.save(changed)
