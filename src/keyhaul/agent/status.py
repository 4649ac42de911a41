"""`AgentStatus` is the shape of /api/status, so fields may be added but never changed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from keyhaul import __version__
from keyhaul.agent.settings import AgentSettings
from keyhaul.problems import Problem, storable
from keyhaul.source.open import is_artifact
from keyhaul.source.remote import public_address
from keyhaul.source.url import GitUrl, looks_like_url
from keyhaul.state.report import (
    WRITES,
    DecryptedFile,
    ObjectHealth,
    ObjectResult,
    Report,
    SpokeResult,
    UnitResult,
)

Trigger = Literal["start", "commit", "interval", "retry", "request", "drift", "input"]

_REMEMBERED_PASSES = 20
_REMEMBERED_CHANGES = 100


class PassSummary(Struct, rename="camel", kw_only=True, frozen=True):
    started_at: str
    trigger: Trigger
    revision: str | None
    ok: bool
    seconds: float
    stages: dict[str, float]
    """Seconds, in order: fetch, render, plan, apply, prune. One that was not reached is left out."""
    counts: dict[str, int]
    """Objects, by action."""
    changes: list[ObjectResult]
    """The first of those that were written."""

    @classmethod
    def of(cls, report: Report, trigger: Trigger, started_at: str, seconds: float) -> "PassSummary":
        return cls(
            started_at=started_at,
            trigger=trigger,
            revision=report.revision,
            ok=report.ok,
            seconds=round(seconds, 3),
            stages=report.stages,
            counts=Counter(each.action.value for each in report.objects),
            changes=[each for each in report.objects if each.action in WRITES][:_REMEMBERED_CHANGES],
        )


@dataclass(frozen=True)
class PassResult:
    summary: PassSummary
    report: Report
    previous: Report | None
    """The pass before, if this process made one."""
    is_under_way: bool = False
    """Units that it did not wake are still running, so it is no success of the whole."""

    @property
    def is_success(self) -> bool:
        return self.report.ok and not self.is_under_way


class AgentStatus(Struct, rename="camel", kw_only=True, dict=True):
    name: str
    version: str
    source: str
    ref: str | None
    paths: tuple[str, ...]
    dry_run: bool = False
    role: Literal["starting", "standby", "leader"] = "starting"
    """`starting` until it has seen the Lease, and again while it cannot."""
    state: Literal["pending", "synced", "failed"] = "pending"
    """`pending` before the first pass has ended, and while a unit is running and none has failed."""
    is_syncing: bool = field(default=False, name="syncing")
    revision: str | None = None
    """Of the last pass."""
    synced_revision: str | None = None
    """Of the last pass that succeeded."""
    next_pass_at: str | None = None
    last_pass: PassSummary | None = None
    history: list[PassSummary] = []
    """Newest first: the passes that wrote something, or had a new revision or result."""
    units: list[UnitResult] = []
    other_clusters: list[SpokeResult] | UnsetType = UNSET
    decrypted: list[DecryptedFile] = []
    warnings: list[Problem] = []
    errors: list[Problem] = []

    def __post_init__(self) -> None:
        # For the page. They are no fields, since the JSON would grow with the objects.
        self.objects: Sequence[ObjectResult] = ()
        self.object_health: Sequence[ObjectHealth] = ()

    @classmethod
    def at_start(cls, settings: AgentSettings) -> "AgentStatus":
        source = settings.source
        if looks_like_url(source):  # with no password
            source = public_address(source) if is_artifact(source) else str(GitUrl(source))
        return cls(
            name=settings.sync.name.name,
            version=__version__,
            source=storable(source),
            ref=settings.ref and storable(settings.ref),
            paths=tuple(map(storable, settings.paths)),
            dry_run=settings.sync.dry_run,
        )

    def record(self, result: PassResult) -> None:
        summary, report, last = result.summary, result.report, self.last_pass
        if summary.changes or not last or (last.revision, last.ok) != (summary.revision, summary.ok):
            self.history = [summary, *self.history][:_REMEMBERED_PASSES]
        self.last_pass, self.warnings = summary, report.warnings
        self.synced_revision = report.revision if result.is_success else self.synced_revision
        if report.units:
            self.decrypted, self.objects = report.decrypted, report.objects
        self.follow(report, is_under_way=result.is_under_way)

    def follow(self, report: Report, *, is_under_way: bool) -> None:
        self.state = "failed" if report.errors else "pending" if is_under_way else "synced"
        self.revision, self.errors = report.revision or self.revision, report.errors
        self.other_clusters = report.other_clusters if report.units else self.other_clusters
        self.units = report.units or self.units  # a failed fetch says nothing new of them
        self.objects = report.objects or self.objects
        if report.object_health is not UNSET:
            self.object_health = report.object_health
