"""The releases in a render, each a unit of its own."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from keyhaul.build.lockdown import GovernedUnit, LockdownError, Standing
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import CHART_SOURCES, V2_GROUP, Release, is_release
from keyhaul.dialects.helm.v1 import read_v1
from keyhaul.dialects.helm.v2 import read_v2
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit, UnitPolicy, dig, policy

_RELEASE_NAME = re.compile(r"(?=.{1,53}$)[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(kw_only=True)
class ReleaseUnit(Unit):
    """Its objects come from helm, so it has no manifests."""

    id: ObjectId
    declared_by: Manifest
    parent: str
    release: Release | None = None
    """None if the HelmRelease cannot be read."""


def read_release(manifest: Manifest, default_namespace: str) -> Release:
    object_id = manifest.placed(default_namespace)
    try:
        release = (read_v2 if object_id.group == V2_GROUP else read_v1)(manifest, object_id)
        if not _RELEASE_NAME.fullmatch(release.name):
            raise InputError("the release's name is not up to 53 lower-case letters, digits, dashes and dots")
        if not all(map(_NAMESPACE.fullmatch, (release.target_namespace, release.storage_namespace))):
            raise InputError("the release's target or storage namespace is not a valid name")
    except KeyhaulError as error:
        raise error.at(manifest.file, manifest.line, str(object_id)) from None
    return release


def for_its_cluster(manifest: Manifest) -> Manifest:
    """A HelmRelease with `kubeConfig`, as the cluster that it names is to see it."""
    spec = {key: value for key, value in manifest.body["spec"].items() if key != "kubeConfig"}
    return replace(manifest, body={**manifest.body, "spec": spec}, unsent=None)


def release_units(units: Sequence[Unit], default_namespace: str) -> list[ReleaseUnit]:
    found = [
        _unit_of(manifest, unit, unit.policy.namespace or default_namespace)
        for unit in units
        for manifest in unit.manifests
        if is_release(manifest.id) and not manifest.unsent
    ]
    _fail_clashes(found)
    return found


def releases_of(units: Iterable[ReleaseUnit]) -> list[Release]:
    return [unit.release for unit in units if unit.release]


def _unit_of(manifest: Manifest, parent: Unit, namespace: str) -> ReleaseUnit:
    object_id = manifest.placed(namespace)
    unit = ReleaseUnit(str(object_id), id=object_id, declared_by=manifest, parent=parent.name)
    paused = "its unit is paused" if parent.policy.paused else None
    try:
        if dig(manifest.body, "spec", "kubeConfig"):
            raise unit.blame(InputError("it is for another cluster, and was not followed"))
        unit.release = read_release(manifest, namespace)
    except KeyhaulError as error:
        unit.fail(error)
    if unit.release and (paused or unit.release.is_paused):
        unit.release, paused = replace(unit.release, suspend=True), "it is suspended"
    account = str(dig(manifest.body, "spec", "serviceAccountName") or "")
    if isinstance(parent, GovernedUnit):
        standing = parent.releases.get(object_id, Standing())
        account, unit.awaited = account or standing.default_account, parent.releases_await
        if standing.refusal and not paused:
            unit.fail(unit.blame(LockdownError(standing.refusal[0], hint=standing.refusal[1])))
    is_spared = paused or policy(manifest.body, "prune") == "disabled"
    # It never has manifests. That helm has deployed a revision is the proof of what its chart emits.
    unit.policy = UnitPolicy(
        paused=paused, prunes_when_removed=not is_spared, allows_empty=True, service_account=account
    )
    return unit


def _fail_clashes(units: Sequence[ReleaseUnit]) -> None:
    first: dict[ObjectId, ReleaseUnit] = {}
    named: dict[str, ReleaseUnit] = {}
    for unit in units:
        twin = named.setdefault(unit.name, unit)
        if twin.id != unit.id:
            for one, two in ((unit, twin), (twin, unit)):
                message = f"the HelmRelease of {two.id.group} in {two.declared_by.place} has the same name"
                one.errors = [one.blame(InputError(message, hint="rename one, and keep its releaseName"))]
    for unit in units:
        other = first.setdefault(unit.release.stored_id, unit) if unit.release else unit
        if other.id != unit.id:
            for one, two in ((unit, other), (other, unit)):
                clash = InputError(f"{two.id} in {two.declared_by.place} names the same release")
                one.errors = [one.blame(clash)]


def stays_with_keyhaul(object_id: ObjectId) -> bool:
    """Unless releases are delegated, they and Flux's sources are read and not sent."""
    return is_release(object_id) or (object_id.group == SOURCE_GROUP and object_id.kind in CHART_SOURCES)
