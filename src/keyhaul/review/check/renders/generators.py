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
    overlays = (each for each in layout.kustomizations.values() if each.file in read)
    paths = (use.path for each in overlays for use in each.uses if use.role is Role.GENERATOR_ENV)
    for path in dict.fromkeys(paths):
        yield from _quoted_values(layout, path)


def _quoted_values(layout: Layout, path: str) -> Iterator[Finding]:
    with suppress(KeyhaulError):  # the render reports it
        quoted = list(_QUOTED.finditer(layout.files.read(path).data.decode("utf-8-sig", "replace")))
        lines = Places(layout.files).lines_of_settings(path) if quoted else {}
        for match in quoted:
            yield finding(
                Code.QUOTED_ENV_VALUE,
                path,
                lines.get(match[1]),
                "kustomize keeps the quotes as part of the value",
                "remove the quotes",
                key_path=(match[1],),
            )
