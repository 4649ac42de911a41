"""One stage of a unit's build: what is to be done, and what came of it."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.reads import is_same
from keyhaul.errors import BugError, KeyhaulError, as_reportable
from keyhaul.model import Manifest, ObjectId, Unit

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class BuildOutcome:
    """Several renders may share it, so each takes a copy of the unit."""

    unit: Unit
    needs: ObjectId | None = None
    """An object that another unit may yet declare. The next stage starts when that is settled."""
    provisional: list[Manifest] = field(default_factory=list)
    """With `needs`, what it has built so far."""
    problems: tuple[str, ...] = ()
    """Its errors, even if they are only warnings because the unit is suspended."""
    awaited: str | None = None
    """The stage has not ended."""
    reads_tenant: bool = False
    """It is a tenant's, and has read something other than the synced repository."""
    summary: Any = None
    """What the tree has worked out from its manifests."""

    @classmethod
    def of_crash(cls, unit: Unit, crash: BaseException) -> "BuildOutcome":
        error = as_reportable(crash) if isinstance(crash, Exception) else BugError("the build was stopped")
        unit.fail(unit.blame(copy.copy(error)))
        return cls(unit, problems=(str(error),))

    @property
    def has_failed(self) -> bool:
        return bool(self.problems)

    def fill(self, shell: Unit) -> None:
        unit = self.unit
        shell.manifests, shell.skipped = unit.manifests.copy(), unit.skipped.copy()
        shell.errors = list(map(copy.copy, unit.errors))
        shell.policy, shell.is_followed, shell.source = unit.policy, unit.is_followed, unit.source

    def share_with(self, earlier: "BuildOutcome") -> None:
        """An object that has not changed stays the very same, so that it is not looked at again."""
        known = {each.id: each for each in earlier.unit.manifests}
        self.unit.manifests = [
            old if is_same(old := known.get(new.id, new), new) else new for new in self.unit.manifests
        ]


def problems_of(errors: list[KeyhaulError]) -> tuple[str, ...]:
    return tuple(map(str, errors))


class Task(Protocol):
    """The next stage of one unit's build."""

    name: Hashable
    stage: int
    lookup: Lookup

    @property
    def key(self) -> tuple[Any, ...]:
        """All that it is given, apart from what it reads."""

    def build(self, context: Context, lookup: Lookup) -> BuildOutcome: ...

    def so_far(self) -> Unit:
        """With no manifests: what a build that has not ended knows of its unit."""


def remembered(
    name: Hashable,
    key: tuple[Any, ...],
    context: Context,
    lookup: Lookup,
    work: Callable[[Context, Lookup], T],
) -> T:
    """`work` must use the context and the lookup that it is given, and its result must not hold them."""
    context = context.taking_for(name)
    if context.builds and not context.reads:
        return context.builds.remember(name, key, context, lookup, work)
    return work(context, lookup)
