"""The rules of keyhaul's Argo CD plugin. They hold too when keyhaul follows an Application that names it."""

import posixpath
from collections.abc import Sequence
from typing import Any

from keyhaul.build.charts.folder import read_chart
from keyhaul.build.ciphertext import holds_encoded_envelope
from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.build.scan import OTHER_SUFFIX
from keyhaul.dialects.argo.paths import walk
from keyhaul.dialects.helm.inputs import Inputs, with_decoy
from keyhaul.dialects.helm.template import template
from keyhaul.dialects.helm.values import assign, merge_maps, parse_values
from keyhaul.errors import InputError
from keyhaul.masking.feed import Feed
from keyhaul.model import Manifest, Object, Unit
from keyhaul.secrets import git_crypt
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.objects import dump_values
from keyhaul.yamlio.tree import decode


def template_chart(
    name: str,
    namespace: str,
    values_files: Sequence[str],
    context: Context,
    path: str,
    assignments: Sequence[tuple[str, Any]] = (),
    *flags: str,
    hint: str = "list the chart's encrypted values files in the plugin parameter values-files",
) -> list[Manifest]:
    """As in Argo CD, it is templated and not installed."""
    folder, file = Place(context.files, path), join(path, "Chart.yaml")

    def gather(feed: Feed) -> Inputs:
        chart, values = read_chart(context, folder, feed), Object()
        for place in map(folder.existing_file, values_files):
            with place.blamed():
                values = merge_maps(values, parse_values(decode(place.read(feed))))
        if assignments:
            values = parse_values(dump_values(values))  # a copy, with no part shared through an alias
            assign(values, list(assignments))
        return Inputs.of(chart, values)

    with Place(context.files, file).blamed():
        if not (inputs := with_decoy(gather)).has_secrets:
            _refuse_forgotten_values(context, folder, bool(values_files), hint)
        return template(context, file, name, namespace, inputs, "--include-crds", *flags)


def _refuse_forgotten_values(context: Context, chart: Place, some_were_named: bool, hint: str) -> None:
    """The chart would render without complaint, with blank passwords."""
    entries = walk(chart, lambda path: not posixpath.basename(path).startswith("."))
    places = (chart.follow(name) for name, _ in entries)
    if found := next((each for each in places if each.kind is Kind.FILE and looks_encrypted(each)), None):
        error = InputError(
            "the chart has encrypted files such as this one, but uses none", file=found.path, hint=hint
        )
        if not some_were_named:
            raise error
        context.warnings.append(error)


def looks_encrypted(file: Place) -> bool:
    """A damaged file counts too: left to Argo CD, its ciphertext would be applied."""
    if file.files.stored_path(file.path) != file.path:
        return True
    data = file.files.snapshot.content(file.path)
    is_prose = file.path.lower().endswith((".md", ".rst", ".adoc")) and not data.startswith(b"{")
    return data.startswith(git_crypt.MAGIC) or (
        not is_prose and (MARKER.encode() in data or holds_encoded_envelope(data.decode("latin-1")))
    )


def refuse_jsonnet(unit: Unit) -> None:
    """Passed over, its objects would be pruned."""
    for each in unit.skipped:
        if each.file.endswith(".jsonnet") and each.reason == OTHER_SUFFIX:
            unit.fail(InputError("the plugin does not render Jsonnet", file=each.file))
