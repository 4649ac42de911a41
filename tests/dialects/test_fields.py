"""The table of fields, against the CRDs, the code that reads them, and the manual."""

import itertools
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from msgspec import inspect

from keyhaul.build.fields import FIELDS, Verdict, row_of
from keyhaul.build.lookup import Lookup
from keyhaul.build.sources.spec import SourceSpec
from keyhaul.dialects.argo import application_set
from keyhaul.dialects.argo.project import ProjectSpec
from keyhaul.dialects.argo.sets.from_git import Git
from keyhaul.dialects.argo.sets.generators import List
from keyhaul.dialects.argo.spec import ApplicationSpec, Source, merge_patch
from keyhaul.dialects.flux.spec import KustomizationSpec
from keyhaul.dialects.helm import v1, v2
from keyhaul.dialects.helm.chart_source import HelmChartSpec
from keyhaul.dialects.helm.inputs import gather_inputs
from keyhaul.dialects.helm.units import release_units
from keyhaul.errors import KeyhaulError
from tests.support import argo, flux, helm
from tests.support.kustomize import under
from tests.support.manifests import config_map, manifest
from tests.support.repository import Repository
from tests.support.tools import call

TESTS = Path(__file__).parents[1]
CRDS = {
    kind: text.split()
    for kind, text in yaml.safe_load((TESTS / "fixtures/crd-fields.yaml").read_text()).items()
}
V1 = "helm-operator's HelmRelease"
READERS = {
    "Kustomization": {"": KustomizationSpec},
    "HelmRelease": {"": v2._HelmRelease},
    V1: {"": v1._HelmRelease},
    "HelmChart": {"": HelmChartSpec},
    **{kind: {"": SourceSpec} for kind in ("GitRepository", "OCIRepository", "HelmRepository")},
    "Application": {"source.": Source, "": ApplicationSpec},
    "ApplicationSet": {
        "generators.list.": List,
        "generators.git.": Git,
        "": application_set._Spec,
    },
    "AppProject": {"": ProjectSpec},
}


def covering(kind, field):
    steps = field.split(".")
    return next(filter(None, (row_of(kind, ".".join(steps[:end])) for end in range(len(steps), 0, -1))), None)


def is_read(shape, steps):
    """A part that is no Struct is passed on whole."""
    if isinstance(shape, inspect.UnionType):
        return any(is_read(each, steps) for each in shape.types if not isinstance(each, inspect.NoneType))
    if isinstance(shape, inspect.VarTupleType):
        return is_read(shape.item_type, steps)
    if not (steps and isinstance(shape, inspect.StructType)):
        return True
    return any(each.encode_name == steps[0] and is_read(each.type, steps[1:]) for each in shape.fields)


@pytest.mark.parametrize("kind", CRDS)
def test_each_field_of_the_crd_has_a_row_and_an_honoured_one_is_read(kind):
    assert [each for each in CRDS[kind] if not covering(kind, each)] == []
    named = [field for row in FIELDS[kind] for field in row.fields]
    assert [each for each in named if not any(f"{one}.".startswith(f"{each}.") for one in CRDS[kind])] == []
    unread = []
    for field in (each for each in CRDS[kind] if covering(kind, each).verdict is Verdict.HONOURED):
        prefix, shape = next(each for each in READERS[kind].items() if field.startswith(each[0]))
        unread += [field] * (not is_read(inspect.type_info(shape), field.removeprefix(prefix).split(".")))
    assert unread == []


def test_the_manual_has_the_same_table():
    found, kind, cells = {}, None, []
    tokens = MarkdownIt().enable("table").parse((TESTS.parent / "docs/fields.md").read_text())
    for before, token in itertools.pairwise(tokens):
        if (before.type, before.tag) == ("heading_open", "h3"):
            kind = token.content
        elif before.type == "td_open" and kind:
            cells.append(token.content.replace("`", ""))
        elif token.type == "tr_close" and cells:
            fields, verdict, why = cells
            found.setdefault(kind, []).append((verdict, tuple(fields.split(", ")), why.lower()))
            cells = []
    assert found == {kind: [(*row[:2], row.why.lower()) for row in rows] for kind, rows in FIELDS.items()}


