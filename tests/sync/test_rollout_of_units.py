"""Rolling the workloads of a release, of a whole unit, and of a whole sync."""

import os

import pytest
import yaml

from tests.support.agent import running_agent
from tests.support.cluster import actions
from tests.support.helm import NO_WAIT, helm, history, released
from tests.support.manifests import annotated, job, manifest, secret, workload
from tests.support.tenants import RBAC
from tests.support.tools import HELM_3
from tests.support.trees import folders, kustomization, states, sync_tree

ROLL, STAY = (annotated("keyhaul.dev/roll", each) for each in ("enabled", "disabled"))
MARK = "keyhaul.dev/rolled-for"
OWN = secret("own", password="{{ .Values.password }}")


def user(name, *secrets, metadata=None, env=None, **spec):
    body = yaml.safe_load(workload(name, metadata=metadata, env=env, **spec))
    body["spec"]["template"]["metadata"]["annotations"] = None  # as many charts leave it
    body["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [
        {"secretRef": {"name": each}} for each in secrets
    ]
    return "---\n" + yaml.safe_dump(body)


def marks(cluster):
    """Of the workloads that have ever been rolled."""
    found = {
        each["metadata"]["name"]: each["spec"]["template"]["metadata"].get("annotations", {}).get(MARK)
        for each in cluster.request("GET", cluster.path("deployments"))["items"]
    }
    return {name: mark for name, mark in found.items() if mark}


def reason(objects, name="app"):
    return next(each["reason"] for each in objects if (each["kind"], each["name"]) == ("HelmRelease", name))


def test_a_release_rolls_for_its_own_data_and_for_another_units(cluster, repo, relay):
    def write(password, db, **more):
        objects = (
            user("web", "own", "db"),
            user("summed", "own", env={"SUM": "{{ .Values.password | sha256sum }}"}),
            user("opted-out", "own", "db", metadata=STAY),
            job("once"),
        )
        values = {"password": password, **more}
        repo.write(
            released("app", OWN, *objects, metadata=ROLL, values=values, driftDetection={"mode": "enabled"})
        )
        repo.write(folders(root=kustomization("late"), late=secret("db", password=db)))

    def foreseen():
        return reason(cluster.diff(repo, "--path", "root", status=1).json["objects"])

    write("canary-1", "canary-a")
    sync_tree(cluster, repo)
    assert marks(cluster) == {}

    write("canary-2", "canary-a")
    assert foreseen() == "release app, revision 2; rolled Deployment/web for Secret/own"
    assert marks(cluster) == {}
    assert (
        reason(sync_tree(cluster, repo).json["objects"])
        == "release app, revision 2; rolled Deployment/web for Secret/own"
    )
    first = marks(cluster)
    assert list(first) == ["web"]

    write("canary-2", "canary-b")
    assert foreseen() == "rolled Deployment/web for Secret/db"
    assert reason(sync_tree(cluster, repo).json["objects"]) == "rolled Deployment/web for Secret/db"
    second = marks(cluster)
    assert (list(second), history(cluster)) == (["web"], ["superseded", "deployed"])
    assert second != first

    relay.requests.clear()
    assert set(actions(sync_tree(cluster, repo)).values()) == {"unchanged"}
    assert relay.writes() == []

    write("canary-2", "canary-b", unused=1)
    sync_tree(cluster, repo)
    helm(cluster, "rollback", "app", "2")
    sync_tree(cluster, repo)
    assert marks(cluster) == second


@pytest.mark.parametrize("force", [False, True])
def test_an_upgrade_by_helm_3_keeps_the_marks(cluster, repo, programs, monkeypatch, force):
    monkeypatch.setenv("PATH", str(programs[HELM_3]), prepend=os.pathsep)

    def sync(password, replicas):
        web = user("web", "own", metadata=ROLL, replicas=replicas)
        upgrade = NO_WAIT | {"force": force}
        sync_tree(
            cluster, repo.write(released("app", OWN, web, values={"password": password}, upgrade=upgrade))
        )
        return marks(cluster)

    assert sync("old", 1) == {}
    assert list(rolled := sync("new", 1)) == ["web"]
    assert sync("new", 2) == rolled


