"""Asks each dialect of image automation what cannot work. None of it fails a check."""

from collections.abc import Iterator, Sequence
from importlib import import_module

from keyhaul.build.rendered import Rendered
from keyhaul.errors import KeyhaulError
from keyhaul.images.dialects import Dialects
from keyhaul.review.check.findings import Code, Finding
from keyhaul.review.check.renders.problems import Problems
from keyhaul.review.layout import Layout
from keyhaul.review.rendering import Review

_CODES = {each.value: each for each in (Code.UNKNOWN_IMAGE_POLICY, Code.UNUSED_IMAGE_POLICY)}


def image_findings(
    wholes: Sequence[Rendered], fragments: Sequence[Rendered], layout: Layout, review: Review
) -> Iterator[Finding]:
    used = [Dialects().used_in(each) for each in wholes]
    if not any(used):
        return
    from keyhaul.images.automation import Scene
    from keyhaul.images.settings import ImageSettings

    def scenes(renders: Sequence[Rendered]) -> list[Scene]:
        return [Scene(each, ImageSettings(), review.namespace) for each in renders]

    found: list[tuple[Rendered, KeyhaulError]] = []
    for scene, dialects in zip(scenes(wholes), used, strict=True):
        for name in dialects:
            if ask := getattr(import_module(f"keyhaul.images.{name}.automations"), "findings", None):
                found += ((scene.rendered, each) for each in ask(scene))
    if any("flux" in each for each in used):
        from keyhaul.images.flux.review import findings

        found += findings(scenes(wholes), scenes(fragments), are_all=not review.paths)
    for rendered, error in found:
        yield _Placed(rendered, layout).finding(error)


class _Placed(Problems):
    def finding(self, error: KeyhaulError) -> Finding:
        holders = (
            unit for unit in self._rendered.units for each in unit.manifests if each.file == error.file
        )
        return self._finding(_CODES.get(error.code, Code.NOT_HONOURED), error, next(holders, None))
