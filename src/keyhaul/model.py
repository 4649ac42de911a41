"""Objects and units: the values that pass from rendering to syncing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from keyhaul.errors import KeyhaulError, KeyPath

Object = dict[str, Any]

_IDENTITY_PATHS = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_ANNOTATION_PREFIXES = ("keyhaul.dev/", "kustomize.toolkit.fluxcd.io/")
ANNOTATION_VALUES = {
    "keyhaul.dev/prune": ("enabled", "disabled"),
    "keyhaul.dev/force": ("enabled", "disabled"),
    "keyhaul.dev/decrypt": ("enabled", "disabled"),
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
        value = value.get(key) if isinstance(value, dict) else None
    return value


def policy(body: Object, name: str) -> str:
    """The value of keyhaul's annotation of this name, or else of Flux's annotation or label."""
    places = [("annotations", prefix + name) for prefix in _ANNOTATION_PREFIXES]
    if name != "decrypt":
        places.append(("labels", _ANNOTATION_PREFIXES[1] + name))
    return str(next(filter(None, (dig(body, "metadata", *place) for place in places)), "")).lower()


def flux_v1_ignore(body: Object) -> str:
    """`true` leaves an object alone altogether; `sync_only` only keeps it from being pruned."""
    names = ("fluxcd.io/ignore", "flux.weave.works/ignore")
    return str(next(filter(None, (dig(body, "metadata", "annotations", name) for name in names)), "")).lower()


def is_identity(document: Any, path: KeyPath) -> bool:
    """Whether a path names an object. Those values are shown even when they were encrypted."""
    if not isinstance(document, dict) or "kind" not in document:
        return False
    if path[:1] == ("items",) and str(document["kind"]).endswith("List"):
        path = path[2:]
    return path in _IDENTITY_PATHS


@dataclass(frozen=True, repr=False)
class Manifest:
    """One object, with the file it came from and which of its values are secret."""

    body: Object
    file: str
    line: int | None
    is_secret: Callable[[KeyPath, Any], bool]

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


@dataclass
class Unit:
    """What is rendered, and fails, as one. A unit with errors has no manifests."""

    name: str
    manifests: list[Manifest] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    errors: list[KeyhaulError] = field(default_factory=list)

    def add(self, found: Iterable[Manifest | Skipped]) -> None:
        for each in found:
            if isinstance(each, Manifest):
                self.manifests.append(each)
            else:
                self.skipped.append(each)

    def fail(self, *errors: KeyhaulError) -> None:
        self.errors += errors
        self.manifests = []
