"""Waits for readiness and for deletion: what wakes them, and what they read."""

import asyncio

import pytest

from keyhaul import waiting
from keyhaul.errors import InterruptedWaitError
from keyhaul.health.wait import wait_for_checks
from keyhaul.kube import changes, watch
from keyhaul.model import HealthRule, ObjectId
from keyhaul.prune.terminating import Deletions
from tests.support.cluster import until
from tests.support.objects import Objects

IS_UP = HealthRule("", "ConfigMap", "data.state == 'up'")


class Wait:
    """For ConfigMaps that are down, or that a finalizer holds."""

    def __init__(self, cluster, relay, is_deletion):
        self.cluster, self.relay, self.is_deletion = cluster, relay, is_deletion
        self.ending = "to go" if is_deletion else "to be ready"
        self.told, self.uids, self.interruption = [], {}, asyncio.Event()
        for name in "ab":
            body = {"metadata": {"name": name, "finalizers": ["example.com/hold"]}, "data": {"state": "down"}}
            made = cluster.request("POST", cluster.path("configmaps"), body)
            self.uids[ObjectId("", "ConfigMap", cluster.name, name)] = made["metadata"]["uid"]
            if is_deletion:
                cluster.request("DELETE", cluster.path("configmaps", name))

    def settle(self, name):
        patch = {"metadata": {"finalizers": None}} if self.is_deletion else {"data": {"state": "up"}}
        self.cluster.patch("configmaps", name, patch)

    def reads(self, name):
        return sum(each.path.endswith(f"/configmaps/{name}") for each in list(self.relay.requests))

    async def has_gone_quiet(self):
        """Until several of its pauses have passed without a request."""
        await until(lambda: self.relay.watches and self.reads("a") > 1)
        for _ in range(100):
            before = len(self.relay.requests)
            await asyncio.sleep(0.4)
            if len(self.relay.requests) == before:
                return
        pytest.fail("it goes on polling")

    def run(self, meanwhile):
        """The names that were not settled."""

        async def wait(client, discovery):
            waiting.listener.set(lambda _, what: self.told.append(what))
            if not self.is_deletion:
                ids = list(self.uids)
                errors = await wait_for_checks(client, discovery, ids, [IS_UP], 3600, self.interruption)
                assert all(isinstance(each, InterruptedWaitError) for each in errors)
                return [each.subject.rpartition("/")[2] for each in errors]
            deletions = Deletions(client, discovery, 3600, self.interruption)
            for object_id, uid in self.uids.items():
                deletions.add(object_id, uid)
            await deletions.wait(self.uids)
            assert deletions.was_interrupted == self.interruption.is_set()
            return [each.name for each in deletions.remaining]

        async def both(client, discovery):
            async with asyncio.timeout(120):
                return (await asyncio.gather(wait(client, discovery), meanwhile()))[0]

        return Objects(self.cluster).call(both)


@pytest.fixture(params=["readiness", "deletion"])
def wait(request, cluster, relay, monkeypatch):
    monkeypatch.setattr(changes, "LONGEST_PAUSE", 0.1)
    monkeypatch.setattr(changes, "SAFETY_SECONDS", 3600)
    monkeypatch.setattr(watch, "POLL_SECONDS", 3600)
    return Wait(cluster, relay, request.param == "deletion")


def test_only_what_changed_is_read_again_and_the_status_says_what_is_left(wait, cluster):
    async def meanwhile():
        await wait.has_gone_quiet()
        before = wait.reads("a"), wait.reads("b")
        wait.settle("a")
        await until(lambda: "/b to" in wait.told[-1])
        assert (wait.reads("a"), wait.reads("b")) == (before[0] + 1, before[1])
        wait.settle("b")

    assert wait.run(meanwhile) == []
    assert list(dict.fromkeys(wait.told)) == [
        f"ConfigMap/{cluster.name}/a and 1 more {wait.ending}",
        f"ConfigMap/{cluster.name}/b {wait.ending}",
        None,
    ]


def test_nothing_is_watched_or_told_if_the_first_read_settles_it(wait, relay):
    wait.settle("a"), wait.settle("b")
    assert wait.run(lambda: asyncio.sleep(0.3)) == []
    assert [each.path for each in relay.requests if each.query] == []
    assert wait.told == []


def test_a_change_just_before_the_subscription_to_a_running_watch_is_not_missed(wait, relay, monkeypatch):
    subscribe = watch.Watcher.subscribe

    def without_a_first_list(self, resource, ids, on_change):
        wait.settle(ids[0].name)
        subscription = subscribe(self, resource, ids, lambda *_: None)
        monkeypatch.setattr(watch.Subscription, "is_watched", True)
        return subscription

    monkeypatch.setattr(watch.Watcher, "subscribe", without_a_first_list)
    assert wait.run(lambda: asyncio.sleep(0)) == []


@pytest.mark.parametrize("when", ["from the start", "later"])
def test_without_the_right_to_watch_it_reads_by_itself(wait, relay, when):
    if when == "from the start":
        relay.forbid_watches()

    async def meanwhile():
        if when == "later":
            await wait.has_gone_quiet()
            relay.forbid_watches()
        await until(lambda: wait.reads("a") > 8)
        wait.settle("a"), wait.settle("b")

    assert wait.run(meanwhile) == []


def test_a_watch_that_misses_the_change_is_made_up_for(wait, relay, monkeypatch):
    monkeypatch.setattr(changes, "SAFETY_SECONDS", 2)
    monkeypatch.setattr("keyhaul.kube.feed.SILENT_SECONDS", 3600)

    async def meanwhile():
        await wait.has_gone_quiet()
        relay.silence_watches()
        wait.settle("a"), wait.settle("b")

    assert wait.run(meanwhile) == []


def test_an_interruption_ends_a_quiet_wait(wait):
    async def meanwhile():
        await wait.has_gone_quiet()
        wait.interruption.set()

    assert wait.run(meanwhile) == ["a", "b"]
    assert wait.told[-1] is None
