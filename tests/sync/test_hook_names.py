"""A hook and an ordinary object that have one name."""

import json

import pytest

from tests.support.argo import URL, application, synced_application
from tests.support.manifests import annotated, config_map, job
from tests.support.trees import folders, kustomization, states, sync_tree, uids, written

NEVER = annotated("helm.sh/hook", "post-delete")
BEFORE = annotated("helm.sh/hook", "pre-install")
PASSING = {
    "annotations": {
        "argocd.argoproj.io/hook": "PostSync",
        "argocd.argoproj.io/hook-delete-policy": "HookSucceeded,BeforeHookCreation",
    }
}


def data(cluster):
    return cluster.get("configmaps", "x")["data"]


@pytest.mark.parametrize("mark", [NEVER, BEFORE, PASSING], ids=["never", "before", "passing"])
@pytest.mark.parametrize("layout", ["hook last", "hook first", "sources", "applications", "kustomization"])
def test_the_object_wins(cluster, repo, mark, layout):
    real, hook = config_map("x", of="object"), config_map("x", mark, of="hook")
    app = synced_application(cluster, repo)
    sources = [{"repoURL": URL, "path": path} for path in ("other", "app")]
    tree = {
        "hook last": folders(root=app, app=real + hook),
        "hook first": folders(root=app, app=hook + real),
        "sources": folders(root=synced_application(cluster, repo, sources=sources), app=hook, other=real),
        "applications": folders(root=app + synced_application(cluster, repo, "other"), app=hook, other=real),
        "kustomization": folders(root=app + kustomization("other"), app=hook, other=real),
    }[layout]
    result = sync_tree(cluster, repo.write(tree), "--prune")
    assert ("would replace" in json.dumps(result.json["warnings"])) == (mark is not NEVER)
    first = uids(cluster)["x"]
    sync_tree(cluster, repo.write({"app/more.yaml": config_map("more")}), "--prune")
    assert (data(cluster), uids(cluster)["x"]) == ({"of": "object"}, first)


def test_the_object_is_there_in_time_for_the_other_hooks(cluster, relay, repo):
    late = {"annotations": {"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "1"}}
    objects = config_map("main") + config_map("x") + config_map("x", BEFORE) + config_map("needs-x", late)
    sync_tree(cluster, repo.write(folders(root=synced_application(cluster, repo), app=objects)))
    assert written(relay) == ["x", "needs-x", "main"]


def test_a_hook_that_never_runs_does_not_displace_one_that_does(cluster, repo):
    hooks = config_map("x", BEFORE, of="running") + config_map("x", NEVER, of="idle")
    sync_tree(cluster, repo.write(folders(root=synced_application(cluster, repo), app=hooks)))
    assert data(cluster) == {"of": "running"}


def test_a_job_that_cannot_run_fails_its_unit_and_no_other(cluster, repo):
    root = synced_application(cluster, repo) + synced_application(cluster, repo, "other")
    result = sync_tree(
        cluster, repo.write(folders(root=root, app=job("x", BEFORE), other=job("x"))), status=1
    )
    assert (
        "would replace the object of the same name in other/all.yaml" in result.json["errors"][0]["message"]
    )
    assert (states(result)["app"], states(result)["other"]) == ("failed", "synced")
    assert "helm.sh/hook" not in cluster.get("jobs", "x")["metadata"]["annotations"]


def test_a_generated_name_is_no_name(cluster, repo):
    hook = config_map("x", BEFORE).replace("  name: x", "  generateName: x")
    root = synced_application(cluster, repo)
    sync_tree(cluster, repo.write(folders(root=root, app=config_map("x", of="object") + hook)))
    assert (data(cluster), len(cluster.names())) == ({"of": "object"}, 2)


def test_a_skipped_application_does_not_hide_the_real_one(cluster, repo):
    skipped = application("real", metadata=annotated("argocd.argoproj.io/hook", "Skip"))
    root = synced_application(cluster, repo) + synced_application(cluster, repo, "other")
    real = synced_application(cluster, repo, "real")
    sync_tree(cluster, repo.write(folders(root=root, app=skipped, other=real, real=config_map("x"))))
    assert cluster.names() == ["x"]


@pytest.mark.parametrize("mark", [NEVER, BEFORE, PASSING], ids=["never", "before", "passing"])
def test_an_object_that_becomes_a_hook_and_an_object_again_keeps_its_data(cluster, repo, mark):
    root = synced_application(cluster, repo)
    sync_tree(cluster, repo.write(folders(root=root, app=config_map("x", step="0"))))
    first = cluster.patch("configmaps", "x", {"data": {"written": "live"}})["metadata"]["uid"]
    for step, metadata in (("1", mark), ("2", mark), ("3", None)):
        sync_tree(cluster, repo.write(folders(app=config_map("x", metadata, step=step))), "--prune")
        assert uids(cluster) == {"x": first}
        assert data(cluster) == {"step": "0" if metadata is NEVER else step, "written": "live"}


def test_a_hook_that_becomes_an_object_keeps_its_data(cluster, repo):
    root = synced_application(cluster, repo)
    sync_tree(cluster, repo.write(folders(root=root, app=config_map("x", BEFORE, a="1"))))
    first = cluster.patch("configmaps", "x", {"data": {"written": "live"}})["metadata"]["uid"]
    sync_tree(cluster, repo.write(folders(app=config_map("x", a="2"))), "--prune")
    assert (uids(cluster), data(cluster)) == ({"x": first}, {"a": "2", "written": "live"})


def test_a_hook_leaves_the_object_of_a_unit_that_does_not_render(cluster, repo):
    root = synced_application(cluster, repo) + synced_application(cluster, repo, "other")
    sync_tree(
        cluster, repo.write(folders(root=root, app=config_map("a"), other=config_map("x", of="object")))
    )
    before = cluster.get("configmaps", "x")
    repo.write(folders(app=config_map("x", BEFORE, of="hook"), other="kind: [broken"))
    assert "may still declare it" in json.dumps(sync_tree(cluster, repo, status=1).json["errors"])
    assert cluster.get("configmaps", "x") == before
