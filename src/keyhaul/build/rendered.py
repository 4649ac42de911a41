"""All the units of one render."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from keyhaul.build.builds import Builds
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.tasks import BuildOutcome
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import ClusterRef, Manifest, Skipped, Unit
from keyhaul.redact import Redactor
from keyhaul.secrets.file import File
from keyhaul.source.snapshot import Origin


@dataclass(frozen=True, repr=False)
class Visit:
    """What a spoke's render has from the hub. A visitor is a unit that the hub declares for the spoke."""

    cluster: ClusterRef
    context: Context
    """For what the visitors read."""
    lookups: Mapping[str, Lookup]
    """Each visitor's view of the hub's objects."""


@dataclass(frozen=True, repr=False)
class Rendered:
    """`context` can read more, such as charts, for as long as its keyring is open."""

    context: Context
    units: list[Unit]
    tree_errors: list[KeyhaulError] = field(default_factory=list)
    """Of how the units depend on each other."""
    builds: Builds | None = None
    broken: dict[str, BuildOutcome] = field(default_factory=dict)
    """The failures of the units that have their last build in their place, until the walk has ended."""
    visit: Visit | None = None
    """None on the hub."""

    @property
    def own_units(self) -> list[Unit]:
        """Without those of the hub that only keep their place in a spoke's tree."""
        return [unit for unit in self.units if not unit.runs_on] if self.visit else self.units

    def is_the_hubs(self, unit: Unit) -> bool:
        """Whether this is a spoke's render, and the hub declares the unit."""
        return self.visit is not None and bool(unit.runs_on or unit.name in self.visit.lookups)

    def is_visitor(self, name: str) -> bool:
        return self.visit is not None and name in self.visit.lookups

    def surroundings(self, name: str, lookup: Lookup) -> tuple[Context, Lookup]:
        """Where a unit finds its sources and values: on the hub if it is a visitor, and else in `lookup`."""
        if self.visit and name in self.visit.lookups:
            return self.visit.context, self.visit.lookups[name]
        return self.context, lookup

    @property
    def origin(self) -> Origin:
        return self.context.files.snapshot.origin

    @property
    def redactor(self) -> Redactor:
        return self.context.files.redactor

    @property
    def decrypted(self) -> list[File]:
        return self.context.decrypted()

    @property
    def stood_in(self) -> list[File]:
        """Those of `decrypted` that no key opened."""
        return [file for file in self.decrypted if file.unopened]

    @property
    def may_hold_stand_ins(self) -> bool:
        return self.context.synced.opener.stands_in

    @property
    def warnings(self) -> list[KeyhaulError]:
        surprises = [
            InputError(f"not applied: {each.reason}", file=each.file)
            for each in self.skipped
            if each.surprising
        ]
        own = {
            str(each): each for each in (*self.context.warnings, *surprises)
        }  # a base can be built many times
        return [*self.context.files.opener.keyring.warnings, *own.values()]

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for unit in self.units for manifest in unit.manifests]

    @property
    def skipped(self) -> list[Skipped]:
        return [skipped for unit in self.own_units for skipped in unit.skipped]

    @property
    def errors(self) -> list[KeyhaulError]:
        return [
            *(error for unit in self.own_units for error in unit.errors),
            *self.tree_errors,
        ]
