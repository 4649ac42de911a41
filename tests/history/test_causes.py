"""Causes that are easily mistaken for another, and the objects that a release loses."""

import pytest

from tests.history.test_recording import CANARY, changes, commit, entries, kinds, stored
from tests.support.agent import brisk_agent
from tests.support.fleet import as_yaml, kube_config
from tests.support.helm import VALUES_ONLY, from_repository, package, release, released, source
from tests.support.manifests import annotated, config_map, manifest, pod_template
from tests.support.tools import call
from tests.support.trees import folders, kustomization, sync_tree


def messages(entry):
    return [each["message"] for each in entry["causes"]]


def test_a_refused_repair_is_drift_and_so_is_its_end(cluster, repo):
    def told():
        return [(x["outcome"], kinds(x)) for x in entries(cluster)]

    revision = commit(repo.write({"all.yaml": config_map("web", colour="red", same="x")}), "Begin")
    with brisk_agent(cluster, repo) as agent:
        agent.synced(revision)
        locked = {"data": {"colour": "green", "theirs": "x"}, "immutable": True}
        cluster.patch("configmaps", "web", locked, "locker")
        agent.reaches(state="failed")
        [cause] = entries(cluster)[0]["causes"]
        assert (cause["kind"], cause["manager"], cause["fields"]) == ("drift", "locker", ["data.colour"])
        cluster.request("DELETE", cluster.path("configmaps", "web"))
        agent.synced(revision)
        assert told() == [("synced", ["drift"]), ("failed", ["drift"]), ("synced", ["commit"])]


@pytest.mark.parametrize("is_on_spoke", [False, True])
def test_a_new_chart_version(cluster, repo, web, tmp_path, request, is_on_spoke):
    def publish(version, extra=None):
        package(tmp_path / "web", version, extra)
        call("helm", "repo", "index", tmp_path / "web")

    publish("1.0.0", {"templates/old.yaml": config_map("old")})
    root, where = source("HelmRepository", web.url), {}
    if is_on_spoke:
        root, where = root + as_yaml(request.getfixturevalue("spoke").flux_secret()), kube_config()
    repo.write(folders(root=root + release(chart=from_repository("1.x"), **where)))
    commit(repo, "Begin")
    sync_tree(cluster, repo)
    publish("1.1.0")
    sync_tree(cluster, repo, "--prune")
    publish("1.2.0", {"templates/bad.yaml": '{{ fail "no" }}'})
    commit(repo, "Unrelated")
    sync_tree(cluster, repo, status=1)
    broken, upgraded, _ = entries(cluster)
    assert (kinds(upgraded), messages(upgraded)) == (["chart"], ["the chart app went from 1.0.0 to 1.1.0"])
    assert changes(upgraded) == {
        "configured ConfigMap/app": ["data.version"],
        "configured HelmRelease/app": [],
        "pruned ConfigMap/old": [],
    }
    assert (broken["outcome"], kinds(broken)) == ("failed", ["commit", "chart"])
    assert messages(broken)[1] == "the chart app went from 1.1.0 to 1.2.0"


def test_an_uninstalled_release_lists_its_objects_and_no_secret(cluster, repo, age_key):
    named = "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.password }}\n"
    files = released("app", config_map("settings"), named, values={"password": CANARY})
    files["root/app.yaml"] = age_key.encrypt(files["root/app.yaml"], "app.yaml", *VALUES_ONLY)
    commit(repo.write(files | {"root/keep.yaml": config_map("keep")}), "Begin", author=f"Ann {CANARY}")
    sync_tree(cluster, repo, "--keys", age_key.file)
    repo.remove("root/app.yaml")
    commit(repo, "Retire it")
    sync_tree(cluster, repo, "--prune", "--keys", age_key.file)
    assert set(changes(entries(cluster, "app")[0])) == {
        "pruned HelmRelease/app",
        *(f"pruned ConfigMap/{name}" for name in ("app", "settings", "<masked>")),
    }
    assert CANARY not in stored(cluster)


def test_a_roll_that_is_inherited_from_a_set_names_the_secret(cluster, repo):
    def user(name, metadata=None):
        template = pod_template()
        template["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
        spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
        return manifest("apps/v1", "Deployment", name, {**here, **(metadata or {})}, spec=spec)

    def rotate(password):
        cluster.patch("secrets", "db", {"stringData": {"password": password}})

    here = {"namespace": cluster.name}
    cluster.request("POST", cluster.path("secrets"), {"metadata": {"name": "db"}, "stringData": {"a": "b"}})
    chart = released("app", user("charted"), metadata=here)
    members = chart.pop("root/app.yaml") + kustomization("web", here) + user("direct")
    members += user("off", annotated("keyhaul.dev/roll", "disabled"))
    asked, spec = annotated("keyhaul.dev/roll", "enabled"), {"resourcesTemplate": members}
    root = manifest("fluxcd.controlplane.io/v1", "ResourceSet", "set", asked, spec=spec)
    commit(repo.write(chart | folders(root=root, web=user("web"))), "Begin")
    sync_tree(cluster, repo)
    rotate("one")
    sync_tree(cluster, repo)
    marks = {
        name: "annotations" in cluster.get("deployments", name)["spec"]["template"]["metadata"]
        for name in cluster.names("deployments")
    }
    assert marks == {"charted": True, "direct": True, "web": True, "off": False}
    rotate("two")
    commit(repo, "Unrelated")
    sync_tree(cluster, repo)
    beside, alone, _ = entries(cluster)
    assert (messages(alone), len(alone["units"])) == (["Secret/db has changed"], 3)
    assert (kinds(beside), beside["causes"][1]["object"]) == (["commit", "input"], "Secret/db")
