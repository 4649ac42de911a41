"""The agent's other sources have their own schedule, and a slow one holds up no other unit."""

import asyncio
import hashlib
import shutil
import threading
from dataclasses import dataclass

import pytest
import yaml

from keyhaul.build.charts.remote import fetch_archive
from keyhaul.errors import SourceError, SourceOutageError, UnavailableError
from keyhaul.once import Once
from keyhaul.programs.cache import cache_folder
from keyhaul.programs.catalog import find
from keyhaul.source.charts import Server
from keyhaul.source.download import basic
from keyhaul.source.remote import Remote, Use
from keyhaul.source.sources import Sources
from tests.support import helm
from tests.support.git_servers import https_server
from tests.support.kustomize import kustomization
from tests.support.manifests import config_map, secret
from tests.support.renderer import DEADLINE, data_of, rendering, unit_named
from tests.support.rendering import rendered
from tests.support.repository import Repository
from tests.support.tools import call
from tests.support.trees import kustomization as unit

TEAM = {"kind": "GitRepository", "name": "team"}
DOWN = [(503, "0")] * 1000


class Team:
    """Another repository, on a server that can fail or hold its answers back."""

    def __init__(self, repo, server):
        self.repo, self.url, self.asked, self.status = repo, server.url("team"), 0, None
        self.answers = threading.Event()
        self.answers.set()
        server.fault = self._fault
        self.push("old")

    def _fault(self, _):
        self.asked += 1
        self.answers.wait(DEADLINE)
        return self.status

    def push(self, word):
        self.repo.write({"team/a.yaml": config_map("team", word=word)}).commit()

    def declared(self, **spec):
        source = helm.source("GitRepository", self.url, "team", ref={"branch": "main"}, **spec)
        return source + unit("team", sourceRef=TEAM)


@pytest.fixture
def team(tmp_path):
    with https_server(tmp_path / "served", tmp_path, tls=False) as server:
        served = Team(Repository(tmp_path / "served/team"), server)
        yield served
        served.answers.set()


def publish(web, content, version="1.0.0"):
    entry = {"urls": ["app.tgz"], "version": version, "digest": hashlib.sha256(content).hexdigest()}
    web.files.write({"app.tgz": content, "index.yaml": yaml.safe_dump({"entries": {"app": [entry]}})})


def test_a_repository_is_polled_at_its_interval(repo, team):
    async def scenario():
        async with rendering(repo, polls=True) as renders:
            await renders.settled({"root/a.yaml": team.declared(interval="1s")})
            team.push("new")
            await renders.hear_news()
            assert data_of(await renders.settled(), "team") == {"word": "new"}

    asyncio.run(scenario())


def test_a_render_asks_no_server_and_an_outage_fails_no_unit(repo, team):
    async def scenario():
        async with rendering(repo) as renders:
            refresh = renders.renderer.refresh_sources
            await renders.settled({"root/a.yaml": team.declared()})
            asked = team.asked
            renders.renderer.forget()
            await renders.settled({"README": ""})
            assert team.asked == asked
            await refresh()
            assert team.asked > asked
            assert not renders.news.is_set()

            team.status = 503
            await refresh()
            await renders.hear_news()
            during = await renders.settled()
            assert (during.errors, data_of(during, "team")) == ([], {"word": "old"})
            assert [each.subject for each in during.context.outages] == ["GitRepository/default/team"]

            team.status = None
            await refresh()
            await renders.hear_news()
            assert (await renders.settled()).context.outages == []

            team.status = 403
            await refresh()
            await renders.hear_news()
            assert [type(each) for each in (await renders.settled()).errors] == [SourceError]

            await renders.settled({"root/a.yaml": config_map("alone")})
            asked = team.asked
            await refresh()
            assert team.asked == asked

    asyncio.run(scenario())


