"""All that one answer of the page rests on. It is taken on the event loop, and read in a thread."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import UNSET, structs

from keyhaul.agent.pulse import Doubt
from keyhaul.agent.standby import Standby
from keyhaul.agent.status import AgentStatus
from keyhaul.state.history import Entry
from keyhaul.state.report import ObjectHealth, ObjectResult


@dataclass(frozen=True)
class Hearsay:
    """Where a standby has it from."""

    leader: str
    read_at: str | None
    changed_at: str
    has_notes: bool = True
    """The warnings and the keys are known."""


@dataclass(frozen=True)
class Facts:
    status: AgentStatus
    """A copy. The agent replaces its lists, and only ever adds to the warnings."""
    objects: Sequence[ObjectResult] = ()
    health: Sequence[ObjectHealth] = ()
    history: Sequence[Entry] = ()
    doubts: tuple[Doubt, ...] = ()
    hearsay: Hearsay | None = None

    @classmethod
    def own(cls, status: AgentStatus, history: Sequence[Entry] = (), doubts: Iterable[Doubt] = ()) -> Self:
        return cls(structs.replace(status), status.objects, status.object_health, history, tuple(doubts))

    @classmethod
    def of_the_leader(cls, status: AgentStatus, standby: Standby) -> Self:
        """Nothing is left in it of a turn that this process once had."""
        stored, outcome, notes = standby.stored, standby.stored.outcome, standby.stored.notes
        errors = list(outcome.errors) if outcome else []
        told = structs.replace(
            status,
            state="failed" if errors else "pending" if stored.is_running or not outcome else "synced",
            revision=outcome and outcome.revision,
            units=list(outcome.units) if outcome else [],
            errors=errors,
            synced_revision=None,
            last_pass=None,
            other_clusters=UNSET,
            decrypted=list(notes.decrypted) if notes else [],
            warnings=list(notes.warnings) if notes else [],
        )
        hearsay = Hearsay(standby.leader, standby.read_at, stored.changed_at, notes is not None)
        lingering = outcome.lingering if outcome else ()
        return cls(told, lingering, stored.health, standby.history, tuple(standby.doubts()), hearsay)
