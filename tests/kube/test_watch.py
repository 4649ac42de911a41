"""Watches of the real API server, with faults injected in front of it."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import pytest

from keyhaul.kube import feed, watch
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.kube.resources import NAMESPACES, SECRETS, Resource
from keyhaul.kube.watch import watcher_of
from keyhaul.model import ObjectId
from tests.support.cluster import Cluster, eventually, until, write_kubeconfig
from tests.support.relay import refusal
from tests.support.stand_in import RESET

CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps", namespaced=True)


@pytest.fixture
def watching(cluster, relay):
    """Runs a test with a client that goes through the relay."""

    def run(test):
        async def main():
            async with connect(load_config(cluster.kubeconfig)) as client:
                await test(watcher_of(client))

        asyncio.run(main())

    return run


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.1)


class Heard:
    def __init__(self, watcher, *ids, resource=CONFIG_MAPS):
        self.calls = []
        self.subscription = watcher.subscribe(resource, ids, lambda *call: self.calls.append(call))

    async def watched(self):
        await until(lambda: self.subscription.is_watched)
        return self

    async def of(self, object_id, metadata):
        """Until the last call for the id has brought that."""
        await until(lambda: dict(self.calls).get(object_id, "nothing") == metadata)


def id_in(cluster, name):
    return ObjectId("", "ConfigMap", cluster.name, name)


def create(cluster, name):
    body = {"metadata": {"name": name}, "data": {"first": "1"}}
    return cluster.request("POST", cluster.path("configmaps"), body)["metadata"]


def change(cluster, name, counter=itertools.count()):  # noqa: B008
    return cluster.patch("configmaps", name, {"data": {"n": str(next(counter))}})["metadata"]


def delete(cluster, name):
    cluster.request("DELETE", cluster.path("configmaps", name))


def lists(relay):
    """First pages only: other tests' objects decide how many follow."""
    return [each for each in relay.requests if "limit" in each.query and "continue" not in each.query]


def watched_paths(relay):
    return sorted(each.request.path.partition("?")[0] for each in list(relay.watches))


def test_subscribers_share_one_watch_of_metadata_and_hear_only_of_their_own(cluster, relay, watching):
    a, b, first = id_in(cluster, "a"), id_in(cluster, "b"), create(cluster, "a")

    async def test(watcher):
        assert watcher_of(watcher.client.acting_as("tenant")) is watcher
        one, other = Heard(watcher, a), await Heard(watcher, b).watched()
        changed, made = change(cluster, "a"), create(cluster, "b")
        delete(cluster, "a")
        await one.of(a, None)
        assert one.calls == [(a, first), (a, changed), (a, None)]
        assert other.calls == [(b, None), (b, made)]
        assert "someone" in [each["manager"] for each in changed["managedFields"]]
        assert watched_paths(relay) == ["/api/v1/configmaps"]
        assert len(lists(relay)) == 1
        assert all("as=PartialObjectMetadata" in each.headers["Accept"] for each in relay.requests)

    watching(test)
    eventually(lambda: not relay.watches)


def test_who_subscribes_between_pages_is_not_told_that_its_object_is_missing(
    cluster, relay, watching, monkeypatch
):
    monkeypatch.setattr(feed, "PAGE_SIZE", 2)
    made = {id_in(cluster, name): create(cluster, name) for name in "abcde"}
    a, late = id_in(cluster, "a"), []

    async def test(watcher):
        def subscribe_late(object_id, _):
            if object_id.name == "d":
                late.append(Heard(watcher, a))

        watcher.subscribe(CONFIG_MAPS, made, subscribe_late)
        heard = await Heard(watcher, *made).watched()
        assert dict(heard.calls) == made
        assert sum("continue" in each.query for each in relay.requests) >= 2
        changed = change(cluster, "a")
        await late[0].of(a, changed)
        assert late[0].calls == [(a, changed)]

    watching(test)


