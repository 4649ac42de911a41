"""helm deletes whatever has the name of a hook."""

import pytest

from tests.support.cluster import codes, results
from tests.support.helm import installed, released
from tests.support.manifests import claim, config_map, namespace, secret
from tests.support.trees import sync_tree

STAYS = {"root/stays.yaml": config_map("stays")}


def hook(events, policy=None, **more):
    policies = {"helm.sh/hook-delete-policy": policy} if policy else {}
    return {"annotations": {"helm.sh/hook": events, **policies, **more}}


@pytest.mark.parametrize("event", ["pre-delete", "post-delete"])
@pytest.mark.parametrize("victim", ["claim", "hand-made", "another sync's"])
def test_a_hook_of_an_uninstall_displaces_nothing(cluster, repo, event, victim):
    make, plural = (claim, "persistentvolumeclaims") if victim == "claim" else (config_map, "configmaps")
    owner = {"annotations": {"keyhaul.dev/sync": "keyhaul/other"}} if victim == "another sync's" else None
    cluster.kubectl("create", "-f", "-", stdin=make("both", owner))
    uid = cluster.uid(plural, "both")
    sync_tree(cluster, repo.write(STAYS | released("app", make("both", hook(event)))))
    repo.remove("root/app.yaml")
    for options in (("--dry-run",), ()):
        assert "not uninstalled, because of " in sync_tree(cluster, repo, "--prune", *options, status=1).err
    assert (cluster.uid(plural, "both"), installed(cluster)) == (uid, ["app"])


def test_a_hook_of_an_uninstall_replaces_its_own_last_run(cluster, repo):
    sync_tree(cluster, repo.write(STAYS | released("app", config_map("own", hook("pre-install,pre-delete")))))
    uid = cluster.uid("configmaps", "own")
    repo.remove("root/app.yaml")
    assert results(sync_tree(cluster, repo, "--prune"))["HelmRelease/app"]["reason"] == "release app"
    assert installed(cluster) == []
    assert cluster.uid("configmaps", "own") not in (uid, None)


def test_a_hand_made_object_gives_way_to_a_hook_only_with_adopt(cluster, repo):
    cluster.kubectl("create", "-f", "-", stdin=config_map("both", v="by hand"))
    repo.write(released("app", config_map("both", hook("pre-install"), v="hook")))
    assert codes(sync_tree(cluster, repo, status=1)) == ["owned-elsewhere"]
    assert cluster.get("configmaps", "both")["data"] == {"v": "by hand"}
    diff = cluster.diff(repo, "--path", "root", "--adopt", status=1)
    assert results(diff)["ConfigMap/both"]["action"] == "recreated"
    sync_tree(cluster, repo, "--adopt")
    assert cluster.get("configmaps", "both")["data"] == {"v": "hook"}


def test_no_flag_lets_a_hook_delete_what_has_opted_out(cluster, repo):
    cluster.kubectl(
        "create", "-f", "-", stdin=claim("data", {"annotations": {"keyhaul.dev/prune": "disabled"}})
    )
    uid = cluster.uid("persistentvolumeclaims", "data")
    repo.write(released("app", claim("data", hook("pre-install"))))
    sync_tree(cluster, repo, "--prune", "--allow-mass-prune", "--adopt", status=1)
    assert cluster.uid("persistentvolumeclaims", "data") == uid


def test_a_hook_that_its_chart_marks_to_keep_is_made_again(cluster, repo):
    marks = hook("pre-install,pre-upgrade", **{"helm.sh/resource-policy": "keep"})
    for version in "12":
        sync_tree(cluster, repo.write(released("app", secret("token", marks, v=version))))
        assert cluster.secret("token") == {"v": version}


def test_a_claim_that_helm_would_not_delete_may_be_a_hook(cluster, repo):
    uids = set()
    for version in "12":
        objects = claim("data", hook("pre-install,pre-upgrade", "hook-failed")), config_map("v", v=version)
        sync_tree(cluster, repo.write(released("app", *objects)))
        uids.add(cluster.uid("persistentvolumeclaims", "data"))
    assert len(uids) == 1
    assert None not in uids


@pytest.mark.parametrize("events", ["pre-upgrade", "post-upgrade", "pre-upgrade,post-upgrade", "pre-install"])
def test_an_object_that_becomes_a_hook_is_not_dropped(cluster, repo, either_helm, events):
    sync_tree(cluster, repo.write(released("app", config_map("both", v="1"))))
    repo.write(released("app", config_map("both", hook(events), v="1")))
    for options in (("--dry-run",), (), ("--prune",)):
        assert list(results(sync_tree(cluster, repo, *options))) == ["HelmRelease/app"]
    assert cluster.names() == ["app", "both"]


def test_a_namespace_stays_for_the_hooks_of_a_declared_release(cluster, repo):
    other = f"{cluster.name}-x"
    files = released("app", config_map("hook", hook("pre-install") | {"namespace": other}))
    sync_tree(cluster, repo.write(STAYS | files | {"root/namespace.yaml": namespace(other)}))
    repo.remove("root/namespace.yaml")
    assert codes(sync_tree(cluster, repo, "--prune", "--allow-mass-prune", status=1)) == ["prune-held"]
    assert cluster.uid("namespaces", other)
