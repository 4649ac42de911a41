"""Desired objects, inventory and live metadata in; a Plan out. No I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from keyhaul.errors import KeyhaulError, OwnershipError
from keyhaul.helm.found import Found
from keyhaul.model import Object, ObjectId, Unit, flux_v1_ignore
from keyhaul.sync.immutable import opts_in_to_recreation
from keyhaul.sync.inventory import Entry
from keyhaul.sync.live import Live
from keyhaul.sync.ownership import other_owner, was_kubectl_applied
from keyhaul.sync.prune_rules import Removal, plan_removals
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.targets import Target


class Step(Enum):
    CREATE = auto()
    UPDATE = auto()
    VERIFY = auto()
    """The file is as it was, but someone has written the object since: perhaps only its status."""
    KEEP = auto()
    IGNORE = auto()
    REFUSE = auto()


@dataclass(frozen=True, repr=False)
class Change:
    target: Target
    step: Step
    live: Object | None = None
    """Only its metadata."""
    refusal: KeyhaulError | None = None


@dataclass(frozen=True)
class Plan:
    changes: list[Change]
    removals: list[Removal]
    intent: dict[ObjectId, Entry]
    """The inventory to store before the first write, so that a crash orphans nothing."""


def make_plan(
    units: Sequence[Unit],
    targets: Sequence[Target],
    entries: Sequence[Entry],
    live: Live,
    settings: SyncSettings,
    found: Found,
    withheld: Collection[ObjectId],
) -> Plan:
    """`withheld` objects are keyhaul's to act on: they are not sent, and a live copy is not pruned."""
    recorded = {entry.id: entry for entry in entries}
    changes = [
        _change(target, recorded.get(target.id), live.get(target.id), settings)
        for target in targets
        if target.id not in withheld
    ]
    removals = plan_removals(units, targets, [each for _, each in found.releases], entries, live, settings)
    intent = recorded | {removal.entry.id: removal.entry for removal in removals}
    intent |= {
        change.target.id: change.target.entry() for change in changes if _gets_new_uid(change, recorded)
    }
    return Plan(changes, removals, intent)


def _change(
    target: Target, entry: Entry | None, live: Object | KeyhaulError | None, settings: SyncSettings
) -> Change:
    if "true" in (flux_v1_ignore(target.body), isinstance(live, dict) and flux_v1_ignore(live)):
        return Change(target, Step.IGNORE)
    if live is None:
        return Change(target, Step.CREATE)
    if isinstance(live, KeyhaulError):
        return Change(target, Step.REFUSE, refusal=live)
    if (owner := other_owner(live, target.body, settings.name)) and not settings.adopt:
        refusal = OwnershipError(
            f"it belongs to {owner}", hint="once that no longer syncs it, take it over with --adopt"
        )
        return Change(target, Step.REFUSE, live, refusal)
    metadata = live["metadata"]
    if was_kubectl_applied(live) or (
        entry and entry.uid == metadata["uid"] and entry.digest != target.digest
    ):
        return Change(target, Step.UPDATE, live)
    if entry and (entry.uid, entry.resource_version) == (metadata["uid"], metadata["resourceVersion"]):
        return Change(target, Step.KEEP, live)
    return Change(target, Step.VERIFY, live)


def _gets_new_uid(change: Change, recorded: dict[ObjectId, Entry]) -> bool:
    if change.step in (Step.KEEP, Step.IGNORE, Step.REFUSE):
        return False
    entry = recorded.get(change.target.id)
    if entry is None or change.live is None or entry.uid != change.live["metadata"]["uid"]:
        return True
    return opts_in_to_recreation(change.target) and change.step is Step.UPDATE
