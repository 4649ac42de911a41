"""What Flux adds to a chart's version: the digest of an OCIRepository's artifact, or a commit."""

import re
from typing import NamedTuple

from keyhaul.build.charts.chart import Chart, document
from keyhaul.yamlio.objects import dump_values, scalar_text

_VERSION = re.compile(r"v?(\d+(?:\.\d+){0,2})(-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?")
_VERSION_LINE = re.compile(rb"^version:.*(?:\n[ \t]+[^\s#].*)?", re.MULTILINE)


class Suffix(NamedTuple):
    text: str
    is_commit: bool

    @classmethod
    def of(cls, revision: str | None, *, is_commit: bool) -> "Suffix | None":
        return cls(revision.rpartition(":")[2][:12], is_commit) if revision else None


def version_of(chart: Chart) -> str:
    return scalar_text(document(chart.members, "Chart.yaml").get("version") or "")


def number_of(version: str) -> str:
    """As Flux spells it before the plus: with three numbers and no v. Empty if it is no version."""
    if not (match := _VERSION.fullmatch(version)):
        return ""
    return ".".join([*match[1].split("."), "0", "0"][:3]) + (match[2] or "")


def with_version(chart: Chart, version: str) -> Chart:
    members = chart.members
    text, count = _VERSION_LINE.subn(lambda _: f"version: {version}".encode(), members["Chart.yaml"])
    if not count:  # it is JSON, say
        text = dump_values(document(members, "Chart.yaml") | {"version": version}).encode()
    return Chart.of(members | {"Chart.yaml": text})
