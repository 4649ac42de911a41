"""All the units of one render."""

from dataclasses import dataclass, field

from keyhaul.build.builds import Builds
from keyhaul.build.context import Context
from keyhaul.build.tasks import BuildOutcome
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, Skipped, Unit
from keyhaul.redact import Redactor
from keyhaul.secrets.file import File
from keyhaul.source.snapshot import Origin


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
        return [skipped for unit in self.units for skipped in unit.skipped]

    @property
    def errors(self) -> list[KeyhaulError]:
        return [
            *(error for unit in self.units for error in unit.errors),
            *self.tree_errors,
        ]