def test_a_suspended_repository_stays_where_it_was(repo, team):
    async def scenario():
        async with rendering(repo) as renders:
            await renders.settled({"root/a.yaml": team.declared()})
            team.push("new")
            await renders.settled({"root/a.yaml": team.declared(suspend=True)})
            await renders.renderer.refresh_sources()
            during = await renders.settled()
            assert (data_of(during, "team"), during.warnings) == ({"word": "old"}, [])
            await renders.settled({"root/a.yaml": team.declared()})
            await renders.renderer.refresh_sources()
            await renders.hear_news()
            assert data_of(await renders.settled(), "team") == {"word": "new"}

    asyncio.run(scenario())


def test_a_pinned_commit_outlives_its_copy_on_disk(repo, team):
    commit = team.repo.git("rev-parse", "HEAD")
    source = helm.source("GitRepository", team.url, "team", ref={"commit": commit})

    async def scenario():
        async with rendering(repo) as renders:
            await renders.settled({"root/a.yaml": source + unit("team", path="missing", sourceRef=TEAM)})
            shutil.rmtree(cache_folder() / "git")
            later = await renders.settled({"root/a.yaml": source + unit("team", sourceRef=TEAM)})
            assert data_of(later, "team") == {"word": "old"}

    asyncio.run(scenario())


def test_an_artifact_follows_its_tag(repo, tmp_path):
    def push(host, word):
        folder = Repository(tmp_path / "artifact").write({"team/a.yaml": config_map("team", word=word)})
        call("tar", "-czf", tmp_path / "layer.tgz", "-C", folder.path, "team")
        call("crane", "append", "-f", tmp_path / "layer.tgz", "-t", f"{host}/team:1.0.0")

    async def scenario(host):
        source = helm.source("OCIRepository", f"oci://{host}/team", "team", ref={"tag": "1.0.0"})
        declared = source + unit("team", sourceRef={"kind": "OCIRepository", "name": "team"})
        async with rendering(repo) as renders:
            push(host, "old")
            assert data_of(await renders.settled({"root/a.yaml": declared}), "team") == {"word": "old"}
            push(host, "new")
            await renders.renderer.refresh_sources()
            await renders.hear_news()
            assert data_of(await renders.settled(), "team") == {"word": "new"}

    with helm.registry(tmp_path) as host:
        asyncio.run(scenario(host))


def test_a_chart_is_polled_at_the_interval_of_its_release(repo, web):
    declared = helm.source("HelmRepository", web.url) + helm.release(
        chart=helm.from_repository(interval="1s")
    )

    async def scenario():
        async with rendering(repo, polls=True) as renders:
            publish(web, b"old")
            renders.inputs(await renders.settled({"root/a.yaml": declared}))
            publish(web, b"new", "2.0.0")
            while not renders.inputs(await renders.settled())["app"].chart.digest.startswith("11507a0e"):
                await renders.hear_news()
            assert web.asked.count("/app.tgz") >= 2

    assert hashlib.sha256(b"new").hexdigest().startswith("11507a0e")
    asyncio.run(scenario())


def test_an_outage_does_not_show_a_secret_address(repo, web, age_key):
    address = f"{web.url}/hidden-folder"
    declared = helm.source("HelmRepository", address).replace("10m", "1h")
    files = {
        "root/a.yaml": age_key.encrypt(declared, "a.yaml", "--encrypted-regex", "^url$"),
        "root/b.yaml": helm.release(chart=helm.from_repository()),
    }
    index = {"entries": {"app": [{"urls": ["app.tgz"], "version": "1.0.0"}]}}
    web.files.write({"hidden-folder/index.yaml": yaml.safe_dump(index), "hidden-folder/app.tgz": "chart"})

    async def scenario():
        async with rendering(repo, age_key) as renders:
            renders.inputs(await renders.settled(files))
            web.refusals = list(DOWN)
            await renders.renderer.refresh_sources()
            await renders.hear_news()
            renders.inputs(during := await renders.settled())
            (outage,) = during.context.outages
            assert outage.subject == "HelmRepository/default/charts"
            assert "hidden-folder" not in str(outage)

    asyncio.run(scenario())


def fetched(repo, server, version="1.0.0"):
    """By a command that renders once."""
    context = rendered(repo.write({"none/README": ""}), "none").context
    return fetch_archive(context, server, "app", version), [each.subject for each in context.warnings]


