"""On one cluster, a sync's name is either a hub's or that cluster's own. Not even --adopt changes which."""

from keyhaul.errors import OwnershipError
from keyhaul.state.inventory import Inventory
from keyhaul.state.settings import SyncName, SyncSettings


class HubOwnsError(OwnershipError):
    def __init__(self, name: SyncName, spoke: str) -> None:
        super().__init__(
            f"the sync {name} has another owner: a hub syncs this cluster under that name, as {spoke}",
            hint="give this sync its own --name",
        )
        self.spoke = spoke


def steered_from_hub(name: SyncName, spoke: str) -> OwnershipError:
    return OwnershipError(
        f"the sync {name} is run by a hub, which knows this cluster as {spoke}",
        hint="ask the hub: give this command the hub's --context",
    )


def refuse_other_owner(stored: Inventory | None, settings: SyncSettings) -> None:
    if stored and stored.spoke and stored.entries and not settings.spoke:
        raise HubOwnsError(settings.name, stored.spoke)
    if stored and settings.spoke and not stored.spoke:
        raise OwnershipError(
            f"the sync {settings.name} has another owner: this cluster has its own sync of that name",
            details=[f"it has\t{stored.repository}, path {', '.join(stored.paths)}"],
            hint="give the hub's sync another --name, or take this cluster's units out of the hub's path",
        )
