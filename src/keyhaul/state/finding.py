"""Which sync a command means when it is given no --name."""

from contextlib import suppress

from keyhaul.errors import InputError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import LEASES
from keyhaul.state.lease import current_holder
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store, stored_syncs


async def only_sync(client: Client, name: SyncName) -> SyncName:
    """`name` if there is such a sync, even one that has stored nothing yet, and else the only other."""
    names = [name]
    with suppress(ApiError):  # whoever may not look is told about the one of that name
        if not await Store(client, name).exists():
            lease = await client.get(LEASES, name.state_namespace, name.object_name)
            if not current_holder(lease, client.cluster.server_time()):
                names = await stored_syncs(client, name.state_namespace) or names
    if len(names) > 1:
        raise InputError(
            f"the namespace {name.state_namespace} has several syncs",
            details=[each.name for each in names],
            hint="choose one with --name",
        )
    return names[0]
