"""Likely mistakes in the inputs of kustomize's generators."""

import re
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.errors import KeyhaulError
from keyhaul.model import SECRET, dig
from keyhaul.render.kustomize.references import Role
from keyhaul.render.tree import Rendered
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.renders.inclusion import files_read
from keyhaul.review.check.renders.places import Places
from keyhaul.review.layout import Layout, Overlay, Use, maps_in

_QUOTED = re.compile(r"""^[ \t]*([-.\w]+)=(["']).*\2[ \t\r]*$""", re.MULTILINE)
_BEHAVIOR = "kustomize.config.k8s.io/behavior"


def generator_findings(rendered: Rendered, layout: Layout) -> Iterator[Finding]:
    read = files_read([rendered])
    for folder, overlay in layout.kustomizations.items():
        if overlay.file in read:
            for use in overlay.uses:
                if use.role is Role.GENERATOR_ENV:
                    yield from _quoted_values(layout, use.path)
            for file, name in _merges(layout, overlay):
                yield from _dropped_keys(rendered, layout, folder, file, name)


def _quoted_values(layout: Layout, path: str) -> Iterator[Finding]:
    with suppress(KeyhaulError):  # the render reports it
        for match in _QUOTED.finditer(layout.files.read(path).data.decode("utf-8-sig", "replace")):
            yield finding(
                Code.QUOTED_ENV_VALUE,
                path,
                Places(layout.files).line_with(path, rf"^[ \t]*{re.escape(match[1])}="),
                "kustomize keeps the quotes as part of the value",
                "remove the quotes",
                key_path=(match[1],),
            )


def _merges(layout: Layout, overlay: Overlay) -> Iterator[tuple[str, str]]:
    """The file and the name of each Secret that is merged into one of a base."""
    for each in maps_in(overlay.document.get("secretGenerator")):
        if each.get("behavior") == "merge":
            yield overlay.file, str(each.get("name"))
    generated = [
        (file, each) for file, config in overlay.generators for each in maps_in(config.get("secretFrom"))
    ]
    for use in overlay.uses if overlay.generators else ():
        generated += [(use.path, body) for body in layout.documents(use.path)]
    for file, body in generated:
        if dig(body, "metadata", "annotations", _BEHAVIOR) == "merge":
            yield file, str(dig(body, "metadata", "name"))


def _dropped_keys(rendered: Rendered, layout: Layout, folder: str, file: str, name: str) -> Iterator[Finding]:
    """What was written as stringData, and is not in what kustomize made of it."""
    own = Use(layout.kustomizations[folder].file, Role.PLUGINS)
    written = {
        key for path in _inputs_with_secrets(layout, folder) for key in _string_keys(layout, path, name)
    }
    for manifest in rendered.manifests:
        if manifest.id.type != SECRET or f"-{name}-" not in f"-{manifest.id.name}-" or not manifest.built_by:
            continue
        kept = {*(manifest.body.get("data") or ()), *(manifest.body.get("stringData") or ())}
        builder = (
            manifest.built_by if manifest.built_by in layout.folders else manifest.built_by.rpartition("/")[0]
        )
        if written - kept and own in layout.inputs([builder]):
            yield finding(
                Code.DROPPED_KEYS,
                file,
                Places(layout.files).line_with(file, r"behavior\W*:"),
                f"the merge drops keys of stringData: {', '.join(sorted(written - kept))}",
                "write those keys under data in the base, or repeat them here",
                subject=str(manifest.id),
            )


def _inputs_with_secrets(layout: Layout, folder: str) -> set[str]:
    return {use.path for use in layout.inputs([folder]) if use.role is Role.RESOURCE}


def _string_keys(layout: Layout, path: str, name: str) -> Iterator[str]:
    for body in layout.documents(path):
        is_named = body.get("kind") == "Secret" and dig(body, "metadata", "name") == name
        if is_named and isinstance(strings := body.get("stringData"), dict):
            yield from strings
