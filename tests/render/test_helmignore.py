"""A .helmignore counts for its own folder, once, and as helm reads it."""

import pytest
import yaml

from keyhaul.build.charts.chart import unpack
from keyhaul.dialects.helm.template import expand_charts
from keyhaul.errors import InputError
from tests.render.test_charts import chart_in, depending
from tests.support.helm import from_repository, release, source
from tests.support.kustomize import under
from tests.support.rendering import rendered
from tests.support.repository import Repository
from tests.support.tools import call

SUB = {
    "Chart.yaml": "apiVersion: v2\nname: sub\nversion: 1.0.0\n",
    "scripts/run.sh": "migrate",
    "templates/c.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\n"
    'data: {run: "{{ .Files.Get "scripts/run.sh" }}"}\n',
}
NAMES = ["a.md", "b.md", "c.txt", "docs/a.md", "docs/deep/docs", "x/docs/y", "x/c.txt", "x/[a]", "^"]


@pytest.mark.parametrize(
    "rules",
    [
        "*.md",
        "docs/",
        "/c.txt",
        " docs \r\n#a.md",
        "x/*",
        "*/a.md",
        "[^a].m?",
        "[a-b]*.*d",
        r"\[a]",
        "![^b]*",
    ],
)
def test_a_folder_keeps_the_files_that_helm_keeps(repo, tmp_path, rules):
    files = {"Chart.yaml": depending(), ".helmignore": rules} | dict.fromkeys(NAMES, "x")
    members, _ = chart_in(repo, under("chart", files))
    call("helm", "package", repo.path / "chart", "--destination", tmp_path)
    assert members.keys() == unpack((tmp_path / "a-1.0.0.tgz").read_bytes()).keys()


@pytest.mark.parametrize("rules", ["**/a", "[a", "a\\"])
def test_a_bad_rule_is_an_error(repo, rules):
    with pytest.raises(InputError, match="helmignore"):
        chart_in(repo, under("chart", {"Chart.yaml": depending(), ".helmignore": rules}))


@pytest.mark.parametrize("how", ["archive", "helmCharts", "fetched dependency", "local dependency"])
def test_the_rules_reach_no_archive_and_no_dependency(repo, web, tmp_path, how):
    def parent(repository, rules):
        needs = depending({"name": "sub", "version": "1.0.0", "repository": repository})
        return {"Chart.yaml": needs.replace('"a"', '"app"'), ".helmignore": rules, "values.yaml": "{}"}

    folder = Repository(tmp_path / "published")
    folder.write(under("sub", SUB) | under("app", parent("file://../sub", "scripts/")))
    for name in ("sub", "app"):
        call("helm", "package", "-u", folder.path / name, "--destination", web.files.path)
    call("helm", "repo", "index", web.files.path)
    inflating = {"helmCharts": [{"name": "app", "repo": web.url, "version": "1.0.0", "releaseName": "a"}]}
    local = {"root/all.yaml": release()}
    files = {
        "archive": {"root/all.yaml": source("HelmRepository", web.url) + release(chart=from_repository())},
        "helmCharts": {"root/kustomization.yaml": yaml.safe_dump(inflating)},
        "fetched dependency": local | under("chart", parent(web.url, "*.tgz")),
        "local dependency": local | under("chart", parent("file://../sub", "scripts/")) | under("sub", SUB),
    }
    result = rendered(repo.write(files[how]), "root")
    expand_charts(result, "default")
    assert [(error.message, error.details) for unit in result.units for error in unit.errors] == []
    assert [each.body["data"] for each in result.manifests if each.id.kind == "ConfigMap"] == [
        {"run": "migrate"}
    ]
