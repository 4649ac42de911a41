"""Syncing Argo CD Applications: waves, hooks and pruning."""

import pytest

from tests.support.argo import URL, application
from tests.support.cluster import actions, codes
from tests.support.helm import chart_files, release
from tests.support.kustomize import under
from tests.support.manifests import annotated, config_map, job, workload
from tests.support.trees import folders, states, sync_tree, written

CASCADES = {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}
PRUNES = {"automated": {"prune": True}}


@pytest.fixture
def app(cluster, repo):
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)

    def make(name, metadata=None, **sync_policy):
        destination = {"name": "in-cluster", "namespace": cluster.name}
        return application(name, {"path": name}, metadata, destination=destination, syncPolicy=sync_policy)

    return make


def wave(number):
    return annotated("argocd.argoproj.io/sync-wave", str(number))


def hook(phase):
    return annotated("argocd.argoproj.io/hook", phase)


def test_a_wave_waits_until_the_one_before_is_healthy(cluster, relay, repo, app):
    objects = config_map("late", wave(2)) + workload("web") + config_map("early", wave(-1))
    repo.write(folders(root=app("app"), app=objects))
    assert states(sync_tree(cluster, repo, "--timeout", "1s", status=1))["app"] == "failed"
    assert written(relay) == ["early", "web"]
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    available = [{"type": "Available", "status": "True"}]
    cluster.patch(
        "deployments", "web/status", {"status": {"observedGeneration": 1, "conditions": available, **counts}}
    )
    sync_tree(cluster, repo)
    assert written(relay) == ["early", "web", "late"]


def test_hooks_run_on_a_change_and_a_failed_one_is_tried_again(cluster, relay, repo, app):
    def sync(*parts, status=0):
        relay.requests.clear()
        repo.write(folders(root=app("app"), app="".join(parts)))
        return sync_tree(cluster, repo, "--prune", "--timeout", "1s", status=status)

    hooks = "".join(config_map(phase.lower(), hook(phase)) for phase in ("PostSync", "SyncFail", "PreSync"))
    sync(hooks, config_map("main"))
    assert written(relay) == ["presync", "main", "postsync"]
    sync(hooks, config_map("main"))
    assert relay.writes() == []
    cluster.request("DELETE", cluster.path("configmaps", "main"))
    sync(hooks, config_map("main"))
    assert written(relay) == ["main"]
    for _ in range(2):  # nothing here runs a Job, so it never finishes
        failed = sync(hooks, config_map("main", a="2"), job("migrate", hook("PreSync")), status=1)
        assert (codes(failed), written(relay)) == (["hook-failed"], ["presync", "migrate", "syncfail"])


def test_an_app_of_apps_orders_and_prunes_as_each_one_says(cluster, relay, repo, app):
    children = app("second", wave(1)) + app("first", CASCADES, **PRUNES) + app("third", wave(2), **PRUNES)
    pinned = config_map("pinned", annotated("argocd.argoproj.io/sync-options", "Prune=false"))
    pinned += config_map("policy", annotated("helm.sh/resource-policy", "keep"))
    names = ("first", "second", "third")
    repo.write(folders(**{name: config_map(name) + config_map(f"{name}-old") for name in names}))
    repo.write(folders(root=app("apps", **PRUNES), apps=children + config_map("apps")))
    sync_tree(cluster, repo.write({"first/pinned.yaml": pinned}))
    order = [name.removesuffix("-old") for name in written(relay) if name not in ("apps", "pinned", "policy")]
    assert order == [name for name in names for _ in range(2)]

    repo.write(folders(**{name: config_map(name) for name in names})).remove("first/pinned.yaml")
    done = actions(sync_tree(cluster, repo, "--prune"))
    assert {name for name in done if done[name] == "pruned"} == {"first-old", "third-old"}
    sync_tree(cluster, repo.write(folders(apps=config_map("apps"))), "--prune")
    assert cluster.names() == ["apps", "pinned", "policy", "second", "second-old", "third"]


def test_a_release_finds_its_values_in_the_destination_namespace(cluster, repo, app):
    values = config_map("values", **{"values.yaml": "colour: blue"})
    repo.write(
        folders(root=app("app"), app=values + release(valuesFrom=[{"kind": "ConfigMap", "name": "values"}]))
    )
    result = sync_tree(cluster, repo.write(under("chart", chart_files())), "--dry-run", "-n", "default")
    assert {(each["name"], each["namespace"]) for each in result.json["objects"]} == {
        ("values", cluster.name),
        ("app", cluster.name),
    }
