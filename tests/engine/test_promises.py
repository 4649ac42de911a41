"""What units that run on their own promise, against the real API server.

No interval can pass during a test, nor a timeout that it does not name,
so whatever happens was brought about by an event.
"""

import itertools
import json
from contextlib import contextmanager

import pytest

from tests.support import hooks
from tests.support.agent import brisk_agent
from tests.support.cluster import actions
from tests.support.command import KEYHAUL
from tests.support.forker import forked
from tests.support.git_servers import https_server
from tests.support.helm import chart_files, from_repository, history, package, release, released, source
from tests.support.kustomize import under
from tests.support.manifests import (
    annotated,
    config_map,
    config_maps,
    crd,
    job,
    manifest,
    namespace,
    secret,
    widget,
    workload,
)
from tests.support.relay import refusal
from tests.support.repository import Repository
from tests.support.stand_in import RESET, Answer, StandIn
from tests.support.tools import call
from tests.support.trees import folders, kustomization, states, sync_tree

RBAC = "rbac.authorization.k8s.io"
PATIENT = {"timeout": "1h"}
DEAF_TO_REQUESTS = """
from keyhaul.agent.leader import Leader
Leader.on_request = lambda *_: None
"""


@contextmanager
def agent_of(cluster, repo, *options, **how):
    repo.commit()
    timing = ("--git-poll-interval=300ms", "--sync-interval=1h", "--timeout=1h")
    with brisk_agent(cluster, repo, "--path", "root", "--prune", *timing, *options, **how) as agent:
        yield agent


def value(cluster, name, key="value", namespace=None):
    return (cluster.get("configmaps", name, namespace) or {}).get("data", {}).get(key)


def units(status):
    return {each["name"].rpartition("/")[2]: each for each in status["units"]}


def unit_reaches(agent, name, **fields):
    def check():
        found = units(agent.status()).get(name, {})
        return found if fields.items() <= found.items() else None

    return agent.until(check)


def waiting(agent, name):
    agent.until(lambda: units(agent.status()).get(name, {}).get("waitingFor"))
    return units(agent.status())[name]


def steer(cluster, *words):
    return forked(*words, "--kubeconfig", cluster.box.kubeconfig, "--name", cluster.name, "-o", "json").json


