"""What is deleted from a tree, and above all what is not."""

import pytest

from keyhaul.kube.sandbox import sandbox
from tests.support.argo import application
from tests.support.cluster import Cluster, actions, codes
from tests.support.forker import forked
from tests.support.helm import chart_files, installed, release
from tests.support.kustomize import under
from tests.support.manifests import annotated, config_map
from tests.support.trees import flux_crd, folders, kustomization, states, sync_tree, uids


def maps(*names):
    return "".join(map(config_map, names))


def test_each_unit_says_whether_its_objects_go(cluster, repo):
    units = {
        "prunes": {},
        "keeps": {"prune": False},
        "delete": {"prune": False, "deletionPolicy": "Delete"},
        "awaits": {"prune": False, "deletionPolicy": "WaitForTermination"},
        "orphan": {"deletionPolicy": "Orphan"},
        "paused": {},
        "foreign": {},
    }

    def root():
        return maps("root") + "".join(kustomization(name, **spec) for name, spec in units.items())

    repo.write(folders(root=root(), **{name: maps(name, f"{name}-old") for name in units}))
    sync_tree(cluster, repo)
    before = set(cluster.names())

    units |= {"paused": {"suspend": True}, "foreign": {"kubeConfig": {"secretRef": {"name": "other"}}}}
    repo.write(folders(root=root(), **{name: config_map(name, a="new") for name in units}))
    result = sync_tree(cluster, repo)
    assert states(result)["paused"] == states(result)["foreign"] == "paused"
    assert "data" not in cluster.get("configmaps", "paused")
    assert set(cluster.names()) == before
    sync_tree(cluster, repo, "--prune")  # nothing here can move into a unit for another cluster
    assert before - set(cluster.names()) == {"prunes-old", "orphan-old"}

    sync_tree(cluster, repo.write(folders(root=maps("root"))), "--prune")
    assert cluster.names() == [
        *("foreign", "foreign-old", "keeps", "keeps-old", "orphan", "paused", "paused-old", "root")
    ]


def test_a_subtree_goes_as_far_as_every_unit_above_allows(cluster, repo):
    repo.write(under("chart", chart_files()))
    repo.write(
        folders(
            root=kustomization("top") + kustomization("careful", prune=False),
            top=maps("top") + kustomization("middle") + kustomization("keeper", prune=False),
            middle=maps("middle") + release(),
            keeper=kustomization("kept"),
            kept=maps("kept"),
            careful=maps("careful") + kustomization("spared"),
            spared=maps("spared"),
        )
    )
    sync_tree(cluster, repo)
    repo.write(folders(root=kustomization("careful", prune=False), careful=maps("careful")))
    sync_tree(cluster, repo, "--prune")
    assert (cluster.names(), installed(cluster)) == (["careful", "kept", "spared"], [])


def test_renaming_and_moving_delete_nothing_even_if_the_receiver_fails(cluster, repo):
    def sync(status=0, **contents):
        return sync_tree(cluster, repo.write(folders(**contents)), "--prune", status=status)

    others = kustomization("taker") + kustomization("apart")
    sync(root=kustomization("old") + others, old=maps("a", "b", "c"), taker=maps("t"), apart=maps("x", "z"))
    before = uids(cluster)
    sync(root=kustomization("new", path="./old") + others, old=maps("a", "b"), taker=maps("t", "c"))
    assert uids(cluster) == before

    unrendered = sync(1, old=maps("a"), taker=maps("t", "c", "b") + "---\n{broken", apart=maps("x"))
    assert (actions(unrendered)["b"], actions(unrendered)["z"]) == ("held", "held")
    assert uids(cluster) == before

    refused = sync(1, taker=maps("c", "b", "Not_A_Name"))
    assert (actions(refused)["t"], actions(refused)["z"]) == ("held", "pruned")
    assert uids(cluster) == {name: uid for name, uid in before.items() if name != "z"}


def test_a_release_that_moves_and_breaks_at_once_stays(cluster, repo):
    root = kustomization("giver") + kustomization("taker")
    repo.write(under("chart", chart_files()))
    sync_tree(cluster, repo.write(folders(root=root, giver=maps("g") + release(), taker=maps("t"))))
    repo.write(folders(giver=maps("g"), taker=maps("t") + release(timeout="soon")))
    sync_tree(cluster, repo, "--prune", status=1)
    assert installed(cluster) == ["app"]
    repo.write(folders(root=kustomization("giver") + kustomization("taker", suspend=True)))
    assert states(sync_tree(cluster, repo, "--prune"))["app"] == "paused"
    assert installed(cluster) == ["app"]


