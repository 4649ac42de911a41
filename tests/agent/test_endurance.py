"""What befalls an agent that runs for months: outages, lost Leases and passes that are cut short."""

import asyncio
import json
import signal
import time

import pytest

from keyhaul.agent.poller import Poller
from keyhaul.health.readiness import NOT_SEEN
from tests.agent.test_control import lease, steer
from tests.agent.test_end_to_end import HOOK_SECRET, NEVER, signing
from tests.agent.test_telling import hook as hook
from tests.support.agent import Agent, brisk_agent
from tests.support.helm import chart_files, history, release, released
from tests.support.kustomize import under
from tests.support.manifests import annotated, config_map, manifest, pod_template, workload
from tests.support.trees import folders, kustomization

WAITING = ("--wait", "--timeout=1h", "--prune")


@pytest.fixture
def hooked(tmp_path):
    (file := tmp_path / "hook").write_text(HOOK_SECRET)
    return ("--webhook-secret-file", file)


def events(agent):
    return [each["event"] for each in agent.lines]


def hand_lease_to(cluster, holder):
    path = cluster.path("leases", f"keyhaul-{cluster.name}", "keyhaul")
    cluster.request("PATCH", path, {"spec": {"holderIdentity": holder}})


def test_a_returning_leader_that_cannot_fetch_does_not_undo_its_successor(repo, cluster):
    first = repo.write({"a.yaml": config_map("a", v="1")}).commit()
    repo.git("branch", "live")
    with brisk_agent(cluster, repo, "--ref=live", "--prune", *NEVER) as agent:
        agent.synced(first)
        hand_lease_to(cluster, "another")
        agent.reaches(role="standby")
        repo.git("branch", "--delete", "live")
        repo.write({"a.yaml": config_map("a", v="2")}).commit()
        cluster.patch("configmaps", "a", {"data": {"v": "2"}})
        hand_lease_to(cluster, None)
        agent.until(lambda: "sync failed" in events(agent))
    assert cluster.get("configmaps", "a")["data"] == {"v": "2"}


def test_a_fetch_that_fails_and_recovers_does_not_end_a_health_wait(repo, cluster, hooked):
    repo.write({"a.yaml": workload("slow")}).commit()
    repo.git("branch", "live")
    with brisk_agent(cluster, repo, "--ref=live", *WAITING, *NEVER, *hooked) as agent:
        agent.until(lambda: any(NOT_SEEN in each.get("healthReason", "") for each in agent.status()["units"]))
        [before] = agent.until(lambda: [each for each in agent.status()["units"] if each["waitingFor"]])
        for change, ready in ((("--delete", "live"), 0), (("live",), 1)):
            repo.git("branch", *change)
            agent.push(HOOK_SECRET)
            agent.until(lambda ready=ready: f"flux_git_ready {ready}" in agent.get("/metrics")[1])
        assert agent.reaches(state="pending")["units"] == [before]
        assert "pass interrupted" not in events(agent)


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_request_ends_a_health_wait_whose_writes_and_failures_are_still_told(repo, cluster, is_broken):
    root = kustomization("slow") + kustomization("other")
    other = "a: [" if is_broken else config_map("a")
    repo.write(folders(root=root, slow=workload("slow"), other=other)).commit()
    with brisk_agent(cluster, repo, "--path=root", *WAITING, *NEVER) as agent:
        agent.until(lambda: cluster.names("deployments"))
        agent.until(lambda: ("sync failed" if is_broken else "applied") in events(agent))
        mended = repo.write(folders(slow=config_map("b"), other=config_map("a"))).commit()
        assert mended[:12] in steer(cluster, "trigger", "--timeout=30s").stdout
        assert 'keyhaul_object_writes_total{action="created"} 3.0' in agent.get("/metrics")[1]
        assert ("sync failed" in events(agent)) == is_broken
    told = cluster.request("GET", "/api/v1/namespaces/keyhaul/events")["items"]
    assert any(
        each["involvedObject"]["name"] == f"keyhaul-{cluster.name}"
        and "created Deployment" in each["message"]
        for each in told
    )


def test_an_answer_that_could_not_be_written_is_sent_again(repo, cluster, relay):
    refused = []

    def refuse_once(request):
        if b"keyhaul.dev/answered" in request.body and request.method == "PATCH" and not refused:
            refused.append(request)
            return 403, {"Content-Type": "application/json"}, b'{"kind": "Status", "message": "no"}'
        return None

    revision = repo.write({"a.yaml": config_map("a")}).commit()
    with brisk_agent(cluster, repo, *NEVER) as agent:
        agent.synced(revision)
        relay.intercept = refuse_once
        steer(cluster, "trigger", "--timeout=15s")
        assert (len(refused), events(agent).count("synced")) == (1, 2)
    assert lease(cluster)["metadata"]["annotations"]["keyhaul.dev/answered"] == "1"


