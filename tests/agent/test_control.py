"""Steering a sync from the command line: trigger, suspend and resume."""

import asyncio
import base64
import json

import pytest
from click.testing import CliRunner

from keyhaul.cli.root import root
from keyhaul.errors import InputError, UnavailableError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.problems import Problem
from keyhaul.state.control import resolve
from keyhaul.state.lease import sole_writer
from keyhaul.state.report import Report
from keyhaul.state.requests import Answer, answer, await_answer, pending_request, request_sync
from keyhaul.state.settings import SyncName
from keyhaul.state.unit_requests import answer_units, await_units, request_units
from tests.support.agent import brisk_agent
from tests.support.cluster import actions, codes
from tests.support.helm import chart_files, installed, release
from tests.support.kustomize import under
from tests.support.manifests import config_map, config_maps
from tests.support.trees import folders, kustomization, states, sync_tree

UNITS = ["clusters/prod", "Kustomization/flux/web", "HelmRelease/shop/web", "Kustomization/flux/apps", "."]


def steer(cluster, *words, status=0):
    where = ["--kubeconfig", str(cluster.kubeconfig), "--name", cluster.name]
    result = CliRunner().invoke(root, [*words, *where], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def with_lease(cluster, work):
    async def run():
        async with (
            connect(load_config(cluster.kubeconfig)) as client,
            sole_writer(client, SyncName(cluster.name), 10),
        ):
            pass
        async with connect(load_config(cluster.kubeconfig)) as client:  # the first may write no more
            return await work(client, SyncName(cluster.name))

    return asyncio.run(run())


def lease(cluster):
    return cluster.get("leases", f"keyhaul-{cluster.name}", "keyhaul")


def colour(cluster, name):
    return cluster.get("configmaps", name)["data"]["colour"]


@pytest.mark.parametrize(
    ("word", "index"),
    [("./clusters/prod/", 0), ("flux/web", 1), ("helmrelease/web", 2), ("apps", 3), ("./", 4), (UNITS[1], 1)],
)
def test_short_forms(word, index):
    assert resolve(word, UNITS, "unit") == UNITS[index]


@pytest.mark.parametrize(("word", "says"), [("web", "more than one"), ("ap", "no unit"), ("", "no unit")])
def test_a_word_must_name_one_unit(word, says):
    with pytest.raises(InputError, match=says):
        resolve(word, UNITS, "unit")


def test_requests_are_counted_and_answers_bounded(cluster):
    errors = [Problem(code="x", message="é" * 9000, details=("d" * 9000,) * 50)] * 1000

    async def work(client, name):
        spec = lease(cluster)["spec"]
        numbers = await asyncio.gather(*(request_sync(client, name) for _ in range(5)))
        assert sorted(numbers) == [1, 2, 3, 4, 5]
        await answer(client, name, 4, Report(name="n", errors=errors))
        await answer(client, name, 3, Report(name="n", ok=True))
        assert (pending_request(lease(cluster)), lease(cluster)["spec"]) == (5, spec)
        with pytest.raises(UnavailableError, match="did not finish"):
            await await_answer(client, name, 5, 0)
        return await await_answer(client, name, 2, 0)

    found = with_lease(cluster, work)
    assert (found.ok, found.request, found.error_count) == (False, 4, 1000)
    assert len(lease(cluster)["metadata"]["annotations"]["keyhaul.dev/answer"]) < 20_000


def test_the_stored_answer_still_opens(cluster):
    marks = {
        "keyhaul.dev/requested": "7",
        "keyhaul.dev/answered": "7",
        "keyhaul.dev/answer": '{"ok":false,"name":"n","request":7,"revision":"abc","counts":{"created":1},'
        '"errorCount":3,"errors":[{"code":"no-key","message":"m"}],"later":1}',
    }

    async def work(client, name):
        path = cluster.path("leases", name.object_name, "keyhaul")
        assert pending_request(cluster.request("PATCH", path, {"metadata": {"annotations": marks}})) == 0
        return await await_answer(client, name, 7, 0), await request_sync(client, name)

    found, number = with_lease(cluster, work)
    assert (found.revision, found.counts, found.error_count, number) == ("abc", {"created": 1}, 3, 8)


def test_steering_a_running_agent(cluster, repo):
    assert "no agent holds" in steer(cluster, "trigger", status=1).stderr
    first = repo.write({"a.yaml": config_map("a", colour="red")}).commit()
    with brisk_agent(cluster, repo, "--git-poll-interval=1h") as agent:
        agent.synced(first)
        second = repo.write({"a.yaml": config_map("a", colour="blue")}).commit()
        assert f"Synced at {second[:12]}: 1 configured" in steer(cluster, "trigger").stdout
        repo.write({"a.yaml": "a: ["}).commit()
        failed = json.loads(steer(cluster, "trigger", "-o", "json", status=1).stdout)
        assert failed["errors"][0]["file"] == "a.yaml"
        assert "The agent was asked" in steer(cluster, "suspend", ".").stdout
        status = agent.reaches(state="synced")
        assert (status["units"][0]["state"], status["warnings"][0]["file"]) == ("paused", "a.yaml")
        third = repo.write({"a.yaml": config_map("a", colour="green")}).commit()
        steer(cluster, "trigger", "--no-wait")
        agent.synced(third)
        assert colour(cluster, "a") == "blue"
        steer(cluster, "resume", ".")
        agent.until(lambda: colour(cluster, "a") == "green")


def test_a_suspended_unit_and_all_below_it_stay_as_they_are(cluster, repo):
    def write(colour, **others):
        maps = {"inner": config_map("inner", colour=colour), "free": config_map("free", colour=colour)}
        return repo.write(folders(**maps | others))

    top, apps = kustomization("free") + config_maps(12), kustomization("inner")
    sync_tree(cluster, write("red", root=top + kustomization("apps"), apps=apps + config_map("old")))
    steer(cluster, "suspend", "apps", "nonsense", status=1)
    assert "Nothing is suspended" in steer(cluster, "suspend").stdout
    steer(cluster, "suspend", "apps")
    result = sync_tree(cluster, write("blue", apps=apps), "--prune")
    assert states(result) == {"root": "synced", "free": "synced", "apps": "paused", "inner": "paused"}
    assert (colour(cluster, "free"), colour(cluster, "inner")) == ("blue", "red")
    assert f"keyhaul resume Kustomization/{cluster.name}/apps --name {cluster.name}" in cluster.status().out
    broken = sync_tree(cluster, write("blue", apps="a: ["), "--prune")
    assert [each["code"] for each in broken.json["warnings"]] == ["invalid-input"]
    assert "prunes nothing" in sync_tree(cluster, write("blue", root=top, apps=apps), "--prune").err
    assert {"old", "inner"} <= set(cluster.names())
    steer(cluster, "resume", "apps")
    sync_tree(cluster, write("blue", root=top + kustomization("apps")), "--prune")
    assert (colour(cluster, "inner"), cluster.get("configmaps", "old")) == ("blue", None)


@pytest.mark.parametrize("unit", ["helmrelease/app", "root"])
def test_a_suspended_release_is_still_uninstalled_in_the_end(cluster, repo, unit):
    rest = config_maps(12)
    sync_tree(cluster, repo.write(under("chart", chart_files()) | folders(root=rest + release())))
    steer(cluster, "suspend", unit)
    result = sync_tree(cluster, repo.write(folders(root=rest + release(values={"colour": "blue"}))))
    assert (states(result)["app"], actions(result)["app"]) == ("paused", "ignored")
    sync_tree(cluster, repo.write(folders(root=rest)), "--prune")
    assert colour(cluster, "app") == "red"
    steer(cluster, "resume", unit)
    sync_tree(cluster, repo, "--prune")
    assert installed(cluster) == []


def test_the_stored_list_still_opens_and_a_damaged_one_fails_the_pass(cluster, repo):
    def store(version, suspended):
        data = {"version": version, "suspended": suspended}
        body = {"data": {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}}
        cluster.request("PATCH", cluster.path("secrets", name, "keyhaul"), body)

    name = f"keyhaul-{cluster.name}.control"
    cluster.sync(repo.write({"a.yaml": config_map("a", colour="red")}))
    steer(cluster, "suspend", ".")
    assert "labels" not in cluster.get("secrets", name, "keyhaul")["metadata"]
    store("1", '[{"unit":".","since":"2026-01-02T03:04:05Z","later":1}]')
    assert ".          2026-01-02T03:04:05Z" in steer(cluster, "suspend").stdout
    repo.write({"a.yaml": config_map("a", colour="blue")})
    for version, text in (("1", ""), ("2", "[]"), ("", "[]")):
        store(version, text)
        steer(cluster, "suspend", status=1)
    assert codes(cluster.sync(repo, status=1)) == ["state"]
    assert colour(cluster, "a") == "red"


def test_suspend_and_resume_as_json(cluster, repo):
    def as_json(*words, status=0):
        return json.loads(steer(cluster, *words, "-o", "json", status=status).stdout)

    cluster.sync(repo.write({"a.yaml": config_map("a")}))
    empty = {
        "ok": True,
        "name": cluster.name,
        "units": [],
        "suspended": [],
        "request": None,
        "underWay": [],
        "warnings": [],
        "errors": [],
    }
    suspended = as_json("suspend", "./")
    listed = [{"unit": ".", "since": suspended["suspended"][0]["since"]}]
    assert suspended == empty | {"units": ["."], "suspended": listed}
    assert as_json("suspend") == empty | {"suspended": listed}
    refused = as_json("resume", "nonsense", status=1)
    assert (refused["ok"], refused["errors"][0]["code"]) == (False, "invalid-input")
    assert as_json("resume", ".") == empty | {"units": ["."]}


def test_a_request_for_units_never_gets_the_number_of_an_answered_one(cluster, monkeypatch):
    """The server's clock is known only to the second, and the agent would send its earlier answer again."""

    async def work(client, name):
        now, numbers = client.cluster.server_time(), []
        monkeypatch.setattr(client.cluster, "server_time", lambda: now)
        for _ in range(3):
            numbers.append(number := await request_units(client, name, ["web"]))
            await answer_units(client, name, number, Answer(ok=True, name=name.name, request=number))
            await await_units(client, name, number, 0)
        return [each - numbers[0] for each in numbers]

    assert with_lease(cluster, work) == [0, 1, 2]
