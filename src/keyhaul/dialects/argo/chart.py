"""A source that is a Helm chart. As in Argo CD, it is templated and not installed."""

import re
from dataclasses import replace

from keyhaul.dialects.argo.build import Build
from keyhaul.dialects.argo.spec import Source
from keyhaul.dialects.argo.values import Values
from keyhaul.errors import InputError, located
from keyhaul.helm.inputs import Inputs
from keyhaul.helm.release import flags
from keyhaul.helm.template import template
from keyhaul.model import Manifest
from keyhaul.render.charts.chart import Chart
from keyhaul.render.charts.folder import read_chart
from keyhaul.render.charts.remote import chart_from, fetch_archive
from keyhaul.render.context import Context
from keyhaul.render.place import Place
from keyhaul.source.snapshot import join


def template_folder(context: Context, build: Build, source: Source, root: Place) -> list[Manifest]:
    folder = root.follow(source.path)
    file = join(folder.path, "Chart.yaml")
    with located(file):
        chart = read_chart(context, folder, build.trace)
    return _template(context, build, source, chart, root, file)


def template_archive(context: Context, build: Build, source: Source) -> list[Manifest]:
    name = source.chart
    if source.repo_url.startswith("oci://"):  # this form of address names the artifact itself
        is_whole = not name or source.repo_url.rstrip("/").endswith(f"/{name}")
        name = "" if is_whole else name
    server = build.repositories.charts(source.repo_url)
    chart = chart_from(fetch_archive(context, server, name, source.target_revision))
    return _template(context, build, source, chart, None, build.manifest.file)


def _template(
    context: Context, build: Build, source: Source, chart: Chart, root: Place | None, file: str
) -> list[Manifest]:
    helm, settings = source.helm, context.settings
    name = helm.release_name or build.manifest.id.name
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.]*", name):
        raise InputError("the release's name may hold only lower-case letters, digits, - and .")
    inputs = Inputs(chart, Values(context, build, source, chart, root).merged(), (), build.trace)
    own = context.reading(context.files)
    own.settings = replace(
        settings,
        kube_version=helm.kube_version or settings.kube_version,
        api_versions=helm.api_versions or settings.api_versions,
    )
    switches = flags(
        include_crds=not helm.skip_crds,
        skip_tests=helm.skip_tests,
        skip_schema_validation=helm.skip_schema_validation,
    )
    return template(own, file, name, helm.namespace or build.namespace or "default", inputs, *switches)
