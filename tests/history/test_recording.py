"""What `sync` and the agent write into the history, and what `keyhaul history` makes of it."""

import base64
import gzip
import json
import signal
import subprocess

from tests.agent.test_control import steer
from tests.engine.test_promises import make_ready
from tests.support.agent import brisk_agent
from tests.support.cluster import eventually
from tests.support.command import KEYHAUL
from tests.support.fleet import as_yaml, flux_unit
from tests.support.git_servers import https_server
from tests.support.helm import release, source
from tests.support.manifests import config_map, secret, workload
from tests.support.repository import Repository
from tests.support.trees import folders, kustomization, sync_tree

CANARY = "canary-3f9a1c77"


def commit(repo, subject, author="Ann"):
    if not (repo.path / ".git").exists():
        repo.git("init", "--quiet", "--initial-branch=main")
    repo.git("add", "--all")
    repo.git("commit", "--quiet", "--allow-empty", "-m", subject, f"--author={author} <a@example.invalid>")
    return repo.git("rev-parse", "HEAD")


def entries(cluster, *words):
    return json.loads(steer(cluster, "history", *words, "-o", "json").stdout)["entries"]


def kinds(entry):
    return [each["request"] or each["kind"] for each in entry["causes"]]


def changes(entry):
    return {f"{x['action']} {x['kind']}/{x['name']}": x["fields"] for x in entry["objects"]}


def place(cluster):
    return cluster.path("secrets", f"keyhaul-{cluster.name}.history", "keyhaul")


def stored(cluster):
    return gzip.decompress(
        base64.b64decode(cluster.request("GET", place(cluster))["data"]["history"])
    ).decode()


def test_each_sync_finds_the_true_cause(cluster, repo, relay):
    def set_size(size):
        cluster.patch("configmaps", "vars", {"data": {"size": size}})

    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "vars"}, "data": {"size": "s"}})
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}
    units = kustomization("web", prune=True) + kustomization("sized", postBuild=variables)
    web = config_map("web", colour="red", old="x")
    repo.write(folders(root=units + kustomization("db", prune=True), web=web, db=config_map("db")))
    repo.write(folders(sized=config_map("sized", size="${size}")))
    first = commit(repo, "Begin")
    sync_tree(cluster, repo, "--dry-run")
    assert cluster.request("GET", place(cluster)) is None
    sync_tree(cluster, repo)
    [begun] = entries(cluster)
    assert (begun["revision"], begun["subject"], begun["outcome"]) == (first, "Begin", "synced")
    assert set(changes(begun)) == {f"created ConfigMap/{name}" for name in ("web", "db", "sized")}

    relay.requests.clear()
    sync_tree(cluster, repo)
    assert not [each for each in relay.requests if ".history" in each.path]

    repo.write(folders(root=units, web=config_map("web", colour="blue")))
    blue = commit(repo, "Paint it \x1b[31mblue", "Bob")
    tip = commit(repo, "Touch nothing", "Cy")
    sync_tree(cluster, repo, "--prune", "--allow-mass-prune")
    [cause] = (taken := entries(cluster)[0])["causes"]
    assert [(x["revision"], x["author"].split()[0]) for x in cause["commits"]] == [(tip, "Cy"), (blue, "Bob")]
    assert changes(taken) == {
        "configured ConfigMap/web": ["data.colour", "data.old"],
        "pruned ConfigMap/db": [],
    }
    assert [list(changes(x)) for x in entries(cluster, "db")] == [
        ["pruned ConfigMap/db"],
        ["created ConfigMap/db"],
    ]
    text = steer(cluster, "history", "web", "--since=1d2h").stdout
    assert "by Bob <a@example.invalid>: Paint it \\x1b[31mblue" in text
    assert "ConfigMap/" + cluster.name + "/web: data.colour, data.old" in text

    cluster.patch("configmaps", "web", {"data": {"colour": "green"}}, "painter")
    set_size("l")
    sync_tree(cluster, repo)
    found = {x["causes"][0]["kind"]: x for x in entries(cluster)[:2]}
    [drift], [live] = found["drift"]["causes"], found["input"]["causes"]
    assert (drift["manager"], drift["fields"]) == ("painter", ["data.colour"])
    assert live["object"] == f"ConfigMap/{cluster.name}/vars"
    assert changes(found["input"]) == {"configured ConfigMap/sized": ["data.size"]}

    broken = commit(repo.write(folders(web="kind: [")), "Break it")
    for _ in range(2):
        sync_tree(cluster, repo, status=1)
    failed, *earlier = entries(cluster)
    assert (failed["outcome"], kinds(failed), failed["revision"]) == ("failed", ["commit"], broken)
    assert (failed["errors"][0]["file"], len(earlier), earlier[-1]["id"]) == ("web/all.yaml", 4, begun["id"])
    assert entries(cluster, "--since=2999-01-01") == []
    assert "neither a duration" in steer(cluster, "history", "--since=tuesday", status=2).stderr
    assert "names no unit" in steer(cluster, "history", "nothing", status=1).stderr


