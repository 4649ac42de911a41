"""Objects that pass back and forth, or that a chart and a manifest share."""

import pytest

from tests.support.cluster import codes, eventually, results
from tests.support.helm import NO_WAIT, history, released
from tests.support.manifests import config_map, manifest, workload
from tests.support.trees import sync_tree

STAYS = {"root/stays.yaml": config_map("stays")}
FORCE = {"upgrade": NO_WAIT | {"force": True, "serverSideApply": "disabled"}}
_TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
AUTOSCALER = manifest(
    "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"maxReplicas": 9, "scaleTargetRef": _TARGET}
)


def data(cluster):
    return cluster.get("configmaps", "x")["data"]


def replicas(cluster):
    return cluster.get("deployments", "web")["spec"]["replicas"]


def fields(cluster, repo, label):
    row = results(cluster.diff(repo, "--path", "root", status=1)).get(label, {})
    return {each["path"]: each["change"] for each in row.get("fields", ())}


@pytest.mark.parametrize("taker", ["releaseName", "storageNamespace", "release", "manifest"])
def test_a_reverted_handover_gives_the_objects_back(cluster, repo, either_helm, taker):
    first = STAYS | released("a", config_map("x", v="1")) | {"root/b.yaml": config_map("b-file")}
    sync_tree(cluster, repo.write(first))
    uid, changed = cluster.uid("configmaps", "x"), config_map("x", v="2", more="2")
    cluster.kubectl("create", "namespace", f"{cluster.name}-x")
    second = {
        "releaseName": released("a", changed, releaseName="other"),
        "storageNamespace": released("a", changed, storageNamespace=f"{cluster.name}-x"),
        "release": released("b", changed) | {"root/a.yaml": config_map("a-file")},
        "manifest": {"root/a.yaml": changed},
    }[taker]
    sync_tree(cluster, repo.write(second))
    assert data(cluster) == {"v": "2", "more": "2"}
    sync_tree(cluster, repo.write(first))
    assert (data(cluster), cluster.uid("configmaps", "x")) == ({"v": "1"}, uid)
    sync_tree(cluster, repo, "--prune")
    assert {each["action"] for each in sync_tree(cluster, repo, "--prune").json["objects"]} == {"unchanged"}
    assert (data(cluster), history(cluster, "a")) == ({"v": "1"}, ["superseded", "deployed"])


def test_a_release_that_has_dropped_an_object_is_not_upgraded_when_that_is_taken(cluster, repo):
    kept = config_map("x", {"annotations": {"helm.sh/resource-policy": "keep"}})
    sync_tree(cluster, repo.write(released("a", kept)))
    sync_tree(cluster, repo.write(released("a")))
    for _ in range(2):
        sync_tree(cluster, repo.write(released("b", kept)))
    assert history(cluster, "a") == ["superseded", "deployed"]


@pytest.mark.parametrize("how", ["drops a key", "goes"])
def test_a_manifest_takes_only_its_own_keys_out_of_a_shared_object(cluster, repo, either_helm, how):
    chart = released("app", config_map("x", both="1", chart="1"))
    sync_tree(cluster, repo.write(STAYS | chart | {"root/x.yaml": config_map("x", both="1", revoked="1")}))
    repo.write({"root/x.yaml": config_map("x" if how == "drops a key" else "other")})
    sync_tree(cluster, repo)
    assert (data(cluster), history(cluster)) == ({"both": "1", "chart": "1"}, ["deployed"])


def test_a_forced_upgrade_takes_an_object_from_a_manifest(cluster, repo, either_helm):
    sync_tree(cluster, repo.write(released("app", **FORCE) | {"root/x.yaml": config_map("x", a="1", b="1")}))
    repo.remove("root/x.yaml")
    sync_tree(cluster, repo.write(released("app", config_map("x", a="1"), **FORCE)))
    assert data(cluster) == {"a": "1"}


def test_a_forced_upgrade_leaves_a_manifest_its_part(cluster, repo, either_helm):
    repo.write({"root/x.yaml": config_map("x", git="1")})
    sync_tree(cluster, repo.write(released("app", config_map("x", a="1", b="1"), **FORCE)))
    sync_tree(cluster, repo.write(released("app", config_map("x", a="2"), **FORCE)))
    assert data(cluster) == {"git": "1", "a": "2"}
    assert "keyhaul.dev/sync" in cluster.get("configmaps", "x")["metadata"]["annotations"]


