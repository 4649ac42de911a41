"""After the sync's own output has gone, the cluster still says why an object was not pruned."""

from tests.support.agent import brisk_agent
from tests.support.forker import forked
from tests.support.manifests import claim, config_map
from tests.support.page import words_of
from tests.support.trees import folders, kustomization, sync_tree

RISKY = "deleting a PersistentVolumeClaim can delete its data"


def lingering(cluster, *words, status=0):
    objects = cluster.status(*words, "-o", "json", status=status).json["objects"]
    return {each["name"]: (each["action"], each["reason"]) for each in objects if each["stale"]}


def test_status_and_explain_give_each_reason(cluster, repo):
    shop, keeps = (f"Kustomization/{cluster.name}/{each}" for each in ("shop", "keeps"))
    here = "--kubeconfig", cluster.kubeconfig, "--name", cluster.name
    root = kustomization("shop") + kustomization("keeps", prune=False)
    web, kept = config_map("web"), config_map("kept")
    repo.write(
        folders(root=root, shop=web + config_map("old") + claim("data"), keeps=kept + config_map("left"))
    )
    sync_tree(cluster, repo)

    sync_tree(cluster, repo.write(folders(shop=web, keeps=kept)))
    ignored = {"left": ("ignored", f"{keeps} is set not to prune")}
    assert lingering(cluster) == ignored | {
        "old": ("stale", "--prune would delete it"),
        "data": ("stale", RISKY),
    }

    sync_tree(cluster, repo.write(folders(root=root + kustomization("broken"))), "--prune", status=1)
    waits = f"Kustomization/{cluster.name}/broken did not render, and may declare it now"
    assert lingering(cluster, shop) == {"old": ("held", waits), "data": ("held", waits)}
    rows = [line.split(maxsplit=2) for line in cluster.status(status=1).out.splitlines()]
    assert ["held", f"ConfigMap/{cluster.name}/old", f"shop/all.yaml ({waits})"] in rows
    told = forked("explain", "shop/all.yaml", "--in", repo.path, "--path=root", *here).out
    assert told.count(f"    not pruned: {waits}\n") == 2

    sync_tree(cluster, repo.write(folders(root=root)), "--prune", status=1)
    assert lingering(cluster, status=1) == ignored | {"data": ("held", RISKY)}
    stored = cluster.inventory_secret()
    sync_tree(cluster, repo, "--prune", status=1)
    assert cluster.inventory_secret() == stored

    sync_tree(cluster, repo.write(folders(shop=web + claim("data"))), "--prune")
    assert lingering(cluster) == ignored


def test_a_suspended_unit_that_has_left_is_named_in_place_of_the_option(cluster, repo):
    root = config_map("root")
    sync_tree(cluster, repo.write(folders(root=root + kustomization("shop"), shop=config_map("web"))))
    forked("suspend", "shop", "--kubeconfig", cluster.kubeconfig, "--name", cluster.name)
    result = sync_tree(cluster, repo.write(folders(root=root)), "--prune")
    why = f"Kustomization/{cluster.name}/shop is suspended and no longer declared, so nothing is pruned"
    assert [each["reason"] for each in result.json["objects"] if each["name"] == "web"] == [why]
    assert lingering(cluster) == {"web": ("stale", why)}


def test_a_pin_that_stops_all_pruning_is_named(cluster, repo):
    def sync(**contents):
        repo.write(folders(**contents)).commit()
        cluster.sync(repo.url, "--path=root", "--prune")

    root, web = config_map("root"), config_map("web")
    sync(root=root + config_map("moves") + kustomization("shop"), shop=web)
    pin = "--yes", "--path=root", "--prune"
    sync(shop=config_map("web", v="2"))
    forked("rollback", "shop", *cluster.sync_arguments(repo.url, *pin)[1:])

    sync(root=root + kustomization("shop"), shop=web + kustomization("child"), child=config_map("moves"))
    why = "an object has moved to a unit that a pin leaves out, so nothing is pruned"
    assert lingering(cluster) == {"moves": ("stale", why)}

    sync(root=root + config_map("moves"))
    shop = f"Kustomization/{cluster.name}/shop"
    why = f"{shop} is pinned, and what it declares now is not known, so nothing is pruned"
    assert lingering(cluster) == {"web": ("stale", why)}


def test_a_finalizer_is_named_from_the_first_sync_on(cluster, repo):
    root, stuck = config_map("root"), config_map("stuck", {"finalizers": ["example.com/slow"]})
    sync_tree(cluster, repo.write(folders(root=root + stuck)))
    sync_tree(cluster, repo.write(folders(root=root)), "--prune")
    why = "it is still being deleted, and waits for the finalizer example.com/slow"
    assert lingering(cluster) == {"stuck": ("held", why)}


def test_the_pages_of_leader_and_standby_give_the_reason(cluster, repo):
    def says_why(agent):
        return f"held: {RISKY}" in words_of(
            agent.get(f"/?object=PersistentVolumeClaim/{cluster.name}/data")[1]
        )

    first = repo.write({"all.yaml": config_map("web") + claim("data")}).commit()
    with brisk_agent(cluster, repo, "--prune", "--git-poll-interval=1s") as leader:
        leader.synced(first)
        repo.write({"all.yaml": config_map("web")}).commit()
        with brisk_agent(cluster, repo) as standby:
            standby.reaches(role="standby")
            leader.until(lambda: says_why(leader))
            standby.until(lambda: says_why(standby))