def test_a_history_that_cannot_be_used_stops_no_sync(cluster, repo):
    def sync(colour):
        commit(repo.write({"all.yaml": config_map("web", colour=colour)}), colour)
        return [each["message"] for each in cluster.sync(repo).json["warnings"]]

    def put(**data):
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        cluster.request("PATCH", place(cluster), {"data": encoded})

    assert sync("red") == []
    put(history=b"noise")
    assert "is damaged" in steer(cluster, "history", status=1).stderr
    assert "is damaged, so a new one begins" in sync("blue")[0]
    assert [kinds(each) for each in entries(cluster)] == [["commit"], ["sync"]]
    put(version=b"2")
    before = stored(cluster)
    assert "newer than this keyhaul" in sync("green")[0]
    assert stored(cluster) == before
    put(version=b"1")
    cluster.request("PATCH", place(cluster), {"immutable": True})
    assert "the history was not stored" in sync("pink")[0]
    assert cluster.get("configmaps", "web")["data"] == {"colour": "pink"}


def test_an_interrupted_sync_leaves_its_changes(cluster, repo):
    commit(repo.write({"all.yaml": config_map("web") + workload("slow")}), "Begin")
    with subprocess.Popen(
        [*KEYHAUL, *cluster.sync_arguments(repo, "--wait")], stdout=subprocess.DEVNULL
    ) as sync:
        try:
            eventually(
                lambda: cluster.inventory_secret() and "waiting for" in steer(cluster, "status").stdout
            )
        finally:
            sync.send_signal(signal.SIGTERM)
    [entry] = entries(cluster)
    assert entry["outcome"] == "interrupted"
    assert set(changes(entry)) == {"created ConfigMap/web", "created Deployment/slow"}


def test_the_agent_and_its_successor(cluster, charted, age_key):
    def newest(*wanted):
        return agent.until(lambda: (x := entries(cluster)[0]) and kinds(x) == list(wanted) and x)

    def write(colour, password):
        app = release(values={"colour": colour}, driftDetection={"mode": "enabled"}, valuesFrom=values_from)
        values = age_key.encrypt(secret("values", **{"values.yaml": f"password: {password}"}).encode())
        repo.write({"root/app.yaml": app + kustomization("web"), "root/values.yaml": values})
        repo.write(folders(web=config_map("web", colour=colour)))

    repo, values_from = charted, [{"kind": "Secret", "name": "values"}]
    keyed = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: keyed}\ndata:\n  {{ upper .Values.password }}: x\n"
    )
    repo.write({"chart/templates/keyed.yaml": keyed})
    write("red", CANARY)
    options = "--path=root", "--keys", age_key.file, "--git-poll-interval=1s"
    first = commit(repo, "Begin")
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(first)
        write("blue", CANARY + "b")
        agent.synced(commit(repo, f"Set password: {CANARY}b", "Bob"))
        taken = changes(entry := newest("commit"))
        assert entry["subject"] == "Set <masked>"
        assert taken["configured ConfigMap/web"] == taken["configured ConfigMap/app"] == ["data.colour"]
        assert taken["configured Secret/values"] == ["data.values.yaml"]
        assert taken["configured ConfigMap/keyed"] == ["data.<masked>"]

        for count in (1, 2):
            cluster.patch("configmaps", "web", {"data": {"colour": "green"}}, "painter")
            agent.until(lambda count=count: newest("drift")["count"] == count)
        cluster.patch("configmaps", "app", {"data": {"colour": "green"}}, "other")
        [cause] = agent.until(lambda: [x for x in newest("drift")["causes"] if x["manager"] == "other"])
        assert (cause["object"], cause["fields"]) == (f"ConfigMap/{cluster.name}/app", ["data.colour"])
        cluster.request("DELETE", cluster.path("configmaps", "web"))
        agent.until(lambda: newest("drift")["causes"][0]["message"].endswith("/web was deleted"))

        steer(cluster, "suspend", "web")
        newest("suspend")
        before = entries(cluster)
    held = commit(repo.write(folders(web=config_map("web", colour="pink"))), "Meanwhile")
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(held)
        assert entries(cluster) == before
        steer(cluster, "resume", "web")
        agent.until(
            lambda: changes(newest("resume", "commit")) == {"configured ConfigMap/web": ["data.colour"]}
        )
        assert [each["revision"] for each in entries(cluster)[0]["causes"][1]["commits"]] == [held]

        steer(cluster, "rollback", "web", "--to", first, "--yes")
        agent.until(lambda: changes(newest("rollback")) == {"configured ConfigMap/web": ["data.colour"]})
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(held)
        assert kinds(entries(cluster)[0]) == ["rollback"]
        steer(cluster, "resume", "web")
        assert len(newest("resume", "commit")["causes"][1]["commits"]) == 2
        (repo.path / ".git").rename(repo.path / "gone")
        assert [each["code"] for each in newest("sync")["errors"]] == ["source"]
    assert CANARY not in stored(cluster).lower()


