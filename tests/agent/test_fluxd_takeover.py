"""Objects as fluxd left them: marked, and applied by client-side kubectl."""

import asyncio
import base64
import hashlib
import json
from dataclasses import replace

import msgspec
import pytest

from keyhaul.agent.marker import Marker
from keyhaul.cli.run import run
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.source.open import open_source
from keyhaul.state.report import Report
from tests.support.agent import running_agent
from tests.support.cluster import actions

MARK, CHECKSUM = "fluxcd.io/sync-gc-mark", "fluxcd.io/sync-checksum"


def digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def manifest(name, kind="ConfigMap", **metadata):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}}


def declare(repo, *bodies):
    return repo.write({"apps/all.yaml": "\n---\n".join(map(json.dumps, bodies))}).commit()


def apply_as_fluxd(cluster, source, *bodies):
    """`source` is the URL, branch and paths, run together."""
    for body in bodies:
        metadata = body["metadata"]
        home = "<cluster>" if body["kind"] == "Namespace" else cluster.name
        mark = digest(f"{digest(source)}{home}:{body['kind'].lower()}/{metadata['name']}")
        metadata.setdefault("labels", {MARK: f"sha256.{mark}"})
        metadata.setdefault("annotations", {})[CHECKSUM] = "0" * 40
    listed = {"apiVersion": "v1", "kind": "List", "items": bodies}
    cluster.kubectl("apply", "--validate=false", "-f", "-", stdin=json.dumps(listed))


@pytest.fixture
def settings_for(cluster, repo, monkeypatch):
    def settings_for(*flags):
        started = []
        monkeypatch.setattr("keyhaul.agent.lifecycle.run_agent", started.append)
        where = [f"--git-url={repo.url}", "--git-branch=main", "--git-path=apps", f"--name={cluster.name}"]
        cluster_flags = [f"--kube-config={cluster.kubeconfig}", f"--k8s-default-namespace={cluster.name}"]
        run.main([*where, *cluster_flags, *flags], standalone_mode=False)
        return started[0]

    return settings_for


# No route gives the objects that a pass left alone.
LOG_REPORTS = """
import msgspec
from keyhaul.agent import log
def passed(result):
    print(msgspec.json.encode({"event": "", "report": result.report}).decode(), flush=True)
log.passed = passed
"""


@pytest.fixture
def one_pass(cluster, repo):
    def one_pass(*flags):
        where = [f"--git-url={repo.url}", "--git-branch=main", "--git-path=apps"]
        where += [f"--k8s-default-namespace={cluster.name}"]
        with running_agent(cluster, None, *where, *flags, prelude=LOG_REPORTS) as agent:
            reports = agent.until(lambda: [each["report"] for each in agent.lines if "report" in each])
        return msgspec.convert(reports[0], Report)

    return one_pass


def done(report):
    return {each.name: each.action.value for each in report.objects}


def test_the_agent_takes_fluxds_place(cluster, repo):
    revision = declare(repo, manifest("kept") | {"data": {"a": "new"}})
    old = manifest("kept") | {"data": {"a": "old", "b": "dropped"}}
    apply_as_fluxd(cluster, f"{repo.url}mainapps", old, manifest("left"))
    uid = cluster.get("configmaps", "kept")["metadata"]["uid"]
    flags = (f"--git-url={repo.url}", "--git-branch=main", "--git-path=apps", "--memcached-service=")
    more = (f"--k8s-default-namespace={cluster.name}", "--sync-garbage-collection=true", "--git-user=A B")
    with running_agent(cluster, None, *flags, *more) as agent:
        agent.synced(revision)
        assert [each["flags"] for each in agent.lines if "flags" in each] == ["--memcached-service"]
    kept = cluster.get("configmaps", "kept")
    assert (kept["metadata"]["uid"], kept["data"], cluster.names()) == (uid, {"a": "new"}, ["kept"])
    assert "fluxcd.io" not in json.dumps(kept)
    assert [each["manager"] for each in kept["metadata"]["managedFields"]] == ["keyhaul"]
    assert repo.git("rev-parse", "flux-sync^{commit}") == revision
    assert "tagger A B <support@weave.works>" in repo.git("cat-file", "tag", "flux-sync")


def test_only_what_fluxd_would_collect_is_collected(cluster, repo, one_pass):
    declare(repo, manifest("kept"))
    owner = [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "1"}]
    apply_as_fluxd(
        cluster,
        f"{repo.url}mainapps",
        *map(manifest, ("left", "unmarked-later")),
        manifest("owned", ownerReferences=owner),
        manifest("spared", annotations={"fluxcd.io/ignore": "sync_only"}),
        manifest("copied", labels={MARK: "sha256.of-another-object"}),
        manifest("endpoints", "Endpoints"),
        manifest("excluded", "Secret"),
        manifest(f"{cluster.name}-old", "Namespace"),
    )
    apply_as_fluxd(cluster, f"{repo.url}otherapps", manifest("foreign"))
    flags = ("--sync-garbage-collection", "--k8s-unsafe-exclude-resource=v1/Secret")
    dry = done(one_pass(*flags, "--sync-garbage-collection-dry"))
    assert {name for name in dry if dry[name] == "stale"} == {"left", "unmarked-later", f"{cluster.name}-old"}
    cluster.patch("configmaps", "unmarked-later", {"metadata": {"labels": {MARK: None}}})
    assert done(one_pass(*flags)) == {
        "kept": "unchanged",
        "left": "pruned",
        "unmarked-later": "released",
        f"{cluster.name}-old": "held",
    }
    assert cluster.names() == ["copied", "foreign", "kept", "owned", "spared", "unmarked-later"]


