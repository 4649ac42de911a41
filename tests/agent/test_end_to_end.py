"""The agent against the real API server and real Git servers."""

import json
import signal
import threading
import time
from contextlib import contextmanager

import pytest

from tests.support.agent import running_agent
from tests.support.cluster import write_kubeconfig
from tests.support.command import keyhaul
from tests.support.git_servers import https_server, ssh_server
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import config_map, secret, workload
from tests.support.relay import Relay, running
from tests.support.tools import call

HOOK_SECRET = "hook-secret-1f0e"
CANARY = "canary-77c1d0e9"
NEVER = ("--git-poll-interval=1h", "--sync-interval=1h")


@pytest.fixture
def hooked(tmp_path):
    (file := tmp_path / "hook").write_text(HOOK_SECRET)
    return ("--webhook-secret-file", file)


@contextmanager
def served(transport, root, state, cluster):
    """The URL, the agent's options and environment, and what lets the agent in."""
    if transport == "https":
        with https_server(root, state, ("deploy", "git-password")) as server:
            yield server.url("repo"), (), server.env, lambda agent: None
        return

    def authorise(agent):
        assert "keyhaul identity" in agent.reaches(state="failed")["errors"][0]["hint"]
        key = keyhaul("identity", "--kubeconfig", cluster.kubeconfig, "--name", cluster.name).out
        (state / "client.pub").write_text(key)
        assert json.loads(agent.get("/api/flux/v6/identity.pub")[1]) == {"key": key.strip()}

    with ssh_server(root, state) as server:
        yield server.url("repo"), ("--known-hosts", state / "known_hosts"), {}, authorise


def signing(repo, folder):
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "signer")
    (signers := folder / "signers").write_text("* " + (folder / "signer.pub").read_text())
    repo.git("init", "--quiet", "--initial-branch=main")
    for setting in (
        ("gpg.format", "ssh"),
        ("user.signingKey", folder / "signer"),
        ("commit.gpgSign", "true"),
    ):
        repo.git("config", *setting)
    return "--git-verify-signatures-mode=head", "--allowed-signers", signers


@pytest.mark.parametrize("transport", ["ssh", "https"])
def test_a_life_of_the_agent(transport, cluster, age_key, hooked, tmp_path, tmp_path_factory, repo):
    (keys := tmp_path / "keys").mkdir()
    (keys / "old.agekey").write_bytes(age_key.file.read_bytes())

    def commit(key, password, **files):
        repo.write({"s.yaml": key.encrypt(secret("s", password=password), "s.yaml", *SECRET_DATA)})
        return repo.write({f"{name}.yaml": text for name, text in files.items()}).commit()

    options = [*signing(repo, tmp_path), *hooked, "--keys", keys, "--prune", "--ref=main"]
    options += ["--git-poll-interval=1h", "--sync-interval=400ms"]
    first = commit(age_key, CANARY, a=config_map("a", v="1"))
    with (
        served(transport, tmp_path, tmp_path_factory.mktemp("server"), cluster) as (
            url,
            more,
            env,
            authorise,
        ),
        running_agent(cluster, url, *options, *more, env=env) as agent,
    ):
        authorise(agent)
        agent.synced(first)
        assert cluster.secret("s") == {"password": CANARY}

        second = commit(age_key, "second", b=config_map("b"))
        agent.push(HOOK_SECRET)
        agent.synced(second)
        assert (cluster.secret("s"), cluster.names()) == ({"password": "second"}, ["a", "b"])

        repo.git("reset", "--hard", "--quiet", first)
        agent.synced(commit(age_key, "forced"))
        assert (cluster.secret("s"), cluster.names()) == ({"password": "forced"}, ["a"])

        cluster.patch("configmaps", "a", {"data": {"v": "drifted"}})
        agent.until(lambda: cluster.get("configmaps", "a")["data"] == {"v": "1"})

        bad = commit(age_key, "never", a="kind: [")
        assert agent.reaches(state="failed", revision=bad)["errors"][0]["file"] == "a.yaml"
        assert (cluster.secret("s"), cluster.names()) == ({"password": "forced"}, ["a"])
        assert cluster.status("-o", "json", status=1).json["revision"] == bad
        agent.synced(commit(age_key, "fixed", a=config_map("a", v="2")))

        new_key = AgeKey.generate(tmp_path / "new.agekey")
        rotated = commit(new_key, "rotated")
        assert agent.reaches(state="failed", revision=rotated)["errors"][0]["code"] == "no-key"
        new_key.file.rename(keys / "new.agekey")
        assert "new.agekey" in agent.synced(rotated)["decrypted"][0]["keys"][0]["credential"]

        repo.git("config", "commit.gpgSign", "false")
        unsigned = repo.write({"a.yaml": config_map("a", v="unsigned")}).commit()
        refused = agent.reaches(state="failed")
        assert (refused["revision"], unsigned[:7] in str(refused["errors"])) == (rotated, True)
        assert (cluster.secret("s"), cluster.get("configmaps", "a")["data"]) == (
            {"password": "rotated"},
            {"v": "2"},
        )

        assert agent.stop() == 0
        assert cluster.lease_holder() is None
    assert CANARY not in "".join(agent.output)
    assert "git-password" not in "".join(agent.output)


