"""The sweep with its real rules, holds and pruner, on a simulated clock and a cluster in memory."""

import asyncio
from asyncio import sleep
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from keyhaul.apply.view import ClusterView
from keyhaul.dialects.kinds import KUSTOMIZATION
from keyhaul.engine import pruner
from keyhaul.engine.engine import Observer
from keyhaul.engine.queue import SUPERSESSION, Ending, Queue, Trigger
from keyhaul.engine.records import Records
from keyhaul.engine.sweep import SWEEP, Sweep
from keyhaul.errors import InputError, InterruptedWaitError, RejectedError
from keyhaul.kube import changes
from keyhaul.kube.pool import REQUESTS_AT_ONCE
from keyhaul.kube.resources import Resource
from keyhaul.model import Manifest, Mask, ObjectId, Unit, UnitPolicy
from keyhaul.prune import terminating
from keyhaul.prune.holds import Unsettled
from keyhaul.state.inventory import Inventory
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.suspensions import Suspended
from keyhaul.tree.targets import Targets
from keyhaul.tree.tenancy import Rights
from keyhaul.tree.tree import Tree
from keyhaul.tree.unseen import Unseen

SETTINGS = SyncSettings(SyncName(), prune=True, timeout=300)
DELETE_SECONDS = 1
DAY = 86400


def now():
    return asyncio.get_running_loop().time()


@pytest.fixture(autouse=True)
def one_clock(monkeypatch):
    for module in (pruner, terminating, changes):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=now))


class Api:
    """Stands in for the client. An account may write only in its own namespace, and nothing is watched."""

    def __init__(self):
        self.objects, self.deleted_at, self.refused, self.slow = {}, {}, set(), {}
        self.user = ""
        unwatched = SimpleNamespace(is_watched=False, close=lambda: None)
        self.cluster = type("Cluster", (), {"server_time": staticmethod(now)})()
        self.cluster.watcher = SimpleNamespace(subscribe=lambda *_: unwatched)

    def acting_as(self, user):
        other = copy(self)
        other.user = user
        return other

    async def create(self, _resource, review):
        namespace = review["spec"]["resourceAttributes"]["namespace"]
        return {"status": {"allowed": self.user.split(":")[2] == namespace}}

    async def get(self, _resource, namespace, name, **_):
        return self.objects.get(f"{namespace}/{name}")

    async def list(self, _resource, namespace, **_):
        for key, each in list(self.objects.items()):
            if key.startswith(f"{namespace}/"):
                yield each

    async def delete(self, _resource, namespace, name, uid, **_):
        """A request that has been sent is carried out, whether or not anyone waits for its answer."""
        return await asyncio.shield(self._delete(f"{namespace}/{name}", uid))

    async def _delete(self, key, uid):
        await sleep(self.slow.get(key, DELETE_SECONDS))
        metadata = self.objects[key]["metadata"]
        assert metadata["uid"] == uid
        if key in self.refused:
            raise RejectedError("a webhook says no")
        self.deleted_at[key] = now()
        if metadata.get("finalizers"):
            metadata["deletionTimestamp"] = datetime.fromtimestamp(now(), UTC).isoformat()
            return False
        del self.objects[key]
        return True


def manifest(api_version, kind, key, **fields):
    namespace, name = key.split("/")
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}}
    return Manifest(body | fields, f"{namespace}.yaml", 1, Mask())


def name_of(short):
    return f"Kustomization/{short}/{short}"


def unit(short, *keys, after=(), tenant=False, **spec):
    """A Kustomization in the namespace of its name, with these ConfigMaps and one that always stays."""
    spec["dependsOn"] = [{"name": each, "namespace": each} for each in after]
    return Unit(
        name_of(short),
        [manifest("v1", "ConfigMap", each) for each in (f"{short}/stays", *keys)],
        id=ObjectId(*KUSTOMIZATION, short, short),
        declared_by=manifest(f"{KUSTOMIZATION[0]}/v1", "Kustomization", f"{short}/{short}", spec=spec),
        parent="root",
        policy=UnitPolicy(service_account=short if tenant else ""),
    )


