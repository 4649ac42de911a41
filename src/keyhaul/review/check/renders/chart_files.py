"""Reads the charts that releases take from Git, which tells what encrypted files they use."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.inputs import locate_chart
from keyhaul.dialects.helm.release import CHART_FOLDERS, Release
from keyhaul.dialects.helm.units import release_units, releases_of
from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId, dig
from keyhaul.review.check.findings import Code, Finding, finding


def read_charts(rendered: Rendered, namespace: str) -> Iterator[Finding]:
    """Reports those that could not be read."""
    lookup = Lookup((), namespace, rendered.redactor)
    for unit in rendered.units:
        lookup.add(unit.manifests, unit.policy.namespace or namespace)
    for release in releases_of(release_units(rendered.units, namespace)):
        context, seen = rendered.surroundings(str(release.id), lookup)
        if not _is_in_git(release, seen):
            continue
        try:
            located = locate_chart(context, seen, release)
            for each in (each for each in release.values_from if each.kind == "ChartFile"):
                located.read(posixpath.join(located.folder, each.name))
        except KeyhaulError:
            message = f"the chart of {release.id} cannot be read, so --recipient may miss some of its files"
            fix = "see why with `keyhaul render --expand-charts`"
            yield finding(Code.NOT_CHECKED, release.manifest.file, release.manifest.line or 1, message, fix)


def _is_in_git(release: Release, lookup: Lookup) -> bool:
    source = release.chart.source
    if not isinstance(source, ObjectId):
        return source.get("kind") == "GitRepository"
    if source.kind == "HelmChart":
        with suppress(KeyhaulError):
            return bool(dig(lookup.find(source), "spec", "sourceRef", "kind") in CHART_FOLDERS)
    return source.kind in CHART_FOLDERS
