"""Turns manifests into exactly what will be sent to this cluster."""

import hmac
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import eq, is_

import msgspec

from keyhaul.build.sieve import Sieve
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.autoscalers import AUTOSCALERS, scaled_by
from keyhaul.kube.discovery import Discovery
from keyhaul.model import (
    CRD,
    TASKS,
    Manifest,
    Object,
    ObjectId,
    Unit,
    UnitPolicy,
    dig,
    with_string_data_folded,
)
from keyhaul.problems import storable
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import OWNER_ANNOTATION, SyncName

# Left in files that were exported from a cluster. The first three would make an apply fail.
_REFUSED_METADATA = ("uid", "resourceVersion", "managedFields")
_SERVER_METADATA = {*_REFUSED_METADATA, "creationTimestamp", "generation", "selfLink", "namespace"}
_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"


@dataclass(frozen=True, repr=False, slots=True)
class Target:
    id: ObjectId
    unit: str
    manifest: Manifest
    body: Object
    digest: str
    policy: UnitPolicy
    is_autoscaled: bool = False
    """The repository declares an autoscaler for it."""
    leaves_release: bool = False
    """The live object has the marks of a Helm release that is to have no more part in it."""

    @property
    def is_named(self) -> bool:
        return bool(self.body["metadata"].get("name"))

    def has_sync_option(self, option: str, live: Object | None = None) -> bool:
        """Whether its Application or the object itself has it. Outside an Application none counts."""
        if self.policy.sync_options is None:
            return False
        return option in self.policy.sync_options or any(
            has_own_option(each, option) for each in (self.body, live)
        )

    @property
    def is_applied_client_side(self) -> bool:
        """Whether Argo CD would do that."""
        return self.policy.sync_options is not None and (
            self.has_sync_option("ServerSideApply=false") or not self.has_sync_option("ServerSideApply=true")
        )

    @property
    def is_rerun(self) -> bool:
        """Whether it is a task that is made anew for each change."""
        is_forced = self.has_sync_option("Force=true") and self.has_sync_option("Replace=true")
        return is_forced and self.id.type in TASKS and not self.manifest.hook

    def entry(self, applied: Object | None = None) -> Entry:
        """With no applied object, the record of an intent."""
        return Entry(
            api_version=self.body["apiVersion"],
            kind=self.id.kind,
            namespace=self.id.namespace,
            name=self.id.name,
            unit=storable(self.unit),
            file=storable(self.manifest.file),
            uid=dig(applied, "metadata", "uid") or "",
            resource_version=dig(applied, "metadata", "resourceVersion") or "",
            digest=self.digest if applied else "",
            defines=defined_type(self.body)[1] if self.id.type == CRD else "",
            prunes_last=self.policy.sync_options is not None and has_own_option(self.body, "PruneLast=true"),
        )

    def blame(self, error: KeyhaulError) -> KeyhaulError:
        return error.at(self.manifest.file, self.manifest.line, str(self.id))

    def warnings(self) -> Iterator[KeyhaulError]:
        if ignored := [
            f"metadata.{name}" for name in _REFUSED_METADATA if self.manifest.body["metadata"].get(name)
        ]:
            yield self.blame(InputError(f"not sent, because the server sets it: {', '.join(ignored)}"))


@dataclass(frozen=True, repr=False)
class _Made:
    manifests: tuple[Manifest, ...]
    policy: UnitPolicy
    scopes: dict[tuple[str, str], bool]
    targets: list[Target]
    unnamed: list[ObjectId]


