"""What the cluster remembers of a sync. Its shape is that of `status -o json`."""

from collections.abc import Collection
from contextlib import suppress
from typing import Self

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import LEASES
from keyhaul.model import Object, dig
from keyhaul.problems import Problem
from keyhaul.state.clusters import OtherCluster, other_clusters
from keyhaul.state.control import read_control, resolve
from keyhaul.state.health import stored_health, worst_of
from keyhaul.state.inventory import Inventory
from keyhaul.state.lease import current_holder
from keyhaul.state.outcome import STORED_ERRORS
from keyhaul.state.pins import PinnedError
from keyhaul.state.report import Action, Health, ObjectHealth, UnitResult, UnitState
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store, stored_syncs

_WORST_FIRST = ("failed", "unknown", "interrupted", "running", "synced")


class OwnedObject(Struct, rename="camel", kw_only=True, frozen=True):
    api_version: str
    kind: str
    namespace: str | None
    name: str
    unit: str
    file: str
    uid: str | None
    stale: bool
    action: Action | UnsetType = UNSET
    """For a stale one: what the last sweep made of it."""
    reason: str | UnsetType = UNSET

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class ListedSync(Struct, rename="camel", kw_only=True, frozen=True):
    ok: bool
    name: str
    state: str
    source: str | None
    revision: str | None
    health: Health | UnsetType = UNSET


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
    health: Health | UnsetType = UNSET
    """The worst of its units'."""
    health_is_live: bool | UnsetType = UNSET
    """Otherwise nobody follows it, and it is as the last run has left it."""
    object_health: list[ObjectHealth] | UnsetType = UNSET
    syncs: list[ListedSync] | UnsetType = UNSET
    """If there are several, and none was named."""
    warnings: tuple[Problem, ...] | UnsetType = UNSET
    """For one unit: the errors of those that declare it, and those of no unit, such as a failed fetch."""
    errors: tuple[Problem, ...]

    @classmethod
    def unknown(cls, name: str, error: KeyhaulError) -> Self:
        return cls(ok=False, name=name, state="unknown", errors=(Problem.of(error),))


async def read_status(
    config: ClusterConfig, name: SyncName, unit: str | None = None, *, may_search: bool = False
) -> Status:
    """With `may_search`, a name that has no inventory stands for those that have one."""
    async with connect(config) as client:
        names = [name]
        if may_search and not await Store(client, name).exists():
            with suppress(ApiError):  # whoever may not list Secrets is told that this one is missing
                names = await stored_syncs(client, name.state_namespace) or names
        if len(names) == 1:
            return await _status_of(client, names[0], unit)
        if unit:
            raise InputError(
                f"the namespace {name.state_namespace} has several syncs",
                details=[each.name for each in names],
                hint="choose one with --name",
            )
        syncs = [await _listed(client, each) for each in names]
    state = min((each.state for each in syncs), key=_WORST_FIRST.index)
    return Status(ok=all(each.ok for each in syncs), name="", state=state, syncs=syncs, errors=())


async def _listed(client: Client, name: SyncName) -> ListedSync:
    try:
        found = await _status_of(client, name, None)
    except KeyhaulError as error:
        found = Status.unknown(name.name, error)
    return ListedSync(
        ok=found.ok,
        name=found.name,
        state=found.state,
        source=found.source,
        revision=found.revision,
        health=found.health,
    )


async def _status_of(client: Client, name: SyncName, word: str | None) -> Status:
    inventory = await Store(client, name).load_existing()
    lease = await client.get(LEASES, name.state_namespace, name.object_name)
    whole = _whole(name, inventory, lease, current_holder(lease, client.cluster.server_time()))
    units = {each.name: each for each in whole.units}
    unseen = await _unseen_pins(client, name, {each.unit for each in inventory.revisions} - units.keys())
    if word is None:
        warnings = tuple(map(Problem.of, unseen.values())) or UNSET
        return replace(whole, errors=whole.errors[:STORED_ERRORS], warnings=warnings)
    unit = resolve(word, {*units, *unseen}, f"unit of the sync {name}")
    if unit in unseen:
        raise unseen[unit]
    return _for_unit(whole, units[unit])


async def _unseen_pins(client: Client, name: SyncName, unseen: set[str]) -> dict[str, PinnedError]:
    """Such a unit has no row, and yet its pin keeps its objects and stops all pruning."""
    pins = []
    if unseen:
        with suppress(KeyhaulError):  # the right to read the inventory is enough for `status`
            pins = (await read_control(client, name)).pinned
    message = "it is pinned, and no unit that builds declares it, so this sync prunes nothing"
    hint = "restore it, or lift the pin with `keyhaul resume`"
    return {
        each.unit: PinnedError(message, subject=each.unit, hint=hint) for each in pins if each.unit in unseen
    }


def _for_unit(whole: Status, unit: UnitResult) -> Status:
    errors = tuple(each for each in whole.errors if each.fails(unit.name))
    # While one of those fails, this unit may be running on an earlier declaration.
    parents, above = {each.name: each.parent for each in whole.units}, [unit.name]
    while (parent := parents.get(above[-1])) and parent not in above:
        above.append(parent)
    state = "failed" if errors and unit.state is not UnitState.BLOCKED else unit.state.value
    if state == "running" and not whole.holder:
        state = "interrupted"
    return replace(
        whole,
        ok=state not in ("failed", "blocked", "interrupted"),
        state=state,
        revision=unit.revision,
        other_clusters=UNSET,
        units=(unit,),
        objects=[each for each in whole.objects if unit.name in (each.unit, each.label)],
        health=worst_of([unit]),
        object_health=[each for each in whole.object_health or () if each.unit == unit.name],
        warnings=tuple(
            each
            for each in whole.errors
            if not each.units or (any(map(each.fails, above)) and each not in errors)
        ),
        errors=errors,
    )


def _whole(name: SyncName, inventory: Inventory, lease: Object | None, holder: str | None) -> Status:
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
        objects=_owned(inventory),
        health=worst_of(units),
        health_is_live=bool(holder and outcome and outcome.unwell is not None and not outcome.has_old_health),
        object_health=stored_health(inventory),
        errors=outcome.errors if outcome else (),
    )


def _owned(inventory: Inventory) -> list[OwnedObject]:
    lingering = inventory.latest.lingering if inventory.latest else ()
    results = {(each.api_version, each.label): each for each in lingering}
    objects = []
    for entry in sorted(inventory.entries, key=lambda entry: (entry.namespace, entry.kind, entry.name)):
        owned = OwnedObject(
            api_version=entry.api_version,
            kind=entry.kind,
            namespace=entry.namespace or None,
            name=entry.name,
            unit=entry.unit,
            file=entry.file,
            uid=entry.uid or None,
            stale=entry.lost_from > 0,
        )
        if owned.stale and (result := results.get((owned.api_version, owned.label))):
            owned = replace(owned, action=result.action, reason=result.reason or UNSET)
        objects.append(owned)
    return objects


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