@pytest.mark.parametrize(("fault", "listed"), [("cut", 1), ("silence", 1), ("expire", 2)])
def test_a_broken_watch_misses_nothing(cluster, relay, watching, monkeypatch, fault, listed):
    monkeypatch.setattr(feed, "SILENT_SECONDS", 2 if fault == "silence" else 60)
    a, b = id_in(cluster, "a"), id_in(cluster, "b")
    create(cluster, "a"), create(cluster, "b")

    async def test(watcher):
        heard = await Heard(watcher, a, b).watched()
        getattr(relay, f"{fault}_watches")()
        changed = change(cluster, "a")
        delete(cluster, "b")
        await heard.of(a, changed)
        await heard.of(b, None)
        assert len(lists(relay)) == listed

    watching(test)


def test_an_idle_watch_goes_on_from_its_bookmark_without_a_list(cluster, relay, watching, monkeypatch):
    monkeypatch.setattr(feed, "WATCH_SECONDS", 5)

    def versions():
        return {each.query["resourceVersion"] for each in relay.requests if each.is_watch}

    async def test(watcher):
        heard = await Heard(watcher, id_in(cluster, "a")).watched()
        create(cluster, "other")
        await until(lambda: len(versions()) > 1)
        assert heard.calls == [(id_in(cluster, "a"), None)]
        assert [each.is_watch for each in relay.requests[1:]] == [True] * len(relay.requests[1:])
        assert relay.requests[-1].query["allowWatchBookmarks"] == "true"

    watching(test)


@pytest.mark.parametrize("anywhere", [False, True])
def test_an_id_with_no_name_hears_of_a_list_only_if_it_differs(cluster, relay, watching, anywhere):
    every = ObjectId("", "ConfigMap", "" if anywhere else cluster.name, "")
    create(cluster, "a"), create(cluster, "b")

    async def relist(heard, meanwhile):
        heard.calls.clear()
        before = len(lists(relay))
        relay.expire_watches()
        meanwhile()
        await until(lambda: len(lists(relay)) > before)
        await heard.watched()
        return heard.calls

    async def test(watcher):
        heard = Heard(watcher, every)
        await heard.subscription.started()
        made = create(cluster, "c")
        changed = change(cluster, "a")
        await heard.of(every, changed)
        assert heard.calls == [(every, made), (every, changed)]
        assert await relist(heard, lambda: None) == []
        assert await relist(heard, lambda: change(cluster, "b")) == [(every, None)]
        assert await relist(heard, lambda: delete(cluster, "a")) == [(every, None)]
        assert len(await relist(heard, lambda: create(Cluster(cluster.box), "a"))) == anywhere

    watching(test)


def test_an_id_with_no_name_hears_of_what_an_outage_hid_from_its_first_list(cluster, relay, watching):
    create(cluster, "a")
    relay.intercept = lambda request: refusal(401, "Unauthorized")

    async def test(watcher):
        heard = Heard(watcher, id_in(cluster, ""))
        await heard.subscription.started()
        delete(cluster, "a")
        relay.intercept = lambda request: None
        await heard.of(id_in(cluster, ""), None)

    watching(test)


def act_with_role(cluster, relay, verbs, *namespaces):
    cluster.kubectl("create", "serviceaccount", "agent")
    account = f"{cluster.name}:agent"
    for each in namespaces:
        each.kubectl("create", "role", "agent", f"--verb={verbs}", "--resource=configmaps")
        each.kubectl("create", "rolebinding", "agent", "--role=agent", f"--serviceaccount={account}")
    relay.token = cluster.kubectl("create", "token", "agent").strip()


def test_roles_for_namespaces_get_a_watch_for_each(cluster, relay, watching, quick):
    other = Cluster(cluster.box)
    act_with_role(cluster, relay, "get,list,watch", cluster, other)

    async def test(watcher):
        heard = await Heard(watcher, id_in(cluster, "a"), id_in(other, "a")).watched()
        relay.requests.clear()
        for each in (cluster, other):
            await heard.of(id_in(each, "a"), create(each, "a"))
        expected = sorted(each.path("configmaps") for each in (cluster, other))
        await until(lambda: watched_paths(relay) == expected)
        assert relay.requests == []

    watching(test)


