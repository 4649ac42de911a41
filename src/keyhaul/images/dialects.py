"""Finds the automations of a render. A tree that has none loads no dialect."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from keyhaul.build.rendered import Rendered
from keyhaul.build.sieve import Sieve
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, dig

if TYPE_CHECKING:
    from keyhaul.images.automation import Automation, Scene

FLUX_GROUP = "image.toolkit.fluxcd.io"
_UPDATER = "argocd-image-updater.argoproj.io"
_FLUXD_MARKS = ("fluxcd.io/automated", "flux.weave.works/automated")
_READERS = {
    "flux": "keyhaul.images.flux.automations:automations",
    "fluxv1": "keyhaul.images.fluxv1.automations:automations",
    "argo": "keyhaul.images.argo.automations:automations",
}


def _dialect_of(manifest: Manifest) -> str | None:
    if manifest.id.group in (FLUX_GROUP, _UPDATER):
        return "flux" if manifest.id.group == FLUX_GROUP else "argo"
    marks = dig(manifest.body, "metadata", "annotations")
    if not isinstance(marks, dict):
        return None
    if f"{_UPDATER}/image-list" in marks:
        return "argo"
    return "fluxv1" if any(each in marks for each in _FLUXD_MARKS) else None


class Dialects:
    """The agent keeps it, so that a commit is not followed by a look at every object."""

    def __init__(self) -> None:
        self._sieve = Sieve(_dialect_of)

    def used_in(self, rendered: Rendered) -> list[str]:
        used = {_dialect_of(each) for unit in self._sieve.units_in(rendered.units) for each in unit.manifests}
        return [name for name in _READERS if name in used]


def automations_of(scene: "Scene", dialects: list[str]) -> "tuple[list[Automation], list[KeyhaulError]]":
    """And why the others cannot work."""
    found = [each for name in dialects for each in _read(scene, name)]
    errors = [each for each in found if isinstance(each, KeyhaulError)]
    return [each for each in found if not isinstance(each, KeyhaulError)], errors


def _read(scene: "Scene", dialect: str) -> "Iterator[Automation | KeyhaulError]":
    try:
        yield from resolve_name(_READERS[dialect])(scene)
    except KeyhaulError as error:
        yield error
