"""A cluster as commit d5698be left it.

format_1.json is the two namespaces' objects, read back after that commit had run `sync --path root` on FILES
and then `suspend paused`. Only the source's folder was renamed. No later commit may make it anew.
"""

import base64
import gzip
import json
from pathlib import Path

import pytest

from tests.support.cluster import actions, eventually, results
from tests.support.forker import forked
from tests.support.helm import history, installed, released
from tests.support.manifests import claim, config_map, secret, workload
from tests.support.trees import folders, kustomization, states, sync_tree

NAME = "format-1"
ROOT = config_map("root") + kustomization("paused")
FILES = released("app", secret("app", password="old"), claim("data"), config_map("dropped")) | folders(
    root=ROOT + kustomization("base") + kustomization("top", after=["base"]),
    base=workload("base"),
    top=secret("top", key="value"),
    paused=config_map("paused"),
)


def restore(cluster):
    """The server gives each object a new UID and version, so the inventory is told those."""
    *objects, inventory = json.loads(Path(__file__).with_name("format_1.json").read_text())
    stored = json.loads(gzip.decompress(base64.b64decode(inventory["data"]["inventory"])))
    for name in ("keyhaul", NAME):
        if not cluster.get("namespaces", name):
            cluster.request("POST", cluster.path("namespaces"), {"metadata": {"name": name}})

    def create(body):
        metadata, plural = body["metadata"], body["kind"].lower() + "s"
        old_uid, managers = metadata.pop("uid"), metadata["managedFields"]
        del metadata["resourceVersion"]
        cluster.request("POST", cluster.path(plural, namespace=metadata["namespace"]), body)
        path = cluster.path(plural, metadata["name"], metadata["namespace"])
        return old_uid, cluster.request("PATCH", path, {"metadata": {"managedFields": managers}})["metadata"]

    made = dict(map(create, objects))
    for entry in stored["entries"]:
        if now := made.get(entry["uid"]):
            entry |= {"uid": now["uid"], "resourceVersion": now["resourceVersion"]}
    inventory["data"]["inventory"] = base64.b64encode(gzip.compress(json.dumps(stored).encode())).decode()
    create(inventory)


@pytest.fixture
def declared(cluster, repo):
    cluster.name = NAME
    repo.write(FILES).commit()
    repo.git("remote", "add", "origin", "https://git.invalid/team/cluster.git")
    return repo


def test_an_inventory_a_release_and_a_suspension_open_whole(cluster, declared, relay):
    restore(cluster)
    assert len(cluster.status("-o", "json").json["objects"]) == 5
    first = sync_tree(cluster, declared, "--prune")
    assert actions(first) == {
        **dict.fromkeys(("root", "base", "top", "app"), "unchanged"),
        "paused": "ignored",
    }
    assert states(first)["paused"] == "paused"
    others = [
        json.loads(each.body) for each in relay.writes() if f"/secrets/keyhaul-{NAME}?" not in each.path
    ]
    assert [each["metadata"]["name"] for each in others] == [f"keyhaul-{NAME}.history"]  # of the suspension
    assert history(cluster) == ["deployed"]

    declared.write(
        released("app", secret("app", user="new")) | folders(root=ROOT, paused=config_map("paused", a="b"))
    )
    second = sync_tree(cluster, declared, "--prune", status=1)
    assert results(second)["PersistentVolumeClaim/data"]["action"] == "held"
    deleted = [each.path.rpartition("/")[2] for each in relay.writes() if each.method == "DELETE"]
    assert (deleted, cluster.secret("app")) == (["dropped", "top", "base"], {"user": "new"})
    assert "data" not in cluster.get("configmaps", "paused")

    forked("resume", "paused", "--kubeconfig", cluster.kubeconfig, "--name", NAME)
    declared.remove("root/app.yaml")
    sync_tree(cluster, declared, "--prune", "--allow-mass-prune")
    assert (cluster.get("configmaps", "paused")["data"], installed(cluster)) == ({"a": "b"}, [])
    eventually(lambda: not cluster.names("persistentvolumeclaims"))
