"""Flux adds a digest, a commit or a generation to a chart's version, and charts put that in pod labels."""

import re
from dataclasses import replace

from keyhaul.build.charts.chart import Chart, document
from keyhaul.dialects.helm.chart_source import ChartSource
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.model import Object, ObjectId, dig
from keyhaul.releases.frozen import chart_differs
from keyhaul.yamlio.objects import scalar_text

_DIGEST = "[0-9a-f]{12}"
_VERSION_LINE = re.compile(rb"^version:.*", re.MULTILINE)


def with_deployed_version(inputs: Inputs, wanted: ChartSource, record: Object) -> Inputs:
    """Keeps what Flux has added for as long as the chart stays the same, so that no pod restarts for it."""
    deployed = str(dig(record, "chart", "metadata", "version"))
    number, _, added = deployed.partition("+")
    if not (added and isinstance(wanted.source, ObjectId)):
        return inputs
    kind, members = wanted.source.kind, inputs.chart.members
    patterns = [_DIGEST] * (kind != "HelmRepository")
    patterns += [rf"(?:{_DIGEST}\.)?\d+"] * (bool(wanted.values_files) or kind == "HelmChart")
    own, _, own_metadata = scalar_text(document(members, "Chart.yaml").get("version") or "").partition("+")
    if own.removeprefix("v") != number or (own_metadata and kind != "OCIRepository"):
        return inputs
    if not any(re.fullmatch(each, added) for each in patterns) or chart_differs(members, record):
        return inputs
    return replace(_versioned(inputs, deployed), decoy=inputs.decoy and _versioned(inputs.decoy, deployed))


def _versioned(inputs: Inputs, version: str) -> Inputs:
    members = inputs.chart.members
    text = _VERSION_LINE.sub(lambda _: f"version: {version}".encode(), members["Chart.yaml"])
    return replace(inputs, chart=Chart.of(members | {"Chart.yaml": text}))