def test_a_commit_whose_key_is_revoked_is_no_longer_held_to(repo, cluster, tmp_path):
    (revoked := tmp_path / "revoked").write_text("")
    options = (*signing(repo, tmp_path), "--revoked-keys", revoked, "--sync-interval=200ms")
    revision = repo.write({"a.yaml": config_map("a")}).commit()
    with running_agent(cluster, repo, *options) as agent:
        agent.synced(revision)
        revoked.write_text((tmp_path / "signer.pub").read_text())
        status = agent.reaches(state="failed")
    assert ([each["code"] for each in status["errors"]], status["lastPass"]["counts"]) == (["signature"], {})


def test_a_webhook_alone_brings_a_burst_of_commits_in_few_passes(repo, cluster, hooked):
    first = repo.write({"a.yaml": config_map("a", v="0")}).commit()
    with running_agent(cluster, repo, *NEVER, *hooked) as agent:
        agent.synced(first)
        commits = [repo.write({"a.yaml": config_map("a", v=str(number))}).commit() for number in range(1, 6)]
        for _ in commits:
            agent.push(HOOK_SECRET)
        history = agent.synced(commits[-1])["history"]
    assert [(each["revision"], each["trigger"]) for each in history] == [
        (commits[-1], "commit"),
        (first, "start"),
    ]
    assert cluster.get("configmaps", "a")["data"] == {"v": "5"}


def test_polling_survives_a_deleted_branch_and_drift_is_mended_meanwhile(repo, cluster):
    first = repo.write({"a.yaml": config_map("a", v="1")}).commit()
    repo.git("branch", "live")
    with running_agent(
        cluster, repo, "--ref=live", "--prune", "--git-poll-interval=200ms", "--sync-interval=1h"
    ) as agent:
        agent.synced(first)
        repo.git("branch", "--delete", "live")
        assert agent.reaches(state="failed")["errors"][0]["code"] == "source"
        cluster.request("DELETE", cluster.path("configmaps", "a"))
        agent.until(lambda: cluster.names() == ["a"])
        second = repo.write({"b.yaml": config_map("b")}).commit()
        repo.git("branch", "live")
        agent.synced(second)
    assert cluster.names() == ["a", "b"]


def test_a_new_commit_or_sigterm_interrupts_a_health_wait(repo, cluster):
    repo.write({"a.yaml": workload("never-ready"), "b.yaml": config_map("b")}).commit()
    options = ("--wait", "--timeout=1h", "--prune", "--git-poll-interval=200ms")
    with running_agent(cluster, repo, *options) as agent:
        agent.until(lambda: cluster.names("deployments"))
        repo.remove("a.yaml")
        assert all(each["ok"] for each in agent.synced(repo.commit())["history"])
        assert cluster.names("deployments") == []
        repo.write({"a.yaml": workload("never-ready")}).commit()
        agent.until(lambda: cluster.names("deployments"))
        assert agent.stop() == 0
    assert cluster.lease_holder() is None
    assert all(each["uid"] for each in cluster.status("-o", "json", status=1).json["objects"])