def test_the_nearest_choice_counts_and_a_move_restarts_nothing(cluster, repo):
    def sync(password, *options, **changed):
        files = {"root": root + secret("db", password=password)} | changed
        return sync_tree(cluster, repo.write(folders(**files)), *options)

    source = {"repoURL": repo.url, "path": "argo"}
    application = {"source": source, "destination": {"name": "in-cluster", "namespace": cluster.name}}
    application["syncPolicy"] = {"automated": {}, "syncOptions": ["Replace=true"]}
    root = kustomization("on", ROLL) + kustomization("off", STAY) + user("of-the-sync", "db")
    root += manifest("argoproj.io/v1alpha1", "Application", "argo", ROLL, spec=application)
    on = kustomization("child") + user("opted-out", "db", metadata=STAY) + user("needs-none") + job("once")
    off = user("off", "db") + user("opted-in", "db", metadata=ROLL)
    sync("1", on=on + user("moves", "db"), off=off, child=user("heir", "db"), argo=user("argo", "db"))
    sync("2")
    rolled = marks(cluster)
    assert set(rolled) == {"moves", "heir", "opted-in", "argo"}
    assert "keyhaul.dev/inputs" not in cluster.get("deployments", "needs-none")["metadata"]["annotations"]
    child, argo = user("heir", "db") + user("moves", "db"), user("argo", "db", replicas=2)
    sync("2", "--roll", on=on, child=child, argo=argo)
    assert marks(cluster) == rolled
    # New pods that start with the new data need no second restart.
    sync("3", "--roll", child=user("heir", "db", env={"NEW": "1"}) + user("moves", "db"))
    again = {name for name, mark in marks(cluster).items() if mark != rolled.get(name)}
    assert again == {"moves", "opted-in", "argo", "of-the-sync"}


def test_a_tenant_learns_nothing_of_a_secret_that_it_may_not_read(cluster, repo):
    rules = [{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["*"]}]
    subjects = [{"kind": "ServiceAccount", "name": "team", "namespace": cluster.name}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": "team"}
    rights = manifest(f"{RBAC}/v1", "Role", "team", rules=rules)
    rights += manifest(f"{RBAC}/v1", "RoleBinding", "team", roleRef=role, subjects=subjects)
    root = rights + secret("db", password="1") + kustomization("team", serviceAccountName="team")
    result = sync_tree(cluster, repo.write(folders(root=root, team=user("web", "db"))), "--roll", status=1)
    [error] = result.json["errors"]
    assert (states(result)["team"], error["object"]) == ("failed", f"Deployment/{cluster.name}/web")
    assert "keyhaul.dev/roll: disabled" in error["hint"]
    assert "keyhaul.dev/inputs" not in cluster.get("deployments", "web")["metadata"]["annotations"]


def test_a_release_that_waits_waits_for_its_roll_too(cluster, repo):
    repo.write(released("app", user("web", "db"), metadata=ROLL, upgrade={"timeout": "1s"}))
    sync_tree(cluster, repo.write(folders(root=secret("db", password="old"))))
    result = sync_tree(cluster, repo.write(folders(root=secret("db", password="new"))), status=1)
    assert (states(result)["app"], list(marks(cluster))) == ("failed", ["web"])
    assert [each["code"] for each in result.json["errors"]] == ["not-ready"]


def test_an_agent_notes_a_choice_that_a_unit_inherits(cluster, repo):
    def commit(metadata, password):
        files = folders(
            root=kustomization("parent", metadata), child=user("web", "db") + secret("db", password=password)
        )
        return repo.write(files | folders(parent=kustomization("child"))).commit()

    first = commit(None, "old")
    with running_agent(
        cluster, repo, "--path=root", "--git-poll-interval=0.2s", "--sync-interval=1h"
    ) as agent:
        agent.synced(first)
        agent.synced(commit(ROLL, "old"))
        assert marks(cluster) == {}
        agent.synced(commit(ROLL, "new"))
        assert list(marks(cluster)) == ["web"]


def test_a_charts_unknown_choice_fails_its_release(cluster, repo):
    web = user("web", "db", metadata=annotated("keyhaul.dev/roll", "true"))
    [error] = sync_tree(cluster, repo.write(released("app", web)), status=1).json["errors"]
    assert error["message"] == "the value must be enabled or disabled"


def test_an_agent_rolls_a_release_when_only_another_unit_changes(cluster, repo):
    options = ("--path=root", "--roll", "--git-poll-interval=0.2s", "--sync-interval=1h")
    repo.write(released("app", user("web", "db"), driftDetection={"mode": "enabled"}))
    first = repo.write(folders(root=kustomization("late"), late=secret("db", password="old"))).commit()
    with running_agent(cluster, repo, *options) as agent:
        agent.synced(first)
        assert marks(cluster) == {}
        agent.synced(second := repo.write(folders(late=secret("db", password="new"))).commit())
        rolled = agent.until(lambda: marks(cluster))
    with running_agent(cluster, repo, *options) as agent:
        agent.synced(second)
    assert (marks(cluster), history(cluster)) == (rolled, ["deployed"])
