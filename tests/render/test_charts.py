"""A chart's dependencies, and what a registry or an index may answer."""

import json
from itertools import pairwise

import pytest
import yaml

from keyhaul import limits
from keyhaul.build.charts.chart import document, unpack
from keyhaul.build.charts.folder import read_chart
from keyhaul.build.charts.remote import fetch_archive
from keyhaul.build.place import Place
from keyhaul.dialects.helm.template import expand_charts
from keyhaul.errors import LimitError, SourceError
from keyhaul.masking.feed import Feed
from keyhaul.source.chart_cache import ChartCache
from keyhaul.source.charts import Server
from keyhaul.source.download import Access, basic
from keyhaul.source.registry import Registry
from tests.support.helm import from_repository, package, release, source
from tests.support.rendering import rendered
from tests.support.sops import CANARY
from tests.support.stand_in import Answer, StandIn


def context_of(repo, files):
    return rendered(repo.write(files | {"none/README": ""}), "none").context


def chart_in(repo, files):
    context = context_of(repo, files)
    return read_chart(context, Place(context.files, "chart"), Feed()).members, context.warnings


def depending(*dependencies):
    return json.dumps({"apiVersion": "v2", "name": "a", "version": "1.0.0", "dependencies": dependencies})


@pytest.fixture(scope="module")
def archives(isolated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    return {version: package(folder, version).read_bytes() for version in ("1.0.0", "2.0.0")}


@pytest.fixture
def charts(web, archives):
    """The index ends in a line that matters, with no newline."""
    entries = [{"urls": [f"{version}.tgz"], "version": version} for version in archives]
    web.files.write({f"{version}.tgz": archive for version, archive in archives.items()})
    web.files.write({"index.yaml": yaml.safe_dump({"entries": {"app": entries}}).rstrip()})
    return web.url


def versions_in(members):
    archives = [data for name, data in members.items() if name.endswith(".tgz")]
    return [document(unpack(each), "Chart.yaml")["version"] for each in archives]


def registry_on(server, login=None):
    address = f"oci://127.0.0.1:{server.server_port}/app"
    return Registry(address, login, Access(), insecure=True, seconds=60, cache=ChartCache(address))


def test_the_last_line_of_an_index_counts(repo, charts, archives):
    assert fetch_archive(context_of(repo, {}), Server(charts), "app", "*") == archives["2.0.0"]


def test_two_aliases_of_one_dependency_each_get_their_locked_version(repo, charts):
    app = {"name": "app", "repository": charts}
    files = {
        "chart/Chart.yaml": depending(app | {"version": "1.x", "alias": "a"}, app | {"version": "2.x"}),
        "chart/Chart.lock": depending(app | {"version": "1.0.0"}, app | {"version": "2.0.0"}),
    }
    members, warnings = chart_in(repo, files)
    assert (versions_in(members), warnings) == (["1.0.0", "2.0.0"], [])


def test_a_lock_file_that_was_left_behind_is_reported(repo, charts):
    app = {"name": "app", "repository": charts}
    files = {
        "chart/Chart.yaml": depending(app | {"version": "2.0.0"}),
        "chart/Chart.lock": depending(app | {"version": "1.0.0"}),
    }
    members, (warning,) = chart_in(repo, files)
    assert (versions_in(members), "lock file" in str(warning)) == (["1.0.0"], True)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("by", ["dependencies", "symlinks"])
def test_a_small_chart_cannot_multiply_without_end(repo, monkeypatch, by):
    monkeypatch.setattr(limits, "FILES", 500)
    folders = ["chart", *(f"part-{number}" for number in range(9))]
    repo.write({f"{folder}/Chart.yaml": depending() for folder in folders})
    for folder, following in pairwise(folders):
        if by == "symlinks":
            for name in "abcdefghij":
                (repo.path / folder / name).symlink_to(f"../{following}")
        else:
            many = [{"name": "a", "repository": f"file://../{following}"}] * 10
            repo.write({f"{folder}/Chart.yaml": depending(*many)})
    with pytest.raises(LimitError, match="more than 500 files"):
        chart_in(repo, {})


def test_a_tag_that_is_only_a_number_is_no_version(web):
    web.files.write({"v2/app/tags/list": json.dumps({"tags": ["1.2.0", "20240101", "3.1"]})})
    assert [registry_on(web).resolve(each) for each in (">=1.0.0", "3.1")] == ["1.2.0", "3.1"]


@pytest.mark.parametrize("answer", ['{"tags": 5}', "[" * 100_000], ids=["number", "deep"])
def test_a_senseless_answer_is_a_typed_error(web, answer):
    web.files.write({"v2/app/tags/list": answer})
    with pytest.raises(SourceError):
        registry_on(web).resolve("1.x")


def test_a_server_that_the_registry_redirects_to_cannot_ask_for_the_login():
    with StandIn() as registry, StandIn() as storage:
        registry.fault = lambda _: Answer(status=307, headers={"Location": f"{storage.url}/blob"})
        storage.fault = lambda _: Answer(
            status=401, headers={"WWW-Authenticate": f'Bearer realm="{storage.url}"'}
        )
        with pytest.raises(SourceError, match="401"):
            registry_on(registry, basic("user", "word")).resolve("1.x")
    assert {each.headers["Authorization"] for each in storage.requests} == {None}


@pytest.mark.timeout(60)
def test_long_headers_are_read_in_one_pass():
    with StandIn() as registry:
        registry.fault = lambda _: Answer({"tags": ["1.0.0"]}, headers={"Link": "</tags/list" * 5000})
        assert registry_on(registry).resolve("1.x") == "1.0.0"
        registry.fault = lambda _: Answer(status=401, headers={"WWW-Authenticate": "Bearer " + "a" * 65_000})
        with pytest.raises(SourceError, match="401"):
            registry_on(registry).resolve("1.x")


@pytest.mark.parametrize(("kind", "scheme"), [("HelmRepository", "https"), ("OCIRepository", "oci")])
def test_the_secret_address_of_a_chart_is_in_no_error(repo, age_key, kind, scheme):
    written = source(kind, f"{scheme}://charts.invalid/{CANARY}")
    chart = (
        {"chart": from_repository()} if scheme == "https" else {"chartRef": {"kind": kind, "name": "charts"}}
    )
    hidden = age_key.encrypt(written, "a.yaml", "--encrypted-regex", "^url$")
    result = rendered(repo.write({"a.yaml": hidden, "b.yaml": release(**chart)}), key=age_key, offline=True)
    expand_charts(result, "default")
    (error,) = result.errors
    assert ("--offline" in str(error), CANARY in str(error)) == (True, False)