def make_ready(cluster, name):
    generation = cluster.get("deployments", name)["metadata"]["generation"]
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    conditions = [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    status = counts | {"observedGeneration": generation, "conditions": conditions}
    cluster.patch("deployments", f"{name}/status", {"status": status})


class Receiver(StandIn):
    def answer(self, request):
        return Answer()

    @property
    def events(self):
        return [each.json["event"] for each in self.requests]


@pytest.fixture
def receiver(tmp_path):
    with Receiver() as server:
        (tmp_path / "url").write_text(server.url)
        server.option = f"--notify-url-file={tmp_path / 'url'}"
        yield server


def test_a_stuck_release_holds_up_nobody_and_the_status_says_what_waits(cluster, charted):
    root = kustomization("fast") + release(**PATIENT)
    charted.write(folders(root=root, fast=config_map("fast", value="1") + config_map("old")))
    with agent_of(cluster, charted) as agent:
        first = agent.synced(charted.git("rev-parse", "HEAD"))["revision"]
        stuck = kustomization("fast") + release(values={"stuck": True}, **PATIENT)
        charted.write(folders(root=stuck)).commit()
        agent.until(lambda: cluster.get("deployments", "stuck"))
        since = waiting(agent, "app")["since"]

        third = charted.write(folders(fast=config_map("fast", value="2"))).commit()
        unit_reaches(agent, "fast", state="synced", revision=third)
        assert value(cluster, "fast") == "2"
        cluster.patch("configmaps", "fast", {"data": {"value": "drift"}})
        agent.until(lambda: value(cluster, "fast") == "2" and not cluster.get("configmaps", "old"))

        live = agent.reaches(state="pending", revision=third, syncedRevision=first)
        agent.until(
            lambda: units(cluster.status("-o", "json", status=None).json)["fast"]["revision"] == third
        )
        for status in (live, cluster.status("-o", "json", status=None).json):
            app = units(status)["app"]
            assert (app["state"], app["revision"], app["since"]) == ("running", first, since)
            assert "helm" in app["waitingFor"]
        assert app["waitingFor"] in cluster.status(status=None).out
        assert history(cluster) == ["deployed", "pending-upgrade"]

        agent.synced(charted.write(folders(root=root)).commit())
        assert history(cluster)[-1] == "deployed"
        assert not any(each.startswith("pending") for each in history(cluster))


def test_a_running_hook_holds_up_nobody_and_suspend_says_that_it_is_under_way(cluster, repo):
    migration = job("migrate", annotated("helm.sh/hook", "pre-install"))
    repo.write(released("db", migration, **PATIENT) | folders(root=kustomization("fast")))
    with agent_of(cluster, repo.write(folders(fast=config_map("fast", value="1")))) as agent:
        uid = hooks.start(cluster, "migrate")
        repo.write(folders(fast=config_map("fast", value="2"))).commit()
        agent.until(lambda: value(cluster, "fast") == "2")
        agent.until(lambda: units(cluster.status("-o", "json", status=None).json).get("db", {}).get("since"))

        (warning,) = steer(cluster, "suspend", "helmrelease/db")["warnings"]
        assert (warning["code"], warning["object"]) == ("under-way", f"HelmRelease/{cluster.name}/db")
        assert "has been waiting for" in warning["message"]
        unit_reaches(agent, "fast", revision=repo.commit())  # so the agent has seen the suspension
        assert cluster.uid("jobs", "migrate") == uid
        hooks.complete(cluster, "migrate")
        unit_reaches(agent, "db", state="paused")
        assert not any(each.startswith("pending") for each in history(cluster, "db"))


def test_a_teams_own_repository_is_followed_at_its_interval(cluster, repo, tmp_path):
    team = Repository(tmp_path / "team").write(folders(team=config_map("team", value="1")))
    team.commit()
    with https_server(tmp_path, tmp_path, tls=False) as git:
        root = source("GitRepository", git.url("team"), "team", interval="1s", ref={"branch": "main"})
        root += kustomization("team", sourceRef={"kind": "GitRepository", "name": "team"})
        repo.write(folders(root=root + config_map("root")))
        with agent_of(cluster, repo, "--git-poll-interval=1h", env=git.env) as agent:
            agent.reaches(state="synced")
            second = team.write(folders(team=config_map("team", value="2"))).commit()
            agent.until(lambda: second in units(agent.status())["team"]["revision"])
            assert value(cluster, "team") == "2"


def served_chart(repo, web):
    package(web.files.path, "1.0.0")
    call("helm", "repo", "index", web.files.path)
    infra = source("HelmRepository", web.url) + release(chart=from_repository("1.0.0"))
    root = kustomization("infra", wait=True) + kustomization("apps", after=["infra"])
    return repo.write(folders(root=root, infra=infra, apps=config_map("apps", value="old")))


def test_a_chart_server_that_is_down_blocks_nothing_that_is_installed(cluster, repo, web):
    sync_tree(cluster, served_chart(repo, web))
    web.shutdown()
    web.server_close()
    result = sync_tree(cluster, repo.write(folders(apps=config_map("apps", value="urgent"))))
    assert [each["object"] for each in result.json["warnings"]] == [f"HelmRepository/{cluster.name}/charts"]
    assert set(states(result).values()) == {"synced"}
    assert value(cluster, "apps") == "urgent"


def test_a_release_that_failed_is_tried_again_with_nothing_changed(cluster, relay, charted):
    def refuse_history(request):
        if "/secrets" in request.path and "labelSelector" in request.path and not request.is_watch:
            return refusal(403, "Forbidden")
        return None

    relay.intercept = refuse_history
    with agent_of(cluster, charted.write(folders(root=release() + config_map("root")))) as agent:
        unit_reaches(agent, "app", state="failed")
        agent.until(lambda: (agent.status()["lastPass"] or {}).get("trigger") == "retry")
        relay.intercept = lambda _: None
        agent.reaches(state="synced")
        assert history(cluster) == ["deployed"]


def tenant(name):
    inside, rules = {"namespace": name}, [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]
    subjects = [{"kind": "ServiceAccount", "name": "team", **inside}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": "team"}
    return (
        namespace(name)
        + manifest(f"{RBAC}/v1", "Role", "team", inside, rules=rules)
        + manifest(f"{RBAC}/v1", "RoleBinding", "team", inside, roleRef=role, subjects=subjects)
        + kustomization(name, inside, serviceAccountName="team")
    )


def test_a_tenants_typo_or_pasted_object_stays_its_own_problem(cluster, repo):
    a, b = f"{cluster.name}-a", f"{cluster.name}-b"
    own, theirs = config_map("own", {"namespace": a}), config_map("theirs", {"namespace": b}, value="b")
    repo.write(
        folders(root=tenant(a) + tenant(b), **{a: own, b: theirs + config_map("old", {"namespace": b})})
    )
    sync_tree(cluster, repo, "--dry-run")
    sync_tree(cluster, repo)

    typo = sync_tree(cluster, repo.write(folders(**{a: "a: b\n c: d\n", b: theirs})), "--prune", status=1)
    assert (states(typo)[a], states(typo)[b], actions(typo)["old"]) == ("failed", "synced", "pruned")

    pasted = own + config_map("theirs", {"namespace": b}, value="a")
    repo.write(folders(**{a: pasted, b: theirs + config_map("new", {"namespace": b})}))
    paste = sync_tree(cluster, repo, "--prune", status=1)
    assert (states(paste)[a], states(paste)[b], actions(paste)["new"]) == ("failed", "synced", "created")
    assert value(cluster, "theirs", namespace=b) == "b"
    assert cluster.get("configmaps", "own", a)


def test_a_wide_tree_needs_few_descriptors(cluster, repo):
    names = [f"unit-{number}" for number in range(150)]
    contents = {name: config_maps(10, name) for name in names}
    repo.write(folders(root="".join(map(kustomization, names)), **contents))
    command = ("prlimit", "--nofile=200:200", *KEYHAUL, *cluster.sync_arguments(repo, "--path", "root"))
    assert json.loads(call(*command))["ok"]
    assert len(cluster.names()) == 1500
    cluster.request("DELETE", cluster.path("configmaps"))  # every later agent would list them


def test_a_variable_that_a_dependency_makes_never_goes_live_as_its_default(cluster, relay, charted):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "app", "optional": True}]}
    root = kustomization("db", wait=True) + kustomization("user", after=["db"], postBuild=variables)
    user = config_map("user", value="${password:=the-default}")
    sync_tree(cluster, charted.write(folders(root=root, db=release(values={"password": "made"}), user=user)))
    assert value(cluster, "user") == "made"
    assert not any(b"the-default" in each.body for each in relay.writes())


