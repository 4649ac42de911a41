"""How a tree honours what was suspended by command. state/control.py keeps the list."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.units import release_units, releases_of
from keyhaul.errors import KeyhaulError, PruneHeldError
from keyhaul.model import ObjectId, Unit
from keyhaul.printable import short_revision
from keyhaul.problems import storable
from keyhaul.state.inventory import Entry, Inventory, UnitRecord
from keyhaul.state.pins import PinnedError
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.pins import Pinning

_UNTIL = "is suspended until `"


@dataclass(frozen=True)
class Suspended:
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For each unit or release that is suspended, or lies below one that is."""
    prune_marks: Mapping[ObjectId, str] = field(default_factory=dict)
    """As those releases had them before."""
    records: Mapping[str, UnitRecord] = field(default_factory=dict)
    """Of those units that did not render, as they were before: the spec may be what is broken."""
    warnings: Sequence[KeyhaulError] = ()
    holds_pruning: str = ""
    """Why the sync prunes nothing at all."""

    def with_prune_mark(self, entry: Entry) -> Entry:
        """A release that Git suspends outlives its HelmRelease. A command must not have that effect."""
        if not entry.release or entry.id not in self.prune_marks:
            return entry
        release = msgspec.structs.replace(entry.release, prune=self.prune_marks[entry.id])
        return msgspec.structs.replace(entry, release=release)


def honour(
    names: Mapping[str, str], units: Sequence[Unit], stored: Inventory, settings: SyncSettings, namespace: str
) -> Suspended:
    """Pauses the units. `names` gives for each the name that it was suspended by, which a spoke's lack."""
    graph, reasons = Graph(units, namespace, with_releases=not settings.delegate_releases), {}
    for node in graph.nodes.values():
        if cause := next((each for each in map(storable, graph.chain(node)) if each in names), None):
            who = "it" if cause == storable(node.name) else names[cause]
            reasons[node.name] = f"{who} {_UNTIL}{_resume_command(names[cause], settings.name)}`"
    broken = {storable(unit.name) for unit in units if unit.errors and unit.name in reasons}
    records = {each.name: each for each in stored.units if each.name in broken}
    warnings = []
    for unit in (each for each in units if each.name in reasons):
        warnings += unit.errors  # being broken is a reason to suspend it
        unit.policy, unit.errors = replace(unit.policy, paused=reasons[unit.name]), []
    gone = _departed(names, graph, stored, namespace) if settings.prune else []
    warnings += [_holds_pruning(names[each], settings.name) for each in gone]
    marks = {
        each.id: each.release.prune
        for each in stored.entries
        if each.release and str(each.declared_id) in reasons
    }
    why = f"{names[gone[0]]} is suspended and no longer declared, so nothing is pruned" if gone else ""
    return Suspended(reasons, marks, records, warnings, holds_pruning=why)


def with_pins(
    suspended: Suspended,
    pinning: Pinning,
    rendered: Rendered,
    graph: Graph,
    stored: Inventory,
    settings: SyncSettings,
) -> Suspended:
    """Each pin is told of in every report. Nothing is pruned while a pinned unit's claims are not known."""
    warnings, gone = list(suspended.warnings), _departed(pinning.pins, graph, stored, pinning.namespace)
    unknown = set(map(storable, pinning.unknown))
    for name, pin in pinning.pins.items():
        hint = f"lift the pin with `{_resume_command(pin.unit, settings.name)}`"
        if name in gone or (name in unknown and not (name in graph.nodes and graph.nodes[name].unit.awaited)):
            why = "is no longer declared" if name in gone else "does not build at the newest revision"
            message = f"it is pinned and {why}, so this sync prunes nothing"
            warnings.append(PruneHeldError(message, subject=pin.unit, hint=f"restore it, or {hint}"))
        elif not (settings.spoke and pin.unit == name):  # the hub tells of its own
            message = f"it is pinned to {short_revision(pin.revision)}, so no commit changes it"
            warnings.append(PinnedError(message, subject=pin.unit, hint=hint))
    if stranded := pinning.stranded(rendered, (each.declared_id for each in stored.entries)):
        message = "it has moved to a unit that a pin leaves out, so this sync prunes nothing"
        hint = "move it back, or lift the pin with `keyhaul resume`"
        warnings += [PruneHeldError(message, subject=str(each), hint=hint) for each in stranded]
    held = suspended.holds_pruning
    if gone or unknown:
        first = min([*gone, *unknown])
        held = f"{first} is pinned, and what it declares now is not known, so nothing is pruned"
    elif stranded:
        held = "an object has moved to a unit that a pin leaves out, so nothing is pruned"
    return replace(suspended, warnings=warnings, holds_pruning=held)


def last_suspended(stored: Inventory | None) -> dict[str, str]:
    """On a spoke: the units that its hub last kept suspended. Only the hub can honour a pin."""
    units = stored.latest.units if stored and stored.latest else ()
    return {each.name: each.name for each in units if each.pinned_to or _UNTIL in (each.reason or "")}


def _departed(names: Collection[str], graph: Graph, stored: Inventory, namespace: str) -> list[str]:
    """What is suspended and no longer declared, so that no paused unit protects its objects."""
    units = [node.unit for node in graph.nodes.values()]
    declared = {release.stored_id for release in releases_of(release_units(units, namespace))}
    owners = {entry.unit for entry in stored.entries}
    owners |= {each for record in stored.units for each in (record.name, record.parent)}
    gone = owners - set(map(storable, graph.nodes)) - {str(each.declared_id) for each in stored.entries}
    gone |= {str(each.declared_id) for each in stored.entries if each.release and each.id not in declared}
    return sorted(gone.intersection(names))


def _holds_pruning(unit: str, name: SyncName) -> PruneHeldError:
    return PruneHeldError(
        "it is suspended and no longer declared as it was, so this sync prunes nothing",
        subject=unit,
        hint=f"restore it, or let it be pruned with `{_resume_command(unit, name)}`",
    )


def _resume_command(unit: str, name: SyncName) -> str:
    words, usual = ["keyhaul", "resume", f"./{unit}" if unit.startswith("-") else unit], SyncName()
    if name.name != usual.name:
        words += ["--name", name.name]
    if name.state_namespace != usual.state_namespace:
        words += ["--state-namespace", name.state_namespace]
    return shlex.join(words)
