"""What a sync owns. docs/inventory.md describes this stored format, which every later release must open."""

import secrets

from msgspec import Struct, field

from keyhaul.build.lockdown import Lockdown, Rules
from keyhaul.dialects.helm.release import Marks, Uninstall, stored_as
from keyhaul.model import ObjectId
from keyhaul.problems import Problem
from keyhaul.source.history import SyncedCommit
from keyhaul.state.notes import Notes
from keyhaul.state.pins import Revisions
from keyhaul.state.report import ObjectHealth, ObjectResult, ReleaseObjects, UnitResult


class ReleaseRecord(Struct, rename="camel", kw_only=True, frozen=True):
    """What it takes to uninstall a release once its HelmRelease has left the repository."""

    name: str
    storage_namespace: str
    target_namespace: str
    service_account: str
    prune: str
    uninstall: Uninstall

    @property
    def marks(self) -> Marks:
        return Marks(self.name, self.target_namespace)


class Dropped(Struct, rename="camel", kw_only=True, frozen=True):
    """The release whose chart had an object, and has it no longer."""

    release: str
    target_namespace: str
    was_deployed: bool
    """Otherwise only an upgrade that failed had it."""

    @property
    def marks(self) -> Marks:
        return Marks(self.release, self.target_namespace)


class Tried(Struct, rename="camel", kw_only=True, frozen=True):
    """A release's newest attempt, until one succeeds."""

    revision: int
    inputs: str
    """As on the labels of that revision, and of its retries."""
    secret_paths: tuple[tuple[str, ...], ...]


class Entry(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    api_version: str
    kind: str
    namespace: str = ""
    name: str
    unit: str
    file: str
    uid: str = ""
    """Empty from the moment of intent until the apply is known to have happened."""
    resource_version: str = ""
    digest: str = ""
    defines: str = ""
    """For a CRD, the kind of its objects."""
    lost_from: int = 0
    """The inventory's size when the object left the render; later additions must not dilute a mass loss."""
    secret_paths: tuple[tuple[str, ...], ...] | None = None
    """Where it has held secrets; for a release, where its values do. None if nobody knows."""
    tried: Tried | None = None
    release: ReleaseRecord | None = None
    """If set, the entry is a Helm release, and the fields above name its HelmRelease."""
    dropped: Dropped | None = None
    prunes_last: bool = False
    """It has Argo CD's PruneLast, so it goes only once the rest of its unit is healthy."""

    @property
    def id(self) -> ObjectId:
        return (
            stored_as(self.release.storage_namespace, self.release.name) if self.release else self.declared_id
        )

    @property
    def own_unit(self) -> str:
        """A release is a unit of its own, below the one that declares it."""
        return str(self.declared_id) if self.release else self.unit

    @property
    def namespaces(self) -> tuple[str, ...]:
        if self.release:
            return self.release.storage_namespace, self.release.target_namespace
        return (self.namespace,)

    @property
    def declared_id(self) -> ObjectId:
        return ObjectId(self.api_version.rpartition("/")[0], self.kind, self.namespace, self.name)


class UnitRecord(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    """What it takes to prune a unit's objects once the unit has left the repository."""

    name: str
    parent: str
    file: str
    prunes_when_removed: bool
    service_account: str
    """As NAMESPACE/NAME."""
    synced: str | None
    """None until all of it has been applied; then the digest of its waves and hooks, if it has any."""
    depends_on: tuple[str, ...] = ()
    project: str = ""
    """The AppProject that limits what is pruned."""
    accepted: str = ""
    """A digest of its declaration, as of when its parent last let it start."""
    unsent: str = ""
    """A digest of the Argo CD objects that it declared at its last sync."""
    projects: tuple[tuple[str, str], ...] = ()
    """The name and digest of each AppProject among those."""
    declaration: bytes = b""
    """That declaration, sealed, if its parent may not change it."""
    confirms_removal: bool = False
    """Although `prunes_when_removed` is off, each object goes once that is confirmed."""
    propagation: str = ""
    delete_hooks: bytes = b""
    """Sealed. They are kept until they have run."""


class GeneratedRecord(Struct, rename="camel", kw_only=True, frozen=True):
    """The random values that the charts of a unit drew."""

    unit: str
    values: bytes = b""


class ExportRecord(Struct, rename="camel", kw_only=True, frozen=True):
    """What a ResourceSetInputProvider last exported."""

    namespace: str
    name: str
    inputs: bytes
    """Sealed."""


class SpokeRecord(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    """How to find the credentials of another cluster again, once no unit names it."""

    name: str
    holder: ObjectId | None = None
    key: str = ""
    server: str = ""
    is_argo: bool = False


class Outcome(Struct, rename="camel", kw_only=True, frozen=True):
    source: str
    revision: str | None
    errors: tuple[Problem, ...]
    units: tuple[UnitResult, ...] = ()
    unwell: tuple[ObjectHealth, ...] | None = None
    """The applied objects that are not healthy. None if nobody has looked."""
    has_old_health: bool = False
    """The last pass did not get as far as looking."""
    lingering: tuple[ObjectResult, ...] = ()
    """The objects that have left the repository and are still there, each with the reason."""


class Inventory(Struct, rename="camel", kw_only=True, frozen=True):
    repository: str
    paths: tuple[str, ...]
    branch: str = ""
    """The full name of the branch that --ref last chose. A folder or a pinned commit stands for it."""
    commit: SyncedCommit | None = None
    default_namespace: str = ""
    digest_key: bytes = field(default_factory=secrets.token_bytes)
    entries: tuple[Entry, ...] = ()
    units: tuple[UnitRecord, ...] = ()
    generated: tuple[GeneratedRecord, ...] = ()
    exports: tuple[ExportRecord, ...] = ()
    release_objects: tuple[ReleaseObjects, ...] = ()
    revisions: tuple[Revisions, ...] = ()
    spokes: tuple[SpokeRecord, ...] = ()
    spoke: str = ""
    """If a hub keeps this inventory, the name by which that knows the cluster."""
    lockdown: Lockdown | None = None
    """That of the repository's Flux, or the cluster's, as it was last read."""
    lockdown_options: Rules | None = None
    outcome: Outcome | None = None
    """None while a unit is running, and after a sync that was killed."""
    progress: Outcome | None = None
    """How far the units have come, for as long as there is no outcome."""
    changed_at: str = ""
    notes: Notes | None = None
    has_public_paths: bool = False
    """An agent has found no folder whose name is a secret, so a standby's page may name files."""

    @property
    def latest(self) -> Outcome | None:
        return self.outcome or self.progress
