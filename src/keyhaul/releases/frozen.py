"""Refuses an upgrade to a chart that Flux would not have taken from its source."""

import base64
import codecs

from keyhaul.build.charts.chart import Members, document
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.suffix import number_of, version_of
from keyhaul.errors import OutOfSyncError
from keyhaul.model import Object, dig


def check_chart_may_change(inputs: Inputs, record: Object) -> None:
    """Flux would go on with the old chart. Helm's record lacks its subcharts, so keyhaul waits instead."""
    if not (inputs.suspended_source or inputs.goes_by_version):
        return
    members = inputs.chart.members
    version = version_of(inputs.chart)
    # helm-controller appends a digest or a revision.
    deployed = str(dig(record, "chart", "metadata", "version"))
    is_new_version = version not in (deployed, deployed.partition("+")[0])
    if inputs.suffix and number_of(version) == deployed.partition("+")[0]:
        is_new_version = False  # the suffix has taken the place of its own
    if inputs.suspended_source and (is_new_version or chart_differs(members, record)):
        raise OutOfSyncError(f"{inputs.suspended_source} is suspended, and its chart has changed")
    if inputs.goes_by_version and not is_new_version and chart_differs(members, record):
        raise OutOfSyncError(
            f"its chart has changed but is still {version}, and its reconcileStrategy is ChartVersion"
        )


def chart_differs(members: Members, record: Object) -> bool:
    stored = dig(record, "chart", "templates") or ()
    templates = {each["name"]: base64.b64decode(each.get("data") or "") for each in stored}
    new = {name: data for name, data in members.items() if name.startswith("templates/")}
    if templates != {name: data.removeprefix(codecs.BOM_UTF8) for name, data in new.items()}:
        return True
    # helm merges the values of subcharts into those that it stores.
    is_alone = not any(name.startswith("charts/") for name in members)
    return is_alone and (dig(record, "chart", "values") or {}) != document(members, "values.yaml")
