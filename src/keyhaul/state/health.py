"""The health of a sync's objects, as the inventory keeps it."""

from keyhaul.state.inventory import Inventory
from keyhaul.state.report import Health, ObjectHealth


def stored_health(inventory: Inventory) -> list[ObjectHealth]:
    """Of every object, as `Report.object_health` had it."""
    return [
        ObjectHealth(
            api_version=each.api_version,
            kind=each.kind,
            namespace=each.namespace or None,
            name=each.name,
            unit=each.unit,
            file=each.file,
            health=Health.UNKNOWN,
        )
        for each in inventory.entries
        if not each.release
    ]
