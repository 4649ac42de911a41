"""How the render of one cluster honours the pins that `rollback` has set.

Only the pinned unit is built from the earlier revision, and in today's tree, so today's tenants and projects
judge it. Two more renders say how: one of that revision, and one of today's as if nothing were pinned.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from keyhaul.build.builds import Builds
from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.lockdown import Standing
from keyhaul.build.locks import Moment
from keyhaul.build.rendered import Rendered
from keyhaul.build.tasks import BuildOutcome
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import APP_PROJECT, is_bootstrap, is_followed
from keyhaul.model import SECRET, Manifest, ObjectId, Unit, dig
from keyhaul.problems import storable
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.pins import Pin, RollbackError
from keyhaul.state.report import UnitResult

if TYPE_CHECKING:
    from keyhaul.build.past import Past


@runtime_checkable
class PinMemory(Protocol):
    """What a cluster may offer."""

    pins: Sequence[Pin]

    def recorded_ids(self) -> Collection[ObjectId]: ...

    def is_namespaced(self, kind: tuple[str, str]) -> bool | None: ...

    def admit_earlier(self, snapshot: Snapshot, how: RenderSettings) -> None: ...


@dataclass(eq=False, repr=False)
class Wish:
    """A pin that is only being tried, and what the dry run has found of it."""

    pin: Pin
    commit: str = ""
    locks: dict[str, str] = field(default_factory=dict)
    drops: tuple[ObjectId, ...] = ()
    declared: Collection[ObjectId] = ()
    """All that the earlier revision did."""
    is_altered: bool = False
    """Objects have moved or are kept, so the unit cannot have the digest that it had."""
    digest: str = ""
    units: Sequence[UnitResult] = ()


@dataclass(eq=False, repr=False)
class SyncPins:
    """Of all clusters, by the hub's names for their units."""

    pins: Mapping[str, Pin]
    wish: Wish | None
    render_at: Callable[[Context, Moment], Rendered]
    """The hub's tree. The context is that of the build which asks."""


@dataclass(eq=False, repr=False)
class Pinning:
    sync: SyncPins
    pins: Mapping[str, Pin]
    """By the names that the units have in this render."""
    namespace: str
    today: Rendered | None
    """None if only releases are pinned, which have no manifests."""
    cluster: PinMemory
    pasts: "dict[str, Past]" = field(default_factory=dict)
    originals: dict[str, Manifest] = field(default_factory=dict)
    """The HelmReleases in whose place the tree has an earlier one."""
    unknown: set[str] = field(default_factory=set)
    """The pinned units that do not build as they are today, so that nobody knows what they claim."""

    def past_of(self, name: str) -> "Past | None":
        return self.pasts.get(storable(name))

    def pin_of(self, name: str, rendered: Rendered) -> Pin | None:
        return (self.sync.pins if rendered.is_visitor(name) else self.pins).get(storable(name))

    def adjusted(self, unit: Unit, outcome: BuildOutcome) -> BuildOutcome:
        """The outcome is shared with other renders, so a change makes a new one."""
        built, namespace = outcome.unit, outcome.unit.policy.namespace or self.namespace
        manifests = built.manifests
        is_built = not (built.errors or outcome.has_failed or unit.awaited) and built.is_followed
        is_here = not built.policy.cluster
        if is_built and is_here and not _is_of_release(unit) and (pin := self.pins.get(storable(unit.name))):
            manifests = self._beside_others(unit, pin, manifests, namespace)
            if (
                unit.name in self.unknown
                and not unit.awaited
                and _rules_among({each.id: each for each in manifests})
            ):
                message = "it is pinned and holds rules for other units, and today's rules do not build"
                error = unit.blame(RollbackError(message, hint="mend the newest revision"))
                return replace(outcome, unit=replace(built, manifests=[], errors=[error]), summary=None)
        manifests = [self.release(each, namespace) for each in manifests]
        if len(manifests) == len(built.manifests) and all(
            one is other for one, other in zip(manifests, built.manifests, strict=True)
        ):
            return outcome
        return replace(outcome, unit=replace(built, manifests=manifests), summary=None)

    def release(self, manifest: Manifest, namespace: str) -> Manifest:
        if not is_release(manifest.id) or not (past := self.past_of(name := str(manifest.placed(namespace)))):
            return manifest
        self.originals[name] = manifest
        self.pasts[storable(name)] = past = past.beside(manifest)
        return past.in_place_of(manifest)

    def conclude(self, rendered: Rendered) -> None:
        """A release's chart and values are gathered later, by its standing."""
        standings = rendered.context.standings
        for name, manifest in self.originals.items():
            key = manifest.placed(name.split("/")[1]), manifest.file
            standings[key] = standings.get(key, Standing())._replace(past=self.past_of(name))
        for unit in rendered.units:
            if (pin := self.pins.get(storable(unit.name))) and not unit.revision:
                unit.revision = pin.revision

    def stranded(self, rendered: Rendered, entries: Iterable[ObjectId]) -> list[ObjectId]:
        """Those that the repository declares, and that no unit has only because of a pin."""
        if not self.today:
            return []
        ids = partial(_Ids, cluster=self.cluster)
        declared = ids(declared_ids(self.today.units, self.namespace))
        settled = ids((*self.drops, *declared_ids(rendered.units, self.namespace)))
        return [each for each in entries if each not in settled and each in declared]

    @property
    def drops(self) -> set[ObjectId]:
        """What the pinned units had gained since their revisions, and are to lose."""
        wished = self.sync.wish.drops if self.sync.wish else ()
        return {key for pin in self.pins.values() for key in pin.drops or ()}.union(wished)

    def _beside_others(self, unit: Unit, pin: Pin, old: list[Manifest], namespace: str) -> list[Manifest]:
        """What another unit declares today is that one's. What has come here from another stays."""
        assert self.today
        ids, units = partial(_Ids, cluster=self.cluster), self.today.units
        now = next((each for each in units if each.name == unit.name), Unit("", is_followed=False))
        if is_unknown := bool(now.errors or now.awaited or not now.is_followed):
            self.unknown.add(unit.name)
            unit.awaited = now.awaited
        own = {each.placed(now.policy.namespace or self.namespace): each for each in now.manifests}
        rules, had = _rules_among(own), ids(each.placed(namespace) for each in old)
        gained = {
            key: each for key, each in own.items() if not (key in had or key in rules or each.gives_way)
        }
        drops, recorded = pin.drops, ids(self.cluster.recorded_ids() if gained else ())
        if drops is None:
            then = ids((*self.pasts[storable(unit.name)].declared, *pin.keeps))
            below = declared_ids(_from(units, set(map(str, gained))), self.namespace)
            drops = tuple(key for key in (*gained, *below) if key not in then)
        dropped = set(drops)
        stay = [
            key
            for key, each in gained.items()
            if _is_only_read(each) or (key in recorded and key not in dropped)
        ]
        absent = {unit.name, *(each.name for each in _from(units, set(map(str, gained.keys() - stay))))}
        others = ids(declared_ids((each for each in units if each.name not in absent), self.namespace))
        kept, mine = [each for key, each in own.items() if key in rules], ids(own)
        for manifest in old:
            key = manifest.placed(namespace)
            is_withdrawn = key in others or (_is_rule(manifest) and not is_unknown)
            if key not in rules and (manifest.gives_way or key in mine or not is_withdrawn):
                kept.append(manifest)
        kept += map(own.__getitem__, stay)
        if (wish := self.sync.wish) and wish.pin is pin:
            wish.drops = drops
            wish.is_altered = {each.id: each.body for each in kept} != {each.id: each.body for each in old}
        return kept


