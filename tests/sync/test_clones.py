"""Syncing from a clone that is incomplete, or behind what the cluster has."""

import base64
import gzip
import json

import pytest

from tests.support.cluster import actions, codes, write_kubeconfig
from tests.support.forker import forked
from tests.support.manifests import config_map
from tests.support.repository import Repository
from tests.support.tools import call


def clone_of(repo, name, *options):
    call("git", "clone", "--quiet", *options, repo.url, repo.path.parent / name)
    return Repository(repo.path.parent / name)


@pytest.fixture
def old(repo):
    """A clone that was made before `b` was committed."""
    repo.write({"a.yaml": config_map("a", v="old")}).commit()
    clone = clone_of(repo, "old")
    repo.write({"a.yaml": config_map("a", v="new"), "b.yaml": config_map("b")}).commit()
    return clone


def assert_refused(cluster, clone, *options):
    assert codes(cluster.sync(clone, "--prune", *options, status=1)) == ["stale-clone"]
    assert (cluster.names(), cluster.get("configmaps", "a")["data"]) == (["a", "b"], {"v": "new"})


@pytest.mark.parametrize("synced_from", ["url", "folder"])
def test_a_clone_that_is_behind_changes_nothing_until_it_is_pulled(repo, old, cluster, synced_from):
    cluster.sync(repo.url if synced_from == "url" else clone_of(repo, "new"))
    assert_refused(cluster, old)
    assert_refused(cluster, old, "--dry-run")
    old.git("fetch", "--quiet")
    assert_refused(cluster, old)
    old.git("merge", "--quiet", "origin/main")
    assert set(actions(cluster.sync(old, "--prune")).values()) == {"unchanged"}


def test_ref_goes_back_on_purpose_and_diff_only_warns(repo, old, cluster):
    cluster.sync(repo.url)
    shown = forked("diff", *cluster.sync_arguments(old)[1:], status=1).json
    assert ([each["code"] for each in shown["warnings"]], shown["errors"]) == (["stale-clone"], [])
    assert actions(cluster.sync(old, "--prune", "--ref=HEAD")) == {"a": "configured", "b": "pruned"}
    cluster.sync(old, "--prune")


def test_commits_of_its_own_do_not_make_up_for_those_it_lacks(repo, old, cluster):
    cluster.sync(repo.url)
    old.write({"c.yaml": config_map("c")}).commit()
    assert_refused(cluster, old)
    old.git("fetch", "--quiet")
    assert_refused(cluster, old)


def test_it_is_behind_a_commit_that_was_never_pushed(repo, cluster):
    repo.write({"a.yaml": config_map("a", v="old")}).commit()
    mine, yours = clone_of(repo, "mine"), clone_of(repo, "yours")
    yours.write({"a.yaml": config_map("a", v="new"), "b.yaml": config_map("b")}).commit()
    cluster.sync(yours)
    assert_refused(cluster, mine)


def test_the_inventory_is_proof_when_the_server_is_gone(repo, old, cluster):
    cluster.sync(repo.url)
    repo.path.rename(repo.path.with_name("moved"))
    assert_refused(cluster, old)


def test_an_inventory_that_names_only_the_revision_is_proof_too(repo, old, cluster):
    cluster.sync(repo.url)
    stored = json.loads(gzip.decompress(base64.b64decode(cluster.inventory_secret()["data"]["inventory"])))
    del stored["commit"], stored["branch"]
    data = {"inventory": base64.b64encode(gzip.compress(json.dumps(stored).encode())).decode()}
    cluster.request("PATCH", cluster.path("secrets", f"keyhaul-{cluster.name}", "keyhaul"), {"data": data})
    assert_refused(cluster, old)
    assert set(actions(cluster.sync(repo.url)).values()) == {"unchanged"}


def test_a_shallow_clone_is_refused_only_if_it_is_older(repo, cluster):
    repo.write({"a.yaml": config_map("a", v="old")}).commit()
    older = clone_of(repo, "older", "--depth=1")
    repo.write({"a.yaml": config_map("a", v="new"), "b.yaml": config_map("b")}).commit()
    cluster.sync(clone_of(repo, "current", "--depth=1"))
    assert_refused(cluster, older)
    repo.remove("b.yaml")
    repo.commit()
    newer = clone_of(repo, "newer", "--depth=1")
    repo.commit()
    assert actions(cluster.sync(newer, "--prune"))["b"] == "pruned"


