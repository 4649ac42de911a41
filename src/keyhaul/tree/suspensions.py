"""How a pass honours what was suspended by command. control.py keeps the list."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from keyhaul.dialects.helm.units import release_units, releases_of
from keyhaul.errors import PruneHeldError
from keyhaul.model import ObjectId, Unit
from keyhaul.problems import Problem, storable
from keyhaul.state.inventory import Entry, Inventory, UnitRecord
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.graph import Graph


@dataclass(frozen=True)
class Suspended:
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For each unit or release that is suspended, or lies below one that is."""
    prune_marks: Mapping[ObjectId, str] = field(default_factory=dict)
    """As those releases had them before."""
    records: Mapping[str, UnitRecord] = field(default_factory=dict)
    """Of those units that did not render, as they were before: the spec may be what is broken."""

    def restore_prune_marks(self, entries: dict[ObjectId, Entry]) -> None:
        """A release that Git suspends outlives its HelmRelease. A command must not have that effect."""
        for stored_id, mark in self.prune_marks.items():
            if (entry := entries.get(stored_id)) and entry.release:
                release = msgspec.structs.replace(entry.release, prune=mark)
                entries[stored_id] = msgspec.structs.replace(entry, release=release)


def honour(
    names: Collection[str],
    units: Sequence[Unit],
    stored: Inventory | None,
    settings: SyncSettings,
    namespace: str,
    report: Report,
) -> tuple[Suspended, SyncSettings]:
    """Pauses the units, and gives the settings for the pass."""
    if not names:
        return Suspended(), settings
    graph, reasons = Graph(units, namespace, with_releases=not settings.delegate_releases), {}
    for node in graph.nodes.values():
        if cause := next((each for each in map(storable, graph.chain(node)) if each in names), None):
            who = "it" if cause == storable(node.name) else cause
            reasons[node.name] = f"{who} is suspended until `{_resume_command(cause, settings.name)}`"
    broken = {storable(unit.name) for unit in units if unit.errors and unit.name in reasons}
    records = {each.name: each for each in stored.units if each.name in broken} if stored else {}
    for unit in (each for each in units if each.name in reasons):
        _pause(unit, reasons[unit.name], report)
    releases = [entry for entry in stored.entries if entry.release] if stored else []
    if settings.prune and stored and (gone := _departed(names, graph, stored, namespace)):
        settings = replace(settings, prune=False)
        report.warnings += [Problem.of(_holds_pruning(each, settings.name)) for each in gone]
    marks = {
        each.id: each.release.prune for each in releases if each.release and str(each.declared_id) in reasons
    }
    return Suspended(reasons, marks, records), settings


def _pause(unit: Unit, reason: str, report: Report) -> None:
    unit.policy = replace(unit.policy, paused=reason)
    if unit.errors:  # being broken is a reason to suspend it
        problems = dict.fromkeys(map(Problem.of, unit.errors))
        report.errors = [each for each in report.errors if each not in problems]
        report.warnings += problems
        unit.errors = []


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
