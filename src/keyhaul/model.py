"""Objects and units: the values that pass from rendering to syncing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from keyhaul.errors import KeyhaulError, KeyPath

Object = dict[str, Any]

_IDENTITY_PATHS = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_FLUX_PREFIX = "kustomize.toolkit.fluxcd.io/"
ANNOTATION_VALUES = {
    "keyhaul.dev/prune": ("enabled", "disabled"),
    "keyhaul.dev/force": ("enabled", "disabled"),
    "keyhaul.dev/decrypt": ("enabled", "disabled"),
    "keyhaul.dev/roll": ("enabled", "disabled"),
}


class ObjectId(NamedTuple):
    group: str
    kind: str
    namespace: str
    """Empty for a cluster-scoped object, and for one that leaves it to the default."""
    name: str

    def __str__(self) -> str:
        return "/".join(part for part in (self.kind, self.namespace, self.name) if part)

    @property
    def type(self) -> tuple[str, str]:
        return self.group, self.kind


SECRET = ("", "Secret")
NAMESPACE = ("", "Namespace")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")


def dig(value: Any, *path: str) -> Any:
    """The value at a path, or None. Objects from a repository can have any shape."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def policy(body: Object, name: str) -> str:
    """The value of keyhaul's annotation of this name, or else of Flux's annotation or label."""
    annotations, flux_name = dig(body, "metadata", "annotations"), _FLUX_PREFIX + name
    value = annotations and (dig(annotations, "keyhaul.dev/" + name) or dig(annotations, flux_name))
    if not value and name != "decrypt":
        value = dig(body, "metadata", "labels", flux_name)
    return str(value or "").lower()


def flux_v1_ignore(body: Object) -> str:
    """`true` leaves an object alone altogether; `sync_only` only keeps it from being pruned."""
    names = ("fluxcd.io/ignore", "flux.weave.works/ignore")
    return str(next(filter(None, (dig(body, "metadata", "annotations", name) for name in names)), "")).lower()


def is_left_alone(body: Object) -> bool:
    """Whether it asks not to be applied or pruned, in the words of either Flux."""
    is_ignored = policy(body, "reconcile") == "disabled" or policy(body, "ssa") == "ignore"
    return is_ignored or flux_v1_ignore(body) == "true"


def is_identity(document: Any, path: KeyPath) -> bool:
    """Whether a path names an object. Those values are shown even when they were encrypted."""
    if not isinstance(document, dict) or "kind" not in document:
        return False
    if path[:1] == ("items",) and str(document["kind"]).endswith("List"):
        path = path[2:]
    return path in _IDENTITY_PATHS


class Hook(NamedTuple):
    """Makes an object a task that runs around a unit's changes, and no part of its state."""

    phases: tuple[Literal["PreSync", "Sync", "PostSync", "SyncFail"], ...]
    delete_when: tuple[Literal["BeforeHookCreation", "HookSucceeded", "HookFailed"], ...]


@dataclass(frozen=True, repr=False)
class Manifest:
    """One object, with the file it came from and which of its values are secret."""

    body: Object
    file: str
    line: int | None
    is_secret: Callable[[KeyPath, Any], bool]
    unsent: str | None = None
    """Why it is rendered but not sent to the cluster. A live copy is left as it is."""
    built_by: str | None = None
    """The kustomization that it passed through, so more files than its own may have a part in it."""
    wave: int = 0
    hook: Hook | None = None
    secret_keys: frozenset[KeyPath] = frozenset()
    """The paths whose last key is itself secret."""

    @cached_property
    def id(self) -> ObjectId:
        metadata = self.body["metadata"]
        group = self.body["apiVersion"].rpartition("/")[0]
        return ObjectId(
            group,
            self.body["kind"],
            metadata.get("namespace") or "",
            metadata.get("name") or metadata["generateName"],
        )

    def placed(self, default_namespace: str) -> ObjectId:
        """For a kind that is known to have a namespace."""
        return self.id._replace(namespace=self.id.namespace or default_namespace)

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Skipped:
    """A file, folder or document that yields no object, and why."""

    file: str
    reason: str
    surprising: bool = False
    """The user probably meant it to be applied, so it is worth a warning."""
    doubtful: bool = False
    """It may be a damaged manifest, so it is no proof that an object was removed."""


class HealthRule(NamedTuple):
    """CEL expressions that judge every object of one kind."""

    group: str
    kind: str
    current: str
    in_progress: str = ""
    failed: str = ""


class IgnoredFields(NamedTuple):
    """Fields that keep their live value once the object exists. An empty namespace or name matches all."""

    group: str = "*"
    """A glob, like `kind`. Empty for the core group."""
    kind: str = "*"
    namespace: str = ""
    name: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_paths: tuple[str, ...] = ()
    managers: tuple[str, ...] = ()


@dataclass(frozen=True)
class UnitPolicy:
    """How a unit is applied. The defaults are those of a plain path."""

    paused: str | None = None
    """Why nothing of it is applied or pruned."""
    prunes: bool = True
    prunes_when_removed: bool = True
    """Whether its objects go when the unit itself leaves the repository."""
    force: bool = False
    wait: bool = False
    health_checks: tuple[ObjectId, ...] = ()
    health_rules: tuple[HealthRule, ...] = ()
    seconds: float | None = None
    service_account: str = ""
    """In the namespace of the unit's id."""
    namespace: str = ""
    """For objects that name none."""
    namespace_to_create: Object | None = None
    """Made if it is missing, and never pruned."""
    ignored_fields: tuple[IgnoredFields, ...] = ()


@dataclass
class Unit:
    """What is rendered, and fails, as one. A unit with errors has no manifests."""

    name: str
    manifests: list[Manifest] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    errors: list[KeyhaulError] = field(default_factory=list)
    id: ObjectId | None = None
    declared_by: Manifest | None = None
    """With `id`, the Flux or Argo CD object that it stands for. A path has neither."""
    parent: str | None = None
    policy: UnitPolicy = UnitPolicy()
    is_followed: bool = True
    """If not, nobody knows what it declares."""

    def blame(self, error: KeyhaulError) -> KeyhaulError:
        by = self.declared_by
        return error.at(by.file, by.line, self.name) if by else error

    def add(self, found: Iterable[Manifest | Skipped]) -> None:
        for each in found:
            if isinstance(each, Manifest):
                self.manifests.append(each)
            else:
                self.skipped.append(each)

    def fail(self, *errors: KeyhaulError) -> None:
        self.errors += errors
        self.manifests = []