@pytest.mark.parametrize(("kept", "action"), [(1, "held"), (12, "pruned")])
def test_leftovers_count_towards_a_mass_loss(cluster, repo, one_pass, kept, action):
    declare(repo, *(manifest(f"kept-{number}") for number in range(kept)))
    apply_as_fluxd(cluster, f"{repo.url}mainapps", *(manifest(f"left-{number}") for number in range(11)))
    found = done(one_pass("--sync-garbage-collection"))
    assert [found[f"left-{number}"] for number in range(11)] == [action] * 11


def test_another_fluxds_object_needs_adopt(cluster, repo, one_pass):
    declare(repo, manifest("theirs"))
    apply_as_fluxd(cluster, f"{repo.url}mainother", manifest("theirs"))
    (error,) = one_pass().errors
    assert "belongs to a fluxd with another" in error.message
    assert MARK in cluster.get("configmaps", "theirs")["metadata"]["labels"]
    assert one_pass("--adopt").ok
    assert "fluxcd.io" not in json.dumps(cluster.get("configmaps", "theirs"))


def test_a_plain_sync_of_the_same_source_adopts_too(cluster, repo):
    declare(repo, manifest("kept"))
    apply_as_fluxd(cluster, f"{repo.url}mainapps", manifest("kept"), manifest("left"))
    result = cluster.sync(repo.url, "--ref=main", "--path=apps")
    assert actions(result) == {"kept": "configured", "left": "stale"}


def test_other_namespaces_are_left_alone(cluster, repo, one_pass):
    other, third = f"{cluster.name}-other", f"{cluster.name}-third"
    inside = [manifest("inside"), manifest(other, "Namespace")]
    declare(repo, *inside, manifest("changed", namespace=other), manifest("removed", namespace=other))
    assert one_pass().ok
    release = {
        **manifest("release", "HelmRelease"),
        "apiVersion": "helm.fluxcd.io/v1",
        "spec": {
            "targetNamespace": other,
            "chart": {"repository": "http://127.0.0.1:1", "name": "a", "version": "1"},
        },
    }
    role = manifest(cluster.name, "ClusterRole") | {"apiVersion": "rbac.authorization.k8s.io/v1"}
    changed = manifest("changed", namespace=other) | {"data": {"a": "b"}}
    declare(repo, *inside, changed, manifest(third, "Namespace"), release, role)
    report = one_pass(f"--k8s-allow-namespace={cluster.name}", "--prune", "--helm-releases=native")
    ignored = dict.fromkeys(("changed", "removed", "release", other, third), "ignored")
    assert (report.errors, done(report)) == ([], {"inside": "unchanged", cluster.name: "created", **ignored})
    assert all("--k8s-allow-namespace" in each.reason for each in report.objects if each.name in ignored)
    assert "data" not in cluster.get("configmaps", "changed", other)
    assert cluster.get("configmaps", "removed", other)
    assert cluster.get("namespaces", third) is None


@pytest.mark.parametrize("state", ["git", "secret"])
def test_the_marker_moves_only_when_it_must(cluster, repo, settings_for, state):
    first = declare(repo, manifest("a"))
    settings = settings_for(f"--sync-state={state}")
    settings = replace(settings, identity=replace(settings.identity, secret_namespace=cluster.name))

    def version():
        if state == "git":
            return (repo.path / ".git/refs/tags/flux-sync").stat().st_ino, repo.git("rev-parse", "flux-sync")
        return cluster.get("secrets", "flux-git-deploy")["metadata"]["resourceVersion"]

    async def move(revision, ok=True, user="Weave Flux"):
        async with connect(load_config(cluster.kubeconfig)) as client:
            marker = Marker(replace(settings, marker=replace(settings.marker, user=user)), client)
            snapshot = open_source(repo.url, "main")
            await marker.move(snapshot, Report(name="a", revision=revision, ok=ok))
            return await marker.last(snapshot.mirror)

    assert asyncio.run(move(first, ok=False)) is None
    assert asyncio.run(move(first)) == first
    before = version()
    assert (asyncio.run(move(first, user="Another")), version()) == (first, before)
    second = declare(repo, manifest("b"))
    assert asyncio.run(move(second)) == second
    assert asyncio.run(move(first)) == first
