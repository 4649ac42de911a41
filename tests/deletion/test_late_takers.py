"""An object stays this sync's own, although the step that would have said so came late or never."""

from tests.support.cluster import actions
from tests.support.helm import installed, released
from tests.support.manifests import config_map
from tests.support.trees import folders, kustomization, sync_tree, uids


def test_what_an_uninstall_has_spared_is_taken_over_later(cluster, repo):
    def tree(**spec):
        return folders(root=kustomization("web", **spec))

    repo.write(tree() | folders(web=config_map("web")) | released("app", config_map("moves", old="1")))
    sync_tree(cluster, repo, "--prune")
    uid = uids(cluster)["moves"]

    repo.remove("root/app.yaml")
    repo.write(tree(suspend=True) | folders(web=config_map("web") + config_map("moves", new="2")))
    sync_tree(cluster, repo, "--prune")
    assert installed(cluster) == []

    sync_tree(cluster, repo.write(tree()), "--prune")
    assert (uids(cluster)["moves"], cluster.get("configmaps", "moves")["data"]) == (uid, {"new": "2"})


def test_what_a_sync_made_anew_is_pruned_although_its_uid_was_never_stored(cluster, repo):
    cluster.sync(repo.write({"a.yaml": config_map("a"), "stays.yaml": config_map("stays")}))
    before = cluster.inventory_secret()
    cluster.request("DELETE", cluster.path("configmaps", "a"))
    cluster.sync(repo)
    path = cluster.path("secrets", before["metadata"]["name"], "keyhaul")
    cluster.request("PATCH", path, {"data": before["data"]})  # as if it had been killed after the apply

    repo.remove("a.yaml")
    assert actions(cluster.sync(repo, "--prune"))["a"] == "pruned"
    assert cluster.names() == ["stays"]
