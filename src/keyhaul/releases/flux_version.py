"""Flux adds a digest, a commit or a generation to a chart's version, and charts put that in pod labels."""

import base64
import codecs
import re

from keyhaul.build.charts.chart import Members, document
from keyhaul.dialects.helm.chart_source import ChartSource
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.suffix import number_of, version_of
from keyhaul.model import Object, ObjectId, dig
from keyhaul.releases.frozen import chart_differs

_DIGEST = "[0-9a-f]{12}"


def with_flux_version(inputs: Inputs, wanted: ChartSource, record: Object | None) -> Inputs:
    """A chart keeps the version in `record` for as long as it stays the same, so that no pod restarts."""
    if record is None or not isinstance(wanted.source, ObjectId):
        return inputs.with_suffix()
    deployed, own = str(dig(record, "chart", "metadata", "version")), version_of(inputs.chart)
    if deployed == own:
        return inputs if not inputs.suffix or _is_same(inputs.chart.members, record) else inputs.with_suffix()
    number, _, added = deployed.partition("+")
    kind = wanted.source.kind
    patterns = [_DIGEST] * (kind != "HelmRepository")
    patterns += [rf"(?:{_DIGEST}\.)?\d+"] * (bool(wanted.values_files) or kind == "HelmChart")
    is_from_flux = number == number_of(own) and any(re.fullmatch(each, added) for each in patterns)
    replaces_own = wanted.goes_by_revision or kind == "OCIRepository"
    # A digest tells better than the record whether it is the same chart.
    may_keep = inputs.suffix.is_commit if inputs.suffix else ("+" not in own or replaces_own)
    if is_from_flux and may_keep and _is_same(inputs.chart.members, record):
        return inputs.versioned(deployed)
    return inputs.with_suffix()


def _is_same(members: Members, record: Object) -> bool:
    """As far as the record tells: it lacks the subcharts."""
    for each in dig(record, "chart", "files") or ():
        stored = base64.b64decode(each.get("data") or "")
        is_own = not each["name"].startswith(
            (".helmignore", "requirements.")
        )  # staging and Flux rewrite them
        if is_own and members.get(each["name"], stored).removeprefix(codecs.BOM_UTF8) != stored:
            return False
    application = document(members, "Chart.yaml").get("appVersion")
    if isinstance(application, str) and application != (dig(record, "chart", "metadata", "appVersion") or ""):
        return False
    return not chart_differs(members, record)
