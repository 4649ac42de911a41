"""A HelmRelease of either dialect, with its quirks turned into data."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from keyhaul.dialects.helm.chart_source import ChartSource
from keyhaul.dialects.helm.ignore_rules import IgnoreRule
from keyhaul.errors import KeyhaulError
from keyhaul.model import HealthRule, Manifest, Object, ObjectId, is_left_alone

V2_GROUP, V1_GROUP = "helm.toolkit.fluxcd.io", "helm.fluxcd.io"
CHART_FOLDERS = ("GitRepository", "Bucket", "ExternalArtifact")
"""The sources in which a chart is a folder."""
CHART_SOURCES = ("HelmRepository", "HelmChart", "OCIRepository", "GitRepository")

CrdPolicy = Literal["Skip", "Create", "CreateReplace"]


def is_release(object_id: ObjectId) -> bool:
    return object_id.kind == "HelmRelease" and object_id.group in (V2_GROUP, V1_GROUP)


def stored_as(storage_namespace: str, name: str) -> ObjectId:
    """What makes two releases the same to Helm, whatever the HelmRelease is called."""
    return ObjectId("helm.sh", "Release", storage_namespace, name)


class Marks(NamedTuple):
    """What helm writes on an object to say which release has it."""

    name: str
    namespace: str
    """The release's target."""


class ValuesSource(NamedTuple):
    kind: Literal["ConfigMap", "Secret", "URL", "ChartFile"]
    name: str
    namespace: str = ""
    key: str = "values.yaml"
    optional: bool = False
    target_path: str = ""
    literal: bool = False
    is_secret: bool = False
    """Known only once it has been read."""


@dataclass(frozen=True)
class Operation:
    seconds: float = 300
    wait: bool = True
    wait_for_jobs: bool = True
    flags: tuple[str, ...] = ()
    """Those that Helm 3 and 4 spell alike."""
    force: bool = False
    crds: CrdPolicy = "Create"
    server_side: bool | None = None
    retries: int = 0
    remediate_last_failure: bool = False
    remediates_tests: bool = True
    retries_tests: bool = False
    """Whether each later sync runs a failed test again."""
    legacy_wait: bool = False


@dataclass(frozen=True)
class Tests:
    seconds: float
    ignores_failures: bool
    only: frozenset[str]
    excluded: frozenset[str]

    def selects(self, name: str) -> bool:
        return name not in self.excluded and (not self.only or name in self.only)

    def may_fail(self, operation: Operation) -> bool:
        """Whether the release is ready all the same. A remediation's own setting cannot make it so."""
        return self.ignores_failures and not operation.remediates_tests


class Uninstall(Struct, rename="camel", kw_only=True, frozen=True):
    """The inventory stores this, so it says what is meant and not how helm spells it."""

    seconds: float
    waits: bool
    runs_hooks: bool = True
    keeps_history: bool = False
    cascade: Literal["background", "foreground", "orphan"] = "background"


@dataclass(frozen=True, repr=False)
class Release:
    manifest: Manifest
    id: ObjectId
    """Of the HelmRelease, with its namespace filled in."""
    name: str
    target_namespace: str
    storage_namespace: str
    chart: ChartSource
    values: Object
    values_from: tuple[ValuesSource, ...]
    install: Operation
    upgrade: Operation
    rollback: Operation
    uninstall: Uninstall
    max_history: int
    remediation: Literal["rollback", "uninstall"] = "rollback"
    create_namespace: bool = False
    suspend: bool = False
    service_account: str = ""
    post_renderers: tuple[Object, ...] = ()
    """Each is the body of a kustomization."""
    drift: Literal["enabled", "warn", "disabled"] = "disabled"
    drift_ignore: tuple[IgnoreRule, ...] = ()
    tests: Tests | None = None
    """None unless they are enabled."""
    health_rules: tuple[HealthRule, ...] = ()
    wants_reinstall: bool = False
    """When its chart gets another name."""
    not_honoured: list[str] = field(default_factory=list)

    @property
    def stored_id(self) -> ObjectId:
        return stored_as(self.storage_namespace, self.name)

    @property
    def marks(self) -> Marks:
        return Marks(self.name, self.target_namespace)

    @property
    def is_paused(self) -> bool:
        return self.suspend or is_left_alone(self.manifest.body)

    def blame(self, error: KeyhaulError) -> KeyhaulError:
        return error.at(self.manifest.file, self.manifest.line, str(self.id))


def flags(**switches: object) -> tuple[str, ...]:
    return tuple("--" + name.replace("_", "-") for name, is_on in switches.items() if is_on)
