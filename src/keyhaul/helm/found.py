"""The releases in a render, each a unit of its own."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.helm.release import CHART_SOURCES, SOURCE_GROUP, V2_GROUP, Release, is_release
from keyhaul.helm.v1 import read_v1
from keyhaul.helm.v2 import read_v2
from keyhaul.model import Manifest, ObjectId, Unit

_RELEASE_NAME = re.compile(r"(?=.{1,53}$)[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")


@dataclass
class Found:
    releases: list[tuple[str, Release]] = field(default_factory=list)
    """Each with the name of the unit that declares it."""
    broken: dict[ObjectId, KeyhaulError] = field(default_factory=dict)

    def act_as(self, account_of: Callable[[Release], str]) -> None:
        self.releases = [
            (unit, replace(each, service_account=account_of(each))) for unit, each in self.releases
        ]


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


def find_releases(units: Sequence[Unit], default_namespace: str) -> Found:
    found = Found()
    for unit in units:
        namespace = unit.policy.namespace or default_namespace
        for manifest in (each for each in unit.manifests if is_release(each.id) and not each.unsent):
            try:
                release = read_release(manifest, namespace)
            except KeyhaulError as error:
                found.broken[manifest.placed(namespace)] = error
            else:
                found.releases.append(
                    (unit.name, replace(release, suspend=True) if unit.policy.paused else release)
                )
    _break_clashes(found)
    return found


def _break_clashes(found: Found) -> None:
    releases = {release.id: release for _, release in found.releases}
    first: dict[ObjectId, Release] = {}
    for release in releases.values():
        if (other := first.setdefault(release.stored_id, release)) is not release:
            for one, two in ((release, other), (other, release)):
                found.broken[one.id] = one.blame(
                    InputError(f"{two.id} in {two.manifest.place} names the same release")
                )


def stays_with_keyhaul(object_id: ObjectId) -> bool:
    """Unless releases are delegated, they and Flux's sources are read and not sent."""
    return is_release(object_id) or (object_id.group == SOURCE_GROUP and object_id.kind in CHART_SOURCES)