@pytest.mark.parametrize("verbs", ["get,list", "get", "get,watch"])
def test_without_the_right_to_watch_it_polls_as_often_as_it_is_asked(
    cluster, relay, watching, monkeypatch, verbs
):
    monkeypatch.setattr(watch, "POLL_SECONDS", 3600)
    act_with_role(cluster, relay, verbs, cluster)
    a = id_in(cluster, "a")

    async def test(watcher):
        heard = Heard(watcher, a)
        await heard.of(a, None)
        heard.subscription.poll_every(0.05)
        await heard.of(a, create(cluster, "a"))
        await heard.of(a, change(cluster, "a"))
        delete(cluster, "a")
        await heard.of(a, None)
        assert not heard.subscription.is_watched
        assert any(each.path.endswith("/a") for each in relay.requests) == ("list" not in verbs)

    watching(test)


def test_a_right_that_goes_and_comes_back_is_followed(cluster, relay, watching, quick, monkeypatch):
    monkeypatch.setattr(watch, "RETRY_REFUSED_SECONDS", 0.2)
    a, every = id_in(cluster, "a"), id_in(cluster, "")

    async def test(watcher):
        heard = await Heard(watcher, a, every).watched()
        relay.forbid_watches()
        await heard.of(a, create(cluster, "a"))
        await heard.of(every, None)
        relay.allow_watches()
        await until(lambda: watched_paths(relay) == ["/api/v1/configmaps"] and heard.subscription.is_watched)
        assert [call for call in heard.calls if call[0] == every] == [(every, None)]
        await heard.of(a, change(cluster, "a"))

    watching(test)


def test_what_finds_no_room_among_the_watches_is_polled_by_one_list(
    cluster, relay, watching, quick, monkeypatch
):
    monkeypatch.setattr(watch, "WATCHES_AT_ONCE", 4)
    relay.forbid_watches(lambda request: request.path.startswith("/api/v1/configmaps"))
    places = [Cluster(cluster.box) for _ in range(9)]

    async def test(watcher):
        heard = Heard(watcher, *(id_in(each, "a") for each in places))
        # Each namespace that finds room is listed once, before its watch opens.
        await until(lambda: len(relay.watches) == 3 and len(lists(relay)) > 8)
        relay.requests.clear()
        for each in places:
            await heard.of(id_in(each, "a"), create(each, "a"))
        assert {each.path.partition("?")[0] for each in lists(relay)} == {"/api/v1/configmaps"}
        await Heard(watcher, ObjectId("", "Namespace", "", cluster.name), resource=NAMESPACES).watched()
        await until(lambda: len(relay.watches) == 4)

    watching(test)


@pytest.mark.parametrize("answer", [RESET, refusal(502, "BadGateway"), (200, {}, b"<html>\n")])
def test_a_proxy_that_breaks_every_watch_leaves_polling(cluster, relay, watching, quick, answer):
    relay.intercept = lambda request: answer if request.is_watch else None
    a = id_in(cluster, "a")

    async def test(watcher):
        heard = Heard(watcher, a)
        await heard.of(a, None)
        await heard.of(a, create(cluster, "a"))

    watching(test)


def test_an_outage_is_waited_out_with_growing_pauses(cluster, relay, watching, monkeypatch):
    a, pauses, wait = id_in(cluster, "a"), [], watch.is_set_within

    async def record(event, seconds):
        if seconds < watch.POLL_SECONDS:
            pauses.append(seconds)
        return await wait(event, seconds)

    async def test(watcher):
        heard = await Heard(watcher, a).watched()
        monkeypatch.setattr(watch, "is_set_within", record)
        relay.intercept = lambda request: refusal(503, "ServiceUnavailable")
        relay.cut_watches()
        made = create(cluster, "a")
        await until(lambda: len(pauses) >= 4)
        assert not heard.subscription.is_watched
        assert all(later >= 1.5 * earlier for earlier, later in itertools.pairwise(pauses))
        relay.intercept = lambda request: None
        await heard.of(a, made)

    watching(test)