def test_a_pinned_chart_in_the_cache_needs_no_server(repo, web):
    for content in (b"first", b"published again"):
        publish(web, content)
        assert fetched(repo, Server(web.url)) == (content, [])
    web.refusals = list(DOWN)
    assert fetched(repo, Server(web.url)) == (b"published again", [web.url])
    with pytest.raises(SourceOutageError) as caught:
        fetched(repo, Server(web.url), "1.x")
    assert caught.value.subject == web.url


def test_the_cache_hands_a_private_chart_only_to_whoever_fetched_it(repo, web):
    publish(web, b"private")
    web.login = login = basic("team", "password")
    assert fetched(repo, Server(web.url, login))[0] == b"private"

    web.login = None
    web.files.write({"other/index.yaml": (web.files.path / "index.yaml").read_text()})
    with pytest.raises(SourceError, match="404"):  # its digest is no key to it
        fetched(repo, Server(f"{web.url}/other"))

    web.refusals = list(DOWN)
    assert fetched(repo, Server(web.url, login))[0] == b"private"
    for other in (None, basic("team", "guess")):
        with pytest.raises(SourceOutageError):
            fetched(repo, Server(web.url, other))

    web.refusals, web.login = [], "another"
    with pytest.raises(SourceError, match="401"):
        fetched(repo, Server(web.url, login))
    web.refusals = list(DOWN)
    with pytest.raises(SourceOutageError):
        fetched(repo, Server(web.url, login))


def test_the_schedule_takes_the_shortest_interval_and_backs_off():
    now, failures = [0.0], []

    @dataclass(frozen=True)
    class Counter(Remote):
        def fetch(self, seconds, shared, last):
            if failures:
                raise UnavailableError("down")
            return "same"

    sources = Sources(
        poll_seconds=60, fetch_seconds=1, on_news=lambda: None, on_schedule=lambda: None, clock=lambda: now[0]
    )
    for use in (Use("a", 600), Use("a", 10), Use("b"), Use("c", 0.01), Use("d", 5, True)):
        sources.get(Counter(), use, Once())
    assert sources.due() == {"a": 10, "b": 60, "c": 1}
    failures.append(True)
    for longest in (2, 4, 8, 16, 30, 30):
        sources.poll("c")
        assert longest * 0.8 <= sources.due()["c"] <= longest
    failures.clear()
    sources.poll("c")
    now[0] += 4
    assert sources.due() == {"a": 6, "b": 56, "c": -3}


def test_a_first_fetch_holds_up_only_the_units_that_may_need_it(repo, team):
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "team", "optional": True}]}
    crowd = "".join(unit(f"crowd-{number}", path="empty", sourceRef=TEAM) for number in range(150))
    team.repo.write({"empty/README": ""}).commit()
    files = {
        "root/a.yaml": team.declared() + crowd + unit("quick") + unit("user", postBuild=variables),
        "quick/a.yaml": config_map("quick", word="here"),
        "user/a.yaml": config_map("user", word="is ${word:=default}"),
    }

    async def scenario():
        async with rendering(repo) as renders:
            team.answers.clear()
            renders.commit(files)
            while not (during := await renders.render()).units[1:] or unit_named(during, "quick").awaited:
                await renders.hear_news()
            assert (during.errors, data_of(during, "quick")) == ([], {"word": "here"})
            for name in ("team", "user"):
                assert unit_named(during, name).awaited
                assert not unit_named(during, name).manifests
            team.answers.set()
            await renders.hear_news()
            assert data_of(await renders.settled(), "user") == {"word": "is old"}

    asyncio.run(scenario())


def test_with_no_copy_an_outage_names_the_source_until_it_ends(repo, team):
    async def scenario():
        async with rendering(repo, polls=True) as renders:
            team.status = 503
            (error,) = (await renders.settled({"root/a.yaml": team.declared()})).errors
            assert (type(error), error.subject) == (SourceOutageError, "GitRepository/default/team")
            team.status = None
            await renders.hear_news()
            assert data_of(await renders.settled(), "team") == {"word": "old"}

    asyncio.run(scenario())


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """While this file exists, kustomize does not get on with a build that holds the word `slowly`."""
    file, folder = tmp_path / "gate", tmp_path / "bin"
    script = (
        f'#!/bin/sh\nwhile [ -e {file} ] && grep -rqs slowly "$TMPDIR"; do sleep 0.05; done\n'
        f'exec {find("kustomize")} "$@"\n'
    )
    Repository(folder).write({"kustomize": script})
    (folder / "kustomize").chmod(0o700)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    file.touch()
    yield file
    file.unlink(missing_ok=True)