def _from(units: Sequence[Unit], names: set[str]) -> Iterator[Unit]:
    """These, and all below them. Each comes after its parent."""
    for unit in units:
        if unit.name in names or unit.parent in names:
            names.add(unit.name)
            yield unit


class _Ids:
    """A render gives every object a namespace, since only a cluster knows which kinds have none."""

    def __init__(self, ids: Iterable[ObjectId], cluster: PinMemory) -> None:
        self._ids, self._cluster = set(ids), cluster
        self._names = {each._replace(namespace="") for each in self._ids}

    def __contains__(self, object_id: ObjectId) -> bool:
        if object_id in self._ids:
            return True
        is_namesake = object_id._replace(namespace="") in self._names
        return is_namesake and self._cluster.is_namespaced(object_id.type) is False


def pinning_of(context: Context) -> Pinning | None:
    return context.pinning if isinstance(context.pinning, Pinning) else None


def needs_today(names: Collection[str]) -> bool:
    return not all(each.startswith("HelmRelease/") for each in names)


@contextmanager
def beside(builds: Builds | None) -> Iterator[Builds | None]:
    """For the render that has no pins."""
    if others := builds and builds.beside():
        others.begin_render()
    yield others
    if others:
        others.end_render(awaits_any=others.is_running)


def moment_of(pin: Pin) -> Moment:
    return Moment(pin.point.commit, pin.point.locks)


def declared_ids(units: Iterable[Unit], namespace: str) -> Iterator[ObjectId]:
    for unit in units:
        for manifest in unit.manifests:
            if not manifest.gives_way:
                yield manifest.placed(unit.policy.namespace or namespace)


def _is_of_release(unit: Unit) -> bool:
    return unit.id is not None and is_release(unit.id)


def _is_only_read(manifest: Manifest) -> bool:
    """Such as a source, which another unit may name."""
    is_unit = is_followed(manifest) or is_release(manifest.id)
    return not is_unit and bool(manifest.unsent or manifest.id.group == SOURCE_GROUP)


def _is_rule(manifest: Manifest) -> bool:
    return manifest.id.type == APP_PROJECT or is_bootstrap(manifest)


def _rules_among(own: Mapping[ObjectId, Manifest]) -> set[ObjectId]:
    """They bind other units, or the next commit: projects, the lockdown, and signatures with their keys."""
    found = set()
    for key, manifest in own.items():
        verify = dig(manifest.body, "spec", "verify") if key.group == SOURCE_GROUP else None
        if verify is not None or _is_rule(manifest):
            found.add(key)
        if name := dig(verify, "secretRef", "name"):
            found.add(ObjectId(*SECRET, key.namespace, str(name)))
    return found & own.keys()
