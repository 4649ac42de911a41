"""What one team can learn of its own unit: by `status`, by `trigger` and from Events."""

import asyncio

from keyhaul.agent import unit_events
from keyhaul.agent.unit_events import UnitEvents
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.model import Unit
from keyhaul.problems import Problem
from keyhaul.state.lease import sole_writer
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncName
from keyhaul.tree.graph import Graph
from tests.support.agent import brisk_agent
from tests.support.cluster import Cluster
from tests.support.fleet import as_yaml, flux_unit
from tests.support.forker import forked
from tests.support.helm import release, released
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, secret
from tests.support.serving import unit
from tests.support.tenants import allow
from tests.support.trees import folders, kustomization, sync_tree

BROKEN = "a: ["


def trigger(cluster, *words, **how):
    return forked("trigger", *words, "--kubeconfig", cluster.kubeconfig, "--name", cluster.name, **how)


def events(cluster):
    items = cluster.request("GET", cluster.path("events"))["items"]
    return sorted((each["involvedObject"]["name"], each["reason"], each["message"]) for each in items)


def test_status_answers_for_one_unit_alone(cluster, repo):
    root = kustomization("web") + kustomization("db") + kustomization("late", after=["db"])
    files = folders(root=root, web=config_map("web"), db=BROKEN, late=config_map("late")) | released("app")
    sync_tree(cluster, repo.write(files), status=1)

    web = cluster.status("web", "-o", "json").json
    assert (web["state"], web["errors"], [each["name"] for each in web["objects"]]) == ("synced", [], ["web"])
    assert [each["name"] for each in web["units"]] == [f"Kustomization/{cluster.name}/web"]
    assert [each["kind"] for each in cluster.status("app", "-o", "json").json["objects"]] == ["HelmRelease"]
    db = cluster.status("db", status=1)
    assert (f"Kustomization/{cluster.name}/db: failed" in db.out, "db/all.yaml" in db.err) == (True, True)
    late = cluster.status("late", "-o", "json", status=1).json
    assert (late["state"], [each["file"] for each in late["errors"]]) == ("blocked", ["root/all.yaml"])
    assert "names no unit" in cluster.status("nonsense", status=1).err


def test_a_unit_past_the_stored_errors_still_says_why(cluster, repo):
    many = {f"aaa/{number}.yaml": BROKEN for number in range(120)}
    root = "".join(kustomization(name, path=f"./{name[:3]}") for name in ("aaa", "zzz", "zzz-too"))
    sync_tree(cluster, repo.write(many | folders(root=root, zzz=BROKEN)), status=1)
    assert len(cluster.status("-o", "json", status=1).json["errors"]) == 100
    (error,) = cluster.status("zzz", "-o", "json", status=1).json["errors"]
    assert error["file"] == "zzz/all.yaml"
    assert cluster.status("zzz-too", "-o", "json", status=1).json["errors"][0]["file"] == "zzz/all.yaml"


def test_status_finds_the_sync(cluster, repo):
    home = ("--kubeconfig", cluster.kubeconfig, "--state-namespace", cluster.name)

    def sync(name, text, **how):
        repo.write({f"{name}/a.yaml": text})
        forked("sync", repo.path, "--path", name, "-n", cluster.name, "--name", name, *home, **how)

    def status(*words, **how):
        return forked("status", *home, *words, **how)

    assert "nothing has been synced" in status(status=1).err
    sync("one", config_map("one"))
    assert status("-o", "json").json["name"] == "one"
    assert "nothing has been synced" in status("--name", "default", status=1).err
    sync("two", config_map("two"))
    assert [line.split()[:2] for line in status().out.strip().splitlines()[1:]] == [
        ["one", "synced"],
        ["two", "synced"],
    ]
    assert "--name" in status("one", status=1).err
    sync("two", config_map("two", **{"not a key": "a"}), status=1)
    listed = status("-o", "json", status=1).json
    assert (listed["state"], [each["ok"] for each in listed["syncs"]]) == ("failed", [True, False])
    sync("default", config_map("three"))
    assert status("-o", "json").json["name"] == "default"


