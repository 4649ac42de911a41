"""What the cluster remembers of a sync. Its shape is that of `status -o json`."""

from msgspec import Struct

from keyhaul.kube.client import connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.resources import LEASES
from keyhaul.model import dig
from keyhaul.problems import Problem
from keyhaul.state.lease import current_holder
from keyhaul.state.report import UnitResult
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
    units: tuple[UnitResult, ...] = ()
    objects: list[OwnedObject] = []
    errors: tuple[Problem, ...]


async def read_status(config: ClusterConfig, name: SyncName) -> Status:
    async with connect(config) as client:
        inventory = await Store(client, name).load_existing()
        lease = await client.get(LEASES, name.state_namespace, name.object_name)
        holder = current_holder(lease, client.cluster.server_time())
    outcome, renewed = inventory.outcome, dig(lease, "spec", "renewTime")
    unfinished = "running" if holder else "interrupted"
    state = unfinished if outcome is None else "failed" if outcome.errors else "synced"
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
        units=outcome.units if outcome else (),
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
