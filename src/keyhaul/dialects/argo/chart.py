"""A source that is a Helm chart. As in Argo CD, it is templated and not installed."""

import re
from collections.abc import Callable

from keyhaul.build.charts.chart import Chart
from keyhaul.build.charts.folder import read_chart
from keyhaul.build.charts.remote import chart_from
from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.dialects.argo.artifact import as_asked
from keyhaul.dialects.argo.build import ApplicationBuild, FedSource
from keyhaul.dialects.argo.parameters import settings_of
from keyhaul.dialects.argo.spec import Source
from keyhaul.dialects.argo.values import Values
from keyhaul.dialects.helm.inputs import Inputs, with_decoy
from keyhaul.dialects.helm.release import flags
from keyhaul.dialects.helm.template import template
from keyhaul.errors import InputError, located
from keyhaul.masking.feed import Feed
from keyhaul.model import Manifest
from keyhaul.source.snapshot import join


def template_folder(
    context: Context, build: ApplicationBuild, source: Source, fed: FedSource, root: Place
) -> list[Manifest]:
    folder = root.follow(source.path)
    file = join(folder.path, "Chart.yaml")

    def gather(feed: Feed) -> Inputs:
        with located(file):
            chart = read_chart(
                context, folder, feed, lambda name: as_asked(build.repositories.named_charts(name), source)
            )
        return _inputs(context, build, fed, feed, chart, root)

    return _template(context, build, source, gather, file)


def template_archive(
    context: Context, build: ApplicationBuild, source: Source, fed: FedSource, archive: bytes
) -> list[Manifest]:
    chart = chart_from(archive)

    def gather(feed: Feed) -> Inputs:
        return _inputs(context, build, fed, feed, chart, None)

    return _template(context, build, source, gather, build.manifest.file)


def _inputs(
    context: Context, build: ApplicationBuild, fed: FedSource, feed: Feed, chart: Chart, root: Place | None
) -> Inputs:
    values = Values(context, build, fed(feed), chart, root, feed)
    return Inputs.of(chart, values.merged(settings_of(context, build, fed, feed)))


def _template(
    context: Context, build: ApplicationBuild, source: Source, gather: Callable[[Feed], Inputs], file: str
) -> list[Manifest]:
    helm, settings = source.helm, context.settings
    name = helm.release_name or build.manifest.id.name
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.]*", name):
        raise InputError("the release's name may hold only lower-case letters, digits, - and .")
    inputs = with_decoy(gather)
    own = context.with_settings(
        kube_version=helm.kube_version or settings.kube_version,
        api_versions=helm.api_versions or settings.api_versions,
    )
    switches = flags(
        include_crds=not helm.skip_crds,
        skip_tests=helm.skip_tests,
        skip_schema_validation=helm.skip_schema_validation,
    )
    return template(own, file, name, helm.namespace or build.namespace or "default", inputs, *switches)
