"""Objects and units: the values that pass from rendering to syncing."""

import base64
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from keyhaul.errors import KeyhaulError, KeyPath
from keyhaul.redact import MASK

Object = dict[str, Any]

_IDENTITY_PATHS = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_FLUX_PREFIX = "kustomize.toolkit.fluxcd.io/"
_OPERATOR_PRUNE = "fluxcd.controlplane.io/prune"
ANNOTATION_VALUES = {
    "keyhaul.dev/prune": ("enabled", "disabled"),
    "keyhaul.dev/force": ("enabled", "disabled"),
    "keyhaul.dev/decrypt": ("enabled", "disabled"),
    "keyhaul.dev/install": ("enabled", "disabled"),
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
TASKS = (("batch", "Job"), ("", "Pod"), ("argoproj.io", "Workflow"))
"""They run once, and hold no data."""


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
    if not value and name == "prune":
        marks = (dig(body, "metadata", place, _OPERATOR_PRUNE) for place in ("annotations", "labels"))
        value = next(filter(None, marks), None)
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


@dataclass(frozen=True, repr=False)
class Mask:
    """The parts of an object that are not known to be public. A Secret's data need not be listed."""

    values: frozenset[KeyPath] = frozenset()
    """Each with all that lies below it."""
    keys: frozenset[KeyPath] = frozenset()
    """The paths whose last key is itself secret."""

    def __bool__(self) -> bool:
        return bool(self.values or self.keys)

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.values | other.values, self.keys | other.keys)

    def hides(self, path: KeyPath) -> bool:
        return bool(self.values) and any(path[:end] in self.values for end in range(len(path) + 1))

    def below(self, *prefix: str | int) -> "Mask":
        """For the part of the object at this path."""

        def inside(paths: frozenset[KeyPath]) -> frozenset[KeyPath]:
            return frozenset(each[len(prefix) :] for each in paths if each[: len(prefix)] == prefix)

        return Mask(
            ALL_SECRET.values if self.hides(prefix) else inside(self.values), inside(self.keys) - {()}
        )

    def under(self, *prefix: str | int) -> "Mask":
        """For an object that holds this one at this path."""
        return Mask(*(frozenset(prefix + each for each in paths) for paths in (self.values, self.keys)))

    def without(self, *prefixes: KeyPath) -> "Mask":
        """For an object that has lost these parts."""

        def outside(paths: frozenset[KeyPath]) -> frozenset[KeyPath]:
            return frozenset(each for each in paths if all(each[: len(gone)] != gone for gone in prefixes))

        return Mask(outside(self.values), outside(self.keys))

    def shown(self, path: KeyPath) -> KeyPath:
        return tuple(MASK if path[:end] in self.keys else step for end, step in enumerate(path, 1))


NOTHING_SECRET = Mask()
ALL_SECRET = Mask(frozenset([()]))


FixedDeclarations = Mapping[str, tuple[Object, Mask] | None]
"""By name, the Applications that an ApplicationSet has made. None for one whose spec was not kept."""


class Hook(NamedTuple):
    """Makes an object a task that runs around a unit's changes, and no part of its state."""

    phases: tuple[Literal["PreSync", "Sync", "PostSync", "SyncFail"], ...]
    delete_when: tuple[Literal["BeforeHookCreation", "HookSucceeded", "HookFailed"], ...]


class Sample(NamedTuple):
    """One generated value in three renders."""

    value: Any
    other: Any
    probe: Any
    """With stubs for what is drawn. None if the chart fails with those."""
    inputs: str
    """A digest of the chart that drew it, and of its values."""


@dataclass(frozen=True, repr=False)
class Generated:
    """What charts draw at random for one object. The digests cover plaintext, and are never stored bare."""

    place: str
    """Names the object in every render, even if its own name is random."""
    build: str
    """A digest of all that went into the build, such as the cluster's answers."""
    outline: str
    """A digest of all that came out of it, apart from what was drawn."""
    accounts: tuple[tuple[str, str], ...]
    """The ServiceAccounts that limit what the charts may read."""
    samples: Mapping[KeyPath, Sample]
    looked_up: Mapping[KeyPath, Any]
    """The probe of each value that would be another if the charts did not find their own objects."""


class RollingStep(NamedTuple):
    """An Application's place in its ApplicationSet's RollingSync."""

    after: tuple[str, ...] = ()
    """The Applications that must be synced and healthy first."""
    is_awaited: bool = False
    manual: str | None = None
    """Why the rollout never syncs it."""
    is_in_a_step: bool = True


ValuesFile = tuple[str, tuple[tuple[KeyPath, int], ...]]
"""An entry's text, and what it adds to `Manifest.integers`."""


