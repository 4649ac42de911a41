"""What the cluster remembers of a sync. Its shape is that of `status -o json`."""

from collections.abc import Collection

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.resources import LEASES
from keyhaul.model import dig
from keyhaul.problems import Problem
from keyhaul.state.clusters import OtherCluster, other_clusters
from keyhaul.state.lease import current_holder
from keyhaul.state.report import UnitResult, UnitState
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store


class OwnedObject(Struct, rename="camel", kw_only=True, frozen=True):
    api_version: str
    kind: str
    namespace: str | None
    name: str
    unit: str
    file: str
    uid: str | None
    stale: bool


class Status(Struct, rename="camel", kw_only=True, frozen=True):
    ok: bool
    name: str
    state: str
    repository: str | None = None
    paths: tuple[str, ...] = ()
    source: str | None = None
    revision: str | None = None
    changed_at: str | None = None
    checked_at: str | None = None
    holder: str | None = None
    known_to_hub_as: str | UnsetType = UNSET
    """If a hub syncs this cluster."""
    other_clusters: list[OtherCluster] | UnsetType = UNSET
    units: tuple[UnitResult, ...] = ()
    objects: list[OwnedObject] = []
    errors: tuple[Problem, ...]


async def read_status(config: ClusterConfig, name: SyncName) -> Status:
    async with connect(config) as client:
        inventory = await Store(client, name).load_existing()
        lease = await client.get(LEASES, name.state_namespace, name.object_name)
        holder = current_holder(lease, client.cluster.server_time())
    outcome, renewed = inventory.latest, dig(lease, "spec", "renewTime")
    if inventory.outcome is None and not holder:
        state = "interrupted"
    elif outcome and outcome.errors:
        state = "failed"
    else:
        state = "synced" if inventory.outcome else "running"
    units = outcome.units if outcome else ()
    if not holder:  # nobody is waiting any more
        units = tuple(replace(each, waiting_for=None, since=None) for each in units)
    others = other_clusters(
        units, outcome.errors if outcome else (), (each.name for each in inventory.spokes)
    )
    return Status(
        ok=state in ("synced", "running"),
        name=name.name,
        state=state,
        repository=inventory.repository,
        paths=inventory.paths,
        source=outcome.source if outcome else None,
        revision=outcome.revision if outcome else None,
        changed_at=inventory.changed_at or None,
        checked_at=renewed and renewed.partition(".")[0] + "Z",
        holder=holder,
        known_to_hub_as=inventory.spoke or UNSET,
        other_clusters=others or UNSET,
        units=units,
        objects=[
            OwnedObject(
                api_version=entry.api_version,
                kind=entry.kind,
                namespace=entry.namespace or None,
                name=entry.name,
                unit=entry.unit,
                file=entry.file,
                uid=entry.uid or None,
                stale=entry.lost_from > 0,
            )
            for entry in sorted(
                inventory.entries, key=lambda entry: (entry.namespace, entry.kind, entry.name)
            )
        ],
        errors=outcome.errors if outcome else (),
    )


async def under_way(client: Client, name: SyncName, units: Collection[str]) -> list[UnitResult]:
    """Those of the units, or below them, that are being worked on at this moment."""
    inventory = await Store(client, name).load()
    lease = await client.get(LEASES, name.state_namespace, name.object_name)
    if not (inventory and inventory.latest and current_holder(lease, client.cluster.server_time())):
        return []
    parents = {each.name: each.parent for each in inventory.latest.units}

    def is_meant(unit: str | None) -> bool:
        return unit is not None and (unit in units or is_meant(parents.get(unit)))

    busy = (each for each in inventory.latest.units if each.state is UnitState.RUNNING or each.waiting_for)
    return [each for each in busy if is_meant(each.name)]