OTHER = "https://git.invalid/other.git"
SAMPLES = {
    "interval": "1m",
    "retryInterval": "1m",
    "apiVersion": "source.toolkit.fluxcd.io/v1",
    "validation": "client",
    "kubeConfig": {"secretRef": {"name": "other"}},
    "metadata": {"labels": {"a": "b"}},
    "postRenderStrategy": "nohooks",
    "verify.provider": "notation",
    "serviceAccountName": "puller",
    "gitImplementation": "libgit2",
    "accessFrom": {"namespaceSelectors": [{"matchLabels": {"a": "b"}}]},
    "helmVersion": "v3",
    "info": [{"name": "a", "value": "b"}],
    "revisionHistoryLimit": 3,
    "name": "main",
    "backoff": {"duration": "5s"},
    "version": "v3",
    "tagPrefix": "shop/",
    "sourceHydrator": {"drySource": {"path": "app"}},
    "requeueAfterSeconds": 30,
    "ignoreApplicationDifferences": [{"jsonPointers": ["/spec/syncPolicy"]}],
    "preservedFields": {"labels": ["a"]},
    "description": "text",
    "orphanedResources": {"warn": True},
    "roles": [{"name": "ci", "policies": []}],
    **{
        name: {"a": "b"} for name in ["matrix", "merge", "clusters", "clusterDecisionResource", "scmProvider"]
    },
    **{name: {"a": "b"} for name in ["pullRequest", "plugin", "selector"]},
}
"""By the end of the field's path. Any other field is a switch."""


def nested(field, value):
    for step in reversed(field.split(".")):
        value = {step: value}
    return value


def tree_with(kind, patch, stops):
    """A tree that uses one object of the kind. One that is to stop reads no stand-in, so it would fetch."""

    def patched(text):
        body = yaml.safe_load(text)
        first = {
            key: [merge_patch(body["spec"][key][0], patch[key])]
            for key in patch
            if key in ("generators", "syncWindows")
        }
        body["spec"] = merge_patch(body["spec"], patch | first)
        return "---\n" + yaml.safe_dump(body)

    url = "oci://127.0.0.1:1/app" if stops else OTHER
    charts = {"chart": "app", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}
    from_chart = helm.release(chartRef={"kind": "HelmChart", "name": "chart"})
    git_chart = {"chart": "./chart", "sourceRef": {"kind": "GitRepository", "name": "charts"}}
    window = {"kind": "deny", "schedule": "0 0 * * *", "duration": "1h", "applications": ["*"]}
    project = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "syncWindows": [window],
    }
    generator = {"git": {"repoURL": argo.URL, "directories": [{"path": "app"}]}}
    sources = helm.source("GitRepository", OTHER) + helm.source("HelmRepository", url)
    from_source = flux.kustomization("app", "app", namespace=None, sourceRef={"kind": kind, "name": "charts"})
    if "verify" in str(patch) and kind == "HelmRelease":
        return patched(helm.release(chart={"spec": charts})) + sources
    return {
        "Kustomization": lambda: patched(flux.kustomization("app", "app")),
        "HelmRelease": lambda: (
            patched(from_chart)
            + sources
            + manifest("source.toolkit.fluxcd.io/v1", "HelmChart", "chart", spec=git_chart)
            if "chartRef" in patch
            else patched(helm.release(commonMetadata={"labels": {"a": "b"}}))
        ),
        V1: lambda: patched(
            manifest(
                "helm.fluxcd.io/v1", "HelmRelease", "app", spec={"chart": {"git": OTHER, "path": "chart"}}
            )
        ),
        "HelmChart": lambda: (
            from_chart
            + sources
            + patched(
                manifest("source.toolkit.fluxcd.io/v1", kind, "chart", spec=charts if stops else git_chart)
            )
        ),
        "GitRepository": lambda: from_source + patched(helm.source(kind, url.replace("oci", "https"))),
        "OCIRepository": lambda: from_source + patched(helm.source(kind, url)),
        "HelmRepository": lambda: (
            helm.release(chart={"spec": charts}) + patched(helm.source(kind, patch.pop("url")))
        ),
        "Application": lambda: patched(
            argo.application(source={"path": "chart" if "helm" in str(patch) else "app"})
        ),
        "ApplicationSet": lambda: patched(argo.application_set([generator], "{{path}}")),
        "AppProject": lambda: (
            argo.application(project="team")
            + patched(manifest("argoproj.io/v1alpha1", kind, "team", {"namespace": "argocd"}, spec=project))
        ),
    }[kind]()


