import asyncio
import base64
import gzip
import json
import secrets
import subprocess
import threading

import pytest

from keyhaul.errors import StateError, UnavailableError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.state.inventory import Entry, Inventory
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store
from tests.support.cluster import actions, codes, eventually
from tests.support.command import KEYHAUL
from tests.support.manifests import config_map, config_maps, workload
from tests.support.relay import refusal
from tests.support.repository import Repository
from tests.support.trees import folders, kustomization, sync_tree


def test_another_repository_or_path_needs_adopt(cluster, repo, tmp_path):
    cluster.sync(repo.write({"a/x.yaml": config_map("a"), "b/x.yaml": config_map("b")}), "--path", "a")
    other = Repository(tmp_path / "other").write({"a/x.yaml": config_map("other")})
    for source, path in ((repo, "b"), (other, "a")):
        assert codes(cluster.sync(source, "--path", path, "--prune", status=1)) == ["owned-elsewhere"]
    assert cluster.names() == ["a"]
    assert actions(cluster.sync(other, "--path", "a", "--prune", "--adopt")) == {
        "a": "pruned",
        "other": "created",
    }


def test_a_url_its_clone_and_a_folder_inside_are_one_source(cluster, repo, tmp_path):
    repo.write({"apps/x.yaml": config_map("a")}).commit()
    repo.git("clone", "--quiet", repo.url, tmp_path / "clone")
    cluster.sync(repo.url, "--path", "apps/")
    assert actions(cluster.sync(tmp_path / "clone/apps")) == {"a": "unchanged"}
    assert actions(cluster.sync(repo, "--path", "./apps", "--ref", "main")) == {"a": "unchanged"}


def test_a_killed_sync_orphans_nothing_and_its_lease_expires(cluster, relay, repo):
    repo.write({"stays.yaml": config_map("stays"), "going.yaml": config_map("going")})
    with subprocess.Popen([*KEYHAUL, *cluster.sync_arguments(repo)]) as process:

        def kill_once_applied(request):
            if request.method == "PATCH" and "/going" in request.path:
                answer = relay.forward(request)
                process.kill()
                return answer
            return None

        relay.intercept = kill_once_applied
    relay.intercept = lambda request: None
    assert "going" in cluster.names()
    assert cluster.lease_holder()
    assert cluster.get("leases", f"keyhaul-{cluster.name}", "keyhaul")["spec"]["leaseDurationSeconds"] < 20
    repo.remove("going.yaml")
    assert actions(cluster.sync(repo, "--prune"))["going"] == "pruned"
    assert cluster.names() == ["stays"]


def test_an_intent_is_no_proof_of_ownership(cluster, relay, repo):
    repo.write({"stays.yaml": config_map("stays"), "theirs.yaml": config_map("theirs", a="1")})
    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "theirs"}})
    relay.intercept = lambda request: (
        request.is_write and "/theirs" in request.path and refusal(403, "Forbidden")
    )
    cluster.sync(repo, status=1)
    repo.remove("theirs.yaml")
    cluster.sync(repo, "--prune")
    assert cluster.names() == ["stays", "theirs"]
    assert [request for request in relay.requests if request.method == "DELETE"] == []


@pytest.fixture
def waiting_sync(cluster, repo):
    """A sync that holds the Lease while it waits for a Deployment."""
    command = [*KEYHAUL, *cluster.sync_arguments(repo.write({"web.yaml": workload("web")}), "--wait")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: cluster.get("deployments", "web"))
        yield process
        process.kill()


def test_a_lease_admits_one_writer_and_sigterm_frees_it(cluster, repo, waiting_sync):
    holder = cluster.lease_holder()
    refused = cluster.sync(repo.write({"more.yaml": config_map("more")}), "--timeout", "1s", status=1)
    assert f"{holder} is already running" in refused.err
    assert cluster.names() == []
    assert cluster.status("-o", "json").json["state"] == "running"
    waiting_sync.terminate()
    assert waiting_sync.wait() == 1
    assert not cluster.lease_holder()
    assert cluster.status("-o", "json", status=1).json["state"] == "interrupted"
    assert actions(cluster.sync(repo))["more"] == "created"


