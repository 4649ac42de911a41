"""The releases in a render, each a unit of its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.helm.release import SOURCE_GROUP, V2_GROUP, Release, is_release
from keyhaul.helm.v1 import read_v1
from keyhaul.helm.v2 import read_v2
from keyhaul.model import Manifest, ObjectId, Unit, dig

_RELEASE_NAME = re.compile(r"(?=.{1,53}$)[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_CHART_SOURCES = ("HelmRepository", "HelmChart", "OCIRepository", "GitRepository")


@dataclass
class Found:
    releases: list[tuple[str, Release]] = field(default_factory=list)
    """Each with the name of the unit that declares it."""
    broken: dict[ObjectId, KeyhaulError] = field(default_factory=dict)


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
        for manifest in (each for each in unit.manifests if is_release(each.id)):
            try:
                found.releases.append((unit.name, read_release(manifest, default_namespace)))
            except KeyhaulError as error:
                found.broken[manifest.placed(default_namespace)] = error
    _break_clashes_and_cycles(found)
    return found


def _break_clashes_and_cycles(found: Found) -> None:
    releases = {release.id: release for _, release in found.releases}
    first: dict[ObjectId, Release] = {}
    for release in releases.values():
        if (other := first.setdefault(release.stored_id, release)) is not release:
            for one, two in ((release, other), (other, release)):
                found.broken[one.id] = one.blame(
                    InputError(f"{two.id} in {two.manifest.place} names the same release")
                )
    graph = {each.id: each.depends_on for each in releases.values()}
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            chain = InputError(f"dependsOn forms a cycle: {' -> '.join(map(str, reversed(error.args[1])))}")
            for member in set(error.args[1]):
                found.broken[member] = releases[member].blame(chain)
                del graph[member]


def stays_with_keyhaul(units: Sequence[Unit], default_namespace: str) -> set[ObjectId]:
    """HelmReleases and chart sources, but not a source that a Flux Kustomization in the cluster needs."""
    manifests = {
        manifest.placed(default_namespace): manifest for unit in units for manifest in unit.manifests
    }
    needed = {
        (dig(source, "kind"), dig(source, "namespace") or each.namespace, dig(source, "name"))
        for each, manifest in manifests.items()
        if not is_release(each) and each.group != SOURCE_GROUP and each.group.endswith(".toolkit.fluxcd.io")
        if isinstance(source := dig(manifest.body, "spec", "sourceRef"), dict)
    }
    is_source = [each for each in manifests if each.group == SOURCE_GROUP and each.kind in _CHART_SOURCES]
    return {*filter(is_release, manifests), *(each for each in is_source if each[1:] not in needed)}
