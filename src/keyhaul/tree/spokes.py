"""The other clusters that a tree names, and the tree of each.

The synced cluster is the hub, and the others are its spokes. The hub's walk only learns which cluster a unit
is for. That unit, a visitor, is built in the spoke's own render: from the hub's sources and objects, and for
the spoke's APIs. What it declares is followed there, as on a cluster with a Flux or an Argo CD of its own.
"""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from keyhaul.build.builds import Builds, run_tasks
from keyhaul.build.context import Context
from keyhaul.build.lockdown import GovernedUnit
from keyhaul.build.lookup import Lookup, layered
from keyhaul.build.problems import NotHonouredError
from keyhaul.build.rendered import Rendered, Visit
from keyhaul.build.tasks import BuildOutcome
from keyhaul.dialects.argo_itself import IMAGE_UPDATER
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.helm.units import for_its_cluster
from keyhaul.dialects.kinds import APPLICATION, IMAGE_GROUP, NOTIFICATION_GROUP, is_followed
from keyhaul.dialects.operator.exports import use_memory
from keyhaul.dialects.paths import last_with_children
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import ClusterRef, Manifest, ObjectId, Unit, UnitPolicy, dig
from keyhaul.problems import storable
from keyhaul.state.report import on_cluster
from keyhaul.tree.graph import OF_THE_HUB
from keyhaul.tree.lockdown import LockdownMemory
from keyhaul.tree.pending import Pending, outbound
from keyhaul.tree.pins import PinMemory, Pinning, beside, needs_today, pinning_of
from keyhaul.tree.projects import follow_in_projects
from keyhaul.tree.signatures import demands_of
from keyhaul.tree.tenants import ClusterQueries

if TYPE_CHECKING:
    from keyhaul.kube.config import ClusterConfig

    class UnitRecord(Protocol):
        @property
        def name(self) -> str: ...
        @property
        def parent(self) -> str: ...


_THE_HUB = "the hub"
_IMAGE_LIST = f"{IMAGE_UPDATER[0]}/image-list"
_SUBSCRIPTION = "notifications.argoproj.io/subscri"


@dataclass(repr=False)
class Spoke:
    ref: ClusterRef
    visitors: list[Unit] = field(default_factory=list)
    """As the hub's render has them."""
    config: "ClusterConfig | None" = None
    """None in a render with no cluster."""

    @property
    def name(self) -> str:
        return self.ref.name


def spokes_of(hub: Rendered) -> dict[str, Spoke]:
    """By the names that the units give them."""
    spokes: dict[str, Spoke] = {}
    for unit in hub.units if outbound(hub.context) else ():
        if unit.runs_on and unit.policy.cluster and not unit.errors:
            spokes.setdefault(unit.runs_on, Spoke(unit.policy.cluster)).visitors.append(unit)
    return dict(sorted(spokes.items()))


def hubs_units(records: "Iterable[UnitRecord]", hub: Rendered) -> set[str]:
    """Those of a spoke's records that the hub declared."""
    paths = {unit.name for unit in hub.units if not unit.id}
    return {each.name for each in records if each.parent.startswith(OF_THE_HUB) or each.parent in paths}


def render_spoke(
    hub: Rendered,
    spoke: Spoke,
    namespace: str = "default",
    cluster: ClusterQueries | None = None,
    builds: Builds | None = None,
    recorded: Collection[str] = (),
) -> Rendered:
    """`recorded` are the hub's units that the spoke's inventory knows. They keep their say in pruning."""
    if not ((hubs := pinning_of(hub.context)) and isinstance(cluster, PinMemory)):
        return _render_spoke(hub, spoke, namespace, cluster, builds, recorded)
    suffix, visitors = on_cluster("", storable(spoke.name)), {storable(each.name) for each in spoke.visitors}
    pins = {
        name.removesuffix(suffix): each
        for name, each in hubs.sync.pins.items()
        if name.endswith(suffix) or (name in visitors and needs_today([name]))  # the hub pins its releases
    }
    today = None
    if needs_today(pins):
        with beside(builds) as others:
            today = _render_spoke(hub, spoke, namespace, cluster, others, recorded)
    pinning = Pinning(hubs.sync, pins, namespace, today, cluster)
    return _render_spoke(hub, spoke, namespace, cluster, builds, recorded, pinning)


