"""Likely mistakes in the inputs of kustomize's generators."""

import re
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.kustomize.references import Role
from keyhaul.build.rendered import Rendered
from keyhaul.errors import KeyhaulError
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.renders.inclusion import files_read
from keyhaul.review.check.renders.places import Places
from keyhaul.review.layout import Layout

_QUOTED = re.compile(r"""^[ \t]*([-.\w]+)=(["']).*\2[ \t\r]*$""", re.MULTILINE)


def generator_findings(rendered: Rendered, layout: Layout) -> Iterator[Finding]:
    read = files_read([rendered])
    for overlay in layout.kustomizations.values():
        if overlay.file in read:
            for use in overlay.uses:
                if use.role is Role.GENERATOR_ENV:
                    yield from _quoted_values(layout, use.path)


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
