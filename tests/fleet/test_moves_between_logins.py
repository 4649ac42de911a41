"""Two logins to one cluster have an inventory each. What one gives up, the other may declare."""

import pytest

from tests.fleet.test_hub_trouble import OPTIONS, login
from tests.support.cluster import actions
from tests.support.fleet import flux_unit
from tests.support.helm import installed, released
from tests.support.manifests import config_map
from tests.support.trees import folders, uids


@pytest.fixture
def tree(cluster, repo):
    """`other` has a second login to the hub, and all else has the hub's own."""
    root = login(cluster, "itself") + flux_unit(cluster, "other", "itself") + flux_unit(cluster, "own")
    return repo.write(folders(root=root, own=config_map("own"), other=config_map("other")))


def test_objects_pass_between_a_chart_and_another_logins_manifests(cluster, tree):
    old = {name: config_map(name, old="1") for name in ("dropped", "uninstalled", "taken")}
    new = {name: config_map(name, new="2") for name in old}
    tree.write(released("app", old["dropped"]) | released("going", old["uninstalled"]))
    cluster.sync(tree.write(folders(other=config_map("other") + old["taken"] + config_map("gone"))), *OPTIONS)
    before = uids(cluster)
    del before["going"], before["gone"]

    tree.remove("root/going.yaml")
    tree.write(folders(other=config_map("other") + new["dropped"] + new["uninstalled"]))
    result = cluster.sync(tree.write(released("app", new["taken"])), *OPTIONS)
    assert [actions(result)[each] for each in ("going", "gone")] == ["pruned", "pruned"]
    assert (uids(cluster), installed(cluster)) == (before, ["app"])
    assert [cluster.get("configmaps", each)["data"] for each in old] == [{"new": "2"}] * 3


def test_a_unit_of_another_login_that_does_not_render_holds_what_it_could_claim(cluster, tree):
    cluster.sync(tree.write(folders(own=config_map("own") + config_map("a"))), *OPTIONS)
    before = uids(cluster)

    tree.write(folders(own=config_map("own"), other=config_map("other") + config_map("a") + "{broken"))
    cluster.sync(tree, *OPTIONS, "--allow-mass-prune", status=1)
    assert uids(cluster) == before

    cluster.sync(tree.write(folders(other=config_map("other") + config_map("a"))), *OPTIONS)
    assert uids(cluster) == before
