"""Whoever waits for a release waits for the units that its chart emits too, as helm would have."""

from collections.abc import Iterator

from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.tree.graph import Graph

_Moment = tuple[str, bool]
"""A unit's start, or with True its being ready."""


def await_emitted(graph: Graph) -> None:
    """Adds no wait that would close a cycle."""
    if not any(each.name in graph.children for each in graph.releases):
        return
    for name, node in graph.nodes.items():
        above = graph.chain(node)
        for needed in (each for each in node.plain_dependencies if str(each) not in above):
            for child in _waited_for(graph, str(needed)):
                child_id = graph.nodes[child].id
                if child_id and child_id not in node.depends_on and not _needs(graph, child, (name, False)):
                    node.depends_on.append(child_id)
        for awaited in node.awaits.copy():
            for child in _waited_for(graph, awaited):
                if child not in node.awaits and not _needs(graph, child, (name, True)):
                    node.awaits.append(child)


def comes_after(graph: Graph, name: str, other: str) -> bool:
    """Whether the unit is the other, or can be ready only once that has started."""
    return _needs(graph, name, (other, False))


def _waited_for(graph: Graph, name: str) -> Iterator[str]:
    """helm's poller takes Argo CD's objects to be ready at once, and its legacy wait all custom ones."""
    unit = graph.nodes[name].unit if name in graph.nodes else None
    if not (isinstance(unit, ReleaseUnit) and unit.release):
        return
    if any(each.wait and not each.legacy_wait for each in (unit.release.install, unit.release.upgrade)):
        for child in graph.children.get(name, ()):
            if child.id and child.id.group != "argoproj.io" and child.unit.is_followed:
                yield child.name
                yield from _waited_for(graph, child.name)


def _needs(graph: Graph, name: str, moment: _Moment) -> bool:
    """Whether the unit can be ready only after that moment."""
    found = [(name, True)]
    seen = set(found)
    for current, is_ready in found:
        if not (node := graph.nodes.get(current)):
            continue
        if is_ready:
            before = {(current, False), *((each, True) for each in node.awaits)}
        else:
            before = {(str(each), True) for each in node.depends_on}
            before |= {(node.parent, False)} if node.parent else set()
        found += before - seen
        seen |= before
    return moment in seen
