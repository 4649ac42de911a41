"""What the agent does while it holds the Lease: decides when a pass is due, makes it, and tells of it."""

import asyncio
import gc
import time
from collections.abc import Awaitable

from keyhaul.agent import log
from keyhaul.agent.backoff import backoff
from keyhaul.agent.events import record_changes, record_events
from keyhaul.agent.identity import git_login
from keyhaul.agent.marker import Marker
from keyhaul.agent.metrics import Metrics
from keyhaul.agent.notify import Notifier
from keyhaul.agent.passes import Passes
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.signatures import Verifier
from keyhaul.agent.status import AgentStatus, PassResult, PassSummary, Trigger, timestamp
from keyhaul.agent.watcher import Fetched, Watcher
from keyhaul.errors import InterruptedWaitError, KeyhaulError, PruneHeldError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.programs.threads import in_thread
from keyhaul.source.open import open_source
from keyhaul.source.signatures import SignatureError
from keyhaul.source.snapshot import Snapshot
from keyhaul.sync.outcome import record_failure
from keyhaul.sync.report import Report
from keyhaul.sync.requests import answer
from keyhaul.sync.waiting import is_set_within

_FROM_INTERRUPTION = (InterruptedWaitError.code, PruneHeldError.code)


class Leader:
    def __init__(
        self,
        settings: AgentSettings,
        client: Client,
        passes: Passes,
        status: AgentStatus,
        metrics: Metrics,
        notifier: Notifier,
    ) -> None:
        self._settings, self._client, self._passes = settings, client, passes
        self._status, self._metrics = status, metrics
        self._verifier, self._marker = Verifier(settings, client), Marker(settings, client)
        self._notifier = notifier
        self.watcher = Watcher(self._fetch_or_recheck, settings.poll_seconds, self._on_news)
        self._wake, self._interruption = asyncio.Event(), asyncio.Event()
        self._snapshot: Snapshot | None = None
        self._previous: Report | None = None
        self._requested = self._answered = self._failures = 0
        self._unsent_answer: Report | None = None
        self._syncing: str | None = None
        self._is_whole = self._is_stopping = False

    def on_request(self, number: int) -> None:
        """Called at each renewal of the Lease, with 0 if no request is pending."""
        if number and number != self._requested:
            self._requested = number
            self._wake.set()
            if self._status.is_syncing:  # it may be a standby's webhook, whose commit ends a health wait
                self.watcher.wake()
        elif self._unsent_answer:
            self._wake.set()

    def stop(self) -> None:
        """The pass under way finishes, but waits for nothing's health."""
        self._is_stopping = True
        self._interruption.set()
        self._wake.set()

    async def run(self) -> None:
        watching = asyncio.create_task(self.watcher.run())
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
            await self._attempt("answering a request", self._send_answer())
            if self._requested != self._answered:
                return "request"
            if time.monotonic() >= due:
                return "retry" if self._failures else "interval"
            if done is None or (self.watcher.latest and self.watcher.latest.mark != done.mark):
                return "commit"
            await is_set_within(self._wake, due - time.monotonic())
        return None

    async def _make_pass(self, trigger: Trigger) -> Fetched | None:
        """None if it was interrupted. Another must follow, even if the new commit has gone again."""
        status, request = self._status, self._requested
        started, started_at = time.monotonic(), timestamp()
        status.is_syncing, status.next_pass_at = True, None
        if trigger == "request":
            self._passes.retry_releases()
        try:
            fetched = (trigger == "commit" and self.watcher.latest) or await self.watcher.look()
            self._syncing = fetched.revision or self._syncing
            if not self._is_stopping:
                self._interruption.clear()
            # Drift is left to the interval, so that a commit need not wait for every object to be read.
            only_changes = trigger == "commit" and self._is_whole
            report = await self._passes.make(fetched, self._interruption, only_changes=only_changes)
        finally:
            status.is_syncing = False
        self._is_whole = report.ok
        is_interrupted = any(error.code == InterruptedWaitError.code for error in report.errors)
        if is_interrupted:
            # Other failures are told, or a stream of commits would hide them for ever.
            report.errors = [each for each in report.errors if each.code not in _FROM_INTERRUPTION]
            if all(each.temporary for each in report.errors):
                await self._tell_of_writes(report)
                return None
        self._failures = 0 if report.ok else self._failures + 1
        seconds = time.monotonic() - started + fetched.seconds * (trigger == "commit")
        await self._tell(
            PassResult(PassSummary.of(report, trigger, started_at, seconds), report, self._previous)
        )
        self._previous = report
        if is_interrupted:
            return None
        if request != self._answered:
            self._answered, self._unsent_answer = request, report
            await self._attempt("answering a request", self._send_answer())
        return fetched

    async def _send_answer(self) -> None:
        if self._unsent_answer:
            await answer(self._client, self._settings.sync.name, self._answered, self._unsent_answer)
            self._unsent_answer = None

    async def _tell_of_writes(self, report: Report) -> None:
        self._metrics.count_writes(report)
        log.interrupted(report)
        if not report.dry_run:
            await self._attempt(
                "recording Events", record_changes(self._client, self._settings.sync.name, report)
            )

    async def _tell(self, result: PassResult) -> None:
        settings, report = self._settings, result.report
        if not settings.sync.dry_run:
            if not report.units and not report.ok:  # it did not get as far as the inventory
                await self._attempt(
                    "recording the failure", record_failure(self._client, settings.sync.name, report)
                )
            if report.ok and self._snapshot:
                await self._attempt("marking the revision", self._marker.move(self._snapshot, report))
        self._status.record(result)
        self._metrics.observe(result)
        log.passed(result)
        if not settings.sync.dry_run:
            await self._attempt("recording Events", record_events(self._client, settings.sync.name, result))
        await self._attempt("notifying", self._notifier.tell(result))

    async def _attempt(self, what: str, work: Awaitable[object]) -> None:
        try:
            await work
        except Exception as error:
            log.problem(f"{what} failed", as_reportable(error))

    async def _fetch_or_recheck(self) -> Snapshot:
        """The cluster is held to the last good revision only while its signature is still trusted."""
        try:
            return await self._fetch()
        except KeyhaulError:
            try:
                if self._snapshot:
                    await self._verifier.check(self._snapshot)
            except SignatureError:
                self._snapshot = None
                self._passes.forget_revision()
            except KeyhaulError as error:
                log.problem("checking the last good revision failed", error)
            raise

    async def _fetch(self) -> Snapshot:
        settings, is_ready = self._settings, False
        try:
            login = await git_login(self._client, settings)
            snapshot = await in_thread(
                lambda: open_source(
                    settings.source,
                    settings.ref,
                    git_seconds=settings.render.fetch_seconds,
                    login=login,
                    previous=self._snapshot,
                )
            )
            is_ready = True
        finally:
            self._metrics.fetched(ok=is_ready)
        await self._verifier.check(snapshot)
        self._snapshot = snapshot
        return snapshot

    def _on_news(self, fetched: Fetched) -> None:
        if fetched.revision not in (None, self._syncing):  # the end of an outage is no new commit
            self._interruption.set()
        self._wake.set()
