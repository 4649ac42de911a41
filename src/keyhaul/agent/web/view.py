"""Arranges the agent's status for reading."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from keyhaul.agent.status import AgentStatus
from keyhaul.state.report import WORST_FIRST, DecryptedFile, KeyResult, UnitResult, UnitState


class PageVerdict(NamedTuple):
    tone: Literal["synced", "failed", "idle", "out-of-sync"]
    title: str
    explanation: str = ""


def verdict(status: AgentStatus) -> PageVerdict:
    if status.role == "standby":
        return PageVerdict(
            "idle",
            "On standby",
            "Another process holds the Lease and does the syncing. This one writes no object, passes "
            "webhooks on, and takes over when the Lease is free. The leader's page has the present state.",
        )
    if status.role == "starting" and status.errors:
        return PageVerdict(
            "failed", "Cannot lead", "Nothing is synced until the Lease can be read. It keeps trying."
        )
    if status.role == "starting":
        return PageVerdict("idle", "Starting", "Connecting to the cluster.")
    if status.state == "pending":
        return PageVerdict("idle", "Sync under way" if status.last_pass else "First sync under way")
    if status.state == "failed":
        return PageVerdict("failed", "Sync failed")
    if status.dry_run:
        return PageVerdict("synced", "Dry run passed", "Nothing is written. These changes would be made.")
    if behind := sum(each.state is UnitState.OUT_OF_SYNC for each in status.units):
        title = f"{behind} {'unit is' if behind == 1 else 'units are'} out of sync"
        return PageVerdict(
            "out-of-sync", title, "The repository holds them back. All the others are in sync."
        )
    return PageVerdict("synced", "In sync")


@dataclass
class Branch:
    unit: UnitResult
    children: list["Branch"]
    size: int
    """Units below it, at any depth."""
    troubled: int
    """Those of them that are not synced."""


def unit_tree(units: list[UnitResult]) -> list[Branch]:
    """What needs attention comes first, so that folding a long list never hides it."""
    names = {unit.name for unit in units}
    below: defaultdict[str | None, list[UnitResult]] = defaultdict(list)
    for unit in units:
        below[unit.parent if unit.parent in names and unit.parent != unit.name else None].append(unit)

    def branch(unit: UnitResult) -> Branch:
        children = branches(unit.name)
        size = sum(1 + child.size for child in children)
        troubled = sum(child.troubled + (child.unit.state != UnitState.SYNCED) for child in children)
        return Branch(unit, children, size, troubled)

    def branches(parent: str | None) -> list[Branch]:
        return sorted(map(branch, below.pop(parent, ())), key=_urgency)

    return branches(None)


def _urgency(branch: Branch) -> tuple[int, bool, str]:
    return WORST_FIRST.index(branch.unit.state), not branch.troubled, branch.unit.name


class KeyGroup(NamedTuple):
    scheme: str
    keys: tuple[KeyResult, ...]
    """Several when a file needs one from each of its key groups."""
    files: list[str]


def key_groups(decrypted: list[DecryptedFile]) -> list[KeyGroup]:
    files = defaultdict(list)
    for each in decrypted:
        files[each.scheme, each.keys].append(each.file)
    groups = (KeyGroup(scheme, keys, sorted(names)) for (scheme, keys), names in files.items())
    return sorted(groups, key=lambda group: (-len(group.files), group.files))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def short_revision(revision: str) -> str:
    return revision[:8] if re.fullmatch("[0-9a-f]{40,64}", revision) else revision


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
