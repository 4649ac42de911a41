"""What a sync did. These are the shapes of `-o json`, so fields may be added but never changed."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from msgspec import UNSET, Struct, UnsetType, field

from keyhaul.problems import Problem, storable

if TYPE_CHECKING:
    from keyhaul.kube.config import ClusterConfig


class Action(StrEnum):
    CREATED = "created"
    CONFIGURED = "configured"
    RECREATED = "recreated"
    UNCHANGED = "unchanged"
    IGNORED = "ignored"
    FAILED = "failed"
    PRUNED = "pruned"
    STALE = "stale"
    HELD = "held"
    RELEASED = "released"
    OUT_OF_SYNC = "out-of-sync"


WRITES = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.PRUNED)


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class ObjectResult(Struct, rename="camel", kw_only=True, frozen=True):
    action: Action
    api_version: str
    kind: str
    namespace: str | None
    name: str
    unit: str
    file: str
    reason: str | None = None
    cluster: str | UnsetType = UNSET
    """Unless it is the synced one."""

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))

    @property
    def placed(self) -> str:
        """For people. Many clusters may have an object of one label."""
        return f"{self.label} on {self.cluster}" if self.cluster else self.label


class UnitState(StrEnum):
    SYNCED = "synced"
    FAILED = "failed"
    BLOCKED = "blocked"
    PAUSED = "paused"
    RUNNING = "running"
    OUT_OF_SYNC = "out-of-sync"


WORST_FIRST = (
    UnitState.FAILED,
    UnitState.BLOCKED,
    UnitState.RUNNING,
    UnitState.OUT_OF_SYNC,
    UnitState.PAUSED,
    UnitState.SYNCED,
)


class Health(StrEnum):
    """The worst first."""

    UNHEALTHY = "unhealthy"
    MISSING = "missing"
    UNKNOWN = "unknown"
    PROGRESSING = "progressing"
    HEALTHY = "healthy"


class ObjectHealth(Struct, rename="camel", kw_only=True, frozen=True):
    """The unit of a release's object is the release, and its file is the HelmRelease's."""

    api_version: str
    kind: str
    namespace: str | None
    name: str
    unit: str
    file: str
    health: Health
    reason: str | None = None
    cluster: str | UnsetType = UNSET
    """Unless it is the synced one."""

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))

    @property
    def placed(self) -> str:
        return f"{self.label} on {self.cluster}" if self.cluster else self.label


class ReleaseObjects(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    """What one revision of a release has. The inventory keeps it, so Helm's record is read only once."""

    unit: str
    record: str
    """The UID of that record."""
    status: str = "deployed"
    objects: tuple[tuple[str, str, str, str], ...]
    """The apiVersion, kind, namespace and name of each."""
    expiring: tuple[int, ...] = ()
    """The places among those of the Jobs that delete themselves."""


class UnitResult(Struct, rename="camel", kw_only=True, frozen=True):
    """A path, a Kustomization, an Application or a HelmRelease."""

    name: str
    parent: str | None
    state: UnitState
    reason: str | None = None
    depends_on: tuple[str, ...] = ()
    revision: str | None = None
    """The last revision of its source at which it was synced."""
    waiting_for: str | None = None
    since: str | None = None
    """When that wait began."""
    cluster: str | UnsetType = UNSET
    """The one that it is for, unless that is the synced one."""
    pinned_to: str | UnsetType = UNSET
    """The revision at which `rollback` holds it."""
    health: Health | UnsetType = UNSET
    """The worst of its objects'. It is healthy only by a look at what its last run has left.

    So a unit that is both synced and healthy is healthy at its `revision`. A dry run sets none.
    """
    health_reason: str | UnsetType = UNSET

    @property
    def declared_as(self) -> tuple[str, str, str] | None:
        """The kind, namespace and name of its object. None for a path."""
        parts = self.name.partition("@")[0].split("/")
        return (parts[0], parts[1], parts[2]) if self.parent and len(parts) == 3 else None


def on_cluster(unit: str, cluster: str) -> str:
    """The hub's name for a unit that is declared on another cluster. No object's name has an @."""
    return f"{unit}@{cluster}"


class KeyResult(Struct, frozen=True):
    provider: str
    key: str
    credential: str


class DecryptedFile(Struct, frozen=True):
    file: str
    scheme: str
    keys: tuple[KeyResult, ...]


class SkippedFile(Struct, frozen=True):
    file: str
    reason: str


class ClusterName(Struct, frozen=True):
    server: str
    context: str | None
    """None inside a pod."""

    @classmethod
    def of(cls, config: "ClusterConfig") -> Self:
        """Without the parts of a URL that can hold a credential."""
        parts = urlsplit(config.server)
        server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        return cls(storable(server), config.context and storable(config.context))

    def __str__(self) -> str:
        return f"{self.server} (context {self.context})" if self.context else self.server


class SpokeResult(Struct, rename="camel", kw_only=True, frozen=True):
    name: str
    sync: str
    """Its name on that cluster."""
    is_connected: bool = field(name="connected")


class Report(Struct, rename="camel", kw_only=True):
    ok: bool = False
    name: str
    source: str | None = None
    revision: str | None = None
    cluster: ClusterName | None = None
    other_clusters: list[SpokeResult] | UnsetType = UNSET
    dry_run: bool = False
    units: list[UnitResult] = []
    objects: list[ObjectResult] = []
    object_health: list[ObjectHealth] | UnsetType = UNSET
    """Of every object, those of releases included. A dry run has none."""
    decrypted: list[DecryptedFile] = []
    skipped: list[SkippedFile] = []
    warnings: list[Problem] = []
    errors: list[Problem] = []
    stages: dict[str, float] = {}
    """Seconds."""

    @property
    def running(self) -> list[UnitResult]:
        return [each for each in self.units if each.state is UnitState.RUNNING]