def outcome(repo, tmp_path, root):
    """What would be deployed, and all that is said."""
    files = {"app/a.yaml": config_map("a"), **under("chart", helm.chart_files())}
    files["chart/templates/all.yaml"] = config_map("of-chart")
    other = Repository(tmp_path / "other").write(files)
    result = argo.follow_root(repo.write(files), root, local_sources={OTHER: other.path})
    deployed = [each.body for each in result.manifests if each.id.kind == "ConfigMap"]
    said, lookup = list(result.errors), Lookup(result.manifests, "default", result.redactor)
    for unit in release_units(result.units, "default"):
        said += unit.errors
        try:
            deployed += (
                [gather_inputs(result.context, lookup, unit.release).digest(b"", "")] if unit.release else []
            )
        except KeyhaulError as error:
            said.append(error)
    return deployed, [str(each) for each in (*said, *result.warnings)]


def rows(verdict):
    return [
        (kind, field)
        for kind in FIELDS
        for row in FIELDS[kind]
        if row.verdict is verdict
        for field in row.fields
    ]


def sample(field):
    endings = (field.split(".", start)[-1] for start in range(field.count(".") + 1))
    return nested(field, next((SAMPLES[each] for each in endings if each in SAMPLES), True))


@pytest.fixture
def index(web):
    helm.package(web.files.path, "1.0.0")
    call("helm", "repo", "index", web.files.path)
    return web.url


@pytest.mark.parametrize(("kind", "field"), rows(Verdict.NO_EFFECT))
def test_a_field_with_no_effect_changes_nothing_and_makes_no_noise(repo, tmp_path, request, kind, field):
    base = {"url": request.getfixturevalue("index")} if kind == "HelmRepository" else {}
    # An empty patch of the same part leads to the same kind of tree.
    part = next((each for each in ("chartRef", "source.helm") if field.startswith(each)), None)
    without = outcome(repo, tmp_path, tree_with(kind, base | (nested(part, {}) if part else {}), stops=False))
    assert without[0]
    assert outcome(repo, tmp_path, tree_with(kind, base | sample(field), stops=False)) == (without[0], [])


@pytest.mark.parametrize(("kind", "field"), rows(Verdict.STOPS))
def test_a_field_that_cannot_be_honoured_stops_its_unit_and_is_named(repo, tmp_path, kind, field):
    deployed, said = outcome(repo, tmp_path, tree_with(kind, sample(field), stops=True))
    name = "notation" if field.endswith("verify.provider") else field.rpartition(".")[2]
    assert (deployed, name in "".join(said)) == ([], True), said


@pytest.mark.parametrize("value", [True, False])
@pytest.mark.parametrize("kind", [each for each in FIELDS if each != "HelmRepository"])
def test_a_field_of_a_later_version_earns_a_warning(repo, tmp_path, kind, value):
    deployed, said = outcome(repo, tmp_path, tree_with(kind, {"novelty": value}, stops=False))
    assert (bool(deployed), ["not honoured: spec.novelty" in each for each in said]) == (True, [True])
