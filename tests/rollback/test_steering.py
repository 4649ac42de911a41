"""What the commands that steer an agent take for meant, and what they tell."""

import os
import pty
import subprocess
from contextlib import suppress

from tests.rollback.test_rollback import ROOT, command, data
from tests.support.agent import brisk_agent
from tests.support.argo import URL, app_project
from tests.support.command import KEYHAUL
from tests.support.fleet import argo_unit
from tests.support.forker import forked
from tests.support.manifests import config_map
from tests.support.trees import folders, kustomization


def test_the_only_sync_needs_no_name(cluster, repo):
    alone = ("--state-namespace", cluster.name)

    def run(*words, **how):
        return forked(*words, "--kubeconfig", cluster.kubeconfig, *alone, "-o", "json", **how)

    good = repo.write(folders(root=config_map("app", v="1"))).commit()
    with brisk_agent(cluster, repo, *ROOT, *alone) as agent:
        agent.synced(good)
        repo.write(folders(root=config_map("app", v="2"))).commit()
        for words in (["trigger"], ["suspend", "root"], ["resume", "root"], ["trigger", "root"]):
            assert run(*words).json["name"] == cluster.name
        done = run("rollback", "root", "--yes")
        assert (done.json["name"], data(cluster, "app")) == (cluster.name, ["1"])
        assert f"the only sync, {cluster.name}" in done.err
        assert "no agent holds" in run("trigger", "--name=default", status=1).err
        assert "no agent holds" in run("trigger", env={"KEYHAUL_NAME": "default"}, status=1).err
    assert "you have not named" in run("rollback", "root", repo.url, "--to", good, "--yes", status=1).err

    repo.write(folders(second=config_map("second")))
    run("sync", repo.path, "--path=second", "--name=second", "-n", cluster.name)
    assert "has several syncs" in run("resume", "root", status=1).err


def asked(cluster, *words, answer):
    """In a terminal. `answer` is called once the question is open."""
    ours, theirs = pty.openpty()
    arguments = [*KEYHAUL, *words, "--kubeconfig", cluster.kubeconfig, "--name", cluster.name]
    said = b""
    with subprocess.Popen(
        arguments,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    ) as process:
        os.close(theirs)
        try:
            while b"[y/N]" not in said:
                said += os.read(ours, 4096)
            os.write(ours, answer())
            with suppress(OSError):  # the other end has closed
                while more := os.read(ours, 4096):
                    said += more
            return process.wait(), said.decode()
        finally:
            process.kill()
            os.close(ours)


def test_only_what_was_shown_is_pinned_and_the_pin_is_told_of(cluster, repo):
    def text(*words, **how):
        result = forked(*words, "--kubeconfig", cluster.kubeconfig, "--name", cluster.name, **how)
        return result.out + result.err

    def push(**contents):
        commit = repo.write(folders(**contents)).commit()
        command(cluster, "trigger")
        return commit

    def yes_after_a_commit():
        push(shop=config_map("shop", v="3") + config_map("unseen"))
        return b"y\n"

    repo.write(folders(root=kustomization("shop") + config_map("top"), shop=config_map("shop", v="1")))
    first = repo.commit()
    with brisk_agent(cluster, repo, *ROOT) as agent:
        agent.synced(first)
        second = push(shop=config_map("shop", v="2"))
        assert "it is empty" in text("rollback", "shop", "--yes", "--to=", status=2)
        assert "no effect: --allow-mass-prune" in text("rollback", "shop", "--dry-run", "--allow-mass-prune")
        status, said = asked(cluster, "rollback", "shop", answer=yes_after_a_commit)
        assert (status, "changed since that difference" in said, data(cluster, "shop")) == (1, True, ["3"])
        status, said = asked(cluster, "rollback", "shop", answer=lambda: b"y\n")
        assert (status, data(cluster, "shop"), cluster.names()) == (0, ["2"], ["shop", "top"]), said

        push(shop="broken: [\n")
        said = text("trigger", "shop")
        assert (f"Synced at {second[:12]}" in said, f"is pinned to {second[:12]}" in said) == (True, True)
        assert "does not build at the newest revision" in text("status", "shop")

        repo.write(folders(root="broken: [\n")).commit()
        command(cluster, "trigger", status=1)
        assert "mend that unit, or roll it back" in text("rollback", "shop", "--dry-run", status=1)
        push(root=config_map("top"))
        (warning,) = command(cluster, "status").json["warnings"]
        assert (warning["code"], warning["object"]) == ("pinned", f"Kustomization/{cluster.name}/shop")
        assert "it is pinned" in text("status", "shop", status=1)


def test_a_unit_that_is_held_back_leaves_the_state_that_runs(cluster, repo):
    def push(v, **window):
        closed = {"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["windowed"]}
        project = app_project(
            metadata={"namespace": cluster.name},
            destinations=[{"server": "*", "namespace": cluster.name}],
            syncWindows=[closed | window] if window else [],
        )
        root = project + argo_unit(cluster, "manual", syncPolicy={}) + kustomization("paused")
        root += argo_unit(cluster, "windowed", project="team")
        contents = {name: config_map(name, v=v) for name in names}
        return repo.write(folders(root=root.replace(URL, repo.url), **contents)).commit()

    names = ("manual", "windowed", "paused")
    good = push("1")
    with brisk_agent(cluster, repo, *ROOT) as agent:
        agent.reaches(revision=good)
        command(cluster, "trigger", *names)
        push("2")
        command(cluster, "trigger", *names)
        command(cluster, "suspend", "paused")
        command(cluster, "trigger")
        push("3", manualSync=False)
        command(cluster, "trigger")
        assert data(cluster, *names) == ["2", "2", "2"]
        for name, status in zip(names, (0, 1, 0), strict=True):
            done = command(cluster, "rollback", name, "--yes", status=status).json
            assert (done["revision"], done["pinned"]) == (good, True)
        assert data(cluster, *names) == ["1", "2", "1"]
        push("3", manualSync=True)
        command(cluster, "trigger", "windowed")
        assert data(cluster, *names) == ["1", "1", "1"]
