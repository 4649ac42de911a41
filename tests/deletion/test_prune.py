import json

import pytest

from tests.support.cluster import actions, codes, eventually
from tests.support.manifests import annotated, config_map, config_maps, crd, manifest, widget, workload

OPT_IN = annotated("keyhaul.dev/prune", "enabled")
VOLUME = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture
def synced(cluster, repo):
    """Syncs `going` beside one object that stays, then takes it out of the repository."""

    def sync_then_remove(going):
        cluster.sync(repo.write({"stays.yaml": config_map("stays"), "going.yaml": going}))
        repo.remove("going.yaml")

    return sync_then_remove


def is_deleted(live):
    return live is None or "deletionTimestamp" in live["metadata"]


def test_what_would_go_is_listed_and_goes_only_with_prune(cluster, relay, repo, synced):
    synced(config_map("going"))
    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "stranger"}})
    uid = cluster.get("configmaps", "going")["metadata"]["uid"]
    assert actions(cluster.sync(repo))["going"] == "stale"
    assert cluster.names() == ["going", "stays", "stranger"]
    assert actions(cluster.sync(repo, "--prune"))["going"] == "pruned"
    assert cluster.names() == ["stays", "stranger"]
    deletions = [json.loads(request.body) for request in relay.requests if request.method == "DELETE"]
    assert [deletion["preconditions"] for deletion in deletions] == [{"uid": uid}]
    assert actions(cluster.sync(repo, "--prune")) == {"stays": "unchanged"}


def replace_with_a_copy(cluster):
    annotations = cluster.get("configmaps", "going")["metadata"]["annotations"]
    cluster.request("DELETE", cluster.path("configmaps", "going"))
    cluster.request(
        "POST", cluster.path("configmaps"), {"metadata": {"name": "going", "annotations": annotations}}
    )


def test_a_namesake_is_not_deleted_even_with_our_annotation(cluster, repo, synced):
    synced(config_map("going"))
    replace_with_a_copy(cluster)
    assert actions(cluster.sync(repo, "--prune"))["going"] == "released"
    assert "going" in cluster.names()


def test_a_namesake_that_appears_at_the_last_moment_is_not_deleted(cluster, relay, repo, synced):
    synced(config_map("going"))
    relay.intercept = lambda request: replace_with_a_copy(cluster) if request.method == "DELETE" else None
    cluster.sync(repo, "--prune", status=1)
    assert "going" in cluster.names()


@pytest.mark.parametrize(
    "change",
    [
        annotated("keyhaul.dev/prune", "disabled"),
        annotated("keyhaul.dev/prune", "false"),
        {"labels": {"kustomize.toolkit.fluxcd.io/prune": "Disabled"}},
        annotated("keyhaul.dev/sync", "keyhaul/another"),
    ],
)
def test_an_object_that_opted_out_or_was_adopted_is_released(cluster, repo, synced, change):
    synced(config_map("going"))
    cluster.patch("configmaps", "going", {"metadata": change})
    assert actions(cluster.sync(repo, "--prune", "--allow-mass-prune"))["going"] == "released"
    assert "going" in cluster.names()


def test_an_object_that_moves_between_paths_keeps_its_uid(cluster, repo):
    paths = ("--path", "a", "--path", "b", "--prune")
    cluster.sync(
        repo.write({"a/x.yaml": config_map("a") + config_map("moves"), "b/x.yaml": config_map("b")}), *paths
    )
    before = cluster.get("configmaps", "moves")
    repo.write(
        {"a/x.yaml": config_map("a"), "b/x.yaml": config_map("b") + config_map("moves"), "b/bad.yaml": "a: ["}
    )
    assert actions(cluster.sync(repo, *paths, status=1)) == {"a": "unchanged", "moves": "held"}
    repo.remove("b/bad.yaml")
    assert actions(cluster.sync(repo, *paths))["moves"] == "unchanged"
    assert cluster.get("configmaps", "moves") == before


def test_a_rejected_object_holds_back_pruning(cluster, repo, synced):
    synced(config_map("going"))
    repo.write({"bad.yaml": config_map("Not A Name")})
    assert actions(cluster.sync(repo, "--prune", "--allow-mass-prune", status=1))["going"] == "held"
    assert "going" in cluster.names()