@pytest.mark.parametrize("turns", range(4))
def test_a_cancellation_is_not_lost_to_a_wake_up_at_the_same_moment(turns):
    """A lost Lease cancels only once."""

    async def scenario():
        watcher = Poller(asyncio.Event().wait, 3600, lambda _: None)
        task = asyncio.create_task(watcher.run())
        for _ in range(3):
            await asyncio.sleep(0)
        watcher.wake()
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        return task.cancelled()

    assert asyncio.run(scenario())


FAIL_ONCE = """
from keyhaul.kube.client import Client
real = Client.get
def fail_once(*_):
    Client.get = real
    raise ValueError("a bug")
Client.get = fail_once
"""


def test_a_bug_outside_a_pass_does_not_end_the_agent(repo, cluster):
    revision = repo.write({"a.yaml": config_map("a")}).commit()
    where = [repo.url, "-n", cluster.name, "--name", cluster.name, "--kubeconfig", cluster.kubeconfig]
    agent = Agent(["run", *where, "--listen=127.0.0.1:0", "--log-format=json"], prelude=FAIL_ONCE)
    try:
        agent.synced(revision)
    finally:
        agent.stop()
    assert ("cannot lead" in events(agent), cluster.names()) == (True, ["a"])


SLOW_RENDER = """
import os, time
from keyhaul.agent import renderer
real = renderer.render_whole
def render(*arguments, **options):
    print('{"event": "began"}', flush=True)
    while not os.path.exists(os.environ["GO_ON"]):
        time.sleep(0.05)
    print('{"event": "ended"}', flush=True)
    return real(*arguments, **options)
renderer.render_whole = render
"""


def test_an_abandoned_render_never_overlaps_the_next(repo, cluster, tmp_path):
    revision, go_on = repo.write({"a.yaml": config_map("a")}).commit(), tmp_path / "go-on"
    with brisk_agent(cluster, repo, *NEVER, env={"GO_ON": go_on}, prelude=SLOW_RENDER) as agent:
        agent.until(lambda: "began" in events(agent))
        hand_lease_to(cluster, None)
        agent.until(lambda: [each.get("role") for each in agent.lines].count("leader") == 2)
        agent.reaches(syncing=True)
        time.sleep(0.5)  # time for a second render to show itself
        go_on.touch()
        agent.synced(revision)
    assert [each for each in events(agent) if each in ("began", "ended")] == ["began", "ended"] * 2


def test_an_abandoned_render_does_not_hold_up_the_exit(repo, cluster, tmp_path):
    """More slow commands than the render has threads, so some start only after the first are killed."""
    names, began = [f"u{number}" for number in range(40)], tmp_path / "began"
    generator = {
        "version": 1,
        "commandUpdated": {"generators": [{"command": f"touch {began}; sleep 600"}]},
    }
    repo.write({f"{name}/.flux.yaml": json.dumps(generator) for name in names}).commit()
    options = [f"--git-url={repo.url}", "--git-branch=main", f"--git-path={','.join(names)}"]
    options += ["--state-namespace=keyhaul"]
    with brisk_agent(cluster, None, *options, "--manifest-generation", "--sync-timeout=1h") as agent:
        agent.until(began.exists)
        hand_lease_to(cluster, "another")
        agent.reaches(role="standby")
        assert agent.stop() == 0


def test_a_frozen_leaders_helm_does_not_undo_its_successor(repo, cluster, tmp_path):
    def commit(version, *hooks):
        return repo.write(released("app", config_map("version", v=version), *hooks)).commit()

    spec = pod_template(restart="Never")["spec"]
    hook = manifest("v1", "Pod", "migrate", annotated("helm.sh/hook", "pre-upgrade"), spec=spec)
    cluster.kubectl("create", "serviceaccount", "default")
    first = commit("1")
    own_cache = {"KEYHAUL_CACHE_DIR": tmp_path / "cache"}  # it may be frozen with its clone locked
    with brisk_agent(cluster, repo, "--path=root", "--git-poll-interval=100ms", env=own_cache) as agent:
        agent.synced(first)
        commit("2", hook)
        agent.until(lambda: cluster.get("pods", "migrate"))
        agent.process.send_signal(signal.SIGSTOP)
        try:
            last = commit("3")
            cluster.sync(repo.url, "--path=root")  # once the Lease has run out
            cluster.request(
                "PATCH", cluster.path("pods", "migrate/status"), {"status": {"phase": "Succeeded"}}
            )
            time.sleep(2)  # time for the old helm to do its harm
            assert cluster.get("configmaps", "version")["data"] == {"v": "3"}
        finally:
            agent.process.send_signal(signal.SIGCONT)
        agent.synced(last)
    assert cluster.get("configmaps", "version")["data"] == {"v": "3"}
    assert history(cluster) == ["superseded", "failed", "deployed"]