def test_a_refused_token_is_read_again(cluster, relay, watching, tmp_path):
    token = tmp_path / "token"
    token.write_text("old")
    write_kubeconfig(cluster.kubeconfig, {"server": relay.url}, {"tokenFile": str(token)})
    relay.intercept = lambda request: (
        None if request.headers["Authorization"] == f"Bearer {token.read_text()}" else refusal(401, "No")
    )

    async def test(watcher):
        heard = await Heard(watcher, id_in(cluster, "a")).watched()
        token.write_text("new")
        relay.cut_watches()
        await heard.of(id_in(cluster, "a"), create(cluster, "a"))
        assert [each.headers["Authorization"] for each in relay.requests[-2:]] == ["Bearer old", "Bearer new"]

    watching(test)


@asynccontextmanager
async def widgets(cluster, version):
    group, schema = f"{cluster.name}.example.com", {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    path, name = f"/apis/{group}/{version}/namespaces/{cluster.name}/widgets", f"widgets.{group}"
    cluster.request(
        "POST", cluster.path("customresourcedefinitions"), {"metadata": {"name": name}, "spec": spec}
    )
    await until(lambda: cluster.request("GET", path))
    body = {"apiVersion": f"{group}/{version}", "kind": "Widget", "metadata": {"name": "a"}}
    yield cluster.request("POST", path, body)["metadata"]
    cluster.request("DELETE", cluster.path("customresourcedefinitions", name))
    await until(lambda: not cluster.get("customresourcedefinitions", name))


def test_a_kind_may_come_late_go_and_come_back_in_another_version(cluster, watching, quick):
    resource = Resource(f"{cluster.name}.example.com", "v1", "Widget", "widgets", namespaced=True)
    a = ObjectId(resource.group, "Widget", cluster.name, "a")

    async def test(watcher):
        heard = Heard(watcher, a, resource=resource)
        await heard.of(a, None)
        for version in ("v1", "v1", "v2"):
            async with widgets(cluster, version) as made:
                await heard.of(a, made)
                await heard.watched()
            await heard.of(a, None)

    watching(test)


def test_a_callback_that_raises_is_reported_without_its_words_and_stops_nobody(cluster, watching):
    a, reports = id_in(cluster, "a"), []

    def fail(*_):
        raise ValueError("hunter2")

    async def test(watcher):
        asyncio.get_running_loop().set_exception_handler(lambda _, context: reports.append(context))
        watcher.subscribe(CONFIG_MAPS, [a], fail)
        heard = await Heard(watcher, a).watched()
        await heard.of(a, create(cluster, "a"))

    watching(test)
    assert len(reports) == 2
    assert reports[0]["message"].startswith(f"ValueError at {__file__}")
    assert "hunter2" not in str(reports)


def test_a_watch_outlasts_its_last_subscription_only_a_little(cluster, relay, watching, quick, monkeypatch):
    a = id_in(cluster, "a")

    async def test(watcher):
        await Heard(watcher, ObjectId("", "Secret", cluster.name, "a"), resource=SECRETS).watched()
        first = await Heard(watcher, a).watched()
        first.subscription.close()
        first.subscription.close()
        second = Heard(watcher, a)
        await second.of(a, create(cluster, "a"))
        assert first.calls == [(a, None)]
        assert len(lists(relay)) == 2
        monkeypatch.setattr(watch, "LINGER_SECONDS", 0.1)
        second.subscription.close()
        await until(lambda: watched_paths(relay) == ["/api/v1/secrets"])
        third = await Heard(watcher, a).watched()
        await third.of(a, change(cluster, "a"))

    watching(test)