def test_an_empty_render_prunes_only_what_opted_in(cluster, repo):
    cluster.sync(repo.write({"all.yaml": config_map("plain") + config_map("willing", OPT_IN)}))
    result = cluster.sync(repo.write({"all.yaml": "# nothing\n"}), "--prune", status=1)
    assert (codes(result), actions(result)) == (["prune-held"], {"plain": "held", "willing": "pruned"})
    assert "the render is empty" in result.err
    cluster.sync(repo, "--prune", "--allow-mass-prune")
    assert cluster.names() == []


def test_one_empty_path_among_several_is_held_too(cluster, repo):
    paths = ("--path", "a", "--path", "b", "--prune")
    cluster.sync(repo.write({"a/x.yaml": config_map("a"), "b/x.yaml": config_map("b")}), *paths)
    repo.remove("b/x.yaml")
    assert actions(cluster.sync(repo, *paths, status=1))["b"] == "held"


@pytest.mark.parametrize(("before", "after", "held"), [(21, 10, True), (22, 11, False), (11, 1, False)])
def test_losing_more_than_half_and_more_than_ten_is_held(cluster, repo, before, after, held):
    cluster.sync(repo.write({"all.yaml": config_maps(before)}))
    cluster.sync(repo.write({"all.yaml": config_maps(after)}), "--prune", status=int(held))
    assert len(cluster.names()) == (before if held else after)


def test_a_held_loss_stays_held_when_new_objects_outnumber_it(cluster, repo):
    cluster.sync(repo.write({"all.yaml": config_maps(12, "old")}))
    repo.write({"all.yaml": config_maps(30, "new")})
    for _ in range(2):
        assert "12 of 12 objects left" in cluster.sync(repo, "--prune", status=1).err
    cluster.sync(repo, "--prune", "--allow-mass-prune")
    assert len(cluster.names()) == 30


@pytest.mark.parametrize("plural", ["namespaces", "customresourcedefinitions", "persistentvolumeclaims"])
@pytest.mark.parametrize("consent", ["flag", "annotation"])
def test_deleting_what_holds_data_needs_consent(cluster, repo, synced, plural, consent):
    name, text = {
        "namespaces": (f"{cluster.name}-x", manifest("v1", "Namespace", f"{cluster.name}-x")),
        "customresourcedefinitions": (
            f"widgets.{cluster.name}.example.com",
            crd(f"{cluster.name}.example.com"),
        ),
        "persistentvolumeclaims": ("data", manifest("v1", "PersistentVolumeClaim", "data", spec=VOLUME)),
    }[plural]
    synced(text + config_map("ordinary"))
    result = cluster.sync(repo, "--prune", status=1)
    assert actions(result) == {name: "held", "ordinary": "pruned", "stays": "unchanged"}
    assert not is_deleted(cluster.get(plural, name))
    if consent == "annotation":
        cluster.patch(plural, name, {"metadata": OPT_IN})
    cluster.sync(repo, "--prune", *["--allow-mass-prune"] * (consent == "flag"))
    assert is_deleted(cluster.get(plural, name))


def test_no_flag_deletes_a_namespace_or_crd_that_holds_declared_objects(cluster, repo):
    group = f"{cluster.name}.example.com"
    cluster.sync(
        repo.write(
            {"w.yaml": widget(group), "x.yaml": crd(group) + manifest("v1", "Namespace", cluster.name)}
        )
    )
    repo.remove("x.yaml")
    result = cluster.sync(repo, "--prune", "--allow-mass-prune", status=1)
    assert actions(result) == {"widget": "unchanged", cluster.name: "held", f"widgets.{group}": "held"}


def test_the_state_namespace_is_never_deleted(cluster, repo):
    options = ("--state-namespace", f"{cluster.name}-state", "--prune", "--allow-mass-prune")
    cluster.sync(repo.write({"a.yaml": manifest("v1", "Namespace", options[1])}), *options)
    assert actions(cluster.sync(repo.write({"a.yaml": config_map("a")}), *options))[options[1]] == "released"
    assert not is_deleted(cluster.get("namespaces", options[1]))


