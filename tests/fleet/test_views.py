"""What people and monitors are told of other clusters."""

import pytest

from keyhaul.agent.metrics import Metrics
from keyhaul.agent.summary import failure_of
from keyhaul.errors import InputError
from keyhaul.problems import Problem
from keyhaul.state.control import resolve
from keyhaul.state.report import Report, SpokeResult, UnitResult, UnitState
from tests.support.agent import brisk_agent
from tests.support.fleet import as_yaml, flux_unit
from tests.support.forker import forked
from tests.support.manifests import config_map
from tests.support.page import words_of


def test_a_cluster_has_series_for_as_long_as_it_is_there():
    def series(report):
        metrics.count_units(report)
        lines = metrics.text(is_leader=True).decode().splitlines()
        return {each for each in lines if each.startswith("keyhaul_cluster_") and not each.endswith(" 0.0")}

    metrics, root = Metrics(), UnitResult(name="root", parent=None, state=UnitState.SYNCED)
    states = {"east": UnitState.SYNCED, "west": UnitState.FAILED}
    report = Report(
        name="a",
        units=[root, *(UnitResult(name=n, parent="root", state=s, cluster=n) for n, s in states.items())],
        other_clusters=[SpokeResult(name=n, sync="a", is_connected=n == "east") for n in states],
        errors=[Problem(code="unavailable", message="down", cluster="west")],
    )
    assert (
        series(report)
        == series(Report(name="a"))
        == {
            'keyhaul_cluster_connected{cluster="east"} 1.0',
            'keyhaul_cluster_errors{cluster="west"} 1.0',
            'keyhaul_cluster_units{cluster="east",state="synced"} 1.0',
            'keyhaul_cluster_units{cluster="west",state="failed"} 1.0',
        }
    )
    assert series(Report(name="a", units=[root])) == set()


def test_the_same_error_on_a_second_cluster_is_news():
    errors = [Problem(code="unavailable", message="down", cluster=each) for each in ("east", "west")]
    assert len(failure_of(Report(name="a", errors=errors))) == 2


def test_short_names_find_units_that_are_declared_on_other_clusters():
    units = east, west, db = [
        f"Kustomization/a/{each}" for each in ("web@ns/east", "web@ns/west", "db@ns/west")
    ]
    words = ("web@east", "kustomization/web@ns/west", "db", "a/db")
    assert [resolve(word, units, "unit") for word in words] == [east, west, db, db]
    for word, said in (("web", "more than one"), ("east", "names no")):
        with pytest.raises(InputError, match=said):
            resolve(word, units, "unit")


def test_every_view_says_which_cluster(cluster, spoke, repo):
    def run(on, *words, **how):
        return forked(*words, "--kubeconfig", on.kubeconfig, "--name", cluster.name, **how)

    name = f"{cluster.name}/spoke"
    units = flux_unit(cluster, "web", "spoke") + flux_unit(cluster, "own", path="web")
    repo.write({"root/all.yaml": as_yaml(spoke.flux_secret()) + units, "web/all.yaml": config_map("web")})
    source, label = (repo.path, "--path=root", "-n", cluster.name), f"ConfigMap/{cluster.name}/web"
    commit = repo.commit()
    assert f"+ {label} created on in-cluster, {name} " in run(cluster, "diff", *source, status=1).out

    with brisk_agent(cluster, repo, "--path=root") as agent:
        agent.synced(commit)
        assert [(each["name"], each["connected"]) for each in agent.status()["otherClusters"]] == [
            (name, True)
        ]
        agent.until(
            lambda: any("created" in each and "cluster" in each and name in each for each in agent.output)
        )
        for words in (["trigger"], ["suspend", "web"], ["resume", "web"], ["suspend"]):
            assert f"knows this cluster as {name}" in run(spoke, *words, status=1).err
        assert "Other clusters" in agent.get("/")[1]
        assert f"{label} on {name}" in words_of(agent.get("/?view=objects")[1])

    assert run(cluster, "status", "-o", "json").json["otherClusters"] == [
        {"name": name, "units": {"synced": 1}, "errors": 0}
    ]
    assert f"Kustomization/{cluster.name}/web on {name}" in run(cluster, "status").out
    assert f"a hub, which knows this cluster as {name}" in run(spoke, "status").out
    text = run(cluster, "sync", *source, "-v").out
    assert f"{label} on {name}" in text
    assert "1 of 1 other cluster reached" in text