def test_synced_is_stored_before_it_is_told_when_passes_overlap(repo, cluster, relay):
    """The unit ends while another pass is storing that it runs."""
    revision = repo.write({"a.yaml": config_map("a") + config_map("b")}).commit()
    is_b_held, is_storing = threading.Event(), threading.Event()

    def delay(request):
        if request.is_write and "/configmaps/b" in request.path:
            is_b_held.set()
            is_storing.wait(10)
        elif request.is_write and f"/secrets/keyhaul-{cluster.name}" in request.path and is_b_held.is_set():
            is_storing.set()
            time.sleep(1)

    relay.intercept = delay
    with running_agent(cluster, repo, "--sync-interval=50ms") as agent:
        agent.synced(revision)
        stored = cluster.inventory_secret()["metadata"]["resourceVersion"]
        before = len(relay.requests)
        agent.until(lambda: sum(each.path.endswith("/configmaps/a") for each in relay.requests[before:]) >= 9)
    assert cluster.inventory_secret()["metadata"]["resourceVersion"] == stored


def test_idle_passes_write_nothing_but_the_lease(repo, cluster, relay, age_key):
    files = {"s.yaml": age_key.encrypt(secret("s", a=CANARY)), "k/kustomization.yaml": "resources: [a.yaml]"}
    revision = repo.write(files | {"k/a.yaml": config_map("a")}).commit()
    with running_agent(cluster, repo, "--keys", age_key.file, "--sync-interval=100ms", "--prune") as agent:
        agent.synced(revision)
        # An interval's pass may overlap the first, and is then the one that records the Event.
        idle = {"trigger": "interval", "counts": {"unchanged": 2}}
        agent.until(lambda: idle.items() <= agent.status()["lastPass"].items())
        before = len(relay.requests)
        agent.until(lambda: sum(each.path.endswith("/secrets/s") for each in relay.requests[before:]) >= 3)
        assert agent.status()["decrypted"][0]["file"] == "s.yaml"
    assert {
        each.path for each in relay.requests[before:] if each.is_write and "/leases" not in each.path
    } == set()


def test_a_standby_takes_over_from_a_killed_leader_and_never_writes_before(repo, cluster, hooked, tmp_path):
    first = repo.write({"a.yaml": config_map("a", v="1")}).commit()
    with running_agent(cluster, repo, *NEVER, *hooked) as leader, running(Relay(cluster.box)) as relay:
        leader.synced(first)
        cluster.kubeconfig = write_kubeconfig(tmp_path / "relay.json", {"server": relay.url}, {})
        with running_agent(cluster, repo, *NEVER, *hooked) as standby:
            standby.reaches(role="standby")
            second = repo.write({"a.yaml": config_map("a", v="2")}).commit()
            standby.push(HOOK_SECRET)
            leader.synced(second)
            holder = cluster.lease_holder()
            leader.stop(signal.SIGKILL)
            assert relay.writes() == []
            third = repo.write({"a.yaml": config_map("a", v="3")}).commit()
            last_renewal = cluster.get("leases", f"keyhaul-{cluster.name}", "keyhaul")["spec"]
            standby.synced(third)
            assert cluster.lease_holder() not in (holder, None)
    # With this duration, `make bench` measures the time that a handover takes.
    assert last_renewal["leaseDurationSeconds"] == 15
    assert cluster.get("configmaps", "a")["data"] == {"v": "3"}


def test_a_leader_that_was_frozen_writes_nothing_once_another_leads(repo, cluster, relay, tmp_path):
    first = repo.write({"a.yaml": config_map("a", v="1")}).commit()
    own_cache = {"KEYHAUL_CACHE_DIR": tmp_path / "cache"}  # it may be frozen with its clone locked
    with running_agent(cluster, repo, "--sync-interval=100ms", env=own_cache) as frozen:
        frozen.synced(first)
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            cluster.kubeconfig = cluster.box.kubeconfig
            with running_agent(cluster, repo, *NEVER) as successor:
                successor.synced(first)
                cluster.patch("configmaps", "a", {"data": {"v": "a temptation"}})
                before = len(relay.writes())
                frozen.process.send_signal(signal.SIGCONT)
                frozen.reaches(role="standby")
                assert relay.writes()[before:] == []
        finally:
            frozen.process.send_signal(signal.SIGCONT)