def test_a_key_is_a_cause(cluster, repo, age_key):
    repo.write(folders(root=kustomization("db"), db=age_key.encrypt(secret("db", password=CANARY).encode())))
    commit(repo, "Begin")
    sync_tree(cluster, repo, status=1)
    sync_tree(cluster, repo, "--keys", age_key.file)
    assert [(kinds(x), x["outcome"]) for x in entries(cluster)] == [
        (["key"], "synced"),
        (["commit"], "failed"),
    ]


def test_the_hub_has_the_history_of_its_spokes(cluster, spoke, repo):
    repo.write(folders(root=as_yaml(spoke.flux_secret()) + flux_unit(cluster, "web", "spoke")))
    for colour in ("red", "blue"):
        commit(repo.write(folders(web=config_map("web", colour=colour))), colour)
        sync_tree(cluster, repo)
    entry, _ = entries(cluster, "web")
    [change] = entry["objects"]
    assert (change["cluster"], change["fields"]) == (f"{cluster.name}/spoke", ["data.colour"])
    assert [each["subject"] for each in entry["causes"][0]["commits"]] == ["blue"]


def test_waits_another_source_and_a_live_input(cluster, repo, tmp_path):
    def told(unit):
        return [
            (x["outcome"], [c["subject"] for c in x["causes"][0]["commits"]]) for x in entries(cluster, unit)
        ]

    def change(version):
        commit(repo.write(folders(slow=workload("slow", env={"V": version}))), version)

    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "vars"}, "data": {"size": "s"}})
    team = Repository(tmp_path / "team").write(folders(team=config_map("team", a="red", b="${size}")))
    commit(team, "Begin there")
    with https_server(tmp_path, tmp_path, tls=False) as git:
        root = source("GitRepository", git.url("team"), "team", interval="1s", ref={"branch": "main"})
        root += kustomization("slow", wait=True, timeout="1h") + kustomization(
            "team",
            sourceRef={"kind": "GitRepository", "name": "team"},
            postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]},
        )
        repo.write(folders(root=root))
        change("one")
        with brisk_agent(cluster, repo, "--path=root", "--git-poll-interval=300ms", env=git.env) as agent:
            agent.until(lambda: cluster.request("GET", place(cluster)) and "Deployment" in stored(cluster))
            change("two")
            agent.until(lambda: told("slow") == [("waiting", ["two"]), ("interrupted", ["one"])])
            agent.reaches(revision=commit(repo, "Unrelated"))
            make_ready(cluster, "slow")
            agent.until(lambda: told("slow") == [("synced", ["two"]), ("interrupted", ["one"])])
            assert changes(entries(cluster, "slow")[0]) == {
                "configured Deployment/slow": ["spec.template.spec.containers[0].env[0].value"]
            }

            agent.until(lambda: cluster.get("configmaps", "team"))
            commit(team.write(folders(team=config_map("team", a="blue", b="${size}"))), "Theirs", "Bob")
            agent.until(lambda: told("team")[0] == ("synced", ["Theirs"]))
            assert entries(cluster, "team")[0]["causes"][0]["source"] == git.url("team", login=False)
            cluster.patch("configmaps", "vars", {"data": {"size": "l"}})
            agent.until(lambda: kinds(entries(cluster, "team")[0]) == ["input"])
            assert changes(entries(cluster, "team")[0]) == {"configured ConfigMap/team": ["data.b"]}