def broken(built):
    built.fail(InputError("a typo"))
    return built


class World:
    """Plays the engine's part. The first units are live and recorded."""

    def __init__(self, *units):
        self.api, self.unsettled, self.scripts = Api(), [], {}
        self.view = ClusterView(self.api)
        self.view.discovery.add([Resource("", "v1", "ConfigMap", "configmaps", namespaced=True)])
        self.records = Records(None, None, Inventory(repository="r", paths=()), lambda head, _: head)
        self.queue = Queue(self._work)
        no_releases = SimpleNamespace(
            children=SimpleNamespace(emitting=lambda _tree: set()),
            claims=SimpleNamespace(behind_pins=lambda _owners: asyncio.sleep(0, {})),
        )
        self._sweep = Sweep(
            self.view,
            self.records,
            no_releases,
            self.queue,
            None,
            lambda _: None,
            Observer().neighbours,
            is_dry_run=False,
        )
        self.commit(*units)
        for target in self.tree.targets.values():
            key = f"{target.id.namespace}/{target.id.name}"
            live = {"metadata": target.body["metadata"] | {"uid": key, "resourceVersion": "1"}}
            self.api.objects[key], self.records.entries[target.id] = live, target.entry(live)

    def commit(self, *units):
        units, records = [Unit("root", [manifest("v1", "ConfigMap", "root/stays")]), *units], self.records
        graph, rights = Graph(units, "default"), Rights(self.api, lambda: self.view.discovery)
        by_unit = Targets("default", SETTINGS.name, b"key").of(units, self.view.discovery)
        targets = {each.id: each for found in by_unit.values() for each in found}
        unseen = Unseen(graph, targets.values(), rights.may_write, records.lineage.accounts_from)
        self.tree = Tree(None, graph, by_unit, targets, [], unseen, Suspended(), SETTINGS, "default")
        records.lineage.update(graph)
        records.move(targets.values())
        records.mark_lost(records.entries.keys() - self.tree.wanted, len(records.entries))
        self.queue.remove(SWEEP)

    def wait_for_ever(self, short, **how):
        self.scripts[name_of(short)] = lambda run: self.queue.park(run, SUPERSESSION, "a Pod")
        self.queue.wake(name_of(short), Trigger.CHANGE)
        self.unsettled.append(Unsettled(name_of(short), is_running=True, **how))

    def keep_clear(self, short):
        """A run that ends where the unit would begin to read its objects."""
        tree, name = self.tree, name_of(short)
        self.scripts[name] = lambda run: self._sweep.keep_clear(
            SimpleNamespace(run=run, tree=tree, node=tree.graph.nodes[name])
        )
        return self.queue.wake(name, Trigger.CHANGE, supersedes=True)

    def start_sweep(self):
        return self.queue.wake(SWEEP, Trigger.FULL)

    async def sweep(self):
        await self.start_sweep().ended.wait()
        return self.results("action")

    def results(self, field):
        return {f"{each.namespace}/{each.name}": getattr(each, field) for each in self.recorder.objects}

    def recorded(self):
        return {f"{each.namespace}/{each.name}" for each in self.records.entries}

    async def _work(self, run):
        async def go_on():
            run.stop_if_superseded()

        try:
            if run.name == SWEEP:
                self.recorder = self.records.recorder()
                await self._sweep.run(run, self.tree, self.api, self.recorder, self.unsettled, go_on)
            else:
                await self.scripts[run.name](run)
        except InterruptedWaitError:
            return Ending.UNDECIDED
        return Ending.SUCCEEDED