@pytest.mark.parametrize("clone", ["old", "fresh", "shallow"])
def test_a_force_push_may_go_back(repo, old, cluster, clone):
    cluster.sync(repo.url)
    repo.git("branch", "backup")
    repo.git("reset", "--quiet", "--hard", "HEAD~1")
    folder = old if clone == "old" else clone_of(repo, clone, *["--depth=1"] * (clone == "shallow"))
    assert actions(cluster.sync(folder, "--prune")) == {"a": "configured", "b": "pruned"}


def test_a_commit_may_be_amended_before_it_is_pushed_again(repo, old, cluster):
    clone = clone_of(repo, "new")
    cluster.sync(clone)
    clone.remove("b.yaml")
    clone.git("commit", "--quiet", "--all", "--amend", "--message=Mend")
    assert actions(cluster.sync(clone, "--prune"))["b"] == "pruned"


@pytest.mark.parametrize("lack", ["sparse", "submodule"])
def test_an_incomplete_checkout_prunes_nothing(repo, tmp_path, cluster, lack):
    repo.write({"a/a.yaml": config_map("a"), "b/b.yaml": config_map("b")}).commit()
    if lack == "submodule":
        inner = Repository(tmp_path / "inner").write({"c.yaml": config_map("c")})
        inner.commit()
        repo.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner.url, "c")
        repo.commit()
    cluster.sync(repo)
    before, clone = cluster.names(), clone_of(repo, "clone")
    if lack == "sparse":
        clone.git("sparse-checkout", "set", "a")
    assert codes(cluster.sync(clone, "--prune", "--allow-mass-prune", status=1)) == ["source"]
    assert cluster.names() == before
    assert set(actions(cluster.sync(clone, "--prune", "--ref=HEAD")).values()) == {"unchanged"}


def test_a_sync_says_which_cluster_it_writes_to(repo, cluster, relay):
    repo.write({"a.yaml": config_map("a")})
    assert cluster.sync(repo).json["cluster"] == {"server": relay.url, "context": "test"}
    text = cluster.sync(repo, "--output=text").out
    assert text.startswith(f"Cluster: {relay.url} (context test)\n")


def test_the_clusters_address_is_shown_without_credentials(repo, cluster, tmp_path):
    server = {"server": "https://:hunter2@127.0.0.1:1/k8s?token=hunter2"}
    cluster.kubeconfig = write_kubeconfig(tmp_path / "config.json", server, {})
    found = cluster.sync(repo.path / "missing", status=1)
    assert found.json["cluster"]["server"] == "https://127.0.0.1:1/k8s"
    assert "hunter2" not in cluster.sync(repo.path / "missing", "--output=text", status=1).out


@pytest.fixture
def inner(repo, tmp_path):
    """The repository of the submodule `vendor`."""
    inner = Repository(tmp_path / "inner").write({"a.yaml": config_map("a", v="old")})
    inner.commit()
    repo.commit()
    repo.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner.url, "vendor")
    repo.commit()
    return inner


def update_submodules(clone, *options):
    clone.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "update", "--init", *options)


@pytest.mark.parametrize("state", ["fetched", "not fetched", "diverged"])
def test_a_submodule_that_a_pull_left_behind_prunes_nothing(repo, inner, cluster, state):
    clone = clone_of(repo, "clone")
    update_submodules(clone)
    vendor = Repository(clone.path / "vendor")
    inner.write({"a.yaml": config_map("a", v="new"), "b.yaml": config_map("b")}).commit()
    update_submodules(repo, "--remote")
    repo.commit()
    cluster.sync(repo.url)
    clone.git("pull", "--quiet", "--no-recurse-submodules")
    if state == "fetched":
        vendor.git("fetch", "--quiet")
    elif state == "diverged":
        vendor.write({"c.yaml": config_map("c")}).commit()
    (error,) = cluster.sync(clone, "--prune", status=1).json["errors"]
    assert (error["file"], "git submodule update" in error["hint"]) == ("vendor", True)
    assert (cluster.names(), cluster.get("configmaps", "a")["data"]) == (["a", "b"], {"v": "new"})
    update_submodules(clone)
    vendor.write({"d.yaml": config_map("d")}).commit()
    assert actions(cluster.sync(clone, "--prune")) == {"a": "unchanged", "b": "unchanged", "d": "created"}


