"""Rolling a workload when the data that it uses changes."""

import base64

import pytest
import yaml

from keyhaul.apply.pod_inputs import inputs_of
from keyhaul.apply.rollout import seen_now
from keyhaul.model import ObjectId
from tests.support.cluster import actions
from tests.support.keys import SECRET_DATA
from tests.support.manifests import annotated, config_map, secret, workload
from tests.support.relay import refusal
from tests.support.trees import folders, kustomization, sync_tree

ROLL = annotated("keyhaul.dev/roll", "enabled")
PASSWORD = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}
DB = ObjectId("", "Secret", "shop", "db")


def user(name, kind="Deployment", metadata=ROLL):
    body = yaml.safe_load(workload(name, kind, metadata=metadata))
    body["spec"]["template"]["spec"]["containers"][0] |= {
        "env": [PASSWORD],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
    }
    return "---\n" + yaml.safe_dump(body)


def template(cluster, name="web", plural="deployments"):
    return cluster.get(plural, name)["spec"]["template"]


def reason(result, name="web"):
    return next(each["reason"] for each in result.json["objects"] if each["name"] == name)


def live(pod, **annotations):
    metadata = {"namespace": "shop", "uid": "1", "annotations": annotations}
    return {"metadata": metadata, "spec": {"template": {"spec": pod}}}


def test_a_change_rolls_each_kind_once(cluster, repo, relay):
    kinds = {"deployments": "Deployment", "statefulsets": "StatefulSet", "daemonsets": "DaemonSet"}
    users = "".join(user(*each) for each in kinds.items()) + user("plain", metadata=None)
    cluster.sync(repo.write({"users.yaml": users, "db.yaml": secret("db", password="old")}))
    before = {plural: template(cluster, plural, plural) for plural in kinds}
    assert not any("annotations" in each["metadata"] for each in before.values())
    repo.write({"db.yaml": secret("db", password="new")})
    relay.requests.clear()
    assert reason(cluster.sync(repo, "--dry-run"), "deployments") == "rolled for Secret/db"
    assert relay.writes() == []
    result = cluster.sync(repo)
    assert actions(result) == dict.fromkeys(["db", *kinds], "configured") | {"plain": "unchanged"}
    assert reason(result, "daemonsets") == "rolled for Secret/db"
    for plural in kinds:
        assert list(template(cluster, plural, plural)["metadata"]["annotations"]) == [
            "keyhaul.dev/rolled-for"
        ]
        assert cluster.get(plural, plural)["metadata"]["generation"] <= 3
    relay.requests.clear()
    assert set(actions(cluster.sync(repo)).values()) == {"unchanged"}
    assert relay.writes() == []


def test_only_used_data_counts(cluster, repo, age_key):
    def sync(metadata=None, **strings):
        text = age_key.encrypt(secret("db", metadata, **strings), "db.yaml", *SECRET_DATA)
        return cluster.sync(repo.write({"db.yaml": text}), "--keys", age_key.file)

    repo.write({"web.yaml": user("web", metadata=None)})
    sync(password="first")
    first = template(cluster)
    repo.write({"web.yaml": user("web")})
    sync(password="first")
    assert template(cluster) == first
    sync(password="second")
    rolled = template(cluster)
    assert rolled != first
    repo.write({"web.yaml": user("web", metadata=ROLL | {"labels": {"tier": "front"}})})
    repo.write({"settings.yaml": config_map("settings", colour="red")})
    sync({"labels": {"a": "b"}}, password="second", unused="1")
    assert template(cluster) == rolled
    noted = cluster.get("deployments", "web")["metadata"]["annotations"]["keyhaul.dev/inputs"]
    cluster.request("DELETE", cluster.path("secrets", f"keyhaul-{cluster.name}", "keyhaul"))
    sync(password="second")
    assert cluster.get("deployments", "web")["metadata"]["annotations"]["keyhaul.dev/inputs"] != noted
    assert template(cluster) == rolled


def test_data_of_later_units_and_of_others_counts(cluster, repo, relay):
    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "settings"}})
    root = kustomization("apps") + kustomization("late", after=["apps"])
    sync_tree(cluster, repo.write(folders(root=root, apps=user("web"), late=secret("db", password="old"))))
    assert "annotations" not in template(cluster)["metadata"]
    repo.write(folders(late=secret("db", password="new")))
    assert reason(sync_tree(cluster, repo)) == "rolled for Secret/db"
    cluster.patch("configmaps", "settings", {"binaryData": {"logo": "AAAA"}})
    relay.intercept = lambda request: request.path.endswith("/settings") and refusal(403, "Forbidden")
    assert "cannot be rolled" in sync_tree(cluster, repo, status=1).err
    relay.intercept = lambda request: None
    assert reason(sync_tree(cluster, repo)) == "rolled for ConfigMap/settings"


@pytest.mark.parametrize(
    ("pod", "keys"),
    [
        ({"initContainers": [{"env": [PASSWORD]}]}, ["password"]),
        ({"containers": [{"env": [PASSWORD], "envFrom": [{"secretRef": {"name": "db"}}]}]}, None),
        ({"containers": [{"envFrom": [{"secretRef": {"name": "db"}}]}, {"env": [PASSWORD]}]}, None),
        ({"volumes": [{"secret": {"secretName": "db"}}, {"emptyDir": {}}]}, None),
        ({"volumes": [{"secret": {"secretName": "db", "items": [{"key": "b"}, {"key": "a"}]}}]}, ["a", "b"]),
        (
            {"volumes": [{"projected": {"sources": [{"secret": {"name": "db", "items": [{"key": "a"}]}}]}}]},
            ["a"],
        ),
    ],
)
def test_each_way_of_using_a_secret(pod, keys):
    assert inputs_of(live(pod)) == {DB: keys}


def test_the_stored_form_still_opens():
    stored = (
        '{"basis":"e59014e71a7bad59dd0ffa6e93611a3b",'
        '"digests":{"Secret/db":"47fabde8ae3adbac67a19ae7e3dac7fb"}}'
    )
    web = live({"containers": [{"env": [PASSWORD]}]}, **{"keyhaul.dev/inputs": stored})

    def changed(password, key=b"key"):
        return seen_now(key, web, {DB: {"data": {"password": base64.b64encode(password).decode()}}})[1]

    assert (changed(b"old"), changed(b"new"), changed(b"new", b"other")) == ([], ["Secret/db"], [])
    seen, while_missing = seen_now(b"key", web, {})
    assert (list(seen.digests), while_missing) == (["Secret/db"], [])