def test_a_writer_that_loses_its_lease_stops(cluster, waiting_sync):
    path = cluster.path("leases", f"keyhaul-{cluster.name}", "keyhaul")
    cluster.request("PATCH", path, {"spec": {"holderIdentity": "successor"}})
    report = json.loads(waiting_sync.communicate()[0])
    assert "lost the Lease" in report["errors"][0]["message"]
    assert cluster.lease_holder() == "successor"


def test_two_syncs_at_once_take_turns(cluster, repo):
    repo.write({"all.yaml": config_maps(50)})
    results = []
    threads = [threading.Thread(target=lambda: results.append(cluster.sync(repo))) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(sorted(set(actions(result).values())) for result in results) == [["created"], ["unchanged"]]


def with_store(cluster, work):
    async def run():
        async with connect(load_config(cluster.box.kubeconfig)) as client:
            return await work(lambda: Store(client, SyncName("big", cluster.name)))

    return asyncio.run(run())


def inventory_of(count):
    def entry(number):
        noise = {name: secrets.token_hex(16) for name in ("uid", "digest")}
        return Entry(
            api_version="v1", kind="Secret", name=f"s-{number}", unit=".", file=f"{number}.yaml", **noise
        )

    return Inventory(repository="r", paths=(".",), entries=tuple(map(entry, range(count))))


def test_an_inventory_of_fifty_thousand_objects_spans_secrets_and_shrinks_again(cluster):
    async def grow_and_shrink(store):
        writer, large, small = store(), inventory_of(50_000), inventory_of(3)
        await writer.save(large)
        assert await store().load() == large
        assert len(cluster.names("secrets")) > 3
        await writer.save(small)
        assert await store().load() == small

    with_store(cluster, grow_and_shrink)
    assert cluster.names("secrets") == ["keyhaul-big"]


def test_a_missing_piece_is_an_error_and_not_a_smaller_inventory(cluster):
    with_store(cluster, lambda store: store().save(inventory_of(20_000)))
    cluster.request("DELETE", cluster.path("secrets", cluster.names("secrets")[-1]))
    with pytest.raises(StateError, match="one of its Secrets is missing"):
        with_store(cluster, lambda store: store().load())


def test_a_stale_writer_cannot_replace_the_inventory(cluster):
    async def race(store):
        await store().save(inventory_of(1))
        slow, quick = store(), store()
        await slow.load()
        await quick.load()
        await quick.save(inventory_of(2))
        await slow.save(inventory_of(3))

    with pytest.raises(UnavailableError, match="someone else changed"):
        with_store(cluster, race)


def overwrite_inventory(cluster, **data):
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    cluster.request("PATCH", cluster.path("secrets", f"keyhaul-{cluster.name}", "keyhaul"), {"data": encoded})


@pytest.mark.parametrize(
    ("data", "message"), [({"version": b"99"}, "upgrade keyhaul"), ({"inventory": b"x"}, "is damaged")]
)
def test_an_inventory_that_cannot_be_read_stops_the_sync(cluster, repo, data, message):
    cluster.sync(repo.write({"a.yaml": config_map("a")}))
    overwrite_inventory(cluster, **data)
    assert message in cluster.sync(repo.write({"a.yaml": config_map("b")}), "--prune", status=1).err
    assert cluster.names() == ["a"]


def test_format_1_opens(cluster, repo):
    """Spelled out, so that a change to the stored format fails here."""
    cluster.sync(repo.write({"a.yaml": config_map("stays")}))
    old = cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "old"}})["metadata"]
    entry = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "namespace": cluster.name,
        "name": "old",
        "unit": ".",
        "file": "old.yaml",
    }
    stored = {
        "repository": str(repo.path),
        "paths": ["."],
        "defaultNamespace": cluster.name,
        "digestKey": base64.b64encode(bytes(32)).decode(),
        "entries": [
            {**entry, "uid": old["uid"], "resourceVersion": "1", "digest": "00", "defines": "", "lostFrom": 1}
        ],
        "outcome": {
            "source": "somewhere",
            "revision": "abc",
            "errors": [{"code": "rejected", "message": "no"}],
        },
        "changedAt": "2026-01-01T00:00:00Z",
    }
    overwrite_inventory(
        cluster, version=b"1", continued=b"", inventory=gzip.compress(json.dumps(stored).encode())
    )
    status = cluster.status("-o", "json", status=1).json
    assert (status["revision"], status["changedAt"], status["state"]) == (
        "abc",
        stored["changedAt"],
        "failed",
    )
    assert status["objects"] == [{**entry, "uid": old["uid"], "stale": True}]
    assert actions(cluster.sync(repo, "--prune")) == {"old": "pruned", "stays": "unchanged"}