def slow_tree(word):
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "slow"}]}
    return {
        "root/a.yaml": unit("slow") + unit("quick") + unit("user", postBuild=variables),
        "slow/kustomization.yaml": kustomization(resources=["a.yaml"]),
        "slow/a.yaml": config_map("slow", word=word) + unit("child"),
        "child/a.yaml": secret("child", a="b"),
        "quick/a.yaml": config_map("quick", word=word),
        "user/a.yaml": config_map("user", word=f"{word} ${{word}}"),
    }


def test_a_slow_build_is_left_running_and_its_last_one_stays(repo, gate):
    async def scenario():
        async with rendering(repo) as renders:
            await renders.settled(slow_tree("old"))
            renders.commit(slow_tree("slowly"))
            for _ in range(2):
                during = await renders.render()
                assert {each.id.name: each.awaited for each in during.units if each.awaited} == {
                    "slow": "its build to end",
                    "user": "the build of Kustomization/default/slow",
                }
                words = [data_of(during, name)["word"] for name in ("slow", "quick", "user")]
                assert words == ["old", "slowly", "old old"]
                assert unit_named(during, "child").manifests
            gate.unlink()
            await renders.hear_news()
            gate.touch()  # so that it could not be built again
            assert data_of(await renders.settled(), "user") == {"word": "slowly slowly"}

    asyncio.run(scenario())


def test_a_new_commit_does_not_wait_for_the_build_that_it_replaces(repo, gate):
    async def scenario():
        async with rendering(repo) as renders:
            renders.commit(slow_tree("slowly"))
            assert unit_named(await renders.render(), "slow").awaited
            assert data_of(await renders.settled(slow_tree("new")), "user") == {"word": "new new"}

    asyncio.run(scenario())


def test_a_slow_failure_is_reported_and_holds_while_it_is_tried_again(repo, gate):
    broken = {"slow/kustomization.yaml": kustomization(resources=["a.yaml"], patches=[{"patch": "slowly"}])}

    async def scenario():
        async with rendering(repo) as renders:
            renders.commit(slow_tree("old") | broken)
            assert unit_named(await renders.render(), "slow").awaited
            gate.unlink()
            await renders.hear_news()
            gate.touch()
            for _ in range(3):
                slow = unit_named(await renders.render(), "slow")
                assert (slow.awaited, [each.message for each in slow.errors]) == (
                    None,
                    ["kustomize build failed"],
                )

    asyncio.run(scenario())


def test_a_slow_tenant_holds_up_nobody_who_looks_in_another_namespace(repo, gate):
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "absent", "optional": True}]}
    tenant = unit("slow", {"namespace": "team"}, serviceAccountName="team")
    files = slow_tree("slowly") | {
        "root/a.yaml": tenant + unit("user", postBuild=variables | {"substitute": {"word": "given"}})
    }

    async def scenario():
        async with rendering(repo) as renders:
            renders.commit(files)
            during = await renders.render()
            assert [each.id.name for each in during.units if each.awaited] == ["slow"]
            assert data_of(during, "user") == {"word": "slowly given"}

    asyncio.run(scenario())


def test_a_repository_that_comes_back_into_use_does_not_go_back_in_time(repo, team):
    async def scenario():
        async with rendering(repo) as renders:
            await renders.settled({"root/a.yaml": team.declared()})
            await renders.settled({"root/a.yaml": config_map("alone")})
            team.push("new")
            await renders.renderer.refresh_sources()
            assert data_of(await renders.settled({"root/a.yaml": team.declared()}), "team") == {"word": "new"}

    asyncio.run(scenario())
