"""Who waits for whom, among units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from keyhaul.build.cel import Expression
from keyhaul.dialects.helm.release import V2_GROUP
from keyhaul.dialects.helm.units import ReleaseUnit, release_units
from keyhaul.dialects.kinds import KUSTOMIZATION
from keyhaul.dialects.operator.policy import Need, SetPolicy
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit, dig
from keyhaul.redact import MASK
from keyhaul.tree.ready_expr import checked, checked_for_set, refuse_unknowable
from keyhaul.yamlio.objects import leaves

OF_THE_HUB = "hub:"
"""In a spoke's tree, it begins the names of the hub's own units. The spoke may declare the same names."""
_TYPES = {"Kustomization": KUSTOMIZATION, "HelmRelease": (V2_GROUP, "HelmRelease")}


class DependencyError(InputError):
    code = "dependency"
    needed: ObjectId | None = None
    """The unit that is missing."""


@dataclass(repr=False)
class Node:
    unit: Unit
    depends_on: list[ObjectId] = field(default_factory=list)
    """What must be ready before it starts."""
    awaits: list[str] = field(default_factory=list)
    """The nodes that must be ready before it is."""
    ready_exprs: dict[int, str] = field(default_factory=dict)
    """By position in `depends_on`."""

    @property
    def name(self) -> str:
        return self.unit.name

    @property
    def parent(self) -> str | None:
        return self.unit.parent

    @property
    def id(self) -> ObjectId | None:
        return self.unit.id

    @property
    def manifest(self) -> Manifest | None:
        return self.unit.declared_by

    @property
    def is_release(self) -> bool:
        return isinstance(self.unit, ReleaseUnit)

    @property
    def needs(self) -> tuple[Need, ...]:
        """Of a ResourceSet, in the order of `depends_on`."""
        policy = self.unit.policy
        return policy.needs if isinstance(policy, SetPolicy) else ()

    @property
    def ready_dependencies(self) -> list[ObjectId]:
        """Without those that only have to exist."""
        return [each.id for each in self.needs if each.is_ready] if self.needs else self.depends_on

    @property
    def plain_dependencies(self) -> list[ObjectId]:
        if self.needs:
            return [each.id for each in self.needs if each.is_ready and not each.expression]
        return [each for index, each in enumerate(self.depends_on) if index not in self.ready_exprs]

    def blame(self, error: KeyhaulError) -> KeyhaulError:
        return self.unit.blame(error)

    def ready_expr(self, index: int, *, is_live: bool) -> Expression:
        """Raises if it can never be answered. `is_live` says that the cluster has the dependency."""
        path = ("spec", "dependsOn", index, "readyExpr")
        try:
            expression = (checked_for_set if self.needs else checked)(self.ready_exprs[index])
            refuse_unknowable(expression.text, None if is_live else self.depends_on[index].kind)
        except KeyhaulError as error:
            error.key_path = path
            if self.manifest and self.manifest.mask.hides(path):
                error.details = ()
            raise
        return expression


def _shown(node: Node, needed: ObjectId) -> str:
    """A secret may have been substituted into dependsOn."""
    if not (manifest := node.manifest):
        return str(needed)
    listed = leaves(dig(manifest.body, "spec", "dependsOn"))
    hidden = {str(value) for path, value in listed if manifest.mask.hides(("spec", "dependsOn", *path))}
    return str(ObjectId(*(MASK if part in hidden else part for part in needed)))


def _ready_exprs(node: Node) -> dict[int, str]:
    if node.needs:
        return {index: each.expression for index, each in enumerate(node.needs) if each.expression}
    listed = dig(node.manifest and node.manifest.body, "spec", "dependsOn")
    return {index: str(text) for index, each in enumerate(listed or ()) if (text := dig(each, "readyExpr"))}


class Graph:
    def __init__(
        self,
        units: Sequence[Unit],
        default_namespace: str,
        *,
        with_releases: bool = True,
        with_charts: Sequence[Unit] | None = None,
        earlier: "Graph | None" = None,
    ) -> None:
        """The last two only save time: the units that have a HelmRelease, and the last commit's graph."""
        self._units, self._namespace = units, default_namespace
        with_charts = units if with_charts is None else with_charts
        self.releases = release_units(with_charts, default_namespace) if with_releases else []
        self.nodes = {unit.name: Node(unit) for unit in (*units, *self.releases)}
        self.children: dict[str | None, list[Node]] = {}
        for node in self.nodes.values():
            self.children.setdefault(node.parent, []).append(node)
        for node in self.nodes.values():
            node.depends_on, node.awaits = list(self._dependencies(node)), self._awaited(node)
            if node.depends_on:
                node.ready_exprs = _ready_exprs(node)
        self.edges = [(name, n.unit.parent, n.ready_dependencies, n.awaits) for name, n in self.nodes.items()]
        self.steps = {name: steps for name, node in self.nodes.items() if (steps := self._steps(node))}
        is_known = (
            earlier and not earlier.cycles and (earlier.edges, earlier.steps) == (self.edges, self.steps)
        )
        self.cycles: dict[str, KeyhaulError] = {} if is_known else self._find_cycles()

    @cached_property
    def unsent(self) -> set[ObjectId]:
        return {
            each.placed(self._namespace) for unit in self._units for each in unit.manifests if each.unsent
        }

    @cached_property
    def judges(self) -> dict[str, list[str]]:
        """For each unit, those that have a readyExpr for it."""
        found: dict[str, list[str]] = {}
        for name, node in self.nodes.items():
            for index in node.ready_exprs:
                found.setdefault(str(node.depends_on[index]), []).append(name)
        return found

    def chain(self, node: Node) -> list[str]:
        """From its path down to the node."""
        return [*self.chain(self.nodes[node.parent]), node.name] if node.parent else [node.name]

    def missing(self) -> Iterator[KeyhaulError]:
        """The dependencies that can never be met."""
        for node in self.nodes.values():
            for index in () if node.unit.errors else node.ready_exprs:
                try:
                    is_live = bool(node.needs) and str(node.depends_on[index]) not in self.nodes
                    node.ready_expr(index, is_live=is_live)
                except KeyhaulError as error:
                    yield node.blame(error)
        # Nothing is known to be missing if a unit did not render: it may declare anything.
        units = [node.unit for node in self.nodes.values() if not node.is_release]
        if not any(unit.errors or (unit.policy.paused and not unit.manifests) for unit in units):
            for node in self.nodes.values():
                for needed in () if node.needs else node.depends_on:  # a ResourceSet may need any object
                    if str(needed) not in self.nodes and needed not in self.unsent:
                        yield self.missing_error(node, needed, "the repository")

    def missing_error(self, node: Node, needed: ObjectId, where: str) -> KeyhaulError:
        shown = _shown(node, needed)
        chain = " -> ".join([*self.chain(node), shown])
        error = DependencyError(f"it depends on {shown}, which is not in {where}", details=[chain])
        error.needed = needed
        return node.blame(error)

    def _dependencies(self, node: Node) -> Iterator[ObjectId]:
        """An entry with no kind means the node's own kind, or else the other one."""
        if node.name.startswith(OF_THE_HUB):
            return
        yield from node.unit.policy.after
        yield from (each.id for each in node.needs)
        listed = dig(node.manifest.body, "spec", "dependsOn") if node.manifest else None
        if not isinstance(listed, list) or node.id is None or node.id.kind not in _TYPES:
            return
        for each in listed:
            kind, namespace = str(dig(each, "kind") or ""), str(dig(each, "namespace") or node.id.namespace)
            group = str(dig(each, "apiVersion") or "").rpartition("/")[0]
            types = [_TYPES.get(kind, (group, kind))] if kind else [_TYPES[node.id.kind], *_TYPES.values()]
            meant = [ObjectId(*type_, namespace, str(dig(each, "name"))) for type_ in types]
            yield next((one for one in meant if str(one) in self.nodes or one in self.unsent), meant[0])

    def _steps(self, node: Node) -> list[tuple[int, str]]:
        """The units that a ResourceSet with steps makes, each with its step."""
        policy = node.unit.policy
        children = (
            self.children.get(node.name, ()) if isinstance(policy, SetPolicy) and policy.step_seconds else ()
        )
        return [(each.manifest.wave, each.name) for each in children if each.manifest]

    def _awaited(self, node: Node) -> list[str]:
        if node.unit.runs_on:
            return []
        if node.unit.policy.wait:
            return [child.name for child in self.children.get(node.name, ())]
        return [
            name
            for name in map(str, node.unit.policy.health_checks)
            if name in self.nodes and name != node.name
        ]

    def _find_cycles(self) -> dict[str, KeyhaulError]:
        """A node has two moments: it starts, and it is ready."""
        before: dict[tuple[str, bool], list[tuple[str, bool]]] = {}
        for name, node in self.nodes.items():
            before[name, False] = [(str(each), True) for each in node.ready_dependencies]
            before[name, False] += [(node.parent, False)] if node.parent else []
            before[name, True] = [(name, False), *((each, True) for each in node.awaits)]
        for steps in self.steps.values():
            for step, name in steps:
                before[name, False] += [(other, True) for earlier, other in steps if earlier < step]
        errors: dict[str, KeyhaulError] = {}
        while True:
            try:
                TopologicalSorter(before).prepare()
                return errors
            except CycleError as error:
                names = list(dict.fromkeys(name for name, _ in reversed(error.args[1])))
                hint = "a unit starts after the one that declares it, and with wait: true waits for its own"
                is_plain = all(self.nodes[name].parent not in names for name in names)
                cycle = DependencyError(
                    f"dependsOn forms a cycle: {' -> '.join([*names, names[0]])}",
                    hint=None if is_plain else hint,
                )
                for name in names:
                    errors[name] = self.nodes[name].blame(cycle)
                    before[name, False] = before[name, True] = []