def test_live_inputs_and_late_kinds_are_picked_up(cluster, charted):
    cluster.kubectl(
        "create", "-f-", stdin=config_map("variables", size="s") + secret("values", colour="blue")
    )
    values = [{"kind": "Secret", "name": "values", "valuesKey": "colour", "targetPath": "colour"}]
    root = release(valuesFrom=values)
    root += kustomization("user", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]})
    charted.write(folders(root=root, user=config_map("user", value="${size}")))
    no_retries = "from keyhaul.engine import queue\nqueue.RETRY = queue.Backoff(3600, 3600)"
    with agent_of(cluster, charted, prelude=no_retries) as agent:
        agent.reaches(state="synced")
        assert (value(cluster, "user"), value(cluster, "app", "colour")) == ("s", "blue")
        cluster.patch("configmaps", "variables", {"data": {"size": "xl"}})
        agent.until(lambda: value(cluster, "user") == "xl")
        cluster.patch("secrets", "values", {"stringData": {"colour": "green"}})
        agent.until(lambda: value(cluster, "app", "colour") == "green")

        group = f"{cluster.name}.example.com"
        revision = charted.write({"user/widget.yaml": widget(group)}).commit()
        unit_reaches(agent, "user", state="failed")
        cluster.kubectl("create", "-f-", stdin=crd(group))
        agent.synced(revision)
        assert cluster.request("GET", f"/apis/{group}/v1/namespaces/{cluster.name}/widgets/widget")