def _render_spoke(
    hub: Rendered,
    spoke: Spoke,
    namespace: str,
    cluster: ClusterQueries | None,
    builds: Builds | None,
    recorded: Collection[str],
    pinning: Pinning | None = None,
) -> Rendered:
    def as_then(earlier: Rendered) -> Rendered:
        there = spokes_of(earlier).get(spoke.name) or Spoke(spoke.ref)
        return _render_spoke(earlier, there, namespace, cluster, None, ())

    context = hub.context.for_spoke(builds, **({"cluster": cluster.for_charts} if cluster else {}))
    own = context.for_own_tree(spoke=spoke.name)
    if pinning:
        from keyhaul.tree.recall import recall

        own.pinning = pinning
        recall(pinning, context, builds, as_then)
    if cluster:
        own.settings = replace(own.settings, fixed_declarations=cluster.fixed_declarations)
    if isinstance(cluster, LockdownMemory):
        own.settings = replace(own.settings, recorded_options=cluster.recorded_options)
    index, lookups = hub.context.once(_HubIndex, lambda: _HubIndex(hub)), dict[str, Lookup]()
    rendered = Rendered(own, [], builds=builds, visit=Visit(spoke.ref, context, lookups))
    releases = [each for each in spoke.visitors if each.id and is_release(each.id)]
    others = [each for each in spoke.visitors if not (each.id and is_release(each.id))]
    visiting = {each.name for each in spoke.visitors}
    places = index.places(visiting, recorded)
    for unit in releases:
        lookups[unit.name] = index.add_release(unit, places[index.name_there(unit.parent)])
    nodes = [outbound(hub.context)[each.name].on_a_visit(each.policy.cluster or spoke.ref) for each in others]
    for node in nodes if pinning else ():
        if pinning and (past := pinning.past_of(node.unit.name)):
            node.pin(past)
    for stub, node, outcome in zip(others, nodes, run_tasks(builds, context, nodes), strict=True):
        node.unit.parent, node.unit.awaited = index.name_there(stub.parent), stub.awaited
        _fill(rendered, context, node, outcome)
        lookups[stub.name] = node.lookup
    rendered.units.extend([*places.values(), *(each.unit for each in nodes)])
    use_memory(own, cluster)
    follow_in_projects(rendered, namespace, cluster)
    own.warnings += _unheard(rendered)
    if cluster:
        demands_of(rendered, namespace, cluster, ())
    return rendered


def _unheard(rendered: Rendered) -> Iterator[KeyhaulError]:
    for manifest in rendered.manifests:
        marks = dig(manifest.body, "metadata", "annotations") if manifest.id.group == APPLICATION[0] else None
        is_subscribed = (
            manifest.unsent and isinstance(marks, dict) and any(_SUBSCRIPTION in str(each) for each in marks)
        )
        if is_subscribed or (manifest.id.group == NOTIFICATION_GROUP and manifest.id.kind != "Provider"):
            warning = NotHonouredError(
                "not honoured: the agent acts only on the notifications and webhooks that the hub declares",
                hint="declare it on the hub",
            )
            yield warning.at(manifest.file, manifest.line, str(manifest.id))
        elif manifest.id.type == (IMAGE_GROUP, "ImageUpdateAutomation") or (
            manifest.unsent and (manifest.id.type == IMAGE_UPDATER or dig(marks, _IMAGE_LIST))
        ):
            warning = NotHonouredError(
                "not honoured: the agent acts only on the image automation that the hub declares",
                hint="declare it on the hub, with the objects that it names",
            )
            yield warning.at(manifest.file, manifest.line, str(manifest.id))


def _fill(rendered: Rendered, context: Context, node: Pending, outcome: BuildOutcome) -> None:
    unit, builds = node.unit, rendered.builds
    if builds and outcome.awaited:
        unit.awaited, outcome = outcome.awaited, builds.last_delivered(context, node) or outcome
    elif builds and not outcome.has_failed:
        builds.deliver(node)
    elif builds and (last := last_with_children(builds, context, node, outcome)):
        rendered.broken[unit.name], outcome = outcome, last
    outcome.fill(unit)
    unit.reads_tenant, unit.policy = outcome.reads_tenant, replace(unit.policy, cluster=None)
    if unit.source and not (unit.awaited or outcome.has_failed or unit.name in rendered.broken):
        unit.revision = context.revision_of(unit.source)
    declared = (each for each in unit.manifests if is_followed(each) or is_release(each.id))
    if (first := next(declared, None)) and _is_tenants(node):
        message = f"it is a tenant's, and declares {first.id} on another cluster, where nothing confines that"
        unit.fail(
            unit.blame(InputError(message, hint="declare that unit on the hub, and name the cluster in it"))
        )


def _is_tenants(node: Pending) -> bool:
    if node.above or node.unit.reads_tenant or (node.standing and node.standing.withholding):
        return True
    with suppress(KeyhaulError):
        if project := node.unit.policy.project:
            project.check(ObjectId(*APPLICATION, node.id.namespace, ""))
        return False
    return True


