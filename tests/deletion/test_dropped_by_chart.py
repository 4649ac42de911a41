"""What becomes of an object that an upgrade drops."""

import pytest

from tests.support.cluster import codes, eventually, results
from tests.support.helm import NO_WAIT, helm, history, installed, operated, released
from tests.support.manifests import annotated, claim, config_map, crd, namespace, widget
from tests.support.trees import kustomization, sync_tree

BAD_HOOK = config_map("Not_A_Name", annotated("helm.sh/hook", "post-upgrade"))
ROLL_BACK = NO_WAIT | {"remediation": {"remediateLastFailure": True}}


def action(result, label):
    return results(result)[label]["action"]


def previews(cluster, repo, *options, status=0):
    """What a dry run and a diff say."""
    dry = sync_tree(cluster, repo, "--dry-run", *options, status=status)
    return dry, cluster.diff(repo, "--path", "root", *options, status=2 if status else 1)


def test_an_ordinary_object_goes_without_prune_and_previews_say_so(cluster, repo, either_helm):
    sync_tree(cluster, repo.write(released("app", config_map("old"))))
    repo.write(released("app"))
    dry, diff = previews(cluster, repo)
    assert action(dry, "ConfigMap/old") == action(diff, "ConfigMap/old") == "pruned"
    assert results(diff)["ConfigMap/old"]["release"] == f"HelmRelease/{cluster.name}/app"
    assert cluster.names() == ["app", "old"]
    assert (action(sync_tree(cluster, repo), "ConfigMap/old"), cluster.names()) == ("pruned", ["app"])
    assert list(results(sync_tree(cluster, repo))) == ["HelmRelease/app"]


@pytest.mark.parametrize("consent", ["flag", "annotation"])
@pytest.mark.parametrize("plural", ["persistentvolumeclaims", "namespaces", "customresourcedefinitions"])
def test_what_holds_data_is_held_until_it_is_confirmed(cluster, repo, plural, consent):
    group = f"{cluster.name}.example.com"
    name, text = {
        "persistentvolumeclaims": ("data", claim("data")),
        "namespaces": (f"{cluster.name}-x", namespace(f"{cluster.name}-x")),
        "customresourcedefinitions": (f"widgets.{group}", crd(group)),
    }[plural]
    sync_tree(cluster, repo.write(released("app", text)))
    uid = cluster.uid(plural, name)
    repo.write(released("app"))
    for result in (
        *previews(cluster, repo, status=1),
        sync_tree(cluster, repo, status=1),
        sync_tree(cluster, repo, "--prune", status=1),
    ):
        (row,) = [each for each in result.json["objects"] if each["name"] == name]
        assert (row["action"], codes(result)) == ("held", ["prune-held"])
    assert history(cluster) == ["superseded", "deployed"]
    if consent == "annotation":
        cluster.patch(plural, name, {"metadata": annotated("keyhaul.dev/prune", "enabled")})
    flags = ["--allow-mass-prune"] if consent == "flag" else []
    sync_tree(cluster, repo, *flags)
    assert cluster.uid(plural, name) == uid
    sync_tree(cluster, repo, "--prune", *flags)
    eventually(lambda: cluster.get(plural, name) is None)


def test_a_held_claim_returns_to_its_chart(cluster, repo, either_helm):
    sync_tree(cluster, repo.write(released("app", claim("data"))))
    uid = cluster.uid("persistentvolumeclaims", "data")
    sync_tree(cluster, repo.write(released("app")), status=1)
    repo.write(released("app", claim("data")))
    assert list(results(sync_tree(cluster, repo, "--prune", "--allow-mass-prune"))) == ["HelmRelease/app"]
    assert cluster.uid("persistentvolumeclaims", "data") == uid
    assert [each["kind"] for each in cluster.status("-o", "json").json["objects"]] == ["HelmRelease"]


def test_helm_operators_releases_are_guarded_alike(cluster, repo):
    repo.write(operated(repo, "app", claim("data"), config_map("old"))).commit()
    sync_tree(cluster, repo.url)
    repo.write(operated(repo, "app")).commit()
    assert action(sync_tree(cluster, repo.url, status=1), "PersistentVolumeClaim/data") == "held"
    assert cluster.uid("persistentvolumeclaims", "data")
    assert cluster.names() == ["app"]