def test_a_forced_upgrade_keeps_an_autoscaled_count(cluster, repo, either_helm):
    sync_tree(cluster, repo.write(released("app", workload("web", replicas=5), **FORCE)))
    for version in "12":
        sync_tree(
            cluster, repo.write(released("app", workload("web", env={"V": version}), AUTOSCALER, **FORCE))
        )
        assert replicas(cluster) == 5


@pytest.mark.parametrize("owner", ["manifest", "chart"])
def test_the_count_stays_for_an_autoscaler_that_another_chart_brings(cluster, repo, owner):
    def declare(text):
        return released("app", text) if owner == "chart" else released("app") | {"root/web.yaml": text}

    sync_tree(cluster, repo.write(declare(workload("web", replicas=5))))
    repo.write(declare(workload("web")) | released("later", AUTOSCALER, dependsOn=[{"name": "app"}]))
    assert "spec.replicas" not in fields(cluster, repo, "Deployment/web")
    sync_tree(cluster, repo)
    assert replicas(cluster) == 5


@pytest.mark.parametrize("giver", ["manifest", "release"])
def test_a_diff_shows_what_a_handover_to_a_chart_removes(cluster, repo, giver):
    old = config_map("x", same="1", revoked="1")
    sync_tree(cluster, repo.write(released("b", old) if giver == "release" else {"root/b.yaml": old}))
    repo.write(released("b") | released("app", config_map("x", same="1", new="1")))
    changes = {
        path: how for path, how in fields(cluster, repo, "ConfigMap/x").items() if path.startswith("data")
    }
    assert changes == {"data.revoked": "removed", "data.new": "added"}


@pytest.mark.parametrize("policy", ["Delete", "Retain"])
@pytest.mark.parametrize("how", ["dropped", "uninstalled", "manifest"])
def test_a_stateful_set_that_would_take_its_claims_along_is_held(cluster, repo, how, policy):
    volume = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    database = workload(
        "db",
        "StatefulSet",
        persistentVolumeClaimRetentionPolicy={"whenDeleted": policy},
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": volume}],
    )
    sync_tree(
        cluster,
        repo.write(STAYS | ({"root/app.yaml": database} if how == "manifest" else released("app", database))),
    )
    repo.write(released("app") if how == "dropped" else {"root/app.yaml": config_map("other")})
    if policy == "Delete":
        assert codes(sync_tree(cluster, repo, "--prune", status=1)) == ["prune-held"]
        assert cluster.uid("statefulsets", "db")
    sync_tree(cluster, repo, "--prune", *["--allow-mass-prune"] * (policy == "Delete"))
    eventually(lambda: not cluster.names("statefulsets"))


def test_a_chart_does_not_take_back_what_is_still_being_deleted(cluster, repo):
    sync_tree(cluster, repo.write(released("app", config_map("x"))))
    cluster.patch("configmaps", "x", {"metadata": {"finalizers": ["example.com/slow"]}})
    sync_tree(cluster, repo.write(released("app")))
    refused = sync_tree(cluster, repo.write(released("app", config_map("x"))), status=1)
    assert "/x: it is still being deleted" in refused.err
    cluster.patch("configmaps", "x", {"metadata": {"finalizers": None}})
    sync_tree(cluster, repo)
    assert cluster.uid("configmaps", "x")


@pytest.mark.parametrize("giver", ["manifest", "chart"])
def test_a_node_port_that_changes_hands_under_a_new_name_says_how(cluster, repo, giver):
    def service(name, port):
        return manifest(
            "v1", "Service", name, spec={"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}
        )

    def declare(owner, text):
        return released("app", text * (owner == "chart")) | {
            "root/s.yaml": config_map("s") + text * (owner != "chart")
        }

    port = 30011 + (giver == "chart")
    sync_tree(cluster, repo.write(declare(giver, service("old", port))))
    repo.write(declare("manifest" if giver == "chart" else "chart", service("new", port)))
    assert "with kubectl before the next sync" in sync_tree(cluster, repo, "--prune", status=1).err
    cluster.kubectl("delete", "service", "old", "--ignore-not-found")
    sync_tree(cluster, repo, "--prune")
    assert cluster.names("services") == ["new"]
