"""sparseCheckout, and what is ignored in an included repository or around a chart."""

import pytest

from tests.signed_commits.signing import git_repository, named
from tests.support import helm
from tests.support.agent import running_agent
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.git_servers import https_server
from tests.support.manifests import config_map
from tests.support.repository import Repository


@pytest.fixture
def vendor(tmp_path):
    names = ("prod/a", "prod/deep/b", "production/c", "dev/d", "top")
    files = {f"{name}.yaml": config_map(name.rpartition("/")[2]) for name in names}
    (vendor := Repository(tmp_path / "vendor").write(files)).commit()
    return vendor


@pytest.fixture
def url(tmp_path, vendor):
    with https_server(tmp_path, tmp_path, tls=False) as server:
        yield server.url("vendor")


def unit(path, source="v", **spec):
    return kustomization("app", path, namespace="default", sourceRef=named(source), **spec)


def render(repo, text, *options, status=0):
    repo.write({"root/a.yaml": text})
    return forked("render", repo.path, "--path=root", "-ojson", *options, status=status)


def names(result):
    assert result.err == ""
    return sorted(each["metadata"]["name"] for each in result.json["items"] if each["kind"] == "ConfigMap")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [(["prod"], "a b"), (["./prod/deep/", "dev"], "b d"), (["."], "a b c d top"), ([], "a b c d top")],
)
def test_only_the_sparse_folders_are_there(repo, url, vendor, folders, expected):
    text = git_repository("v", "default", url, sparseCheckout=folders, timeout="1m") + unit("./")
    assert names(render(repo, text)) == expected.split()
    assert names(render(repo, text, f"--source=v={vendor.path}")) == expected.split()


@pytest.mark.parametrize(
    ("folders", "path", "message"),
    [
        (["prod", "gone"], "./prod", "names gone, which the repository lacks"),
        (["prod"], "./dev", "the source has no folder"),
        (["overlay"], "./overlay", "does not exist"),
    ],
)
def test_a_unit_that_needs_what_is_left_out_fails(repo, url, vendor, folders, path, message):
    vendor.write({"overlay/kustomization.yaml": "resources: [../dev/d.yaml]\n"}).commit()
    text = git_repository("v", "default", url, sparseCheckout=folders) + unit(path)
    assert message in render(repo, text, status=1).err


def test_a_sparse_bootstrap_still_takes_the_place_of_its_path(repo):
    text = git_repository("flux-system", "flux-system", repo.url, sparseCheckout=["root", "apps/on"])
    text += kustomization("root", "./root", postBuild={"substitute": {"NAME": "substituted"}})
    text += kustomization("apps", "./apps") + config_map("${NAME}")
    repo.write({"apps/on/c.yaml": config_map("kept"), "apps/off/c.yaml": config_map("left")})
    assert names(render(repo, text)) == ["kept", "substituted"]


def test_an_included_repository_lacks_what_it_ignores(repo, url, vendor):
    vendor.write({".sourceignore": "/prod/deep\n", "dev/.sourceignore": "*.yaml\n"}).commit()

    def including(part, status=0, **spec):
        include = [{"repository": {"name": "v"}, "fromPath": part, "toPath": "in"}]
        text = git_repository("v", "default", url, **spec) + unit("./in", "own")
        return render(repo, text + git_repository("own", "default", repo.url, include=include), status=status)

    repo.commit()
    assert names(including("prod")) == ["a"]
    assert names(including("", ignore="/production\n")) == ["a", "top"]
    assert names(including("", ignore="/*\n!/prod/deep/b.yaml\n")) == ["b"]
    assert names(including("", sparseCheckout=["production"])) == ["c"]
    assert "has no production" in including("production", 1, ignore="c.yaml").err


def test_a_chart_lacks_what_its_repository_ignores(repo, url, vendor):
    templates = {f"charts/app/templates/{name}.yaml": config_map(name) for name in ("one", "two")}
    vendor.write(helm.chart_of("app") | templates | {"charts/.sourceignore": "one.yaml\n"}).commit()
    release = helm.release(chart={"spec": {"chart": "./charts/app", "sourceRef": named("v")}})
    assert names(render(repo, git_repository("v", "default", url) + release, "--expand-charts")) == [
        "app",
        "two",
    ]
    text = git_repository("v", "default", url, ignore="two.yaml") + release
    assert names(render(repo, text, "--expand-charts")) == ["app"]


def test_the_agent_follows_a_change_of_filters(repo, url, vendor, cluster):
    def declare(folders):
        include = [{"repository": {"name": "v"}}]
        text = git_repository("v", "default", url, sparseCheckout=folders) + unit("./v", "own")
        return repo.write({"root/a.yaml": text + git_repository("own", "default", repo.url, include=include)})

    vendor.write({"prod/.sourceignore": "deep\n"}).commit()
    revision = declare(["prod"]).commit()
    with running_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:
        agent.synced(revision)
        assert cluster.names() == ["a"]
        agent.synced(declare(["prod", "dev"]).commit())
        assert cluster.names() == ["a", "d"]
        vendor.write({"prod/.sourceignore": "nothing\n"}).commit()
        agent.until(lambda: cluster.names() == ["a", "b", "d"])


def test_a_kustomization_cannot_reach_what_its_source_ignores(repo, vendor, url):
    vendor.write({"prod/kustomization.yaml": "resources: [a.yaml, ../dev/d.yaml]\n"}).commit()
    assert names(render(repo, git_repository("v", "default", url, ignore="/top.yaml") + unit("prod"))) == [
        "a",
        "d",
    ]
    result = render(repo, git_repository("v", "default", url, ignore="/dev") + unit("prod"), status=1)
    assert "dev/d.yaml: a kustomization uses it, but it is matched by spec.ignore" in result.err