class _HubIndex:
    """What every spoke asks of one render of the hub."""

    def __init__(self, hub: Rendered) -> None:
        self._hub = hub
        self._units = {unit.name: unit for unit in hub.units}
        self._order = {name: place for place, name in enumerate(self._units)}
        self._outbound = outbound(hub.context)
        # Any of these may turn out to declare a visitor.
        self._unbuilt = [each for each in hub.units if _is_unbuilt(each) and not each.policy.cluster]
        self._paths = [unit.name for unit in hub.units if not unit.id]

    def name_there(self, name: str | None) -> str:
        """A path has no namesake."""
        assert name
        return OF_THE_HUB + name if self._units[name].id else name

    def places(self, visiting: Collection[str], recorded: Iterable[str]) -> dict[str, GovernedUnit]:
        """The hub's units that pruning on the spoke goes by: by their names there, each after its parent."""
        known = {each: each.removeprefix(OF_THE_HUB) for each in recorded if each not in visiting}
        wanted = {there: name for there, name in known.items() if name in self._units}
        above = [self._units[name].parent for name in (*visiting, *wanted.values())]
        above += (*self._paths, *(each.name for each in self._unbuilt))
        while above:
            if (name := above.pop()) and (there := self.name_there(name)) not in wanted:
                wanted[there] = name
                above.append(self._units[name].parent)
        in_order = sorted(wanted.items(), key=lambda each: self._order[each[1]])
        return {there: self._place(there, self._units[name]) for there, name in in_order}

    def _place(self, name: str, unit: Unit) -> GovernedUnit:
        policy = UnitPolicy(
            paused=unit.policy.paused,
            prunes=unit.policy.prunes,
            prunes_when_removed=unit.policy.prunes_when_removed,
            allows_empty=unit.policy.allows_empty or bool(unit.manifests),
            namespace=unit.policy.namespace or "default",
        )
        return GovernedUnit(
            name,
            skipped=[each for each in unit.skipped if each.doubtful or each.ignored_by_git],
            errors=list(map(copy.copy, unit.errors)),
            id=unit.id,
            declared_by=unit.declared_by,
            parent=unit.parent and self.name_there(unit.parent),
            policy=policy,
            is_followed=not _is_unbuilt(unit) or bool(unit.policy.cluster),
            revision=unit.revision,
            awaited=unit.awaited,
            runs_on=unit.policy.cluster.name if unit.policy.cluster else _THE_HUB,
        )

    def add_release(self, stub: Unit, place: GovernedUnit) -> Lookup:
        """Gives it to the place of the unit that declares it. Returns where it finds its chart and values."""
        assert stub.id
        assert stub.declared_by
        parent, manifest = self._units[str(stub.parent)], for_its_cluster(stub.declared_by)
        assert isinstance(parent, GovernedUnit)
        place.manifests.append(manifest)
        place.policy = replace(place.policy, namespace=parent.policy.namespace or self._namespace_of(stub))
        place.releases |= {key: each for key, each in parent.releases.items() if key == stub.id}
        place.releases_await = place.releases_await or parent.releases_await or stub.awaited
        lookup = copy.copy(self._outbound[stub.name].lookup)
        lookup.is_complete = True
        listed = dig(manifest.body, "spec", "valuesFrom")
        for each in listed if isinstance(listed, list) else ():
            holder = ObjectId("", str(dig(each, "kind")), stub.id.namespace, str(dig(each, "name")))
            found, by = self._holders.get(holder, (None, None))
            if found and holder in lookup.rendered:  # it may have been filled in since the walk
                lookup.rendered = layered({holder: found}, lookup.rendered)
            if awaited := next((unit for unit in ([by] if by else self._unbuilt) if unit.awaited), None):
                place.releases_await = f"the build of {awaited.name}"
        return lookup

    def _namespace_of(self, stub: Unit) -> str:
        return self._outbound[stub.name].lookup.default_namespace

    @cached_property
    def _holders(self) -> Mapping[ObjectId, tuple[Manifest, Unit]]:
        default = next(iter(self._outbound.values())).lookup.default_namespace
        return {
            each.placed(unit.policy.namespace or default): (each, unit)
            for unit in self._hub.units
            for each in unit.manifests
            if each.id.kind in ("Secret", "ConfigMap") and not (each.id.group or each.gives_way)
        }


def _is_unbuilt(unit: Unit) -> bool:
    return bool(unit.errors or unit.awaited or (unit.policy.paused and not unit.manifests))
