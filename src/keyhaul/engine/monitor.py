"""Keeps the health of every object known, whether or not anything waits for it.

An object is read when keyhaul has applied it, and when a watch says that it or one of its pods has changed.
A single sync reads once at its end, and meanwhile only for the units that wait.
"""

import asyncio
import contextvars
from collections import defaultdict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol

from keyhaul.apply.plan import digest_of
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.census import Census, Counted
from keyhaul.engine.engine import Engine
from keyhaul.engine.queue import Backoff
from keyhaul.engine.records import Records
from keyhaul.engine.subjects import NEVER, Subject, is_for_presence
from keyhaul.engine.watches import Throttle
from keyhaul.errors import KeyhaulError, UnavailableError, as_reportable
from keyhaul.health.finding import finding_of, unknown
from keyhaul.health.pods import POD, PODS, UNSEEN
from keyhaul.health.words import NOTHING_PUBLIC, Public, public_in
from keyhaul.kube.changes import version_of
from keyhaul.kube.client import Client
from keyhaul.kube.live import Live, read_live
from keyhaul.kube.pool import for_each
from keyhaul.kube.watch import Subscription, watcher_of
from keyhaul.model import Object, ObjectId, dig
from keyhaul.state.report import Report
from keyhaul.tree.graph import Node
from keyhaul.tree.tenancy import account_of, acting_as
from keyhaul.tree.tenants import Account
from keyhaul.waiting import Coalesced, cancel_all

_GATHER_SECONDS = 0.1
_AFTER_A_RUN_SECONDS = 1.0
"""Most runs are followed by the end of their pass before that, which looks too."""
_READ_SECONDS = 20.0
_PASS_SECONDS = 10.0
"""For which the end of one of the agent's passes waits. What comes later is told by itself."""
_RECORD_SECONDS = 30.0
_STORING = Backoff(0.2, 30)
_KEPT_OF_A_NAME = 40
"""A pod's name begins with at least so much of its workload's."""


class Host(Protocol):
    is_continuous: bool
    engine: Engine | None

    @property
    def records(self) -> Records: ...

    def report(self, *, whole: bool = True) -> Report: ...

    def on_progress(self, report: Report) -> None: ...


