"""One commit's render, as far as a comparison needs it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

from keyhaul.build.context import Context
from keyhaul.build.rendered import Rendered
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit, dig
from keyhaul.review.clusters import SPOKE_NAMESPACE, spoke_renders
from keyhaul.review.diff.commits.ciphertexts import SteadyOpener
from keyhaul.review.diff.commits.pieces import BuildSkipper, is_placeholder
from keyhaul.review.diff.pairing import is_same
from keyhaul.review.rendering import Review, Trial
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Stored
from keyhaul.source.snapshot import Snapshot

# No cluster says which kinds have a namespace. It matters only where the default namespace changes.
_CLUSTER_SCOPED = {
    *("Namespace", "CustomResourceDefinition", "PersistentVolume", "StorageClass", "PriorityClass"),
    *("IngressClass", "RuntimeClass", "APIService", "CSIDriver", "ClusterRole", "ClusterRoleBinding"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ValidatingAdmissionPolicy"),
    *("ValidatingAdmissionPolicyBinding", "ClusterIssuer", "GatewayClass"),
}
_NOT_READ = ("values", "healthChecks", "healthCheckExprs", "patches", "postRenderers", "dependsOn")


class DeclaredSide(NamedTuple):
    unit: Unit
    manifest: Manifest


class SideReference(NamedTuple):
    """An object that a unit, a release or a source reads. Its group is seldom written."""

    kind: str
    namespace: str
    name: str

    @classmethod
    def to(cls, object_id: ObjectId) -> "SideReference":
        return cls(*object_id[1:])


@dataclass(frozen=True)
class SkippingOpener(SteadyOpener):
    def open(self, stored: Stored) -> File:
        return cast(BuildSkipper, self.memo).spared_file(stored) or super().open(stored)

    def afresh(self, trial: Trial | None = None) -> Self:
        """Its memo keeps no such objects, and knows what was put off."""
        return replace(self, trial=trial)


class Side:
    """One cluster of it."""

    def __init__(
        self, snapshot: Snapshot, rendered: Rendered, namespace: str, hub: "Side | None" = None
    ) -> None:
        self.snapshot, self.rendered, self.namespace, self.hub = snapshot, rendered, namespace, hub
        self.units = {unit.name: unit for unit in rendered.units}

    @classmethod
    def of(cls, snapshot: Snapshot, opener: SkippingOpener, review: Review, *, is_base: bool) -> Self:
        paths = [path for path in review.paths if not is_base or _exists(Files(snapshot, opener), path)]
        if review.paths and not paths:
            rendered = Rendered(Context(Files(snapshot, opener), review.settings), [])
        else:
            rendered = review.render(snapshot, opener, paths)
        return cls(snapshot, rendered, review.namespace)

    def spoke(self, name: str) -> "Side":
        """It is empty if no unit is for that cluster."""
        rendered = spoke_renders(self.rendered).get(name) or Rendered(
            self.rendered.context.for_spoke(None), []
        )
        return Side(self.snapshot, rendered, SPOKE_NAMESPACE, self)

    def home_of(self, unit: str) -> "Side":
        """The cluster that declares the unit, and holds what it reads."""
        return self.hub if self.hub and self.rendered.is_visitor(unit) else self

    @cached_property
    def objects(self) -> dict[ObjectId, DeclaredSide]:
        return by_id(self.rendered.units, self.namespace)

    @cached_property
    def referred(self) -> dict[SideReference, DeclaredSide]:
        return {SideReference.to(object_id): each for object_id, each in self.objects.items()}

    def reads(self, manifest: Manifest, namespace: str) -> set[SideReference]:
        """With what those read in turn, as a source reads its credentials."""
        found: set[SideReference] = set()
        due = list(_references(manifest.body.get("spec"), namespace))
        while due:
            if (reference := due.pop()) not in found:
                found.add(reference)
                if declared := self.referred.get(reference):
                    due += _references(declared.manifest.body.get("spec"), reference.namespace)
        return found

    def read_by(self, unit: Unit) -> set[SideReference]:
        return self.reads(unit.declared_by, unit.id.namespace) if unit.declared_by and unit.id else set()

    def lineage(self, unit: Unit) -> set[str]:
        """Its name and those of the units above it."""
        names = {unit.name}
        while unit.parent and unit.parent not in names:
            names.add((unit := self.units[unit.parent]).name)
        return names


def spoke_sides(before: Side, after: Side) -> dict[str, tuple[Side, Side]]:
    names = sorted({*spoke_renders(before.rendered), *spoke_renders(after.rendered)})
    return {name: (before.spoke(name), after.spoke(name)) for name in names}


def by_id(units: Iterable[Unit], namespace: str) -> dict[ObjectId, DeclaredSide]:
    found = {}
    for unit in units:
        for manifest in (each for each in unit.manifests if not is_placeholder(each)):
            is_global = manifest.id.kind in _CLUSTER_SCOPED
            object_id = (
                manifest.id._replace(namespace="")
                if is_global
                else manifest.placed(unit.policy.namespace or namespace)
            )
            found[object_id] = DeclaredSide(unit, manifest)
    return found


def differing(before: dict[ObjectId, DeclaredSide], after: dict[ObjectId, DeclaredSide]) -> set[ObjectId]:
    both = before.keys() & after.keys()
    changed = {each for each in both if not is_same(before[each].manifest.body, after[each].manifest.body)}
    return changed | (before.keys() ^ after.keys())


def _exists(files: Files, path: str) -> bool:
    with suppress(KeyhaulError):  # the render reports it
        return files.kind(files.resolve(path)) is not None
    return True


def _references(value: Any, namespace: str, key: str = "") -> Iterator[SideReference]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item, namespace, key)
    elif isinstance(value, dict):
        implied = "Secret" if "secret" in key.lower() else "ConfigMap" if "configmap" in key.lower() else None
        if (kind := value.get("kind") or implied) and (name := dig(value, "name")):
            yield SideReference(str(kind), str(value.get("namespace") or namespace), str(name))
        for child_key, child in value.items():
            if child_key not in _NOT_READ:
                yield from _references(child, namespace, child_key)