@pytest.mark.parametrize(
    ("taker", "why"),
    [
        (
            lambda mark: kustomization(
                "taker", mark, suspend=True, sourceRef={"kind": "Future", "name": "b"}
            ),
            "is not followed",
        ),
        (lambda mark: kustomization("taker", mark, suspend=True), "is paused and renders nothing"),
        (lambda mark: release("taker", mark, suspend=True), "is a paused release"),
    ],
    ids=["not followed", "suspended and broken", "suspended release"],
)
def test_what_may_have_moved_out_of_sight_goes_only_on_the_operators_word(cluster, repo, taker, why):
    def sync(*names, options=("--prune",), mark=None, status=0):
        repo.write(folders(root=maps("root", *names) + taker(mark), taker=maps("moved") + "---\n{broken"))
        return sync_tree(cluster, repo, *options, status=status)

    sync("moved", "opted-in", "confirmed")
    cluster.patch("configmaps", "opted-in", {"metadata": annotated("keyhaul.dev/prune", "enabled")})
    held = sync("confirmed", status=1)
    assert (codes(held), cluster.names()) == (["prune-held"], ["confirmed", "moved", "root"])
    assert f"/taker {why}, and may declare it now" in held.err
    assert "keyhaul.dev/holds-pruning: disabled" in held.err
    assert actions(sync("moved", options=["--prune", "--allow-mass-prune"]))["confirmed"] == "pruned"
    assert actions(sync(mark=annotated("keyhaul.dev/holds-pruning", "disabled")))["moved"] == "pruned"


def test_an_application_holds_pruning_only_if_it_may_be_for_this_cluster(cluster, repo):
    def sync(*names, status=0, **destination):
        root = maps("root", *names) + application(destination=destination)
        return sync_tree(cluster, repo.write(folders(root=root)), "--prune", status=status)

    sync("old", name="unknown")
    assert actions(sync(name="unknown", status=1))["old"] == "held"
    assert actions(sync(server="https://other.invalid"))["old"] == "pruned"


def test_a_broken_unit_that_a_command_suspended_holds_pruning_until_it_renders(cluster, repo):
    root = kustomization("giver") + kustomization("taker")
    sync_tree(cluster, repo.write(folders(root=root, giver=maps("g", "moved", "gone"), taker=maps("t"))))
    forked("suspend", "taker", "--kubeconfig", cluster.kubeconfig, "--name", cluster.name)
    repo.write(folders(giver=maps("g"), taker=maps("t", "moved") + "---\n{broken"))
    assert codes(sync_tree(cluster, repo, "--prune", status=1)) == ["prune-held"]
    sync_tree(cluster, repo.write(folders(taker=maps("t", "moved"))), "--prune")
    assert cluster.names() == ["g", "moved", "t"]


def test_an_object_that_returns_to_a_paused_unit_is_no_longer_stale(cluster, repo):
    def stale(*names, **spec):
        sync_tree(cluster, repo.write(folders(root=kustomization("a", **spec), a=maps("stays", *names))))
        return [each["name"] for each in cluster.status("-o", "json").json["objects"] if each["stale"]]

    assert [stale("back"), stale(), stale("back", suspend=True)] == [[], ["back"], []]


def test_no_follow_deletes_nothing(repo):
    root = flux_crd("kustomize", "Kustomization", "kustomizations", "v1") + kustomization("a")
    repo.write(folders(root=root, a=maps("one") + kustomization("b"), b=maps("two")))
    with sandbox() as box:  # the other tests' cluster is to stay without Flux
        cluster = Cluster(box)
        sync_tree(cluster, repo)
        before = uids(cluster)
        done = actions(sync_tree(cluster, repo, "--prune", "--allow-mass-prune", "--no-follow"))
        assert (done["a"], done["one"], done["two"]) == ("created", "released", "released")
        sync_tree(cluster, repo, "--prune")
        assert uids(cluster) == before
