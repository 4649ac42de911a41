"""The objects that come of a file, under their final names."""

from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.build.documents import read_manifests
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest
from keyhaul.review.explain.result import UNKNOWN, FileUse, Yielded
from keyhaul.review.explain.routes import Route
from keyhaul.secrets.stand_in import holds_stand_in


def objects_of(context: Context, route: Route, file: str) -> Iterator[Yielded]:
    unit = route.start.unit
    for manifest in _manifests(context, route, file):
        yield Yielded(
            api_version=_known(manifest.body["apiVersion"]),
            kind=_known(manifest.id.kind),
            namespace=_known(manifest.id.namespace) or None,
            name=_known(manifest.id.name),
            unit=unit.name,
            unsent=manifest.unsent,
        )


def _known(text: str) -> str:
    return UNKNOWN if holds_stand_in(text) else text


def _manifests(context: Context, route: Route, file: str) -> list[Manifest]:
    link, manifests = route.links[-1], route.start.unit.manifests
    if route.start.release:
        return [route.start.release.manifest]
    # kustomize does not say where these came from, so they are found by name.
    unplaced = [each for each in manifests if each.file == each.built_by]
    if link.use in (FileUse.CHART_FILE, FileUse.VALUES_FILE):
        return unplaced if route.links[1:] else [each for each in manifests if not each.built_by]
    if link.use is FileUse.IMPORT:
        return [each for each in manifests if each.file == link.through]
    if link.generates:
        return _renamed(unplaced, *link.generates)
    found = [each for each in manifests if each.file == file]
    if link.path == file and route.links[1:] and link.use in (FileUse.RESOURCE, FileUse.KSOPS_FILE):
        with suppress(KeyhaulError):
            placed = {(each.id.kind, each.line) for each in found}
            for written in read_manifests(context, file):
                if isinstance(written, Manifest) and (written.id.kind, written.line) not in placed:
                    found += _renamed(unplaced, written.id.kind, written.id.name, written.id.namespace)
    return found


def _renamed(manifests: list[Manifest], kind: str, name: str, namespace: str = "") -> list[Manifest]:
    """A prefix, a suffix and a hash only lengthen a name, so the shortest that holds it is the one."""
    alike = [each for each in manifests if each.id.kind == kind and name in each.id.name]
    alike = [each for each in alike if each.id.namespace == namespace] or alike
    shortest = min((len(each.id.name) for each in alike), default=0)
    return [each for each in alike if len(each.id.name) == shortest]
