"""The order of deletions, objects that a finalizer keeps, and renames that need the old object gone."""

import threading

import pytest

from tests.support.argo import synced_application
from tests.support.cluster import codes, eventually, results
from tests.support.helm import installed, released
from tests.support.manifests import annotated, config_map, crd, manifest, namespace, widget, workload
from tests.support.trees import folders, kustomization, sync_tree

FINALIZED = {"finalizers": ["example.com/clean-up"]}
ROOT = config_map("root")


def finalize(cluster, name="used"):
    cluster.patch("configmaps", name, {"metadata": {"finalizers": None}})


def deleted(relay):
    paths = (each.path.partition("?")[0] for each in relay.writes() if each.method == "DELETE")
    return [path.rpartition("/")[2] for path in paths if "sh.helm" not in path]


def test_units_and_releases_go_against_the_order_of_depends_on(cluster, repo, relay):
    needs_release = [{"name": "middle", "kind": "HelmRelease"}]
    units = kustomization("base") + kustomization("top", dependsOn=needs_release)
    repo.write(folders(root=ROOT + units, base=workload("base"), top=config_map("top")))
    sync_tree(cluster, repo.write(released("middle", dependsOn=[{"name": "base"}])))
    repo.write(folders(root=ROOT)).remove("root/middle.yaml")
    sync_tree(cluster, repo)  # the order must outlast a pass that deletes nothing
    sync_tree(cluster, repo, "--prune")
    assert deleted(relay) == ["top", "middle", "base"]


@pytest.mark.parametrize(
    "place", ["dependency", "unrelated unit", "same unit", "application", "release", "same release"]
)
def test_an_operator_stays_until_its_objects_are_finalized(cluster, repo, place):
    used, operator = config_map("used", FINALIZED), workload("operator")
    if place == "application":
        root = synced_application(cluster, repo, "operator").replace(
            "name: operator", "name: operator\n  finalizers: [resources-finalizer.argocd.argoproj.io]", 1
        )
        files = folders(root=ROOT + root + used, operator=operator)
    elif place == "same release":
        files = released("operator", operator, used, uninstall={"timeout": "1s"}) | folders(root=ROOT)
    elif place == "release":
        files = released("operator", operator) | folders(root=ROOT + used)
    elif place == "same unit":
        files = folders(root=ROOT + operator + used)
    else:
        usage = kustomization("usage", after=["operator"] * (place == "dependency"))
        files = folders(root=ROOT + kustomization("operator") + usage, operator=operator, usage=used)
    sync_tree(cluster, repo.write(files))
    repo.write(folders(root=ROOT)).remove(*files.keys() & {"root/operator.yaml"})
    for _ in range(2):
        stuck = sync_tree(cluster, repo, "--prune", "--allow-mass-prune", "--timeout=1s", status=1)
        assert "example.com/clean-up" in stuck.err
        assert (cluster.uid("configmaps", "used"), bool(cluster.uid("deployments", "operator"))) == (
            None,
            True,
        )
    finalize(cluster)
    sync_tree(cluster, repo, "--prune")
    assert (cluster.names(), cluster.names("deployments"), installed(cluster)) == (["root"], [], [])
    assert [each["name"] for each in cluster.status("-o", "json").json["objects"]] == ["root"]


def test_one_sync_is_enough_if_the_operator_does_its_work(cluster, repo):
    sync_tree(cluster, repo.write(folders(root=ROOT + workload("operator") + config_map("used", FINALIZED))))

    def operate():
        eventually(lambda: cluster.uid("configmaps", "used") is None)
        if cluster.uid("deployments", "operator"):
            finalize(cluster)

    threading.Thread(target=operate, daemon=True).start()
    result = sync_tree(cluster, repo.write(folders(root=ROOT)), "--prune", "--timeout=60s")
    assert (cluster.names(), cluster.names("deployments"), result.json["warnings"]) == (["root"], [], [])


def test_a_kept_operator_keeps_its_namespace_and_what_it_depends_on(cluster, repo):
    home = f"{cluster.name}-system"
    units = kustomization("base") + kustomization("operator", after=["base"])
    root = ROOT + units + namespace(home) + config_map("used", FINALIZED) + kustomization("other")
    operator = workload("operator", metadata={"namespace": home})
    repo.write(folders(root=root, base=config_map("base"), operator=operator, other=config_map("other")))
    sync_tree(cluster, repo)
    sync_tree(
        cluster, repo.write(folders(root=ROOT)), "--prune", "--allow-mass-prune", "--timeout=1s", status=1
    )
    assert cluster.names() == ["base", "root", "used"]
    assert cluster.uid("namespaces", home)


def test_an_operator_that_is_annotated_goes_all_the_same(cluster, repo):
    operator = workload("operator", metadata=annotated("keyhaul.dev/prune", "enabled"))
    sync_tree(cluster, repo.write(folders(root=ROOT + operator + config_map("used", FINALIZED))))
    sync_tree(cluster, repo.write(folders(root=ROOT)), "--prune")
    assert cluster.names("deployments") == []


