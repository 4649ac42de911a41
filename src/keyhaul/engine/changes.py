"""What a new tree changes for each unit."""

from collections.abc import Sequence

from keyhaul.engine.rolling import rolls_by_default
from keyhaul.model import Unit
from keyhaul.problems import Problem
from keyhaul.tree.graph import Node
from keyhaul.tree.targets import Target
from keyhaul.tree.tenancy import account_of, tenants_of
from keyhaul.tree.tree import Tree


def changed_units(old: Tree | None, new: Tree) -> tuple[set[str], set[str]]:
    """The units that have a new input, and those of them that are declared otherwise than before."""
    if old is None:
        return set(new.graph.nodes), set(new.graph.nodes)
    changed, redeclared = set[str](), set[str]()
    is_alike = _have_one_shape(old, new)
    for name, node in new.graph.nodes.items():  # each after its parent
        before = old.graph.nodes.get(name)
        if (
            is_alike
            and before
            and _is_untouched(before.unit, node.unit)
            and not redeclared
            and old.by_unit.get(name) is new.by_unit.get(name)
        ):
            continue
        if before is None or not _is_declared_alike(old, before, new, node, redeclared):
            redeclared.add(name)
            changed.add(name)
            # Its parent must let it start anew. What a release emits comes of its run, and is no input to it.
            if node.parent and not new.graph.nodes[node.parent].is_release:
                changed.add(node.parent)
        elif _input(old, before) != _input(new, node) or not (
            node.is_release or _are_alike(old.by_unit.get(name, ()), new.by_unit.get(name, ()))
        ):
            changed.add(name)
    return changed, redeclared


def _have_one_shape(old: Tree, new: Tree) -> bool:
    """Then a unit's neighbours change nothing for it, which spares most commits the full comparison."""

    def shape(tree: Tree) -> tuple[object, ...]:
        followed = [unit.is_followed for unit in tree.rendered.units]
        return tree.graph.edges, followed, tree.is_awaited, tree.suspended.reasons

    return not (old.graph.cycles or new.graph.cycles) and shape(old) == shape(new)


def _is_untouched(before: Unit, unit: Unit) -> bool:
    return (
        before.declared_by is unit.declared_by
        and before.policy is unit.policy
        and not (before.errors or unit.errors or before.awaited or unit.awaited)
    )


def _is_declared_alike(old: Tree, before: Node, new: Tree, node: Node, redeclared: set[str]) -> bool:
    first, second = before.manifest, node.manifest
    if before.parent != node.parent:
        return False
    if first is not second and not (
        first and second and (first.body, first.mask, first.file) == (second.body, second.mask, second.file)
    ):
        return False
    if not redeclared or redeclared.isdisjoint(new.graph.chain(node)):
        return True
    rights = [(tenants_of(t.graph, n.name), account_of(t.graph, n)) for t, n in ((old, before), (new, node))]
    return rights[0] == rights[1]


def _input(tree: Tree, node: Node) -> tuple[object, ...]:
    unit, graph = node.unit, tree.graph
    cycle, children = graph.cycles.get(unit.name), graph.children.get(unit.name)
    needed = (graph.nodes.get(str(each)) for each in node.depends_on) if node.depends_on else None
    # This is asked of every unit at every commit, so no list is made that would be empty.
    return (
        unit.policy,
        unit.awaited,
        [Problem.of(each) for each in (*unit.errors, cycle) if each] if unit.errors or cycle else None,
        node.depends_on,
        needed and [each.unit.is_followed if each else (tree.is_awaited,) for each in needed],
        node.awaits,
        [child.name for child in children] if children and not node.is_release else None,
        tree.suspended.reasons.get(unit.name),
        rolls_by_default(tree, node),
    )


def _are_alike(first: Sequence[Target], second: Sequence[Target]) -> bool:
    if first is second:
        return True
    return len(first) == len(second) and all(
        one is other or _gist(one) == _gist(other) for one, other in zip(first, second, strict=True)
    )


def _gist(target: Target) -> tuple[object, ...]:
    manifest = target.manifest
    how = manifest.unsent, manifest.wave, manifest.hook, manifest.phase, manifest.file, manifest.mask
    return target.id, target.digest, target.is_autoscaled, how