def test_an_idle_agent_asks_nothing_and_a_fight_is_slowed_and_named(cluster, relay, charted):
    def renewals():
        return sum("/leases" in each.path and each.is_write for each in relay.requests)

    def fights():
        return [each for each in agent.status()["warnings"] if "keeps changing" in each["message"]]

    root = config_map("fought", value="ours") + config_map("calm", value="ours") + secret("hidden", a="b")
    # Each slowed repair would come long after the test has ended.
    slower = "from keyhaul.engine import drift\ndrift._FIGHT = drift.Backoff(3600, 3600)"
    with agent_of(cluster, charted.write(folders(root=root + release())), prelude=slower) as agent:
        agent.reaches(state="synced", syncing=False)
        agent.until(lambda: len(relay.watches) >= 2)
        relay.requests.clear()
        agent.until(lambda: renewals() >= 8)
        asked = [each.path for each in relay.requests if not each.is_watch]
        assert [each for each in asked if "/namespaces/keyhaul/" not in each] == []  # its Lease and its key

        for _ in range(3):
            cluster.patch("configmaps", "fought", {"data": {"value": "theirs"}}, manager="rival")
            agent.until(lambda: value(cluster, "fought") == "ours")
        (fight,) = agent.until(fights)
        assert fight["object"] == f"ConfigMap/{cluster.name}/fought"
        assert "the field manager rival" in fight["message"]
        for name in ("fought", "calm"):
            cluster.patch("configmaps", name, {"data": {"value": "theirs"}}, manager="rival")
        agent.until(lambda: value(cluster, "calm") == "ours")
        agent.reaches(syncing=False)
        assert value(cluster, "fought") == "theirs"


def test_the_owner_carries_on_and_suspending_the_broken_newcomer_is_no_recovery(cluster, repo, receiver):
    root, own = kustomization("owner") + kustomization("newcomer"), config_map("own")
    repo.write(folders(root=root, owner=config_map("shared", value="1"), newcomer=own))
    with agent_of(cluster, repo, receiver.option) as agent:
        agent.reaches(state="synced")
        repo.write(
            folders(owner=config_map("shared", value="2"), newcomer=own + config_map("shared", value="x"))
        )
        unit_reaches(agent, "owner", state="synced", revision=repo.commit())
        unit_reaches(agent, "newcomer", state="failed")
        assert value(cluster, "shared") == "2"
        agent.until(lambda: receiver.events == ["failed"])

        steer(cluster, "suspend", "newcomer")
        unit_reaches(agent, "newcomer", state="paused")
        agent.reaches(syncing=False)
        assert "recovered" not in receiver.events

        mended = repo.write(folders(newcomer=own)).commit()
        steer(cluster, "resume", "newcomer")
        unit_reaches(agent, "newcomer", state="synced", revision=mended)
        agent.reaches(syncing=False)
        agent.until(lambda: "recovered" in receiver.events)
    assert (receiver.events[-1], receiver.events.count("recovered")) == ("recovered", 1)