def test_a_submodule_that_a_pull_should_have_taken_back_is_not_an_edit(repo, inner, cluster):
    inner.write({"b.yaml": config_map("b")}).commit()
    update_submodules(repo, "--remote")
    repo.commit()
    repo.git("revert", "--no-edit", "HEAD")
    assert codes(cluster.sync(repo, status=1)) == ["source"]
    repo.git("add", "vendor")
    assert set(actions(cluster.sync(repo))) == {"a", "b"}


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_commit_of_a_partial_clone_is_read(repo, old, cluster, kind):
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = clone_of(repo, "partial", f"--filter={kind}")
    clone.write({"c.yaml": config_map("c")}).commit()
    assert set(actions(cluster.sync(clone, "--ref=HEAD", "--offline"))) == {"a", "b", "c"}
    assert codes(cluster.sync(old, "--offline", status=1)) == ["stale-clone"]
    first = clone.git("rev-parse", "--short", "HEAD~2")
    assert "partial clone" in forked("render", clone.path, f"--ref={first}", "--offline", status=1).err
    assert "old" in forked("render", clone.path, f"--ref={first}").out
    assert "old" in forked("diff", clone.path, "--base=HEAD~2", status=1).out


def test_a_partial_clone_says_what_it_lacks_when_its_server_is_gone(repo, old):
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = clone_of(repo, "partial", "--filter=blob:none", "--no-checkout")
    repo.path.rename(repo.path.with_name("moved"))
    said = forked("render", clone.path, "--ref=HEAD", status=1).err
    assert ("partial clone" in said, "corrupt" in said) == (True, False)


@pytest.mark.parametrize("state", ["fetched", "not fetched", "detached", "server gone", "shallow"])
def test_a_branch_that_was_cut_before_the_last_sync_changes_nothing(repo, old, cluster, state):
    cluster.sync(repo.url)
    old.git("checkout", "--quiet", *(("--detach",) if state == "detached" else ("-b", "feature")))
    old.write({"c.yaml": config_map("c")}).commit()
    if state == "shallow":
        old.git("push", "--quiet", "origin", "feature")
        assert_refused(cluster, clone_of(repo, "shallow", "--depth=1", "--branch=feature"))
    if state != "not fetched":
        old.git("fetch", "--quiet")
    if state == "server gone":
        repo.path.rename(repo.path.with_name("moved"))
    assert_refused(cluster, old)
    if state == "not fetched":
        old.git("fetch", "--quiet")
    old.git("rebase", "--quiet", "origin/main")
    assert actions(cluster.sync(old, "--prune")) == {"a": "unchanged", "b": "unchanged", "c": "created"}


def test_one_feature_branch_may_follow_another_unless_it_lacks_what_main_gave(repo, old, cluster):
    clone = clone_of(repo, "clone")
    for name in ("c", "d"):
        clone.git("checkout", "--quiet", "-b", name, "main")
        clone.write({f"{name}.yaml": config_map(name)}).commit()
        cluster.sync(clone, "--prune")
        assert cluster.names() == ["a", "b", name]
    clone.git("checkout", "--quiet", "-b", "early", "main~1")
    clone.commit()
    assert codes(cluster.sync(clone, "--prune", status=1)) == ["stale-clone"]


def test_a_branch_is_not_behind_what_a_force_push_took_from_main(repo, old, cluster):
    cluster.sync(repo.url)
    old.git("fetch", "--quiet")
    old.git("checkout", "--quiet", "-b", "feature")
    old.commit()
    repo.git("reset", "--quiet", "--hard", "HEAD~1")
    assert actions(cluster.sync(old, "--prune")) == {"a": "configured", "b": "pruned"}


def test_a_branch_is_behind_main_in_a_repository_with_no_remote(repo, old, cluster):
    cluster.sync(repo)
    repo.git("checkout", "--quiet", "-b", "feature", "HEAD~1")
    repo.commit()
    assert_refused(cluster, repo)
