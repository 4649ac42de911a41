"""What a sync owns. docs/inventory.md describes this stored format, which every later release must open."""

import secrets

from msgspec import Struct, field

from keyhaul.helm.release import Uninstall, stored_as
from keyhaul.model import ObjectId
from keyhaul.sync.report import Problem, UnitResult


class ReleaseRecord(Struct, rename="camel", kw_only=True, frozen=True):
    """What it takes to uninstall a release once its HelmRelease has left the repository."""

    name: str
    storage_namespace: str
    target_namespace: str
    service_account: str
    prune: str
    uninstall: Uninstall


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
    release: ReleaseRecord | None = None
    """If set, the entry is a Helm release, and the fields above name its HelmRelease."""

    @property
    def id(self) -> ObjectId:
        return (
            stored_as(self.release.storage_namespace, self.release.name) if self.release else self.declared_id
        )

    @property
    def declared_id(self) -> ObjectId:
        return ObjectId(self.api_version.rpartition("/")[0], self.kind, self.namespace, self.name)


class UnitRecord(Struct, rename="camel", kw_only=True, frozen=True):
    """What it takes to prune a unit's objects once the unit has left the repository."""

    name: str
    parent: str
    file: str
    prunes_when_removed: bool
    service_account: str
    """As NAMESPACE/NAME."""
    synced: str | None
    """None until all of it has been applied; then the digest of its waves and hooks, if it has any."""


class Outcome(Struct, rename="camel", kw_only=True, frozen=True):
    source: str
    revision: str | None
    errors: tuple[Problem, ...]
    units: tuple[UnitResult, ...] = ()


class Inventory(Struct, rename="camel", kw_only=True, frozen=True):
    repository: str
    paths: tuple[str, ...]
    default_namespace: str = ""
    digest_key: bytes = field(default_factory=secrets.token_bytes)
    entries: tuple[Entry, ...] = ()
    units: tuple[UnitRecord, ...] = ()
    outcome: Outcome | None = None
    """None while a sync that adds objects is under way, and after one that was killed."""
    changed_at: str = ""