@pytest.mark.parametrize(
    "content", ["", "apiVersion: v1\n", "version https://git-lfs.example/spec/v1\nsize 9\n"]
)
def test_a_file_that_no_longer_reads_as_a_manifest_is_no_proof(cluster, repo, synced, content):
    synced(config_map("going"))
    result = cluster.sync(repo.write({"going.yaml": content}), "--prune", status=1)
    assert "going.yaml is still there" in result.err
    assert (
        actions(cluster.sync(repo.write({"going.yaml": "# commented out\n"}), "--prune"))["going"] == "pruned"
    )


def test_a_namespace_keeps_its_opted_out_objects_safe_on_later_runs(cluster, repo, synced):
    synced(
        manifest("v1", "Namespace", cluster.name, OPT_IN)
        + config_map("kept", annotated("keyhaul.dev/prune", "disabled"))
    )
    repo.write({"stays.yaml": config_map(cluster.name, {"namespace": "default"})})
    for _ in range(2):
        assert "would delete objects that are to stay" in cluster.sync(repo, "--prune", status=1).err
    assert cluster.names() == ["kept"]
    assert not is_deleted(cluster.get("namespaces", cluster.name))


def test_with_wait_nothing_is_pruned_until_the_rest_is_ready(cluster, repo, synced):
    synced(config_map("going"))
    result = cluster.sync(
        repo.write({"web.yaml": workload("web")}), "--prune", "--wait", "--timeout", "0.2s", status=1
    )
    assert actions(result)["going"] == "held"


def test_an_object_is_not_forgotten_while_its_crd_serves_no_version(cluster, repo):
    text = crd(group := f"{cluster.name}.example.com")
    cluster.sync(repo.write({"crd.yaml": text, "widget.yaml": widget(group)}))
    cluster.sync(repo.write({"crd.yaml": text.replace("served: true", "served: false")}), "--timeout", "1s")
    eventually(lambda: not cluster.request("GET", f"/apis/{group}/v1/widgets"))
    repo.remove("widget.yaml")
    assert "its CRD serves no version" in cluster.sync(repo, "--prune", status=1).err
    cluster.sync(repo.write({"crd.yaml": text}))
    assert actions(cluster.sync(repo, "--prune"))["widget"] == "pruned"


@pytest.mark.parametrize("prefix", ["fluxcd.io", "flux.weave.works"])
def test_the_ignore_annotations_of_flux_v1(cluster, repo, prefix):
    def objects(value):
        in_git = config_map("in-git", annotated(f"{prefix}/ignore", "true"))
        return (
            in_git
            + config_map("live", a=value)
            + config_map("sync-only", annotated(f"{prefix}/ignore", "sync_only"), a=value)
        )

    cluster.sync(repo.write({"stays.yaml": config_map("stays"), "all.yaml": objects("1")}))
    cluster.patch("configmaps", "live", {"metadata": annotated(f"{prefix}/ignore", "true")})
    result = cluster.sync(repo.write({"all.yaml": objects("2")}), "--prune")
    assert actions(result) == {
        "in-git": "ignored",
        "live": "ignored",
        "sync-only": "configured",
        "stays": "unchanged",
    }
    assert cluster.get("configmaps", "live")["data"] == {"a": "1"}
    repo.remove("all.yaml")
    cluster.sync(repo, "--prune")
    assert cluster.names() == ["live", "stays", "sync-only"]


def test_an_object_that_flux_has_taken_back_is_not_pruned(repo, cluster):
    cluster.sync(repo.write({"a.yaml": config_map("a"), "b.yaml": config_map("b")}))
    labels = {"kustomize.toolkit.fluxcd.io/name": "apps"}
    cluster.patch("configmaps", "b", {"metadata": {"labels": labels}}, manager="kustomize-controller")
    repo.remove("b.yaml")
    assert actions(cluster.sync(repo, "--prune"))["b"] == "released"
    assert cluster.names() == ["a", "b"]


def test_a_released_object_is_free_for_another_sync(cluster, repo, synced):
    synced(config_map("going", annotated("keyhaul.dev/prune", "disabled")))
    cluster.sync(repo, "--dry-run")
    assert "keyhaul.dev/sync" in cluster.get("configmaps", "going")["metadata"]["annotations"]
    assert actions(cluster.sync(repo))["going"] == "released"
    repo.write({"other/a.yaml": config_map("going", a="1")})
    other = cluster.sync(repo, "--path", "other", "--name", f"{cluster.name}-other")
    assert actions(other) == {"going": "configured"}
