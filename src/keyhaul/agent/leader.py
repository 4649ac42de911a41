"""The agent while it holds the Lease: decides when a pass is due, makes it, and answers requests."""

import asyncio
import gc
import time

from keyhaul.agent import log
from keyhaul.agent.backoff import backoff
from keyhaul.agent.fetcher import Fetched, Fetcher
from keyhaul.agent.login import Logins
from keyhaul.agent.marker import Marker
from keyhaul.agent.passes import Passes
from keyhaul.agent.poller import Poller
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.sinks import Sinks
from keyhaul.agent.status import PassResult, PassSummary, Trigger, timestamp
from keyhaul.errors import InterruptedWaitError, PruneHeldError
from keyhaul.kube.client import Client
from keyhaul.state.outcome import record_failure
from keyhaul.state.report import Report
from keyhaul.state.requests import answer
from keyhaul.waiting import is_set_within

_FROM_INTERRUPTION = (InterruptedWaitError.code, PruneHeldError.code)


class Leader:
    def __init__(
        self, settings: AgentSettings, client: Client, logins: Logins, passes: Passes, sinks: Sinks
    ) -> None:
        self._settings, self._client, self._passes = settings, client, passes
        self._sinks, self._status, self._marker = sinks, sinks.status, Marker(settings, client)
        fetcher = Fetcher(settings, client, logins, sinks.metrics.fetched)
        self.poller = Poller(fetcher.fetch, settings.poll_seconds, self._on_news)
        self._wake, self._interruption = asyncio.Event(), asyncio.Event()
        self._previous: Report | None = None
        self._requested = self._answered = self._failures = 0
        self._unsent_answer: Report | None = None
        self._syncing: str | None = None
        self._is_in_sync = self._is_stopping = False

    def on_request(self, number: int) -> None:
        """Called at each renewal of the Lease, with 0 if no request is pending."""
        if number and number != self._requested:
            self._requested = number
            self._wake.set()
            if self._status.is_syncing:  # it may be a standby's webhook, whose commit ends a health wait
                self.poller.wake()
        elif self._unsent_answer:
            self._wake.set()

    def stop(self) -> None:
        """The pass under way finishes, but waits for nothing's health."""
        self._is_stopping = True
        self._interruption.set()
        self._wake.set()

    async def run(self) -> None:
        watching = asyncio.create_task(self.poller.run())
        try:
            trigger: Trigger | None = "start"
            next_check = 0.0
            while trigger:
                if trigger != "commit":
                    next_check = time.monotonic() + self._settings.interval_seconds
                fetched = await self._make_pass(trigger)
                gc.collect()  # between passes, since the collector is held back during one
                trigger = await self._next_trigger(fetched, next_check)
        finally:
            watching.cancel()

    async def _next_trigger(self, done: Fetched | None, next_check: float) -> Trigger | None:
        """A pass that outlasts the interval is followed by a pause all the same."""
        now = time.monotonic()
        next_check = max(next_check, now + min(self._settings.interval_seconds, 1))
        due = min(next_check, now + backoff(self._failures)) if self._failures else next_check
        self._status.next_pass_at = timestamp(time.time() + due - now)
        while not self._is_stopping:
            self._wake.clear()
            await self._send_answer()
            if self._requested != self._answered:
                return "request"
            if time.monotonic() >= due:
                return "retry" if self._failures else "interval"
            if done is None or (self.poller.latest and self.poller.latest.finding != done.finding):
                return "commit"
            await is_set_within(self._wake, due - time.monotonic())
        return None

    async def _make_pass(self, trigger: Trigger) -> Fetched | None:
        """None if it was interrupted. Another must follow, even if the new commit has gone again."""
        status, request = self._status, self._requested
        started, started_at = time.monotonic(), timestamp()
        status.is_syncing, status.next_pass_at = True, None
        if trigger in ("start", "request"):
            self._passes.retry_releases()
        try:
            fetched = (trigger == "commit" and self.poller.latest) or await self.poller.look()
            self._syncing = fetched.revision or self._syncing
            if not self._is_stopping:
                self._interruption.clear()
            # Drift is left to the interval, so that a commit need not wait for every object to be read.
            only_changes = trigger == "commit" and self._is_in_sync
            report = await self._passes.make(
                self._client, fetched, self._interruption, only_changes=only_changes
            )
        finally:
            status.is_syncing = False
        self._is_in_sync = report.ok
        is_interrupted = any(error.code == InterruptedWaitError.code for error in report.errors)
        if is_interrupted:
            # Other failures are told, or a stream of commits would hide them for ever.
            report.errors = [each for each in report.errors if each.code not in _FROM_INTERRUPTION]
            if all(each.temporary for each in report.errors):
                await self._sinks.interrupted(self._client, report)
                return None
        self._failures = 0 if report.ok else self._failures + 1
        seconds = time.monotonic() - started + fetched.seconds * (trigger == "commit")
        await self._record_in_cluster(fetched, report)
        summary = PassSummary.of(report, trigger, started_at, seconds)
        await self._sinks.passed(self._client, PassResult(summary, report, self._previous))
        self._previous = report
        if is_interrupted:
            return None
        if request != self._answered:
            self._answered, self._unsent_answer = request, report
            await self._send_answer()
        return fetched

    async def _record_in_cluster(self, fetched: Fetched, report: Report) -> None:
        if not (report.units or report.ok or report.dry_run):  # it did not get as far as the inventory
            with log.if_it_fails("recording the failure"):
                await record_failure(self._client, self._settings.sync.name, report)
        with log.if_it_fails("marking the revision"):
            await self._marker.move(fetched.snapshot, report)

    async def _send_answer(self) -> None:
        if self._unsent_answer:
            with log.if_it_fails("answering a request"):
                await answer(self._client, self._settings.sync.name, self._answered, self._unsent_answer)
                self._unsent_answer = None

    def _on_news(self, fetched: Fetched) -> None:
        if fetched.revision not in (None, self._syncing):  # the end of an outage is no new commit
            self._interruption.set()
        self._wake.set()
