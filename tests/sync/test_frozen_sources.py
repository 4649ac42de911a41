"""A suspended source, and a chart that goes by its version, against the real API server and helm."""

import pytest

from tests.engine.test_promises import agent_of, unit_reaches, value
from tests.support.cluster import codes
from tests.support.git_servers import https_server
from tests.support.helm import BOOTSTRAP, chart_files, from_repository, history, package, release, source
from tests.support.kustomize import under
from tests.support.manifests import config_map, manifest
from tests.support.repository import Repository
from tests.support.tools import call
from tests.support.trees import folders, kustomization, states, sync_tree


def bootstrap(repo, **spec):
    spec |= {"url": repo.url, "ref": {"branch": "main"}}
    return manifest(
        "source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", {"namespace": "flux-system"}, spec=spec
    )


def sync(cluster, repo, **how):
    repo.commit()
    return sync_tree(cluster, repo.url, "--prune", **how)


def test_a_suspended_source_keeps_its_units_where_they_were(cluster, repo):
    units = kustomization("app") + kustomization("same")
    contents = {"app": config_map("app", value="1") + config_map("old"), "same": config_map("same")}
    sync(cluster, repo.write(folders(root=bootstrap(repo) + units, **contents)))
    assert (
        sync(cluster, repo.write(folders(root=bootstrap(repo, suspend=True) + units))).json["warnings"] == []
    )
    repo.write(folders(app=config_map("app", value="2") + kustomization("new"), new=config_map("new")))
    result = sync(cluster, repo, status=1)
    assert states(result) == {"root": "synced", "app": "out-of-sync", "same": "synced", "new": "out-of-sync"}
    with agent_of(cluster, repo) as agent:
        assert "is suspended" in unit_reaches(agent, "app", state="out-of-sync")["reason"]
        agent.reaches(state="synced")
        assert (value(cluster, "app"), cluster.names()) == ("1", ["app", "old", "same"])
        agent.synced(repo.write(folders(root=bootstrap(repo) + units)).commit())
        assert (value(cluster, "app"), cluster.names()) == ("2", ["app", "new", "same"])


@pytest.mark.parametrize(
    "changed", [{"values.yaml": "password: none\ncolour: blue\n"}, {"templates/b.yaml": config_map("b")}]
)
def test_a_chart_that_goes_by_its_version_waits_for_a_new_one(cluster, charted, changed):
    chart = {"spec": {"chart": "./chart", "sourceRef": BOOTSTRAP, "reconcileStrategy": "ChartVersion"}}
    sync(cluster, charted.write(folders(root=release(chart=chart))))
    sync(cluster, charted.write(folders(root=release(chart=chart, values={"password": "new"}))))
    assert codes(sync(cluster, charted.write(under("chart", changed)), status=1)) == ["out-of-sync"]
    assert len(history(cluster)) == 2
    sync(cluster, charted.write(under("chart", chart_files("1.0.1") | changed)))
    assert value(cluster, "app", "version") == "1.0.1"


def test_a_suspended_chart_repository_gives_no_newer_version_unless_it_is_named(cluster, repo, web):
    def published(version, wanted, **spec):
        package(web.files.path, version)
        call("helm", "repo", "index", web.files.path)
        return repo.write(
            folders(root=source("HelmRepository", web.url, **spec) + release(chart=from_repository(wanted)))
        )

    sync(cluster, published("1.0.0", "1.x"))
    assert codes(sync(cluster, published("1.1.0", "1.x", suspend=True), status=1)) == ["out-of-sync"]
    assert value(cluster, "app", "version") == "1.0.0"
    sync(cluster, published("1.1.0", "1.1.0", suspend=True))
    assert value(cluster, "app", "version") == "1.1.0"


def test_a_suspended_repository_is_not_passed_on_by_one_that_includes_it(cluster, repo, tmp_path):
    main, other = (
        Repository(tmp_path / name).write({f"{name}.yaml": config_map(name, value="1")})
        for name in ("main", "other")
    )
    main.commit(), other.commit()
    with https_server(tmp_path, tmp_path, tls=False) as server:

        def declared(**more):
            branch, include = {"branch": "main"}, [{"repository": {"name": "other"}}]
            root = source("GitRepository", server.url("main"), "main", ref=branch, include=include)
            root += source("GitRepository", server.url("other"), "other", ref=branch, **more)
            root += kustomization("app", path="./", sourceRef={"kind": "GitRepository", "name": "main"})
            return repo.write(folders(root=root))

        sync(cluster, declared())
        sync(cluster, declared(suspend=True))
        other.write({"other.yaml": config_map("other", value="2")}).commit()
        assert (codes(sync(cluster, repo, status=1)), value(cluster, "other")) == (["out-of-sync"], "1")
        sync(cluster, declared())
        assert value(cluster, "other") == "2"