@pytest.mark.parametrize("mark", [("keyhaul.dev/prune", "disabled"), ("helm.sh/resource-policy", "keep")])
def test_an_object_that_opted_out_is_released(cluster, repo, mark):
    sync_tree(cluster, repo.write(released("app", config_map("old"), claim("data", annotated(*mark)))))
    cluster.patch("configmaps", "old", {"metadata": annotated(*mark)})
    result = sync_tree(cluster, repo.write(released("app")), "--prune", "--allow-mass-prune")
    assert action(result, "ConfigMap/old") == action(result, "PersistentVolumeClaim/data") == "released"
    assert cluster.uid("configmaps", "old")
    assert cluster.uid("persistentvolumeclaims", "data")


def test_an_uninstall_spares_what_opted_out(cluster, repo):
    sync_tree(cluster, repo.write(released("app", config_map("kept")) | released("other")))
    cluster.patch("configmaps", "kept", {"metadata": annotated("keyhaul.dev/prune", "disabled")})
    repo.remove("root/app.yaml")
    sync_tree(cluster, repo, "--prune")
    assert (cluster.names(), installed(cluster)) == (["kept", "other"], ["other"])


def test_an_object_that_another_owner_has_taken_is_not_deleted(cluster, repo):
    sync_tree(cluster, repo.write(released("app", config_map("taken"))))
    cluster.patch("configmaps", "taken", {"metadata": annotated("meta.helm.sh/release-name", "by-hand")})
    sync_tree(cluster, repo.write(released("app")), "--prune")
    assert cluster.names() == ["app", "taken"]


@pytest.mark.parametrize(
    "heir", ["manifest", "later unit", "earlier release", "later release", "release in parallel"]
)
def test_an_object_that_the_tree_still_declares_is_handed_over(cluster, repo, heir):
    moving = config_map("moving") + claim("data")
    sync_tree(cluster, repo.write(released("app", moving) | released("other")))
    before = cluster.uid("configmaps", "moving"), cluster.uid("persistentvolumeclaims", "data")
    later = kustomization("later", dependsOn=[{"name": "app", "kind": "HelmRelease"}])
    changes = {
        "manifest": {"root/moved.yaml": moving},
        "later unit": {"root/later.yaml": later, "later/all.yaml": moving},
        "earlier release": released("other", moving) | released("app", dependsOn=[{"name": "other"}]),
        "later release": released("other", moving, dependsOn=[{"name": "app"}]),
        "release in parallel": released("other", moving),
    }
    repo.write(released("app") | changes[heir])
    dry, diff = previews(cluster, repo, "--prune")
    assert not {"pruned", "held"} & {each["action"] for each in dry.json["objects"] + diff.json["objects"]}
    assert "from the Helm release app" in results(diff)["ConfigMap/moving"]["reason"]
    sync_tree(cluster, repo, "--prune", "--allow-mass-prune")
    assert (cluster.uid("configmaps", "moving"), cluster.uid("persistentvolumeclaims", "data")) == before
    marks = cluster.get("configmaps", "moving")["metadata"]["annotations"]
    assert marks.get("meta.helm.sh/release-name") == ("other" if "release" in heir else None)
    assert {each["action"] for each in sync_tree(cluster, repo, "--prune").json["objects"]} == {"unchanged"}


def test_a_chart_gains_and_drops_what_a_manifest_declares_throughout(cluster, repo):
    shop = f"{cluster.name}-shop"
    files = {"root/shop.yaml": namespace(shop) + config_map("inside", {"namespace": shop})}
    sync_tree(cluster, repo.write(files | released("app")))
    sync_tree(cluster, repo.write(released("app", namespace(shop, {"labels": {"of": "chart"}}))))
    assert {each["action"] for each in sync_tree(cluster, repo).json["objects"]} == {"unchanged"}
    sync_tree(cluster, repo.write(released("app")), "--prune", "--allow-mass-prune")
    assert cluster.uid("namespaces", shop)
    assert "of" not in cluster.get("namespaces", shop)["metadata"]["labels"]


def test_a_drop_waits_while_a_broken_unit_may_declare_it(cluster, repo):
    sync_tree(cluster, repo.write(released("app", config_map("old"))))
    broken = {"root/unit.yaml": kustomization("unit"), "unit/all.yaml": "kind: ["}
    assert (
        action(sync_tree(cluster, repo.write(released("app") | broken), status=1), "ConfigMap/old") == "held"
    )
    assert (cluster.names(), history(cluster)) == (["app", "old"], ["superseded", "deployed"])
    sync_tree(cluster, repo.write({"unit/all.yaml": config_map("unit")}))
    assert cluster.names() == ["app", "unit"]


