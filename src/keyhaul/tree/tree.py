"""The units of one render, joined, with exactly what each is to send to this cluster."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from keyhaul.build.emitted import EmittedUnit, emitted_units
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.units import stays_with_keyhaul
from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.suspensions import Suspended
from keyhaul.tree.targets import Target
from keyhaul.tree.unseen import Unseen


@dataclass(repr=False, eq=False)
class Tree:
    rendered: Rendered
    graph: Graph
    by_unit: Mapping[str, list[Target]]
    targets: Mapping[ObjectId, Target]
    """What the units claim before any chart has run."""
    releases: list[Release]
    """Delegated ones too."""
    unseen: Unseen
    suspended: Suspended
    settings: SyncSettings
    namespace: str
    """For objects that name none."""
    outside: Mapping[ObjectId, str] = field(default_factory=dict)
    """Why each is outside the allowed namespaces."""
    warnings: list[KeyhaulError] = field(default_factory=list)

    def is_withheld(self, target: Target) -> bool:
        """It is keyhaul's to act on: it is not sent, and a live copy is not pruned."""
        is_native = not self.settings.delegate_releases
        return bool(target.manifest.unsent) or (is_native and stays_with_keyhaul(target.id))

    def is_mirror(self, name: str) -> bool:
        """Whether this is the hub's tree, and the unit runs on a spoke."""
        unit = self.graph.nodes[name].unit
        return bool(unit.runs_on) and not (unit.errors or self.rendered.visit)

    def is_applied(self, target: Target) -> bool:
        return not (target.manifest.hook or target.policy.paused or self.is_withheld(target))

    @cached_property
    def sent(self) -> dict[ObjectId, Target]:
        """Those that keyhaul applies as objects, or would if their unit were not paused."""
        targets = self.targets.items()
        return {key: each for key, each in targets if not (self.is_withheld(each) or each.manifest.hook)}

    @cached_property
    def types(self) -> dict[str, set[tuple[str, str]]]:
        """Those of each unit's objects."""
        return {name: {each.id.type for each in targets} for name, targets in self.by_unit.items()}

    @cached_property
    def wanted(self) -> set[ObjectId]:
        """The inventory entries that it claims."""
        native = () if self.settings.delegate_releases else self.releases
        return self.targets.keys() | {each.stored_id for each in native}

    @cached_property
    def is_awaited(self) -> bool:
        return any(unit.awaited for unit in self.rendered.units)

    @cached_property
    def emitted(self) -> dict[str, EmittedUnit]:
        """By the name of the release."""
        return emitted_units(self.rendered.units)

    def revision_of(self, name: str) -> str | None:
        unit = self.graph.nodes[name].unit
        return unit.revision or (
            self.revision_of(unit.parent) if unit.parent else self.rendered.origin.revision
        )

    @cached_property
    def awaiting(self) -> dict[str, list[str]]:
        """For each unit, those that are not ready until it is."""
        found = defaultdict(list)
        for name, node in self.graph.nodes.items():
            for awaited in node.awaits:
                found[awaited].append(name)
        return found

    def downstream(self, name: str) -> list[str]:
        """Those that wait for it, directly or through others."""
        found, seen = [name], {name}
        for current in found:
            new = {*self._dependants.get(current, ()), *self.awaiting.get(current, ())} - seen
            seen |= new
            found += new
        return found[1:]

    @cached_property
    def _dependants(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, node in self.graph.nodes.items():
            for needed in node.depends_on:
                found[str(needed)].append(name)
        return found