@pytest.mark.parametrize("source", ["manifest", "upgrade", "uninstall"])
def test_a_terminating_object_is_reported_until_it_has_gone(cluster, repo, source):
    used = config_map("used", FINALIZED)
    files = folders(root=ROOT + used * (source == "manifest"))
    spec = {"uninstall": {"disableWait": True}}
    sync_tree(cluster, repo.write(files | released("app", used * (source != "manifest"), **spec)))
    repo.write(folders(root=ROOT) | released("app", **spec)).remove(
        *["root/app.yaml"] * (source == "uninstall")
    )
    first = sync_tree(cluster, repo, "--prune")
    assert [each["code"] for each in first.json["warnings"]] == ["terminating"]
    assert "waits for the finalizer example.com/clean-up" in results(first)["ConfigMap/used"]["reason"]
    stuck = sync_tree(cluster, repo, "--wait", "--timeout=1s", status=1)
    assert (codes(stuck), results(stuck)["ConfigMap/used"]["action"]) == (["terminating"], "held")
    assert "example.com/clean-up" in cluster.status(status=1).err
    finalize(cluster)
    sync_tree(cluster, repo)
    assert "used" not in [each["name"] for each in cluster.status("-o", "json").json["objects"]]


def test_a_stuck_object_does_not_hold_what_cannot_be_its_operator(cluster, repo):
    sync_tree(cluster, repo.write(folders(root=ROOT + config_map("used", FINALIZED) + config_map("old"))))
    sync_tree(cluster, repo.write(folders(root=ROOT)), "--prune")
    assert cluster.names() == ["root", "used"]


def test_a_stuck_namespace_names_what_is_left_in_it(cluster, repo):
    home = f"{cluster.name}-old"
    sync_tree(cluster, repo.write(folders(root=ROOT + namespace(home))))
    cluster.request(
        "POST", cluster.path("configmaps", namespace=home), {"metadata": {"name": "a", **FINALIZED}}
    )
    sync_tree(cluster, repo.write(folders(root=ROOT)), "--prune", "--allow-mass-prune")
    eventually(lambda: cluster.get("namespaces", home)["status"].get("conditions"))
    assert "example.com/clean-up" in sync_tree(cluster, repo, "--timeout=1s", status=1).err


def test_what_a_declared_object_has_come_to_control_is_released(cluster, repo):
    group = f"{cluster.name}.example.com"
    owner = ROOT + crd(group) + widget(group)
    sync_tree(cluster, repo.write(folders(root=owner + config_map("made"))))
    uid = cluster.request("GET", f"/apis/{group}/v1/namespaces/{cluster.name}/widgets/widget")["metadata"][
        "uid"
    ]
    reference = {
        "apiVersion": f"{group}/v1",
        "kind": "Widget",
        "name": "widget",
        "uid": uid,
        "controller": True,
    }
    cluster.patch("configmaps", "made", {"metadata": {"ownerReferences": [reference]}})
    result = sync_tree(cluster, repo.write(folders(root=owner)), "--prune")
    assert (results(result)["ConfigMap/made"]["action"], cluster.names()) == ("released", ["made", "root"])


@pytest.fixture
def service(cluster):
    """With a node port that is free."""
    probe = {"metadata": {"name": "probe"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}}
    node_port = cluster.request("POST", cluster.path("services"), probe)["spec"]["ports"][0]["nodePort"]
    cluster.request("DELETE", cluster.path("services", "probe"))

    def service(name, port=80):
        return manifest(
            "v1", "Service", name, spec={"type": "NodePort", "ports": [{"port": port, "nodePort": node_port}]}
        )

    return service


def test_a_renamed_service_gets_its_node_port_with_prune(cluster, repo, service):
    sync_tree(cluster, repo.write(folders(root=service("old"))))
    sync_tree(cluster, repo.write(folders(root=service("new", port=0))), "--prune", status=1)
    repo.write(folders(root=service("new")))
    assert f"Service/{cluster.name}/old holds, delete it" in sync_tree(cluster, repo, status=1).err
    dry = sync_tree(cluster, repo, "--prune", "--dry-run")
    assert cluster.names("services") == ["old"]
    for result in (dry, sync_tree(cluster, repo, "--prune")):
        assert {name: each["action"] for name, each in results(result).items()} == {
            "Service/new": "created",
            "Service/old": "pruned",
        }
    assert cluster.names("services") == ["new"]


def test_a_service_that_is_still_declared_keeps_its_node_port(cluster, repo, service):
    sync_tree(cluster, repo.write(folders(root=service("old"))))
    sync_tree(cluster, repo.write(folders(root=service("old") + service("new"))), "--prune", status=1)
    assert cluster.names("services") == ["old"]


def test_a_service_that_a_chart_renames_gets_its_node_port(cluster, repo, service, either_helm):
    sync_tree(cluster, repo.write(released("app", service("old"))))
    sync_tree(cluster, repo.write(released("app", service("new"))))
    assert cluster.names("services") == ["new"]


def test_a_renamed_release_is_told_how_to_get_its_node_port(cluster, repo, service):
    sync_tree(cluster, repo.write(released("old", service("old"))))
    repo.write(released("new", service("new"))).remove("root/old.yaml")
    assert (
        f"Release/{cluster.name}/old holds, uninstall it" in sync_tree(cluster, repo, "--prune", status=1).err
    )