def test_a_failing_release_rests_until_it_changes_or_is_asked_for(repo, cluster):
    def commit(colour):
        text = release(timeout="1s", values={"stuck": True, "colour": colour})
        return repo.write(under("chart", chart_files()) | folders(root=text)).commit()

    commit("red")
    with brisk_agent(cluster, repo, "--path=root", "--sync-interval=200ms") as agent:
        agent.until(lambda: events(agent).count("sync failed") >= 3)
        assert history(cluster) == ["failed"]
        assert "keyhaul trigger" in agent.status()["errors"][0]["hint"]
        assert events(agent).count("error") == 1
        steer(cluster, "trigger", status=1)
        assert len(history(cluster)) == 2
        agent.reaches(revision=commit("blue"))
        agent.until(lambda: history(cluster) == ["failed"] * 3)


def test_a_commit_rolls_an_unchanged_workload_and_can_be_reverted(repo, cluster, hooked):
    container = {"name": "c", "image": "i", "envFrom": [{"configMapRef": {"name": "a"}}]}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "annotations": {"keyhaul.dev/roll": "enabled"}},
        "spec": {
            "selector": {"matchLabels": {"a": "b"}},
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}},
        },
    }
    first = repo.write({"a.yaml": config_map("a", v="1"), "w.yaml": json.dumps(deployment)}).commit()
    with brisk_agent(cluster, repo, *NEVER, *hooked) as agent:
        agent.synced(first)
        for value in "21":
            revision = repo.write({"a.yaml": config_map("a", v=value)}).commit()
            agent.push(HOOK_SECRET)
            last = agent.synced(revision)["lastPass"]
            assert (last["trigger"], last["counts"]) == ("commit", {"configured": 2})
            assert cluster.get("configmaps", "a")["data"] == {"v": value}


def test_variables_come_only_from_allowed_namespaces(repo, cluster):
    cluster.kubectl("create", "configmap", "vars", "--from-literal=v=1")
    following = kustomization("app", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]})
    repo.write(folders(root=following, app=config_map("a", v="x${v}"))).commit()

    def errors(allowed):
        where = [f"--git-url={repo.url}", "--git-branch=main", "--git-path=root", "--state-namespace=keyhaul"]
        limits = [f"--k8s-default-namespace={cluster.name}", f"--k8s-allow-namespace={allowed}"]
        with brisk_agent(cluster, None, *where, *limits, "--helm-releases=native") as agent:
            agent.until(lambda: agent.status()["lastPass"])
            return [each["message"] for each in agent.status()["errors"]]

    assert "--k8s-allow-namespace" in errors("elsewhere")[0]
    assert (errors(cluster.name), cluster.get("configmaps", "a")["data"]) == ([], {"v": "x1"})


def test_a_revoked_commit_is_let_go_although_the_branch_has_moved_on(repo, cluster, tmp_path):
    (revoked := tmp_path / "revoked").write_text("")
    options = (*signing(repo, tmp_path), "--revoked-keys", revoked, *NEVER)
    revision = repo.write({"a.yaml": config_map("a")}).commit()
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(revision)
        repo.write({"b.yaml": config_map("b")}).commit()
        revoked.write_text((tmp_path / "signer.pub").read_text())
        answer = json.loads(steer(cluster, "trigger", "-o", "json", status=1).stdout)
    assert ([each["code"] for each in answer["errors"]], answer["counts"]) == (["signature"], {})


def test_a_recovery_is_told_although_the_lease_was_lost_meanwhile(repo, cluster, hook):
    repo.write({"a.yaml": "a: ["}).commit()
    with brisk_agent(cluster, repo, "--notify-url-file", hook.file, *NEVER) as agent:
        agent.until(lambda: hook.posts)
        hand_lease_to(cluster, None)
        agent.reaches(role="starting")
        agent.synced(repo.write({"a.yaml": config_map("a")}).commit())
        agent.until(lambda: len(hook.posts) > 1)
    assert [body["event"] for _, body in hook.posts] == ["failed", "recovered"]


LOSE_OBJECTS_IN_SECOND_BUILD = """
import dataclasses, itertools
from keyhaul.build.kustomize import build
from keyhaul.build.kustomize.in_process import version
version.is_reproduced = lambda: False
real, builds = build.run, itertools.count(1)
def run(*arguments, **options):
    finished = real(*arguments, **options)
    if next(builds) == 2:
        return dataclasses.replace(finished, stdout=finished.stdout.partition(b"---")[0])
    return finished
build.run = run
"""


def test_a_build_that_once_lost_objects_deletes_nothing_and_is_made_again(repo, cluster):
    objects = "".join(config_map(f"map-{number}") for number in range(12))
    first = repo.write({"all.yaml": objects, "kustomization.yaml": "resources: [all.yaml]"}).commit()
    options = ("--prune", "--git-poll-interval=100ms")
    with brisk_agent(cluster, repo, *options, prelude=LOSE_OBJECTS_IN_SECOND_BUILD) as agent:
        agent.synced(first)
        agent.synced(repo.write({"all.yaml": objects + "# a change\n"}).commit())
        assert [each["code"] for each in agent.lines if each["event"] == "error"] == ["prune-held"]
    assert len(cluster.names()) == 12
