"""Runs the triggers over each report, in the background, and posts what is due.

A message is noted in the ledger before it is sent, so no restart repeats it. What is still unsent when the
turn ends is struck out again, for the next leader.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from keyhaul.agent import log
from keyhaul.agent.alerts.news import Moment
from keyhaul.agent.alerts.subscriptions.application import Sighting, Status, application, statuses
from keyhaul.agent.alerts.subscriptions.health import Healths
from keyhaul.agent.alerts.subscriptions.ledger import MOST_KEYS, Ledger, Record, load, store
from keyhaul.agent.alerts.subscriptions.notices import Credentials, Notice
from keyhaul.agent.alerts.subscriptions.roster import Entry, Roster, gather
from keyhaul.agent.alerts.subscriptions.services import SERVICES, Letter, Threads
from keyhaul.agent.metrics import Metrics
from keyhaul.agent.senders.outbox import Outbox
from keyhaul.dialects.argo.notifications.config import Condition, Subscription, undelivered
from keyhaul.dialects.argo.notifications.expressions import AbsentError, evaluate, printed
from keyhaul.errors import KeyhaulError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.model import Object
from keyhaul.problems import Problem, storable
from keyhaul.programs.threads import in_thread
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.report import WRITES, ObjectResult, UnitResult, UnitState, timestamp
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.tree import Tree
from keyhaul.waiting import cancel_all, is_set_within

_SOON, _MINUTE, _RETRY_SECONDS = 2.0, 60.0, 300.0
_AT_ONCE = 2
"""Runs of helm."""


@dataclass(repr=False)
class _Seen:
    """What the triggers of one Application last ran on."""

    entry: Entry
    sighting: Sighting
    status: Status
    health: str
    changed_at: float
    due_at: float | None


class Desk:
    def __init__(
        self, client: Client, settings: SyncSettings, metrics: Metrics, on_warnings: Callable[[], None]
    ) -> None:
        self._client, self._settings, self._metrics, self._on_warnings = (
            client,
            settings,
            metrics,
            on_warnings,
        )
        self._outbox, self._healths = Outbox(self._on_result), Healths()
        self._helm, self._threads = asyncio.Semaphore(_AT_ONCE), Threads()
        self._moment: Moment | None = None
        self._writes: dict[str, list[ObjectResult]] = defaultdict(list)
        """Since the triggers last ran. Each write is in one report only."""
        self._roster: Roster | None = None
        self._ledger: Ledger | None = None
        self._stored: object = None
        self._inherited: set[str] = set()
        """The units of the first tree, until each is seen. With no ledger, what is well there is no news."""
        self._is_inheriting = True
        """Until a tree has had all its builds."""
        self._seen: dict[str, _Seen] = {}
        self._due: list[Notice] = []
        self._unsent: dict[tuple[str, str], float | None] = {}
        """By unit and key, with the time of the last failure."""
        self._final: set[tuple[str, str]] = set()
        """Those of them that the outbox does not try again."""
        self._credentials: Credentials | None = None
        """The last that any subscription had, since a message may outlast its subscription."""
        self._failures: dict[tuple[str, object], Problem] = {}
        self._woken, self._is_closing = asyncio.Event(), False
        self._worker = asyncio.create_task(self._work())

    @property
    def warnings(self) -> list[Problem]:
        return [*map(Problem.of, self._roster.problems if self._roster else ()), *self._failures.values()]

    def hear(self, moment: Moment) -> None:
        """Never waits. Of reports that pile up, the last counts."""
        self._moment = moment
        for each in moment.report.objects:
            if each.action in WRITES:
                self._writes[each.unit].append(each)
        self._woken.set()

    async def close(self, seconds: float) -> None:
        self._is_closing = True
        self._woken.set()
        try:
            await asyncio.wait([self._worker], timeout=seconds)
            await self._outbox.close(seconds)
        finally:
            await cancel_all([self._worker])
            await self._outbox.close(0)
        if self._ledger and self._unsent:
            for unit, key in self._unsent:
                self._strike(unit, key)
            with suppress(KeyhaulError, TimeoutError):  # as when the Lease is lost
                await asyncio.wait_for(self._store(self._ledger), seconds)

    async def _work(self) -> None:
        while True:
            self._woken.clear()
            pause: float | None = _MINUTE / 6
            try:
                await self._take()
                pause = self._pause()
                self._note(("", ""), None)
            except Exception as caught:
                error = as_reportable(caught).at(None)
                error.message = f"no subscription is delivered for now: {error.message}"
                self._note(("", ""), error)
            if self._is_closing and not self._woken.is_set():
                return
            await (self._woken.wait() if pause is None else is_set_within(self._woken, pause))

    def _pause(self) -> float | None:
        now = time.monotonic()
        times = [each.due_at for each in self._seen.values() if each.due_at is not None]
        times += [now + _MINUTE] * bool(self._unsent or (self._roster and self._roster.is_lacking))
        return max(min(times) - now, _SOON / 2) if times else None

    async def _take(self) -> None:
        if not self._moment:
            return
        roster = await self._gathered(self._moment.tree)
        if self._is_inheriting:
            self._inherited |= roster.entries.keys() - self._seen.keys()
            self._is_inheriting = roster.tree.is_awaited
        if not self._ledger and roster.entries:
            stored = await load(self._client, self._settings.name)
            self._ledger = stored or Ledger()
            if stored:
                self._stored, self._inherited, self._is_inheriting = stored.summary(), set(), False
        if (moment := self._moment).tree is not roster.tree:
            return  # a later report has woken the worker again
        writes, self._writes = self._writes, defaultdict(list)
        if not (ledger := self._ledger):
            return
        self._retry(time.monotonic() - _RETRY_SECONDS)
        self._let_go(ledger, roster)
        results = {each.name: each for each in moment.report.units}
        for name, entry in roster.entries.items():
            if result := results.get(storable(name)):
                seen = self._sighting(moment, name, result, writes.get(result.name, ()))
                await self._look(ledger, moment, entry, seen)
        await self._store(ledger)
        due, self._due = self._due, []
        for notice in due:
            queue = ledger.key_of(notice.wanted.service, notice.wanted.recipient)
            self._outbox.add(queue, partial(self._send, notice, []))

    def _place_of(self, moment: Moment, name: str) -> tuple[Client, Tree] | None:
        """Where the unit is built and applied."""
        place = moment.elsewhere.get(name, (self._client, moment.tree))
        return place if place and name in place[1].graph.nodes else None

    def _sighting(
        self, moment: Moment, name: str, result: UnitResult, writes: Sequence[ObjectResult]
    ) -> Sighting:
        """A cluster that is out of reach fails no operation: what it has is unknown."""
        place = self._place_of(moment, name)
        tree = place[1] if place else moment.tree
        is_unbuilt = any(each.graph.nodes[name].unit.errors for each in (tree, moment.tree)) or not place
        is_unknown = is_unbuilt and result.state is UnitState.FAILED
        return Sighting(result, tree.revision_of(name) or "", moment.errors.get(name, ()), is_unknown, writes)

    async def _gathered(self, tree: Tree) -> Roster:
        last = self._roster
        if last and last.tree is tree and not last.is_lacking:
            return last
        roster = self._roster = await gather(self._client, tree, last)
        self._credentials = roster.credentials or self._credentials
        known = set(map(str, last.problems if last else ()))
        for each in {str(each): each for each in roster.problems if str(each) not in known}.values():
            log.problem("a subscription cannot work", each)
        if last and (last.config and last.config.data) != (roster.config and roster.config.data):
            self._retry(float("inf"), only_final=True)
        self._failures = {
            (unit, wanted): each
            for (unit, wanted), each in self._failures.items()
            if not unit or (unit in roster.entries and wanted in ("health", *roster.entries[unit].app.routes))
        }
        self._on_warnings()
        return roster

    async def _store(self, ledger: Ledger) -> None:
        if (summary := ledger.summary()) != self._stored:
            await store(self._client, self._settings.name, ledger)
            self._stored = summary

    def _strike(self, unit: str, key: str) -> None:
        if self._ledger and (record := self._ledger.records.get(storable(unit))) and key in record.sent:
            record.sent.remove(key)

    def _retry(self, before: float, *, only_final: bool = False) -> None:
        """What has failed for good is due again, if its condition still holds."""
        for (unit, key), failed_at in list(self._unsent.items()):
            if (
                failed_at is not None
                and failed_at < before
                and (not only_final or (unit, key) in self._final)
            ):
                del self._unsent[unit, key]
                self._final.discard((unit, key))
                self._strike(unit, key)
                if seen := self._seen.get(unit):
                    seen.due_at = 0

    def _let_go(self, ledger: Ledger, roster: Roster) -> None:
        """Of Applications that have left. One below a unit with no build may still be declared."""
        nodes = roster.tree.graph.nodes
        present = {storable(name): node.unit for name, node in nodes.items()}
        for name in self._seen.keys() - roster.entries.keys():
            self._seen[name].due_at = None
        for name, record in list(ledger.records.items()):
            above = next((present[each] for each in record.above if each in present), None)
            if name in present or (above and (above.errors or above.awaited or above.policy.paused)):
                continue
            if last := self._seen.pop(name, None):
                self._due += self._run(ledger, roster.tree, last.entry, last.status, is_deleted=True)
            del ledger.records[name]

    async def _look(self, ledger: Ledger, moment: Moment, entry: Entry, seen: Sighting) -> None:
        tree, name, now = moment.tree, entry.app.unit.name, time.monotonic()
        built_in = (self._place_of(moment, name) or (None, tree))[1]
        last, record = self._seen.get(name), ledger.records.get(storable(name))
        is_running = record and record.operation and record.operation.phase == "Running"
        if not (seen.is_telling or (is_running and seen.result.state is UnitState.RUNNING)):
            if last:
                last.due_at = None
            return
        has_changed = not last or bool(seen.writes) or replace(last.sighting, writes=seen.writes) != seen
        is_due = has_changed or not last or (last.due_at is not None and last.due_at <= now)
        if last and not is_due and last.entry is entry:
            return
        health = last.health if last else "Unknown"
        if entry.needs_health and (is_due or health == "Unknown"):
            health = await self._health(moment, entry) or (record.health if record else health)
        record = ledger.records.setdefault(storable(name), record or Record(created_at=timestamp()))
        record.above = tuple(map(storable, reversed(tree.graph.chain(tree.graph.nodes[name])[:-1])))
        is_well = seen.sync == "Synced" and not seen.writes and health != "Degraded"
        is_known = is_well and name in self._inherited
        self._inherited.discard(name)
        for status in statuses(entry.body, record, seen, health, timestamp()):
            self._due += self._run(ledger, built_in, entry, status, is_quiet=is_known)
        changed_at = last.changed_at if last and not has_changed and last.health == health else now
        pause = _MINUTE if entry.needs_health or entry.needs_clock else None
        if entry.needs_health and health != "Healthy":
            pause = min(max((now - changed_at) / 4, _SOON), _MINUTE)
        self._seen[name] = _Seen(entry, seen, status, health, changed_at, pause and now + pause)
        await asyncio.sleep(0)

    async def _health(self, moment: Moment, entry: Entry) -> str | None:
        """None if it cannot be read, and then the last one holds."""
        unit = entry.app.unit
        place = self._place_of(moment, unit.name)
        try:
            health = await self._healths.of(*place, unit.name) if place else None
        except KeyhaulError as error:
            error = error.at(None)
            error.message = f"its triggers do not know its health: {error.message}"
            self._note((unit.name, "health"), unit.blame(error))
            return None
        self._note((unit.name, "health"), None)
        return health

    def _run(
        self,
        ledger: Ledger,
        tree: Tree,
        entry: Entry,
        status: Status,
        *,
        is_quiet: bool = False,
        is_deleted: bool = False,
    ) -> Iterator[Notice]:
        name, now = entry.app.unit.name, timestamp()
        record = ledger.records[storable(name)]
        more = {"uid": ledger.uid_of(storable(name)), "creationTimestamp": record.created_at}
        more |= {"deletionTimestamp": now} if is_deleted else {}
        body = {**entry.body, "metadata": {**entry.body["metadata"], **more}}
        variables = {**entry.variables, "app": application(body, status, now)}
        for wanted, route in entry.app.routes.items():
            for number, condition in enumerate(route.conditions):
                holds, once = self._judge(entry, wanted, condition, variables)
                key = ledger.key_of(*wanted[:3], number, condition.when, once)
                is_new = key not in record.sent
                self._strike(name, key)
                if not holds:
                    continue
                record.sent.append(key)
                if is_new and not is_quiet:
                    self._unsent[name, key] = None
                    source = partial(_source, tree, name)
                    yield Notice(
                        name, key, wanted, route, condition.send, body, status, now, entry.variables, source
                    )
        del record.sent[: -MOST_KEYS - sum(len(each.conditions) for each in entry.app.routes.values())]

    def _judge(
        self, entry: Entry, wanted: Subscription, condition: Condition, variables: Object
    ) -> tuple[bool, str]:
        """Whether it holds, and the value that it is told once for."""
        holds = False
        try:
            holds = evaluate(condition.when, variables) is True
            return holds, printed(
                evaluate(condition.once_per, variables)
            ) if holds and condition.once_per else ""
        except AbsentError:
            pass
        except KeyhaulError as error:
            error.message = f"its trigger fails: {error.message}"
            self._note((entry.app.unit.name, wanted), entry.app.unit.blame(undelivered(wanted, error)))
        return holds, ""

    async def _send(self, notice: Notice, filled: list[tuple[str, Object]]) -> bool:
        """`filled` lasts from one attempt to the next."""
        place, roster = (notice.unit, notice.key), self._roster
        assert self._credentials
        try:
            service = await self._credentials.given_to(notice.route.service, self._client, self._settings)
            if not filled:
                async with self._helm:
                    filled.append(await in_thread(notice.filled))
            await SERVICES[service.type](Letter(service, notice.wanted.recipient, *filled[0], self._threads))
        except Exception as caught:
            error = undelivered(notice.wanted, as_reportable(caught))
            self._unsent[place] = time.monotonic()
            if not error.temporary:
                self._final.add(place)
            entry = roster.entries.get(notice.unit) if roster else None
            blamed = entry.app.unit.blame(error) if entry else error.at(None, None, notice.unit)
            self._note((notice.unit, notice.wanted), blamed)
            raise error from None
        self._unsent.pop(place, None)
        self._note((notice.unit, notice.wanted), None)
        self._note(("", "dropped"), None)
        return True

    def _on_result(self, _queue: str, result: str, error: KeyhaulError | None) -> None:
        self._metrics.notifications.labels(result).inc()
        if result == "dropped":
            self._note(("", result), error)

    def _note(self, place: tuple[str, object], error: KeyhaulError | None) -> None:
        """A warning stays in the status until that subscription has worked."""
        if error:
            log.problem("a notification failed", error)
            self._failures[place] = Problem.of(error)
        if error or self._failures.pop(place, None):
            self._on_warnings()


def _source(tree: Tree, name: str) -> Snapshot | None:
    node, context = tree.graph.nodes.get(name), tree.rendered.context
    return context.snapshot_of(node.unit.source) if node and node.unit.source else context.synced.snapshot
