"""What a chart declares. It is a unit with the name of its release, which replaces it in a graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from keyhaul.build.duplicates import DuplicateError
from keyhaul.build.lockdown import GovernedUnit, Standing
from keyhaul.model import Manifest, Unit


@dataclass
class EmittedUnit(GovernedUnit):
    holders: list[Manifest] = field(default_factory=list)
    """The chart's Secrets and ConfigMaps. They can be looked up, and are not this unit's to claim."""
    clashes: list[DuplicateError] = field(default_factory=list)
    """Another unit declares these otherwise, and comes first."""
    standing: Standing = field(default_factory=Standing)


def emitted_units(units: Iterable[Unit]) -> dict[str, EmittedUnit]:
    return {unit.name: unit for unit in units if isinstance(unit, EmittedUnit)}
