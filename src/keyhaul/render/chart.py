"""Templates a chart folder as Argo CD does: no release, no hooks run, CRDs included."""

from functools import partial

from keyhaul.activity import doing
from keyhaul.errors import InputError, SourceError
from keyhaul.model import Manifest, dig
from keyhaul.programs.process import run
from keyhaul.programs.staging import private_folder
from keyhaul.render.context import ChartRelease, Context
from keyhaul.render.documents import manifests_in_output
from keyhaul.render.kustomize.build import run_staged
from keyhaul.render.kustomize.charts import plaintext, stage_chart_folder
from keyhaul.render.kustomize.staging import Place, Staging
from keyhaul.render.tracing import Trace
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.objects import load_yaml


def template_chart(context: Context, path: str, release: ChartRelease) -> list[Manifest]:
    chart, file = Place(context.files, path), join(path, "Chart.yaml")
    with doing(f"templating {chart}"), private_folder() as root, Place(context.files, file).blamed():
        staging = Staging(context, root, Trace(), set())
        top, options = Place(context.files, ""), [f"--namespace={release.namespace}", "--include-crds"]
        for written in release.values_files:
            values = chart.existing_file(written)
            alias = staging.alias(top, str(values))
            staging.will_read(values)
            staging.put(top, alias, partial(plaintext, staging, values))
            options.append(f"--values={staging.path_of(top) / alias}")
        if not release.values_files:
            _refuse_forgotten_values(chart)
        is_incomplete = _stage_with_dependencies(staging, chart, set())
        staging.write()
        if is_incomplete:
            _fetch_dependencies(staging, chart)
        settings = context.settings
        options += [f"--kube-version={settings.kube_version}"] if settings.kube_version else []
        options += [f"--api-versions={each}" for each in settings.api_versions]
        output = run_staged(
            staging, ["helm", "template", *options, "--", release.name, str(staging.path_of(chart))]
        )
    return list(manifests_in_output(context, file, output, staging.trace.is_secret))


def _refuse_forgotten_values(chart: Place) -> None:
    """The chart would render without complaint, with blank passwords."""
    files = chart.files
    for name, kind in sorted(files.listing(chart.path).items(), key=lambda entry: entry[0]):
        path = join(chart.path, name)
        if kind is not Kind.FILE or name == "values.yaml" or not name.endswith((".yaml", ".yml")):
            continue
        if (stored := files.peek(path)).decryptions or MARKER.encode() in stored.data:
            hint = "list the chart's values files in the plugin parameter values-files"
            raise InputError(
                "this encrypted file lies beside a chart, but nothing names it", file=path, hint=hint
            )


def _stage_with_dependencies(staging: Staging, chart: Place, seen: set[Place]) -> bool:
    """Whether some dependency has yet to be put under charts/."""
    if chart in seen:
        return False
    seen.add(chart)
    stage_chart_folder(staging, chart, chart, ".")
    description = next(iter(load_yaml(plaintext(staging, chart.existing_file("Chart.yaml")))), None)
    vendored = chart.follow("charts")
    present = list(chart.files.listing(vendored.path)) if vendored.kind is Kind.FOLDER else []
    dependencies = dig(description, "dependencies")
    is_incomplete = False
    for dependency in dependencies if isinstance(dependencies, list) else ():
        name, repository = str(dig(dependency, "name")), str(dig(dependency, "repository") or "")
        is_missing = not any(each == name or each.startswith(f"{name}-") for each in present)
        is_incomplete = is_incomplete or is_missing
        if repository.startswith("file://"):
            _stage_with_dependencies(staging, chart.follow(repository.removeprefix("file://")), seen)
        elif is_missing:
            staging.context.require_network(f"the chart dependency {name}")
    return is_incomplete


def _fetch_dependencies(staging: Staging, chart: Place) -> None:
    folder = staging.path_of(chart)
    command = ["helm", "dependency", "build", str(folder)]
    fetched = run(command, seconds=staging.context.settings.fetch_seconds, env={"TMPDIR": str(staging.root)})
    if fetched.status != 0:
        details = staging.context.files.redactor.scrub(staging.in_users_terms("\n".join(fetched.complaint)))
        raise SourceError("cannot fetch the chart's dependencies", details=details.splitlines())