def test_an_unreachable_cluster_is_told_once_and_so_is_its_return(cluster, relay, repo, receiver):
    with agent_of(cluster, repo.write(folders(root=config_map("root"))), receiver.option) as agent:
        agent.reaches(state="synced", syncing=False)
        relay.intercept = lambda _: RESET
        relay.cut_watches()
        agent.until(lambda: receiver.events)
        attempts = len(relay.requests)
        agent.until(lambda: len(relay.requests) > attempts + 10)
        assert agent.status()["errors"]
        relay.intercept = lambda _: None
        agent.reaches(role="leader", state="synced", syncing=False, errors=[])
        agent.until(lambda: "recovered" in receiver.events)
    assert receiver.events == ["failed", "recovered"]


def test_a_dependant_waits_for_a_changed_release_through_an_unchanged_unit(cluster, repo):
    root = kustomization("infra", wait=True) + kustomization("between", after=["infra"])
    root += kustomization("apps", after=["between"])
    contents = folders(root=root, infra=release(**PATIENT), between=config_map("between"))
    repo.write(contents | under("chart", chart_files()) | folders(apps=config_map("apps", value="1")))
    with agent_of(cluster, repo) as agent:
        agent.reaches(state="synced")
        # Only the chart changes, so no unit between the two has a new input.
        repo.write({"chart/values.yaml": "password: none\ncolour: red\nstuck: true\n"})
        repo.write({"chart/Chart.yaml": chart_files("1.0.1")["Chart.yaml"]})
        revision = repo.write(folders(apps=config_map("apps", value="2"))).commit()
        agent.until(lambda: cluster.get("deployments", "stuck"))
        assert value(cluster, "apps") == "1"
        assert "to be ready" in waiting(agent, "apps")["waitingFor"]
        assert value(cluster, "apps") == "1"
        make_ready(cluster, "stuck")
        agent.synced(revision)
        assert value(cluster, "apps") == "2"


def test_an_object_that_comes_back_while_a_finalizer_keeps_it_is_made_anew(cluster, repo):
    stays, back = config_map("stays"), config_map("back", value="1")
    with agent_of(cluster, repo.write(folders(root=stays + back))) as agent:
        agent.reaches(state="synced")
        uid = cluster.patch("configmaps", "back", {"metadata": {"finalizers": ["example.com/hold"]}})
        agent.synced(repo.write(folders(root=stays)).commit())
        assert cluster.uid("configmaps", "back") is None
        agent.reaches(revision=repo.write(folders(root=stays + back)).commit())
        cluster.patch("configmaps", "back", {"metadata": {"finalizers": None}})
        assert agent.until(lambda: cluster.uid("configmaps", "back")) != uid["metadata"]["uid"]


def test_nothing_is_repaired_once_suspend_has_returned(cluster, repo):
    repo.write(folders(root=kustomization("app") + kustomization("other")))
    repo.write(folders(app=config_map("app", value="git"), other=config_map("other", value="git")))
    with agent_of(cluster, repo, prelude=DEAF_TO_REQUESTS) as agent:
        agent.reaches(state="synced")
        steer(cluster, "suspend", "app")
        for name in ("app", "other"):
            cluster.patch("configmaps", name, {"data": {"value": "hotfix"}})
        unit_reaches(agent, "app", state="paused")
        agent.until(lambda: value(cluster, "other") == "git")
        agent.reaches(syncing=False)
        assert value(cluster, "app") == "hotfix"


def test_drift_neither_restarts_a_timeout_nor_hides_the_writes_before_it(cluster, repo):
    repo.write(
        folders(root=kustomization("app", wait=True, timeout="8s"), app=workload("web") + config_map("a"))
    )
    with agent_of(cluster, repo) as agent:
        since, labels = waiting(agent, "app")["since"], itertools.count()

        def labelled_until_failed():
            cluster.patch("configmaps", "a", {"metadata": {"labels": {"scan": str(next(labels))}}})
            unit = units(agent.status())["app"]
            assert unit["state"] == "failed" or unit["since"] in (since, None)
            return unit["state"] == "failed"

        agent.until(labelled_until_failed)
        assert "not ready after 8 s" in agent.status()["errors"][0]["message"]
        agent.until(lambda: "sync failed" in [each["event"] for each in agent.lines])
    assert [each["event"] for each in agent.lines].count("created") == 2


