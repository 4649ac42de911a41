"""Whose objects a chart may take, and that nothing of the last owner's stays in them."""

import base64

import pytest

from tests.support.cluster import codes, results
from tests.support.helm import NO_WAIT, chart_of, helm, history, installed, released
from tests.support.manifests import annotated, claim, config_map, crd, manifest, secret, workload
from tests.support.repository import Repository
from tests.support.trees import sync_tree

OWNERS = {
    "sync": ({"annotations": {"keyhaul.dev/sync": "keyhaul/other"}}, "the keyhaul sync keyhaul/other"),
    "release": ({"annotations": {"meta.helm.sh/release-name": "other"}}, "the Helm release other"),
    "flux": ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, "the Flux Kustomization apps"),
    "argo": ({"annotations": {"argocd.argoproj.io/tracking-id": "shop:x"}}, "the Argo CD Application shop"),
}


def create(cluster, name, metadata=None, **data):
    body = {"metadata": {"name": name, **(metadata or {})}, "data": data}
    cluster.request("POST", cluster.path("configmaps"), body)


def users(*names, field="data"):
    value = base64.b64encode(b"x").decode() if field == "data" else "x"
    return manifest("v1", "Secret", "users", **{field: dict.fromkeys(names, value)})


def env_of(cluster):
    container = cluster.get("deployments", "web")["spec"]["template"]["spec"]["containers"][0]
    return [each["name"] for each in container["env"]]


@pytest.mark.parametrize("owner", OWNERS)
def test_another_owners_object_needs_adopt(cluster, repo, owner):
    marks, title = OWNERS[owner]
    create(cluster, "taken", marks, v="theirs")
    repo.write(released("app", config_map("taken", v="ours")))
    for options in (("--dry-run",), ()):
        refused = sync_tree(cluster, repo, *options, status=1)
        assert codes(refused) == ["owned-elsewhere"]
        assert f"ConfigMap/{cluster.name}/taken: it belongs to {title}" in refused.err
    assert (cluster.names(), cluster.names("secrets")) == (["taken"], [])
    assert cluster.get("configmaps", "taken")["data"] == {"v": "theirs"}
    sync_tree(cluster, repo, "--adopt")
    sync_tree(cluster, repo.write(released("app", config_map("taken", v="later"))))
    assert cluster.get("configmaps", "taken")["data"] == {"v": "later"}


def test_an_upgrade_that_gains_another_owners_object_is_refused_too(cluster, repo, either_helm):
    create(cluster, "taken", OWNERS["sync"][0], v="theirs")
    sync_tree(cluster, repo.write(released("app")))
    refused = sync_tree(cluster, repo.write(released("app", config_map("taken", v="ours"))), status=1)
    assert (codes(refused), history(cluster)) == (["owned-elsewhere"], ["deployed"])


def test_an_unowned_object_is_taken_over_with_what_was_added_by_hand(cluster, repo, either_helm):
    create(cluster, "taken", v="theirs", extra="by hand")
    sync_tree(cluster, repo.write(released("app", config_map("taken", v="ours"))))
    assert cluster.get("configmaps", "taken")["data"] == {"v": "ours", "extra": "by hand"}


def test_of_two_charts_that_bring_one_object_only_one_gets_it(cluster, repo):
    repo.write(released("a", config_map("both", v="a")) | released("b", config_map("both", v="b")))
    for _ in range(2):
        assert codes(sync_tree(cluster, repo, status=1)) == ["owned-elsewhere"]
        assert installed(cluster) == [cluster.get("configmaps", "both")["data"]["v"]]


def test_a_chart_may_not_contradict_a_manifest(cluster, repo):
    repo.write(
        released("app", secret("db", password="changeme")) | {"root/db.yaml": secret("db", password="real")}
    )
    refused = sync_tree(cluster, repo, "--adopt", status=1)
    assert "root/db.yaml:2 declares it too, with another data.password" in refused.err
    assert cluster.secret("db") == {"password": "real"}


def test_a_manifest_does_not_take_what_the_chart_still_has(cluster, repo):
    sync_tree(cluster, repo.write(released("app", config_map("both", v="chart"))))
    refused = sync_tree(cluster, repo.write({"root/both.yaml": config_map("both", v="git")}), status=1)
    assert (codes(refused), cluster.get("configmaps", "both")["data"]) == (
        ["owned-elsewhere"],
        {"v": "chart"},
    )


def test_a_hand_made_release_is_taken_over_only_if_it_is_of_the_same_chart(cluster, repo, tmp_path):
    by_hand = Repository(tmp_path / "by-hand").write(chart_of("postgres", claim("data")) | chart_of("cache"))
    helm(cluster, "install", "db", by_hand.path / "charts/postgres")
    helm(cluster, "install", "cache", by_hand.path / "charts/cache")
    refused = sync_tree(cluster, repo.write(released("db") | released("cache")), status=1)
    assert "of another chart, postgres" in refused.err
    assert (history(cluster, "db"), history(cluster, "cache")) == (["deployed"], ["superseded", "deployed"])
    adopted = sync_tree(cluster, repo, "--adopt", status=1)
    assert results(adopted)["PersistentVolumeClaim/data"]["action"] == "held"
    assert cluster.names() == ["cache", "db"]


