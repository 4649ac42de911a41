"""What a sync has changed, and why. It is the shape of `history -o json`, so fields may only be added."""

from typing import Literal

from msgspec import Struct

from keyhaul.problems import Problem
from keyhaul.state.report import ObjectResult, UnitState

CauseKind = Literal["commit", "drift", "input", "chart", "key", "request", "retry", "sync"]
"""`retry` is another try with the same input. `sync` is what has no other cause, such as a first sync."""
Outcome = Literal["synced", "failed", "interrupted", "waiting"]


class Commit(Struct, rename="camel", kw_only=True, frozen=True):
    revision: str
    author: str
    subject: str
    time: str | None = None


class Cause(Struct, rename="camel", kw_only=True, frozen=True):
    kind: CauseKind
    message: str
    """One line for people, which needs none of the other fields."""
    source: str | None = None
    """For a commit, unless it is of the synced source."""
    commits: tuple[Commit, ...] = ()
    """Newest first: all that were taken at once."""
    more_commits: int = 0
    object: str | None = None
    """What had drifted, or the live input."""
    manager: str | None = None
    fields: tuple[str, ...] = ()
    request: Literal["trigger", "suspend", "resume", "rollback"] | None = None


class Change(ObjectResult, rename="camel", kw_only=True, frozen=True):
    fields: tuple[str, ...] = ()
    """The paths that changed, and never their values."""
    more_fields: int = 0


class UnitChange(Struct, rename="camel", kw_only=True, frozen=True):
    name: str
    state: UnitState | None
    """None once it has left."""
    revision: str | None = None
    """Of its own source: the one that it was synced to, or tried."""


class Entry(Struct, rename="camel", kw_only=True, frozen=True):
    id: str
    """Never changes, and is safe in an address."""
    time: str
    last_time: str
    count: int = 1
    """Repeats are folded: it happened so often from `time` to `last_time`."""
    revision: str | None = None
    author: str | None = None
    subject: str | None = None
    """Of the commit at `revision`, which is to blame only if `causes` say so."""
    causes: tuple[Cause, ...] = ()
    outcome: Outcome = "synced"
    units: tuple[UnitChange, ...] = ()
    objects: tuple[Change, ...] = ()
    more_objects: int = 0
    errors: tuple[Problem, ...] = ()
    more_errors: int = 0
    former_ids: tuple[str, ...] = ()
    """Of the latest entries that were folded into it after they had been shown."""