class Targets:
    """Makes each unit's targets, and again only if its manifests or their kinds' scopes have changed."""

    def __init__(self, default_namespace: str, owner: SyncName, digest_key: bytes) -> None:
        self._namespace, self._owner, self._key = default_namespace, owner, digest_key
        self._made: dict[str, _Made] = {}
        self._defining = Sieve(lambda manifest: manifest.id.type == CRD)

    def of(self, units: Sequence[Unit], discovery: Discovery) -> dict[str, list[Target]]:
        """By unit. An unchanged unit gets the very list that it got before."""

        @cache
        def declared() -> dict[tuple[str, str], bool]:
            return {
                defined_type(manifest.body): dig(manifest.body, "spec", "scope") == "Namespaced"
                for unit in self._defining.units_in(units)
                for manifest in unit.manifests
                if manifest.id.type == CRD
            }

        @cache
        def is_namespaced(kind: tuple[str, str]) -> bool:
            served = discovery.versions(*kind)
            return served[0].namespaced if served else declared().get(kind, True)

        self._made = {unit.name: self._of_unit(unit, is_namespaced) for unit in units}
        return _with_neighbours(self._made)

    def _of_unit(self, unit: Unit, is_namespaced: Callable[[tuple[str, str]], bool]) -> _Made:
        made, reusable = self._made.get(unit.name), {}
        if (
            made
            and (made.policy is unit.policy or made.policy == unit.policy)
            and all(map(eq, map(is_namespaced, made.scopes), made.scopes.values()))
        ):
            if len(made.manifests) == len(unit.manifests) and all(map(is_, made.manifests, unit.manifests)):
                return made
            reusable = {id(each.manifest): each for each in made.targets if not _follows_unit(each)}
        scopes = {each.id.type: is_namespaced(each.id.type) for each in unit.manifests}
        targets = [
            reusable.get(id(each)) or self._target(unit, each, scopes[each.id.type])
            for each in unit.manifests
        ]
        if unit.policy.sync_options is not None and any(map(_follows_unit, targets)):
            whole = "".join(sorted(each.digest for each in targets))
            digest = hmac.digest(self._key, whole.encode(), "sha256")[:16].hex()
            targets = [replace(each, digest=digest) if _follows_unit(each) else each for each in targets]
        unnamed = [each.id for each in targets if not each.is_named]
        return _Made(tuple(unit.manifests), unit.policy, scopes, targets, unnamed)

    def _target(self, unit: Unit, manifest: Manifest, is_namespaced: bool) -> Target:
        object_id = manifest.id
        namespace = (object_id.namespace or unit.policy.namespace or self._namespace) if is_namespaced else ""
        if namespace != object_id.namespace:
            object_id = object_id._replace(namespace=namespace)
        body = _request_body(manifest, object_id, self._owner)
        digest = hmac.digest(self._key, msgspec.json.encode(body, order="sorted"), "sha256")[:16].hex()
        return Target(object_id, unit.name, manifest, body, digest, unit.policy)


def _follows_unit(target: Target) -> bool:
    """Such a task counts as changed when anything in its Application has."""
    return (
        target.id.type in TASKS and target.is_rerun and not target.has_sync_option("ApplyOutOfSyncOnly=true")
    )


def _with_neighbours(made: Mapping[str, _Made]) -> dict[str, list[Target]]:
    """Adds what depends on the objects of other units."""
    by_unit = {name: each.targets for name, each in made.items()}
    autoscaled = {
        scaled_by(target.id, target.body)
        for each in made.values()
        if not each.scopes.keys().isdisjoint(AUTOSCALERS)
        for target in each.targets
        if not target.manifest.unsent
    } - {None}
    unnamed = {object_id for each in made.values() for object_id in each.unnamed}
    if not autoscaled and not unnamed:
        return by_unit
    taken = {
        each.id
        for targets in by_unit.values()
        for each in targets
        if each.id in unnamed and each.is_named and not each.manifest.unsent
    }

    def adjusted(target: Target) -> Target:
        if target.id in taken and not target.is_named:  # a generateName is only a prefix
            return replace(target, id=target.id._replace(name=f"{target.id.name}*"))
        return replace(target, is_autoscaled=True) if target.id in autoscaled else target

    affected = taken | autoscaled
    return {
        name: list(map(adjusted, targets)) if any(each.id in affected for each in targets) else targets
        for name, targets in by_unit.items()
    }


def has_own_option(body: Object | None, option: str) -> bool:
    options = dig(body, "metadata", "annotations", _SYNC_OPTIONS)
    return bool(options) and option in map(str.strip, str(options).split(","))


def defined_type(crd: Object) -> tuple[str, str]:
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def _request_body(manifest: Manifest, object_id: ObjectId, owner: SyncName) -> Object:
    metadata = {key: value for key, value in manifest.body["metadata"].items() if key not in _SERVER_METADATA}
    metadata["annotations"] = {**(metadata.get("annotations") or {}), OWNER_ANNOTATION: str(owner)}
    if object_id.namespace:
        metadata["namespace"] = object_id.namespace
    return with_string_data_folded(object_id, {**manifest.body, "metadata": metadata})