class Monitor:
    def __init__(self, view: ClusterView, host: Host) -> None:
        self._view, self._host, self._loop = view, host, asyncio.get_running_loop()
        self.of_hub: Monitor | None = None
        self._known: Census | None = None
        self._look = Coalesced(self._look_now)
        self._store = Throttle(self._start_storing, _STORING)
        self._pods: dict[str, Subscription] = {}
        self._with_pods: dict[str, list[Subject]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._concluding = 0
        """How many wait for a look, and will themselves store and tell what it finds."""
        self._is_closed = False

    def on_change(self) -> None:
        """A run has begun or ended, or waits for something else."""
        self._look_in(_AFTER_A_RUN_SECONDS)

    async def look(self) -> None:
        """Before the statuses are stored."""
        if self._is_closed or not self._census():
            return
        self._concluding += 1
        try:
            seconds = _PASS_SECONDS if self._host.is_continuous else _READ_SECONDS
            await asyncio.wait([task := self._spawn(self._look())], timeout=seconds)
        finally:
            self._concluding -= 1
        if task.done() and not task.cancelled():
            task.result()

    def add_to(self, report: Report) -> None:
        """It has its units."""
        if census := self._census():
            census.add_to(report)

    def tell(self) -> None:
        """Of a change between two passes."""
        if self._is_closed or not self._census():
            return
        self._store()
        if self.of_hub:
            self.of_hub.tell()
        elif self._host.is_continuous:
            self._host.on_progress(self._host.report(whole=False))

    def store_soon(self) -> None:
        """For another change between two passes, which shares the writes of health."""
        if not self._is_closed:
            self._store()

    async def close(self) -> None:
        """What it knows can still be reported."""
        self._is_closed = True
        self._store.cancel()
        if self._timer:
            self._timer.cancel()
        await cancel_all(self._tasks)
        await self._look.close()
        self._unsubscribe()

    def _census(self) -> Census | None:
        engine = self._host.engine
        if not (engine and engine.tree) or engine.tree.settings.dry_run:
            return None
        if not (self._known and self._known.engine is engine):
            self._unsubscribe()
            self._known = Census(self._view, engine, self._host.records)
        return self._known

    def _unsubscribe(self) -> None:
        own = (each.subscription for each in self._known.subjects.values()) if self._known else ()
        for subscription in filter(None, (*own, *self._pods.values())):
            subscription.close()
        self._pods, self._with_pods = {}, {}

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _look_in(self, seconds: float) -> None:
        at = self._loop.time() + max(seconds, _GATHER_SECONDS)
        if at < (self._timer.when() if self._timer else NEVER) and not self._is_closed:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(at, self._on_time)

    def _on_time(self) -> None:
        self._timer, engine = None, self._host.engine
        if self._host.is_continuous or (engine and any(run.waits for run in engine.queue.running.values())):
            self._spawn(self._look())

    def _start_storing(self) -> None:
        self._spawn(self._store_now())

    async def _store_now(self) -> None:
        if not (census := self._census()):
            return
        runs, records = census.engine.queue.running.values(), self._host.records
        if runs and records.head.outcome and not any(run.waits for run in runs):
            return  # their pass may find all as it should be, and then its end is the only write
        try:
            await records.store_status()
        except KeyhaulError as error:  # the next pass tells of a lasting failure
            if error.temporary:
                self._store()

    def _choice(self, engine: Engine, *, is_final: bool) -> Callable[[Node | None], bool]:
        """A unit that is being applied is looked at once that is over, or once it waits."""

        def is_chosen(node: Node | None) -> bool:
            if run := node and engine.queue.running.get(node.name):
                return bool(run.waits or (run.wait and self._host.is_continuous))
            return node is not None and (is_final or self._host.is_continuous)

        return is_chosen

    async def _look_now(self) -> None:
        if not (census := self._census()):
            return
        is_final, members = self._concluding > 0, census.members
        is_chosen = self._choice(census.engine, is_final=is_final)
        unread = [
            each
            for each in census.releases()
            if not members.is_current(each) and is_chosen(census.node_of(each.own_unit))
        ]
        await for_each("reading Helm's records", unread, members.read)
        members.keep_only(each.own_unit for each in census.releases())
        due = self._due(census, is_chosen, is_final=is_final)
        before = [(each.finding, each.stamp, each.applied) for each, _ in due]
        groups = defaultdict(list)
        for subject, counted in due:
            assert counted.node
            groups[self._account(census, counted.node), counted.id.type].append((subject, counted))
        await asyncio.gather(*(self._read(census, key[0], group) for key, group in groups.items()))
        if self._host.is_continuous or not is_final:
            self._follow_pods(census)
            chosen = (each for each in census.subjects.values() if is_chosen(census.node_of(each.unit)))
            self._look_in(min((each.due_at for each in chosen), default=NEVER) - self._loop.time())
        if any(each.own_unit in members.failures for each in unread):
            self._look_in(_RECORD_SECONDS)
        has_changed = unread or before != [(each.finding, each.stamp, each.applied) for each, _ in due]
        if has_changed and not self._concluding:
            self.tell()

    def _due(
        self, census: Census, is_chosen: Callable[[Node | None], bool], *, is_final: bool
    ) -> list[tuple[Subject, Counted]]:
        now, is_last = self._loop.time(), is_final and not self._host.is_continuous
        judged = [each for each in census.objects() if each.watch]
        stored = census.as_last_stored(judged) if is_last else {}
        old, census.subjects, due = census.subjects, {}, []
        for each in judged:
            assert each.watch
            subject = old.pop((each.unit, each.id), None) or Subject(each.unit, each.watch)
            census.subjects[each.unit, each.id], subject.watch = subject, each.watch
            if not is_chosen(each.node):
                continue
            if subject.finding is None and each.id in stored and not each.entry.release:
                subject.note(stored[each.id], each.stamp, each.applied, each.applied, now)
                continue
            if not is_last:
                self._subscribe(subject)
            # The watch of a single sync may not have told yet what its wait has seen.
            is_doubted = is_last and subject.subscription is not None
            if (
                not subject.is_about(each.stamp, each.applied)
                or subject.due_at <= now
                or (is_final and subject.has_news)
                or is_doubted
            ):
                due.append((subject, each))
        for subject in old.values():
            if subject.subscription:
                subject.subscription.close()
        return due

    def _subscribe(self, subject: Subject) -> None:
        """Before it is read, so that no change falls between the two."""

        def hear(_: ObjectId, metadata: Object | None) -> None:
            subject.heard = dig(metadata, "resourceVersion") or ""
            if subject.has_news:
                self._look_in(subject.due_at - self._loop.time())

        if not subject.subscription and (served := self._view.discovery.versions(*subject.watch.id.type)):
            subject.subscription = watcher_of(self._view.client).subscribe(
                served[0], [subject.watch.id], hear
            )
            subject.stamp = None  # its kind may only just have come

    def _account(self, census: Census, node: Node) -> Account:
        assert census.engine.tree
        if isinstance(node.unit, ReleaseUnit) and (release := node.unit.release):
            return Account(release.id.namespace, release.service_account)
        return account_of(census.engine.tree.graph, node)

    async def _read(self, census: Census, account: Account, group: list[tuple[Subject, Counted]]) -> None:
        """Objects of one kind, with the rights of their unit. A kind that hangs holds up no other."""
        discovery, ids = self._view.discovery, [each.id for _, each in group]
        client, live = self._view.client, Live()
        is_bare = all(is_for_presence(subject.watch) for subject, _ in group)
        for subject, _ in group:
            subject.heard, subject.is_poked = None, False
        try:
            client = acting_as(client.scrubbing(client.transport.redactor), account)
            async with asyncio.timeout(_READ_SECONDS):
                live = await read_live(client, discovery, ids, metadata_only=is_bare)
        except Exception as error:
            live = dict.fromkeys(ids, _reportable(error))
        await for_each("judging health", group, partial(self._judge, census, client, live))

    async def _judge(self, census: Census, client: Client, live: Live, pair: tuple[Subject, Counted]) -> None:
        subject, each = pair
        assert census.engine.tree
        target = None if each.entry.release else census.engine.tree.targets.get(each.id)
        is_as_declared = target is not None and digest_of(target) == each.entry.digest

        async def public() -> Public:
            if each.node and isinstance(each.node.unit, ReleaseUnit):
                return await census.engine.releases.public_words(each.node.unit)
            if not target:
                return NOTHING_PUBLIC
            has_no_secret = is_as_declared and not (target.manifest.mask or each.entry.secret_paths)
            return None if has_no_secret else public_in(target.manifest)

        found = live.get(each.id)
        version = version_of(found)
        try:
            async with asyncio.timeout(_READ_SECONDS):
                finding = await finding_of(
                    client,
                    self._view.discovery,
                    subject.watch,
                    found,
                    public,
                    are_secrets_known=is_as_declared,
                )
        except Exception as error:  # one odd status must not hide the others
            finding, version = unknown(_reportable(error)), None
        subject.note(finding, each.stamp, each.applied, version, self._loop.time())

    def _follow_pods(self, census: Census) -> None:
        """Only while a workload is not ready. It does not change when its pods begin to crash."""
        self._with_pods = defaultdict(list)
        for each in census.subjects.values():
            finding, key = each.finding, each.watch.id
            if finding and finding.has_pods and key.type != POD and UNSEEN not in (finding.cause or ""):
                self._with_pods[key.namespace].append(each)
        for namespace in self._pods.keys() - self._with_pods.keys():
            self._pods.pop(namespace).close()
        for namespace in self._with_pods.keys() - self._pods.keys():
            everyone = ObjectId(*POD, namespace, "")
            self._pods[namespace] = watcher_of(self._view.client).subscribe(PODS, [everyone], self._on_pod)
            self._spawn(self._catch_up(self._pods[namespace], everyone))

    async def _catch_up(self, subscription: Subscription, everyone: ObjectId) -> None:
        await subscription.started()
        self._on_pod(everyone, None)  # they were read before they were watched

    def _on_pod(self, everyone: ObjectId, metadata: Object | None) -> None:
        for each in self._with_pods.get(everyone.namespace, ()):
            if metadata is None or metadata["name"].startswith(each.watch.id.name[:_KEPT_OF_A_NAME]):
                each.is_poked = True
                self._look_in(each.due_at - self._loop.time())


def _reportable(error: Exception) -> KeyhaulError:
    if isinstance(error, TimeoutError):
        return UnavailableError(f"there was no answer within {_READ_SECONDS:g} s")
    return as_reportable(error)