def test_the_stored_form_of_units(cluster, repo):
    """Spelled out, so that a change to the stored format fails here."""
    root = kustomization("a") + kustomization("b", after=["a"], serviceAccountName="team", suspend=True)
    sync_tree(cluster, repo.write(folders(root=root, a=config_map("a"), b=config_map("b"))))
    stored = json.loads(gzip.decompress(base64.b64decode(cluster.inventory_secret()["data"]["inventory"])))
    a, b = (f"Kustomization/{cluster.name}/{name}" for name in "ab")
    place = {"parent": "root", "file": "root/all.yaml"}
    none = {"unsent": "4f53cda18c2baa0c"}  # the digest of no Argo CD objects; a missing one means unknown
    assert stored["units"] == [
        {"name": a, **place, "prunesWhenRemoved": True, "serviceAccount": "", "synced": "", **none},
        {
            "name": b,
            **place,
            "prunesWhenRemoved": False,
            "serviceAccount": f"{cluster.name}/team",
            "synced": None,
            "dependsOn": [a],
        },
    ]
    idle = {"revision": None, "waitingFor": None, "since": None}
    well = idle | {"health": "healthy"}
    assert (stored["outcome"]["unwell"], stored["releaseObjects"]) == ([], [])
    assert stored["outcome"]["units"] == [
        {"name": "root", "parent": None, "state": "synced", "reason": None, "dependsOn": [], **well},
        {"name": a, "parent": "root", "state": "synced", "reason": None, "dependsOn": [], **well},
        {
            "name": b,
            "parent": "root",
            "state": "paused",
            "reason": "it is suspended",
            "dependsOn": [a],
            **idle,
            "health": "unknown",
            "healthReason": "nothing of it has been applied",
        },
    ]


def test_status_shows_what_was_last_synced(cluster, repo):
    assert "nothing has been synced" in cluster.status(status=1).err
    assert cluster.status("-o", "json", status=1).json["state"] == "unknown"
    commit = repo.write({"a.yaml": config_maps(2)}).commit()
    cluster.sync(repo.url)
    text = cluster.status("--verbose").out
    for fact in (
        f"{cluster.name}: synced",
        repo.url,
        commit,
        "2 ConfigMap",
        f"ConfigMap/{cluster.name}/map-1",
    ):
        assert fact in text


def test_another_default_namespace_needs_adopt(cluster, repo):
    cluster.sync(repo.write({"a.yaml": config_map("a")}))
    assert f"hint: pass -n {cluster.name}" in cluster.sync(repo, "--prune", "-n", "default", status=1).err
    assert cluster.names() == ["a"]


def test_a_first_sync_of_nothing_does_not_take_the_name(cluster, repo):
    repo.write({"wrong/notes.txt": "", "right/a.yaml": config_map("a")})
    assert "declares no object" in cluster.sync(repo, "--path", "wrong").err
    assert actions(cluster.sync(repo, "--path", "right")) == {"a": "created"}