@dataclass(frozen=True, repr=False)
class Manifest:
    """One object, with the file it came from and which of its values are secret."""

    body: Object
    file: str
    line: int | None
    mask: Mask
    unsent: str | None = None
    """Why it is rendered but not sent to the cluster. A live copy is left as it is."""
    built_by: str | None = None
    """The kustomization that it passed through, so more files than its own may have a part in it."""
    wave: int = 0
    hook: Hook | None = None
    is_placeholder: bool = False
    """It is never sent: a hook that no sync runs, or an object that its chart makes only if it is missing."""
    generated: Generated | None = None
    phase: Literal["PreSync", "Sync"] = "Sync"
    """An object that stands in for a PreSync hook is applied in that hook's turn."""
    is_unresolved: bool = False
    """It holds a placeholder whose variable only a cluster has."""
    integers: tuple[tuple[KeyPath, int], ...] = ()
    """Public Helm values that were substituted, and that a chart would print with an exponent as floats."""
    as_values: tuple[tuple[tuple[str, str], Callable[[], "ValuesFile | None"]], ...] = ()
    """For each entry that took variables, what it becomes if a release turns out to parse it."""
    step: RollingStep | None = None

    @property
    def gives_way(self) -> bool:
        """Whether an ordinary object of the same name comes first."""
        return self.hook is not None or self.is_placeholder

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
    ignored_by_git: bool = False
    """A work tree has it, and Git does not. An earlier sync may have taken objects from it."""


class HealthRule(NamedTuple):
    """CEL expressions that judge every object of one kind."""

    group: str
    kind: str
    current: str
    in_progress: str = ""
    failed: str = ""


class HealthScript(NamedTuple):
    """A health check in Lua, from argocd-cm."""

    kinds: str
    """A glob of GROUP/KIND, or of KIND for the core group."""
    text: str
    has_libraries: bool = False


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


class Bounds(Protocol):
    """The Argo CD project that a unit is held to."""

    @property
    def name(self) -> str: ...

    def check(self, object_id: ObjectId) -> None:
        """Raises unless it permits the object, which has a namespace exactly if its kind has."""


class SyncWindow(NamedTuple):
    project: str
    allows: bool
    schedule: str
    seconds: float
    time_zone: str = "UTC"
    allows_manual: bool = False
    overruns: bool = False


class ClusterRef(NamedTuple):
    """How a unit names a cluster other than the one that declares it."""

    name: str
    """Argo CD's name for it, or else its server. Under Flux, NAMESPACE/NAME of what `kubeConfig` names."""
    holder: ObjectId | None = None
    """The Secret or ConfigMap that says how to reach it, if any is known."""
    key: str = ""
    """That of the kubeconfig, if `kubeConfig` names one."""
    server: str = ""
    """Only Argo CD names it."""
    is_argo: bool = False
    project: str = ""
    namespaces: tuple[str, ...] = ()
    """If there are any, Argo CD's Secret allows only these."""
    cluster_resources: bool = False
    """With `namespaces`, whether it allows cluster-scoped objects too."""


@dataclass(frozen=True)
class UnitPolicy:
    """How a unit is applied. The defaults are those of a plain path."""

    paused: str | None = None
    """Why nothing of it is applied or pruned."""
    is_unsupported: bool = False
    """It is paused only because keyhaul cannot deploy it, so the sync is no success."""
    prunes: bool = True
    prunes_when_removed: bool = True
    """Whether its objects go when the unit itself leaves the repository."""
    allows_empty: bool = False
    """Whether it is pruned with no confirmation when it declares nothing."""
    force: bool = False
    sync_options: frozenset[str] | None = None
    """Those of an Application. Any other unit has None."""
    wait: bool = False
    health_checks: tuple[ObjectId, ...] = ()
    health_rules: tuple[HealthRule, ...] = ()
    health_scripts: tuple[HealthScript, ...] = ()
    seconds: float | None = None
    service_account: str = ""
    account_namespace: str = ""
    """That of the unit's id, if it is empty."""
    namespace: str = ""
    """For objects that name none."""
    namespace_to_create: Object | None = None
    """Made if it is missing, and never pruned."""
    ignored_fields: tuple[IgnoredFields, ...] = ()
    project: Bounds | None = None
    manual: str | None = None
    """Why the agent syncs it only when it is asked to."""
    self_heals: bool = True
    retries: int | None = None
    """How often the agent runs its hooks again for an input that has failed. None is without end."""
    windows: tuple[SyncWindow, ...] = ()
    after: tuple[ObjectId, ...] = ()
    """The units that come before it in a rollout."""
    suspended_source: ObjectId | None = None
    """It keeps the unit at the revision that was last synced."""
    suspended_include: ObjectId | None = None
    """Nobody knows at which revision that was last synced, so it keeps the unit as it is."""
    fixes_declarations: bool = False
    """The units that it declares stay as they were first declared."""
    cluster: ClusterRef | None = None
    """Where its objects go, unless that is the cluster that declares it."""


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
    source: Hashable = None
    """What its objects were read from, as `Context.source_of` gives it."""
    revision: str | None = None
    """Of that source. None if it is that of its parent."""
    awaited: str | None = None
    """What its build still waits for. Until then it has what it last built and is not applied."""
    runs_on: str = ""
    """The other cluster that it is built and synced for. Here it has no objects, and keeps its place."""

    @property
    def account_namespace(self) -> str:
        return self.policy.account_namespace or (self.id.namespace if self.id else "")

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


def with_string_data_folded(object_id: ObjectId, body: Object) -> Object:
    """The server tracks ownership of `data` only, so a key removed from stringData would stay."""
    if object_id.type != SECRET or "stringData" not in body:
        return body
    strings = (body["stringData"] or {}).items()
    encoded = {
        key: base64.b64encode(b"" if text is None else str(text).encode(errors="surrogateescape")).decode()
        for key, text in strings
    }
    rest = {key: value for key, value in body.items() if key != "stringData"}
    return {**rest, "data": {**(body.get("data") or {}), **encoded}}
