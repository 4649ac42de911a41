"""The health of a sync's objects. The inventory keeps only the exceptions, and what each release has."""

from collections.abc import Iterable, Sequence

from msgspec import UNSET, structs

from keyhaul.state.inventory import Entry, Inventory
from keyhaul.state.report import Health, ObjectHealth, UnitResult

NOT_APPLIED = "it has not been applied"
NOT_LOOKED_AT = "keyhaul has not looked at it"
_RANKS = {each: rank for rank, each in enumerate(Health)}


def is_present(entry: Entry) -> bool:
    """What has left the repository has no say."""
    return not (entry.lost_from or entry.dropped)


def worst_first(objects: Iterable[ObjectHealth]) -> list[ObjectHealth]:
    """Without the healthy ones."""
    unwell = (each for each in objects if each.health is not Health.HEALTHY)
    return sorted(unwell, key=lambda each: (_RANKS[each.health], each.placed))


def worst_of(units: Iterable[UnitResult]) -> Health:
    healths = (each.health or Health.UNKNOWN for each in units)
    return min(healths, key=_RANKS.__getitem__, default=Health.UNKNOWN)


def with_health(unit: UnitResult, objects: Sequence[ObjectHealth]) -> UnitResult:
    if not (unwell := worst_first(objects)):
        return structs.replace(unit, health=Health.HEALTHY)
    more = f" (and {len(unwell) - 1} more)" if unwell[1:] else ""
    reason = f"{unwell[0].label}{more}: {unwell[0].reason}"
    return structs.replace(unit, health=unwell[0].health, health_reason=reason)


def without_health(unit: UnitResult) -> UnitResult:
    return structs.replace(unit, health=UNSET, health_reason=UNSET)


def to_store(objects: Iterable[ObjectHealth]) -> tuple[ObjectHealth, ...]:
    """An entry says for itself that it has not been applied."""
    return tuple(each for each in objects if each.health is not Health.HEALTHY and each.reason != NOT_APPLIED)


def stored_health(inventory: Inventory) -> list[ObjectHealth]:
    """Of every object, as `Report.object_health` had it. A spoke's healthy ones are left out."""
    unwell = inventory.latest.unwell if inventory.latest else None
    found = {(each.unit, each.api_version, each.placed): each for each in unwell or ()}
    members = {each.unit: each.objects for each in inventory.release_objects}
    for entry in filter(is_present, inventory.entries):
        is_applied = bool(entry.uid or entry.release)
        reason = NOT_APPLIED if not is_applied else NOT_LOOKED_AT if unwell is None else None
        own = [(entry.api_version, entry.kind, entry.namespace, entry.name)]
        for api_version, kind, namespace, name in members.get(entry.own_unit, ()) if entry.release else own:
            each = ObjectHealth(
                api_version=api_version,
                kind=kind,
                namespace=namespace or None,
                name=name,
                unit=entry.own_unit,
                file=entry.file,
                health=Health.UNKNOWN if reason else Health.HEALTHY,
                reason=reason,
            )
            found.setdefault((each.unit, api_version, each.placed), each)
    return sorted(
        found.values(), key=lambda each: (each.cluster or "", each.namespace or "", each.kind, each.name)
    )