async def test_it_deletes_while_another_unit_waits_for_ever():
    world = World(unit("fast", "fast/old"), unit("slow", "slow/old"))
    world.commit(unit("fast"), unit("slow"))
    world.wait_for_ever("slow")
    assert await world.sweep() == {"fast/old": "pruned", "slow/old": "held"}
    assert world.api.deleted_at == {"fast/old": DELETE_SECONDS}
    assert world.recorded() == world.api.objects.keys()


@pytest.mark.parametrize(("is_applied", "action"), [(False, "held"), (True, "pruned")])
async def test_a_unit_keeps_what_it_depends_on_until_it_is_applied(is_applied, action):
    world = World(unit("db", "db/old"), unit("app", after=["db"]))
    world.commit(unit("db"), unit("app", after=["db"]))
    world.wait_for_ever("app", is_applied=is_applied)
    assert await world.sweep() == {"db/old": action}


async def test_an_object_that_moved_to_a_waiting_unit_stays():
    world = World(unit("fast", "shop/moving"), unit("slow"))
    world.commit(unit("fast"), unit("slow", "shop/moving"))
    world.wait_for_ever("slow")
    assert await world.sweep() == {}
    assert "shop/moving" in world.recorded() & world.api.objects.keys()


@pytest.mark.parametrize(
    ("limit", "elsewhere"),
    [({"tenant": True}, "pruned"), ({"targetNamespace": "team"}, "pruned"), ({}, "held")],
    ids=["tenant", "target namespace", "no limit"],
)
async def test_a_broken_unit_holds_only_what_it_could_claim(limit, elsewhere):
    world = World(unit("team", "team/own", **limit), unit("other", "team/old", "other/old"))
    world.commit(broken(unit("team", **limit)), unit("other"))
    world.unsettled = [Unsettled(name_of("team"))]
    assert await world.sweep() == {"team/old": "held", "other/old": elsewhere}
    assert world.results("reason")["team/old"] == f"{name_of('team')} did not render, and may declare it now"
    assert {"team/own", "team/stays", "team/old"} <= world.recorded() & world.api.objects.keys()


async def test_a_failed_tenant_is_no_successor_to_a_unit_outside_its_rights():
    world = World(unit("team", tenant=True), unit("gone", "team/old"))
    world.commit(unit("team", tenant=True))
    world.unsettled = [Unsettled(name_of("team"))]
    assert await world.sweep() == {"team/old": "held", "gone/stays": "pruned"}


@pytest.mark.parametrize("has_moved", [True, False])
async def test_a_build_that_has_not_ended_holds_until_it_has(has_moved):
    world = World(unit("fast", "fast/old"), unit("slow"))
    world.commit(unit("fast"), replace(unit("slow"), awaited="its repository"))
    assert await world.sweep() == {"fast/old": "held"}
    assert "is still being built" in world.results("reason")["fast/old"]
    world.commit(unit("fast"), unit("slow", *["fast/old"] * has_moved))
    await world.sweep()
    assert ("fast/old" in world.api.objects) == has_moved


async def test_a_newer_tree_stops_it_before_the_next_deletion():
    world = World(unit("db"), unit("app", after=["db"]))
    world.commit()
    run = world.start_sweep()
    await sleep(DELETE_SECONDS / 2)
    world.commit(unit("db"))
    await run.ended.wait()
    await sleep(DAY)
    assert list(world.api.deleted_at) == ["app/stays"]
    assert world.recorded() == world.api.objects.keys()


async def test_a_unit_that_declares_again_what_is_being_deleted_waits_and_no_other_does():
    world = World(unit("app", "app/back"), unit("other"))
    world.commit(unit("app"), unit("other"))
    world.api.slow["app/back"] = 10
    world.start_sweep()
    await sleep(1)
    world.commit(unit("app", "app/back"), unit("other"))
    app, other = world.keep_clear("app"), world.keep_clear("other")
    await other.ended.wait()
    assert (now(), app.wait.what) == (1, "the deletion of what it declares again")
    await app.ended.wait()
    assert world.api.deleted_at == {"app/back": now()}
    assert Trigger.FULL in app.triggers


