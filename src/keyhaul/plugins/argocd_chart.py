"""An application that is a Helm chart. As in Argo CD, it is templated and not installed."""

from collections.abc import Sequence

from keyhaul.errors import InputError
from keyhaul.helm.inputs import Inputs
from keyhaul.helm.template import template
from keyhaul.helm.values import merge_maps, parse_values
from keyhaul.model import Manifest, Object
from keyhaul.plugins.discovery import find_encrypted
from keyhaul.render.charts.folder import read_chart
from keyhaul.render.context import Context
from keyhaul.render.place import Place
from keyhaul.render.tracing import Trace
from keyhaul.source.snapshot import join
from keyhaul.yamlio.tree import decode


def template_application(
    name: str, namespace: str, values_files: Sequence[str], context: Context, path: str
) -> list[Manifest]:
    folder, file, trace = Place(context.files, path), join(path, "Chart.yaml"), Trace()
    with Place(context.files, file).blamed():
        chart = read_chart(context, folder, trace)
        values: Object = {}
        for place in map(folder.existing_file, values_files):
            with place.blamed():
                values = merge_maps(values, parse_values(decode(place.read(trace))))
        if not trace.has_secrets:
            _refuse_forgotten_values(context, path, bool(values_files))
        return template(context, file, name, namespace, Inputs(chart, values, (), trace), "--include-crds")


def _refuse_forgotten_values(context: Context, path: str, some_were_named: bool) -> None:
    """The chart would render without complaint, with blank passwords."""
    if found := find_encrypted(context.files, path):
        hint = "list the chart's encrypted values files in the plugin parameter values-files"
        error = InputError(
            "the chart has encrypted files such as this one, but uses none", file=found, hint=hint
        )
        if not some_were_named:
            raise error
        context.warnings.append(error)