def test_a_drop_waits_while_a_broken_release_may_declare_it(cluster, repo):
    sync_tree(cluster, repo.write(released("app", config_map("moving")) | released("other")))
    uid = cluster.uid("configmaps", "moving")
    sync_tree(cluster, repo.write(released("app") | released("other", "{{ broken")), status=1)
    sync_tree(cluster, repo.write(released("other", config_map("moving"))))
    assert cluster.uid("configmaps", "moving") == uid


def test_a_rollback_keeps_what_was_held_and_leaves_what_was_handed_over(cluster, repo, either_helm):
    sync_tree(cluster, repo.write(released("app", claim("data"), config_map("moving", v="chart"))))
    uid = cluster.uid("persistentvolumeclaims", "data")
    files = released("app", BAD_HOOK, upgrade=ROLL_BACK, rollback=NO_WAIT) | {
        "root/moved.yaml": config_map("moving", v="git")
    }
    assert "rolled back to revision 1" in sync_tree(cluster, repo.write(files), status=1).err
    assert cluster.uid("persistentvolumeclaims", "data") == uid
    assert cluster.get("configmaps", "moving")["data"] == {"v": "git"}


def test_a_held_claim_is_remembered_although_the_sync_is_cut_short(cluster, repo, relay):
    sync_tree(cluster, repo.write(released("app", claim("data"))))

    def refuse_the_last_save(request):
        is_inventory = request.method == "PUT" and f"/secrets/keyhaul-{cluster.name}" in request.path
        if is_inventory and history(cluster) == ["superseded", "deployed"]:
            return 403, {}, b"{}"
        return None

    relay.intercept = refuse_the_last_save
    assert "rejected" in codes(sync_tree(cluster, repo.write(released("app")), status=1))
    relay.intercept = lambda request: None
    assert action(sync_tree(cluster, repo, status=1), "PersistentVolumeClaim/data") == "held"


def test_a_release_that_returns_during_its_uninstall_loses_nothing_more(cluster, repo, relay):
    sync_tree(cluster, repo.write(released("app") | released("other")))
    uid = cluster.uid("configmaps", "app")
    relay.intercept = lambda request: (403, {}, b"{}") if request.method == "DELETE" else None
    repo.remove("root/app.yaml")
    sync_tree(cluster, repo, "--prune", status=1)
    assert history(cluster) == ["uninstalling"]
    relay.intercept = lambda request: None
    sync_tree(cluster, repo.write(released("app")), "--prune")
    assert (cluster.uid("configmaps", "app"), history(cluster)[-1]) == (uid, "deployed")


@pytest.mark.parametrize("state", ["unchanged", "suspended", "failing"])
def test_no_flag_prunes_a_namespace_or_crd_that_a_release_has_objects_in(cluster, repo, state):
    group, store = f"{cluster.name}.example.com", f"{cluster.name}-store"
    objects = widget(group), claim("data", {"namespace": store})
    sync_tree(
        cluster, repo.write(released("app", *objects) | {"root/base.yaml": crd(group) + namespace(store)})
    )
    repo.remove("root/base.yaml")
    repo.write(released("app", *objects, "{{ broken" * (state == "failing"), suspend=state == "suspended"))
    result = sync_tree(cluster, repo, "--prune", "--allow-mass-prune", status=1)
    assert (
        action(result, f"Namespace/{store}")
        == action(result, f"CustomResourceDefinition/widgets.{group}")
        == "held"
    )
    assert cluster.uid("namespaces", store)
    assert cluster.uid("customresourcedefinitions", f"widgets.{group}")

    sync_tree(cluster, repo.write(released("app")), "--prune", "--allow-mass-prune")
    eventually(lambda: cluster.get("namespaces", store) is None)
    eventually(lambda: cluster.get("customresourcedefinitions", f"widgets.{group}") is None)


def test_a_crd_that_moves_into_a_charts_crds_folder_is_released(cluster, repo):
    group = f"{cluster.name}.example.com"
    sync_tree(cluster, repo.write(released("app") | {"root/crd.yaml": crd(group)}))
    repo.write({"charts/app/crds/crd.yaml": crd(group)}).remove("root/crd.yaml")
    result = sync_tree(cluster, repo, "--prune", "--allow-mass-prune")
    assert action(result, f"CustomResourceDefinition/widgets.{group}") == "released"
    assert cluster.uid("customresourcedefinitions", f"widgets.{group}")
    assert "widgets" not in helm(cluster, "get", "manifest", "app")
