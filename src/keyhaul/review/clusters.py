"""All the clusters of one render, for commands that have none at hand."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from msgspec import UNSET, UnsetType

from keyhaul.build.parallel import in_parallel
from keyhaul.build.rendered import Rendered
from keyhaul.model import dig
from keyhaul.problems import storable
from keyhaul.programs.cpus import cpu_limit
from keyhaul.state.report import on_cluster
from keyhaul.tree.graph import OF_THE_HUB
from keyhaul.tree.spokes import Spoke, render_spoke, spokes_of

SYNCED = "in-cluster"
"""The synced cluster, where it is named among others."""
SPOKE_NAMESPACE = "default"
"""On another cluster, for objects that name none."""
_NAMES_SHOWN = 8
_MOST_LANES = 4

T = TypeVar("T")


def spoke_renders(hub: Rendered) -> dict[str, Rendered]:
    """By name. They are made once, and the files that they read count as read by the hub."""

    def render() -> dict[str, Rendered]:
        spokes = spokes_of(hub)
        alike = defaultdict(list)
        for name, spoke in spokes.items():
            alike[_paths(spoke)].append(name)
        renders = in_lanes(lambda name: render_spoke(hub, spokes[name], SPOKE_NAMESPACE), alike.values())
        return {storable(name): renders[name] for name in spokes}

    return hub.context.once(spoke_renders, render)


def _paths(spoke: Spoke) -> frozenset[str]:
    specs = (each.declared_by.body.get("spec") for each in spoke.visitors if each.declared_by)
    return frozenset(str(dig(each, "path") or dig(each, "source", "path")) for each in specs)


def in_lanes(work: Callable[[str], T], groups: Iterable[Sequence[str]]) -> dict[str, T]:
    """The clusters of a group share their builds, so a thread for each would only contend for the GIL."""
    count = min(_MOST_LANES, cpu_limit())
    lanes = [group[start::count] for group in groups for start in range(min(count, len(group)))]
    done = in_parallel(lambda lane: {name: work(name) for name in lane}, lanes)
    return {name: result for lane in done for name, result in lane.items()}


def all_renders(hub: Rendered) -> list[Rendered]:
    return [hub, *spoke_renders(hub).values()]


def cluster_of(rendered: Rendered) -> str | UnsetType:
    return storable(rendered.visit.cluster.name) if rendered.visit else UNSET


def name_on_hub(rendered: Rendered, unit: str) -> str:
    """As `sync` and `status` name a unit of this render."""
    if not rendered.visit or rendered.is_visitor(unit):
        return unit
    if any(each.name == unit and each.runs_on for each in rendered.units):
        return unit.removeprefix(OF_THE_HUB)
    return on_cluster(unit, rendered.visit.cluster.name)


def joined(groups: Iterable[Collection[str] | UnsetType]) -> tuple[str, ...] | UnsetType:
    """UNSET stands for the synced cluster alone."""
    names = {name for each in groups for name in each or (SYNCED,)}
    return UNSET if names == {SYNCED} else tuple(sorted(names, key=lambda each: (each != SYNCED, each)))


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {rest} more" * (rest > 0)