def test_trigger_fails_for_an_error_whose_text_is_masked(cluster, repo, age_key):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}
    files = {
        "root/a.yaml": kustomization("top", postBuild=variables),
        "root/s.yaml": age_key.encrypt(secret("variables", X="canary-7"), "a.yaml", *SECRET_DATA),
        "top/a.yaml": kustomization("a", path="apps/${X}"),
        "apps/canary-7/a.yaml": BROKEN,
    }
    repo.write(files).commit()
    with brisk_agent(cluster, repo, "--path=root", "--keys", age_key.file) as agent:
        agent.reaches(state="failed")
        assert "<masked>/a.yaml" in trigger(cluster, "a", status=1).err
        trigger(cluster, "top")
        agent.until(lambda: "Failed" in str(events(cluster)))
    assert "canary-7" not in str(events(cluster))


def test_status_warns_of_a_failure_of_the_unit_that_declares_it(cluster, repo):
    refused = config_map("refused", **{"not a key": "a"})
    files = folders(root=kustomization("mid") + kustomization("db"), db=BROKEN, leaf=config_map("a"))
    sync_tree(cluster, repo.write(files | folders(mid=kustomization("leaf") + refused)), status=1)
    found = cluster.status("leaf", "-o", "json", status=None).json
    assert [each["object"] for each in found["warnings"]] == [f"ConfigMap/{cluster.name}/refused"]


def test_an_error_on_another_cluster_names_its_unit(cluster, spoke, repo):
    units = flux_unit(cluster, "web", "spoke") + flux_unit(cluster, "db", "spoke")
    repo.write(folders(root=as_yaml(spoke.flux_secret()) + units, web=config_map("web"), db=BROKEN))
    (error,) = sync_tree(cluster, repo, status=1).json["errors"]
    assert error["units"] == [f"Kustomization/{cluster.name}/db"]
    assert "that cluster's inventory" in cluster.status("web").out
    assert "db/all.yaml" in cluster.status("db", status=1).err


def test_each_namespace_has_the_events_of_its_own_units(cluster, repo):
    team = Cluster(cluster.box)
    root = kustomization("web") + kustomization("db", {"namespace": team.name})
    root += kustomization("late", {"namespace": team.name}, after=["db"])
    root += kustomization("nowhere", {"namespace": "absent"})
    others = {name: config_map(name) for name in ("web", "late", "nowhere")}
    repo.write(folders(root=root, db=BROKEN, **others)).commit()
    with brisk_agent(cluster, repo, "--path=root") as agent:
        agent.until(lambda: len(events(team)) == 2)
        trigger(cluster, status=1)
        mended = repo.write(folders(db=config_map("db"))).commit()
        agent.synced(mended)
        agent.until(lambda: len(events(team)) >= 6)
    assert events(cluster) == [("web", "Changed", f"Changed:\ncreated ConfigMap/{cluster.name}/web")]
    assert [each[:2] for each in events(team)] == [
        *(("db", reason) for reason in ("Changed", "Failed", "Recovered")),
        *(("late", reason) for reason in ("Blocked", "Changed", "Recovered")),
    ]
    assert "db/all.yaml" in events(team)[1][2]
    assert not [each for each in agent.lines if "Events" in each["event"]]


def test_a_tenant_causes_no_event_in_a_namespace_that_is_closed_to_it(cluster, repo):
    other = Cluster(cluster.box)
    allow(cluster, "team", "configmaps")
    tenant = kustomization("team", serviceAccountName="team")
    repo.write(folders(root=tenant, team=release("theirs", {"namespace": other.name}))).commit()
    with brisk_agent(cluster, repo, "--path=root") as agent:
        ((about, reason, message),) = agent.until(lambda: events(cluster) + events(other))
    assert (about, reason, events(other)) == ("team", "Failed", [])
    assert message.startswith(f"Of HelmRelease/{other.name}/theirs:\nFailed:\n")


def test_a_standing_failure_is_told_again_before_its_event_expires(cluster, monkeypatch):
    name = f"Kustomization/{cluster.name}/db"
    errors = [Problem(code="rejected", message="no", units=(name,))]
    report = Report(name="a", units=[unit(name, "failed", ".")], errors=errors)

    async def run():
        async with (
            connect(load_config(cluster.kubeconfig)) as client,
            sole_writer(client, SyncName(cluster.name), 10),
        ):
            (teller := UnitEvents()).graph = lambda: Graph([Unit("."), Unit(name, parent=".")], "default")
            teller.hear(client, report)
            teller.hear(client, report)
            monkeypatch.setattr(unit_events, "REPEAT_SECONDS", 0)
            teller.hear(client, report)
            await teller.end_turn(60)

    asyncio.run(run())
    assert events(cluster) == [("db", "Failed", "Failed:\nno")] * 2