async def test_a_stopped_sweep_awaits_the_deletions_that_it_has_sent():
    old = [f"app/old-{number}" for number in range(2 * REQUESTS_AT_ONCE)]
    others = unit("other", *(f"other/{number}" for number in range(50)))  # so that it is no mass loss
    world = World(unit("app", *old), others)
    world.commit(unit("app"), others)
    world.api.slow = {key: 10 + number for number, key in enumerate(old)}
    world.start_sweep()
    await sleep(1)
    world.commit(unit("app", *old), others)
    await world.keep_clear("app").ended.wait()
    read_at = now()
    await sleep(DAY)
    assert len(world.api.deleted_at) == REQUESTS_AT_ONCE
    assert max(world.api.deleted_at.values()) == read_at
    assert world.results("action") == dict.fromkeys(world.api.deleted_at, "pruned")


@pytest.mark.parametrize("finalizers", [[], ["example.com/hold"]], ids=["gone", "terminating"])
async def test_a_unit_that_starts_late_looks_once_at_what_was_deleted(finalizers):
    world = World(unit("app", "app/back"))
    world.api.objects["app/back"]["metadata"]["finalizers"] = finalizers
    world.commit(unit("app"))
    run = world.start_sweep()
    await sleep(DELETE_SECONDS / 2)
    world.commit(unit("app", "app/back"))
    await run.ended.wait()
    assert list(world.api.deleted_at) == ["app/back"]
    for triggers in ({Trigger.CHANGE, Trigger.FULL}, {Trigger.CHANGE}):
        await (late := world.keep_clear("app")).ended.wait()
        assert late.triggers == triggers


def with_finalizer():
    """Both units have left, and the operator must outlast what it finalizes."""
    world = World(unit("operator"), unit("app", after=["operator"]))
    world.api.objects["app/stays"]["metadata"]["finalizers"] = ["example.com/hold"]
    world.commit()
    return world


async def test_what_a_deleted_object_depends_on_goes_after_its_finalizer():
    world = with_finalizer()
    run = world.start_sweep()
    await sleep(100)
    assert (list(world.api.deleted_at), run.wait.what) == (["app/stays"], "ConfigMap/app/stays to go")
    del world.api.objects["app/stays"]
    await run.ended.wait()
    assert 100 < world.api.deleted_at["operator/stays"] <= 101 + changes.LONGEST_PAUSE + DELETE_SECONDS
    assert (world.recorded(), world.recorder.errors) == ({"root/stays"}, [])


async def test_a_stuck_finalizer_is_waited_for_once_and_then_reported():
    world = with_finalizer()
    for action in ("pruned", "held"):
        assert await world.sweep() == {"app/stays": action, "operator/stays": "held"}
        assert now() == pytest.approx(DELETE_SECONDS + SETTINGS.timeout, abs=0.1)
        assert [each.code for each in world.recorder.errors] == ["terminating", "prune-held"]
    assert world.recorded() == {"root/stays", "app/stays", "operator/stays"}


async def test_a_newer_tree_ends_the_wait_for_a_finalizer():
    world = with_finalizer()
    run = world.start_sweep()
    await sleep(100)
    world.commit(unit("operator"))
    await run.ended.wait()
    assert now() == pytest.approx(100, abs=0.1)
    assert world.recorded() == world.api.objects.keys() == {"root/stays", "app/stays", "operator/stays"}


async def test_a_refused_deletion_holds_only_what_that_object_needs():
    world = World(unit("db"), unit("app", after=["db"]), unit("other"))
    world.api.refused.add("app/stays")
    world.commit()
    assert await world.sweep() == {"app/stays": "failed", "db/stays": "held", "other/stays": "pruned"}
    assert world.recorded() == world.api.objects.keys()