def test_crds_of_another_owner_are_not_replaced(cluster, repo):
    group = f"{cluster.name}.example.com"
    cluster.kubectl("apply", "-f", "-", stdin=crd(group))
    cluster.patch("customresourcedefinitions", f"widgets.{group}", {"metadata": OWNERS["flux"][0]})
    repo.write(released("app", install={"crds": "CreateReplace"}) | {"charts/app/crds/a.yaml": crd(group)})
    assert codes(sync_tree(cluster, repo, status=1)) == ["owned-elsewhere"]
    sync_tree(cluster, repo.write(released("app", install={"crds": "Create"})))


@pytest.mark.parametrize("victim", ["manifest", "own object", "claim", "another sync's"])
def test_a_charts_hook_displaces_nothing(cluster, repo, victim):
    mark = annotated("helm.sh/hook", "post-install")
    hook, plural = config_map("both", mark, v="hook"), "configmaps"
    if victim == "claim":
        hook, plural = claim("both", mark), "persistentvolumeclaims"
        cluster.kubectl("apply", "-f", "-", stdin=claim("both"))
    if victim == "another sync's":
        create(cluster, "both", OWNERS["sync"][0])
    sync_tree(cluster, repo.write({"root/a.yaml": config_map("both" if victim == "manifest" else "a")}))
    uid = cluster.uid(plural, "both")
    repo.write(released("app", hook, config_map("both") * (victim == "own object")))
    assert "/both: " in sync_tree(cluster, repo, status=1).err
    assert (cluster.uid(plural, "both"), installed(cluster)) == (uid, [])


def test_a_hook_still_replaces_its_own_last_run(cluster, repo):
    for version in "12":
        hook = config_map("hook", annotated("helm.sh/hook", "pre-install,pre-upgrade"), v=version)
        sync_tree(cluster, repo.write(released("app", hook)))
        assert cluster.get("configmaps", "hook")["data"] == {"v": version}


@pytest.mark.parametrize("field", ["data", "stringData"])
@pytest.mark.parametrize(("old", "new"), [("manifest", "a"), ("a", "manifest"), ("a", "b")])
def test_after_a_handover_a_dropped_key_goes(cluster, repo, either_helm, old, new, field):
    def declare(owner, *names):
        objects = users(*names, field=field) + workload("web", env=dict.fromkeys(names, "1"))
        files = {"root/own.yaml": config_map("own") + objects * (owner == "manifest")}
        sync_tree(
            cluster,
            repo.write(
                files | released("a", objects * (owner == "a")) | released("b", objects * (owner == "b"))
            ),
            "--prune",
        )
        assert list(cluster.secret("users")) == env_of(cluster) == list(names)
        return cluster.uid("secrets", "users"), cluster.uid("deployments", "web")

    assert declare(old, "alice", "bob", "carol") == declare(new, "alice", "bob") == declare(new, "alice")


@pytest.mark.parametrize("operation", ["Apply", "Update"])
def test_after_helm_controller_a_dropped_key_goes(cluster, repo, operation):
    def chart(*names):
        return released("app", users(*names), workload("web", env=dict.fromkeys(names, "1")))

    helm(cluster, "install", "app", repo.write(chart("alice", "bob")).path / "charts/app")
    for plural, name in (("secrets", "users"), ("deployments", "web")):
        managers = cluster.get(plural, name)["metadata"]["managedFields"]
        theirs = [each | {"manager": "helm-controller", "operation": operation} for each in managers]
        cluster.patch(plural, name, {"metadata": {"managedFields": theirs}})
    sync_tree(cluster, repo)
    sync_tree(cluster, repo.write(chart("alice")))
    assert list(cluster.secret("users")) == env_of(cluster) == ["alice"]


def test_a_key_that_a_chart_writes_only_at_first_stays(cluster, repo):
    template = (
        secret("db", user="app") + "{{ if .Release.IsInstall }}\n  password: {{ randAlpha 12 }}\n{{ end }}\n"
    )
    sync_tree(cluster, repo.write(released("app", template)))
    first = cluster.secret("db")
    sync_tree(cluster, repo.write(released("app", template, config_map("more"))))
    assert (cluster.secret("db"), len(first["password"])) == (first, 12)


def test_a_key_goes_although_drift_was_once_repaired(cluster, repo):
    drift = {"driftDetection": {"mode": "enabled"}}
    sync_tree(cluster, repo.write(released("app", config_map("map", a="1", b="1"), **drift)))
    cluster.patch("configmaps", "map", {"data": {"b": "2"}})
    sync_tree(cluster, repo)
    sync_tree(cluster, repo.write(released("app", config_map("map", a="1"), **drift)))
    assert cluster.get("configmaps", "map")["data"] == {"a": "1"}


@pytest.mark.parametrize("has_autoscaler", [True, False])
def test_a_chart_that_leaves_replicas_to_an_autoscaler_keeps_the_count(
    cluster, repo, either_helm, has_autoscaler
):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"minReplicas": 5, "maxReplicas": 9, "scaleTargetRef": target}
    autoscaler = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)
    sync_tree(cluster, repo.write(released("app", workload("web", replicas=5), install=NO_WAIT)))
    sync_tree(cluster, repo.write(released("app", workload("web"), autoscaler * has_autoscaler)))
    assert cluster.get("deployments", "web")["spec"]["replicas"] == (5 if has_autoscaler else 1)
