"""The old owners are played by writes to the real API server with their managers' names and their marks."""

import pytest

from tests.support.cluster import actions, codes
from tests.support.manifests import annotated, config_map, workload

FLUX = {
    "labels": {"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux"}
}
TRACKING = annotated("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:a/x")
INSTANCE = {"labels": {"app.kubernetes.io/instance": "shop"}}
BY_FLUX = ("--field-manager=kustomize-controller", "--server-side", "--force-conflicts")
BY_ARGO = ("--field-manager=argocd-controller",)
OWNERS = {
    "flux": (FLUX, BY_FLUX, "the Flux Kustomization apps"),
    "argo": (TRACKING, BY_ARGO, "the Argo CD Application shop"),
    "argo server-side": (
        TRACKING,
        (*BY_ARGO, "--server-side", "--force-conflicts"),
        "the Argo CD Application shop",
    ),
    "argo label": (
        INSTANCE,
        ("--field-manager=argocd-application-controller",),
        "the Argo CD Application shop",
    ),
    "argo own label": (
        {"labels": {"argocd.argoproj.io/instance": "shop"}},
        BY_ARGO,
        "the Argo CD Application shop",
    ),
}


def apply(cluster, text, how):
    cluster.kubectl("apply", *how, "-f", "-", stdin=text)
    return cluster.get("configmaps", "x")


def marks(live):
    return {*live["metadata"].get("labels", ()), *live["metadata"].get("annotations", ())}


@pytest.mark.parametrize(("mark", "how", "owner"), OWNERS.values(), ids=OWNERS)
def test_moving_over(cluster, relay, repo, mark, how, owner):
    apply(cluster, config_map("x", mark, a="1", dropped="1"), how)
    theirs = cluster.patch("configmaps", "x", {"data": {"operator": "1"}})
    refused = cluster.sync(repo.write({"x.yaml": config_map("x", a="2")}), status=1)
    assert codes(refused) == ["owned-elsewhere"]
    assert f"it belongs to {owner}" in refused.err
    assert "--adopt" in refused.err
    assert actions(cluster.sync(repo, "--adopt", "--dry-run")) == {"x": "configured"}
    assert cluster.get("configmaps", "x") == theirs

    assert actions(cluster.sync(repo, "--adopt")) == {"x": "configured"}
    ours = cluster.get("configmaps", "x")
    assert ours["metadata"]["uid"] == theirs["metadata"]["uid"]
    assert ours["data"] == {"a": "2", "operator": "1"}
    assert marks(ours) == {"keyhaul.dev/sync"}
    assert {each["manager"] for each in ours["metadata"]["managedFields"]} == {"keyhaul", "someone"}
    relay.requests.clear()
    cluster.sync(repo)
    assert relay.writes() == []

    taken = apply(cluster, config_map("x", mark, a="1"), how)
    assert f"{owner} has taken it back" in cluster.sync(repo, status=1).err
    assert cluster.get("configmaps", "x") == taken


def test_a_charts_instance_label_is_no_mark(cluster, repo):
    apply(cluster, config_map("x", INSTANCE), ("--field-manager=installer",))
    assert actions(cluster.sync(repo.write({"x.yaml": config_map("x")}))) == {"x": "configured"}
    assert "app.kubernetes.io/instance" in marks(cluster.get("configmaps", "x"))


def test_an_instance_label_from_git_stays_and_claims_nothing_after_adoption(cluster, repo):
    apply(cluster, config_map("x", INSTANCE), BY_ARGO)
    cluster.sync(repo.write({"x.yaml": config_map("x", INSTANCE)}), status=1)
    cluster.sync(repo, "--adopt")
    assert marks(cluster.get("configmaps", "x")) == {"keyhaul.dev/sync", "app.kubernetes.io/instance"}
    assert actions(cluster.sync(repo)) == {"x": "unchanged"}


def test_a_mark_that_was_in_git_can_leave_it(cluster, repo):
    cluster.sync(repo.write({"x.yaml": config_map("x", FLUX)}))
    cluster.sync(repo.write({"x.yaml": config_map("x")}))
    assert marks(cluster.get("configmaps", "x")) == {"keyhaul.dev/sync"}


def test_a_mark_that_another_manager_holds_is_removed_too(cluster, repo):
    apply(cluster, config_map("x", FLUX), ("--field-manager=backup-restore", "--server-side"))
    cluster.sync(repo.write({"x.yaml": config_map("x")}), "--adopt")
    assert marks(cluster.get("configmaps", "x")) == {"keyhaul.dev/sync"}


def test_a_rejected_adoption_leaves_the_old_owners_mark(cluster, repo):
    apply(cluster, config_map("x", FLUX), BY_FLUX)
    cluster.sync(repo.write({"x.yaml": config_map("x", **{"bad key": "1"})}), "--adopt", status=1)
    assert codes(cluster.sync(repo.write({"x.yaml": config_map("x")}), status=1)) == ["owned-elsewhere"]


def test_a_create_only_object_changes_owner_and_nothing_else(cluster, repo):
    apply(cluster, config_map("x", FLUX, password="generated"), BY_FLUX)
    repo.write(
        {"x.yaml": config_map("x", annotated("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"), password="")}
    )
    assert actions(cluster.sync(repo)) == {"x": "ignored"}
    assert actions(cluster.sync(repo, "--adopt")) == {"x": "configured"}
    live = cluster.get("configmaps", "x")
    assert (live["data"], marks(live)) == ({"password": "generated"}, {"keyhaul.dev/sync"})
    assert actions(cluster.sync(repo, "--adopt")) == {"x": "unchanged"}


@pytest.mark.parametrize("owner", ["flux", "argo"])
def test_adopting_a_workload_restarts_no_pod_and_keeps_its_scale(cluster, repo, owner):
    mark, how, _ = OWNERS[owner]
    apply(cluster, workload("x", metadata=mark, env={"A": "1"}), how)
    cluster.kubectl("scale", "deployment/x", "--replicas=5")
    cluster.kubectl("rollout", "restart", "deployment/x")
    before = cluster.get("deployments", "x")
    cluster.sync(repo.write({"x.yaml": workload("x", env={"A": "1"})}), "--adopt")
    assert cluster.get("deployments", "x")["spec"] == before["spec"]