def test_a_unit_that_waits_for_a_dependency_keeps_what_its_commit_does_not_change(cluster, repo):
    root = kustomization("infra", wait=True, **PATIENT) + kustomization("app", dependsOn=[{"name": "infra"}])

    def app(version):
        return config_map("same", value="git") + config_map("changing", value=version)

    repo.write(folders(root=root, infra=config_map("infra"), app=app("1")))
    with agent_of(cluster, repo) as agent:
        agent.reaches(state="synced")
        repo.write(folders(infra=workload("slow"), app=app("2"))).commit()
        before = waiting(agent, "app")
        agent.until(lambda: f"Deployment/{cluster.name}/slow" in [each.get("object") for each in agent.lines])
        for name in ("changing", "same"):
            cluster.patch("configmaps", name, {"data": {"value": "drifted"}})
        agent.until(lambda: value(cluster, "same") == "git")
        assert (value(cluster, "changing"), waiting(agent, "app")) == ("drifted", before)
        make_ready(cluster, "slow")
        agent.until(lambda: value(cluster, "changing") == "2")


def test_an_object_that_is_being_deleted_shows_and_stops_no_repair(cluster, repo):
    repo.write(folders(root=config_map("held") + config_map("other", value="git")))
    with agent_of(cluster, repo) as agent:
        agent.reaches(state="synced")
        cluster.patch("configmaps", "held", {"metadata": {"finalizers": ["example.com/hold"]}})
        cluster.request("DELETE", cluster.path("configmaps", "held"))
        assert waiting(agent, "root")["waitingFor"] == f"the old ConfigMap/{cluster.name}/held to go"
        cluster.patch("configmaps", "other", {"data": {"value": "drifted"}})
        agent.until(lambda: value(cluster, "other") == "git")
        cluster.patch("configmaps", "held", {"metadata": {"finalizers": None}})
        agent.reaches(state="synced")
        assert "deletionTimestamp" not in cluster.get("configmaps", "held")["metadata"]


def test_a_move_into_a_stuck_chart_is_reverted_quietly_and_an_uninstall_is_undone(cluster, repo, receiver):
    moving, own = config_map("moving", value="git"), config_map("own", value="git")

    def tree(in_chart, in_unit):
        files = released("app", *in_chart, upgrade={}, **PATIENT)
        return (
            files | {"root/plain.yaml": kustomization("plain")} | folders(plain=config_map("stays") + in_unit)
        )

    repo.write(tree([own], moving))
    with agent_of(cluster, repo, receiver.option) as agent:
        agent.reaches(state="synced")
        uid = cluster.get("configmaps", "moving")["metadata"]["uid"]
        repo.write(tree([own, moving, workload("slow")], "")).commit()
        agent.until(lambda: "helm" in (units(agent.status())["app"]["waitingFor"] or ""))
        agent.synced(repo.write(tree([own], moving)).commit())
        assert (cluster.get("configmaps", "moving")["metadata"]["uid"], receiver.events) == (uid, [])

        for _ in range(2):
            call("helm", "uninstall", "app", "-n", cluster.name, "--kubeconfig", cluster.box.kubeconfig)
            agent.until(lambda: value(cluster, "own"))
            agent.reaches(state="synced", syncing=False)
            assert history(cluster) == ["deployed"]


def test_a_waiting_unit_swallows_no_notification_about_another(cluster, repo, receiver):
    root = kustomization("slow", wait=True, **PATIENT) + kustomization("app")
    repo.write(folders(root=root, slow=workload("slow"), app=config_map("app")))
    with agent_of(cluster, repo, receiver.option) as agent:
        waiting(agent, "slow")
        for count, text in enumerate(("a: [", config_map("app"), "a: ["), 1):
            repo.write(folders(app=text)).commit()
            agent.until(lambda count=count: len(receiver.events) == count)
    assert receiver.events == ["failed", "recovered", "failed"]
