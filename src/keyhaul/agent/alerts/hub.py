"""Takes each report from the leader, and does the rest in the background, so that no sync waits for it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from keyhaul.agent import log
from keyhaul.agent.alerts.directory import Declared, Directory, load, store
from keyhaul.agent.alerts.gathering import Gathering
from keyhaul.agent.alerts.letters import notices
from keyhaul.agent.alerts.news import Event, FalseStart, Moment, News
from keyhaul.agent.metrics import Metrics
from keyhaul.agent.senders.outbox import Outbox
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.problems import Problem
from keyhaul.programs.threads import in_thread
from keyhaul.state.inventory import Outcome
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.notifications import has_applications
from keyhaul.tree.tree import Tree
from keyhaul.waiting import cancel_all

if TYPE_CHECKING:
    from keyhaul.agent.alerts.subscriptions.desk import Desk

WARNING = "notification"
_WAITING_REPORTS = 32
LAST_SECONDS = 3.0
"""For what is unsent when the agent stops or loses the Lease."""


class Hub:
    def __init__(
        self, settings: SyncSettings, metrics: Metrics, on_warnings: Callable[[list[Problem]], None]
    ) -> None:
        self._settings, self._metrics, self._on_warnings = settings, metrics, on_warnings
        self._outbox = Outbox(self._on_result)
        self._moments: deque[Moment | FalseStart | Event] = deque(maxlen=_WAITING_REPORTS)
        self._workers: set[asyncio.Task[None]] = set()
        self.client: Client | None = None
        self._forget()

    def _forget(self) -> None:
        self.directory: Directory | None = None
        """None unless this replica leads, and has ended a pass."""
        self._stored: Directory | None = None
        self._tree: Tree | None = None
        """The one that the directory is of."""
        self._news: News | None = None
        self._early_news: News | None = None
        """From before the first tree."""
        self._before: Outcome | Report | None = None
        self._refusals: list[Problem] = []
        self._failures: dict[str, Problem] = {}
        self._subscriptions: Desk | None = None
        """Argo CD's, once a tree has had an Application."""

    def hear(self, moment: Moment, inherited: Outcome | None) -> None:
        if self._stored is None:
            self._before = self._before or inherited
            self._stored = None if inherited else Directory()  # a first sync has stored none
        self._add(moment)
        if not self._subscriptions and self.client and has_applications(moment.tree.rendered):
            from keyhaul.agent.alerts.subscriptions.desk import Desk

            self._subscriptions = Desk(self.client, self._settings, self._metrics, self._show)
        if self._subscriptions:
            self._subscriptions.hear(moment)

    def hear_false_start(self, start: FalseStart) -> None:
        self._add(start)

    def hear_event(self, event: Event) -> None:
        """One that belongs to no pass."""
        self._add(event)

    def _add(self, moment: Moment | FalseStart | Event) -> None:
        self._moments.append(moment)
        if not self._workers:
            self._workers.add(asyncio.create_task(self._work()))

    async def end_turn(self) -> None:
        closing = [asyncio.create_task(each.close(LAST_SECONDS)) for each in [self._subscriptions] if each]
        try:
            if self._workers:
                await asyncio.wait(self._workers, timeout=LAST_SECONDS)
            await asyncio.gather(self._outbox.close(LAST_SECONDS), *closing)
        finally:
            self._moments.clear()
            await cancel_all({*self._workers, *closing})
            await self._outbox.close(0)
            self._workers.clear()
            self._forget()
            self._on_warnings([])

    async def _work(self) -> None:
        while self._moments:
            with log.if_it_fails("notifying"):
                await self._take(self._moments.popleft())
        self._workers.clear()

    async def _take(self, moment: Moment | FalseStart | Event) -> None:
        assert self.client
        if isinstance(moment, Event):
            known = self.directory or await load(self.client, self._settings.name)
            await self._post(self.client, known, lambda: [moment])
            return
        if isinstance(moment, FalseStart):  # the Alerts of the last leader hold
            self.directory = self.directory or await load(self.client, self._settings.name)
            self._early_news = self._early_news or News(None)
            await self._post(self.client, self.directory, partial(self._early_news.of_false_start, moment))
            return
        with log.if_it_fails("reading Alerts and Receivers"):  # the last ones hold meanwhile
            await self._gather(self.client, moment.tree)
        if (directory := self.directory) is None:
            return
        if not any(each.id.kind == "Alert" for each in directory.objects):
            report = moment.report
            self._news = None
            self._before = Report(name="", revision=report.revision, units=report.units, errors=report.errors)
            return
        self._news, self._early_news = self._news or News(self._before, self._early_news), None
        await self._post(self.client, directory, partial(self._news.events, moment))

    async def _post(
        self, client: Client, directory: Directory, events: Callable[[], Iterable[Event]]
    ) -> None:
        for notice in await in_thread(lambda: list(notices(directory, list(events())))):
            self._outbox.post(str(notice.provider.id), partial(notice.letter, client, self._settings))

    async def _gather(self, client: Client, tree: Tree) -> None:
        """Again while anything is refused, since the right may have been granted by now."""
        if self._stored is None:
            self.directory = self._stored = await load(client, self._settings.name)
        if tree is not self._tree or self._refusals:
            gathering = Gathering(client, tree, self.directory or self._stored)
            self.directory, self._tree = await gathering.directory(), tree
            names = {str(each.id) for each in self.directory.objects}
            self._failures = {name: each for name, each in self._failures.items() if name in names}
            self._refusals = [self._logged("notifications are refused", each) for each in gathering.refusals]
            self._show()
        if self.directory and self.directory.objects != self._stored.objects:
            await store(client, self._settings.name, self.directory)
            self._stored = self.directory

    def note(self, declared: Declared, event: str, error: KeyhaulError | None) -> None:
        """A warning stays in the status until the object has worked."""
        name = str(declared.id)
        if error:
            self._failures[name] = self._logged(event, error.at(declared.file, declared.line, name))
        if error or self._failures.pop(name, None):
            self._show()

    def _on_result(self, name: str, result: str, error: KeyhaulError | None) -> None:
        self._metrics.notifications.labels(result).inc()
        for each in self.directory.objects if self.directory and (error or name in self._failures) else ():
            if str(each.id) == name:
                self.note(each, "a notification failed", error)

    def _logged(self, event: str, error: KeyhaulError) -> Problem:
        log.problem(event, error)
        return structs.replace(Problem.of(error), code=WARNING)

    def _show(self) -> None:
        argos = self._subscriptions.warnings if self._subscriptions else ()
        more = (structs.replace(each, code=WARNING) for each in argos)
        self._on_warnings(list(dict.fromkeys([*self._refusals, *self._failures.values(), *more])))
