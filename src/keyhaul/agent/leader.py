"""The agent while it holds the Lease: starts passes, tells of them, and answers requests.

A pass is the span from a trigger until the units that it woke have settled. Several can be open at once.
"""

import asyncio
import gc
import time
from collections.abc import Awaitable, Collection, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from keyhaul.agent import log
from keyhaul.agent.alerts.news import FalseStart, Moment
from keyhaul.agent.fetcher import FetchedRevision, Fetcher
from keyhaul.agent.login import Logins
from keyhaul.agent.marker import Marker
from keyhaul.agent.notes import NoteTaker
from keyhaul.agent.poller import Poller
from keyhaul.agent.proposals import serve_proposal
from keyhaul.agent.pulse import Pulse
from keyhaul.agent.renderer import Renderer
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.sinks import Sinks
from keyhaul.agent.status import PassResult, PassSummary, Trigger
from keyhaul.agent.summary import failure_of, gist, written
from keyhaul.agent.unit_requests import OpenRequest
from keyhaul.build.rendered import Rendered
from keyhaul.engine import queue
from keyhaul.engine.chronicle import Asked, Chronicle
from keyhaul.engine.continuous import Cause, Continuous
from keyhaul.engine.queue import Run
from keyhaul.engine.reader import ClusterReader
from keyhaul.engine.secret_folders import SecretFolders
from keyhaul.engine.sweep import SWEEP
from keyhaul.engine.sync import open_fleet, sync_through
from keyhaul.errors import KeyhaulError, PruneHeldError, SourceError, UnavailableError, as_reportable
from keyhaul.images.dialects import FLUX_GROUP, Dialects
from keyhaul.kube.client import Client
from keyhaul.model import ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.outcome import record_failure
from keyhaul.state.proposals import is_proposal
from keyhaul.state.report import Report, timestamp
from keyhaul.state.requests import answer
from keyhaul.state.unit_requests import LASTS_SECONDS, UnitRequest, answer_units
from keyhaul.waiting import cancel_all, is_set_within

if TYPE_CHECKING:
    from keyhaul.agent.images import Images

_FETCHING: tuple[Trigger, ...] = ("start", "interval", "retry", "request")
_FULL: tuple[Trigger, ...] = ("start", "interval", "request")
_QUIET: tuple[Trigger, ...] = ("drift", "input")
"""Such a pass is told only if it has changed something."""
_COLLECT_SECONDS = 2.0
_LAST_EVENTS_SECONDS = 1.0


@dataclass
class _Pass:
    trigger: Trigger
    started: float = field(default_factory=time.monotonic)
    started_at: str = field(default_factory=timestamp)
    stages: dict[str, float] = field(default_factory=dict)
    request: int = 0
    is_for_units: bool = False
    is_interim: bool = False
    """Some of its units are still waiting."""


class Leader:
    def __init__(
        self, settings: AgentSettings, client: Client, logins: Logins, renderer: Renderer, sinks: Sinks
    ) -> None:
        self._settings, self._client, self._renderer = settings, client, renderer
        self._sinks, self._status, self._marker = sinks, sinks.status, Marker(settings, client)
        self._fetcher = fetcher = Fetcher(settings, client, logins, sinks.metrics.fetched)
        self._poller = Poller(fetcher.fetch, settings.poll_seconds, lambda: self._start("commit"))
        self._session = Continuous(client, settings.sync, self._render, self, settings.interval_seconds)
        self._session.open_fleet = open_fleet
        sinks.unit_events.graph = lambda: it.tree.graph if (it := self._session.engine) and it.tree else None
        self.pulse = Pulse(client, self._poller, self._session)
        self._dialects = Dialects()
        self._images: Images | None = None
        """Once a tree has had an automation."""
        self._folders = SecretFolders()
        self._chronicle = Chronicle(client, settings.sync.name, self._folders.hide_in, sinks.unsaved_history)
        self._notes = NoteTaker(self._session, self._folders.hide_in)
        self._passes: set[asyncio.Task[None]] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._starting: set[Trigger] = set()
        """Those that have not rendered yet, so another of the same kind would add nothing."""
        self._taking, self._telling, self._stopping = asyncio.Lock(), asyncio.Lock(), asyncio.Event()
        self._rendered: FetchedRevision | None = None
        self._previous: Report | None = None
        self._failure: KeyhaulError | None = None
        """Why the last render did not reach the units."""
        self._retry: asyncio.TimerHandle | None = None
        self._collection: asyncio.TimerHandle | None = None
        self._next_interval = 0.0
        self._requested = self._served = self._answered = self._failures = 0
        self._unsent_answer: Report | None = None
        self._unit_requests: dict[int, OpenRequest] = {}
        self._doubted: str | None = None
        """The revision that was last rendered anew because its pruning was held."""

    def on_request(self, number: int) -> None:
        """Called at each renewal of the Lease, with 0 if no request is pending."""
        if number and number != self._requested:
            self._requested = number
            self._start("request")
        elif self._unsent_answer:
            self._spawn(self._send_answer(), self._chores)

    def on_unit_requests(self, pending: list[UnitRequest]) -> None:
        """Called at each renewal of the Lease. One that is answered is known until the Lease has lost it."""
        numbers, known = {each.number for each in pending}, self._unit_requests
        self._unit_requests = {key: each for key, each in known.items() if key in numbers or not each.answer}
        for request in pending:
            if not (found := known.get(request.number)):
                self._unit_requests[request.number] = new = OpenRequest(request, self._settings.sync.name)
                if is_proposal(request):
                    self._spawn(self._try_rollback(new), self._chores)
                else:
                    self._spawn(self._serve(new), self._passes)
            elif found.answer:
                self._spawn(self._send_unit_answer(found), self._chores)

    def on_push(self) -> None:
        self._poller.wake()
        self._spawn(self._renderer.refresh_sources(), self._chores)

    def on_receiver(self, wanted: Collection[ObjectId]) -> None:
        """What is no fetched source is the synced one, or a unit, which may read any."""
        if self._images:
            self._images.scan_now([str(each) for each in wanted if each.group == FLUX_GROUP])
        others = {str(each) for each in wanted if each.group != FLUX_GROUP}
        if (others or not wanted) and not self._renderer.poll_now(others):
            self.on_push()

    def on_woken(self, cause: Cause, runs: list[Run]) -> None:
        self._spawn(self._finish(_Pass(cause), runs), self._passes)
        if cause == "input":
            self._follow_images(is_request=False)

    def on_retry(self) -> None:
        self._start("retry")

    def on_progress(self, report: Report) -> None:
        self._folders.hide_in(report)
        # Only the end of a pass may call it a success.
        is_under_way = bool(report.running) or self._session.is_under_way or self._status.state != "synced"
        self._sinks.progressed(report, is_under_way=is_under_way)

    def _on_warnings(self, warnings: Sequence[Problem]) -> None:
        if self._previous:  # until then, they lack those of a pass
            self._notes.store_warnings_soon(warnings)

    def stop(self) -> None:
        """The passes under way finish, but wait for nothing's health."""
        self._stopping.set()
        self._session.stop()

    async def run(self, request: int) -> None:
        """`request` is one that is already pending, or 0."""
        self._requested = request
        loop, interval = asyncio.get_running_loop(), self._settings.interval_seconds
        self._sinks.on_warnings = self._on_warnings
        self._renderer.on_news = lambda: self._start("input")
        try:
            self._start("start")
            self._spawn(self._poller.run(), self._chores)
            self._spawn(self._renderer.poll_sources(), self._chores)
            while True:
                self._next_interval = loop.time() + interval
                if await is_set_within(self._stopping, interval):
                    break
                self._start("interval")
            while self._passes:
                await asyncio.wait(self._passes)
        finally:
            self._stopping.set()
            for warning in await self._chronicle.cut_short(self._session, self._halt()):
                log.warning(warning.message)
            self._sinks.unsaved_history = self._chronicle.store.unsaved
            for timer in filter(None, (self._retry, self._collection)):
                timer.cancel()
            self._status.is_syncing = False
            await self._sinks.unit_events.end_turn(_LAST_EVENTS_SECONDS)
            await self._sinks.alerts.end_turn()

    async def _halt(self) -> None:
        await cancel_all(self._chores | self._passes)
        await self._session.close()

    def _start(self, trigger: Trigger) -> None:
        if trigger not in self._starting and "start" not in self._starting:
            self._starting.add(trigger)
            self._spawn(self._make_pass(_Pass(trigger)), self._passes)

    def _spawn(self, work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
        if self._stopping.is_set():
            work.close()
            return
        task = asyncio.create_task(work)
        tasks.add(task)
        task.add_done_callback(self._on_done)
        self._status.is_syncing = bool(self._passes)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._passes.discard(task)
        self._chores.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            log.problem("a pass failed", as_reportable(error))
        self._status.is_syncing = bool(self._passes)
        engine, now = self._session.engine, asyncio.get_running_loop().time()
        times = [self._next_interval, self._retry and self._retry.when(), engine and engine.queue.next_due()]
        due = min(each for each in times if isinstance(each, float))
        self._status.next_pass_at = None if self._passes else timestamp(time.time() + due - now)

    async def _make_pass(self, span: _Pass) -> None:
        trigger, runs = span.trigger, []
        self.pulse.note_pass(trigger)
        try:
            span.request = self._requested if trigger in ("start", "request") else 0
            if trigger in _FETCHING:
                await asyncio.gather(self._poller.look(), self._renderer.refresh_sources())
            await self._taking.acquire()
        finally:
            self._starting.discard(trigger)
        try:
            if trigger in ("start", "request") and span.request != self._requested:
                self._start("request")  # it came after the fetch had begun
            fetched = self._poller.latest
            if not fetched or (
                trigger == "commit" and self._rendered and fetched.finding == self._rendered.finding
            ):
                return
            if trigger in _FETCHING or trigger == "commit":
                span.stages["fetch"] = fetched.seconds
            span.started -= fetched.seconds * (trigger == "commit")
            self._rendered = fetched
            if self._settings.sync.dry_run:
                await self._tell(span, await self._try_out(span, fetched), is_interrupted=False)
                return
            runs = await self._take(span, fetched)
        finally:
            self._taking.release()
        await self._finish(span, runs)

    async def _serve(self, asked: OpenRequest) -> None:
        """What its fetch brings for other units goes into a pass of their own."""
        span, session, runs = _Pass("request", is_for_units=True), self._session, list[Run]()
        await asyncio.gather(self._poller.look(), self._renderer.refresh_sources())
        try:
            async with self._taking:
                if not (fetched := self._poller.latest):
                    raise SourceError("there is no revision that can be trusted")
                self._rendered, span.stages["fetch"] = fetched, fetched.seconds
                others = await self._take(span, fetched)
                if self._client.cluster.server_time() - asked.request.number / 1000 > LASTS_SECONDS:
                    asked.errors.append(Problem.of(UnavailableError("no agent took the request up in time")))
                else:
                    runs = asked.start(session)
            if others := [each for each in others if each not in runs]:
                self._spawn(self._finish(_Pass("commit"), others), self._passes)
            started = time.monotonic()
            if caused := await self._await_end(span, session.settle_units(set(asked.names)), started):
                self._spawn(self._finish(_Pass("input"), caused), self._passes)
            report = await self._conclude(span, started, is_interrupted=False)
            if not self._stopping.is_set():  # otherwise the next leader takes it up
                asked.end(report)
        except Exception as error:
            asked.errors.append(Problem.of(as_reportable(error)))
            asked.end(Report(name=asked.sync.name))
        finally:
            asked.withdraw(session)
        await self._send_unit_answer(asked)

    async def _try_rollback(self, asked: OpenRequest) -> None:
        async def snapshot() -> Snapshot | None:
            await self._poller.look()
            return self._poller.latest.snapshot if self._poller.latest else None

        await serve_proposal(asked, self._client, self._settings, self._renderer, snapshot)
        await self._send_unit_answer(asked)

    async def _send_unit_answer(self, asked: OpenRequest) -> None:
        if asked.answer:
            with log.if_it_fails("answering a request"):
                await answer_units(self._client, asked.sync, asked.request.number, asked.answer)

    async def _render(self, reader: ClusterReader) -> Rendered:
        if not (self._rendered and self._rendered.snapshot):
            raise SourceError("there is no revision that can be trusted")
        namespace = self._settings.sync.namespace or self._client.cluster.config.namespace
        rendered = await self._renderer.render(self._rendered.snapshot, namespace, reader)
        self._folders.learn(rendered.units)
        self._session.has_public_paths = self._folders.is_empty
        return rendered

    async def _take(self, span: _Pass, fetched: FetchedRevision) -> list[Run]:
        session, runs, self._failure = self._session, [], None
        session.stages = {}
        try:
            if fetched.snapshot:
                is_full = span.trigger in _FULL and not span.is_for_units
                how = queue.Trigger.FULL if is_full else queue.Trigger.CHANGE
                runs = await session.take(how, is_request=is_full and span.trigger == "request")
            else:
                session.hold()
        except Exception as error:  # a bug must not end the agent
            self._failure = as_reportable(error)
        self._chronicle.begin(session)
        session.errors = [each for each in (fetched.error, self._failure) if each]
        span.stages |= session.stages
        self._follow_images(is_request=span.trigger == "request" and not span.is_for_units)
        if self._status.state == "synced" and runs and fetched.revision not in (None, self._status.revision):
            self._status.state, self._status.revision = "pending", fetched.revision
        return runs

    def _follow_images(self, *, is_request: bool) -> None:
        session = self._session
        if not (self._settings.images.is_enabled and session.engine and (tree := session.engine.tree)):
            return
        if (dialects := self._dialects.used_in(tree.rendered)) and not self._images:
            from keyhaul.agent.images import Images

            admit, fetch_now = self._fetcher.would_admit, self._poller.wake
            self._images = Images(self._settings, self._client, session, self._sinks, admit, fetch_now)
            self._spawn(self._images.run(), self._chores)
        if self._images:
            self._images.hear(tree, dialects)
            if is_request:
                self._images.scan_now(None)

    async def _try_out(self, span: _Pass, fetched: FetchedRevision) -> Report:
        """A dry run changes nothing, so it has nothing to watch, and each pass starts afresh."""
        settings, errors = self._settings.sync, [fetched.error] if fetched.error else []
        report = Report(name=settings.name.name, dry_run=True)
        try:
            report = await sync_through(self._client, self._render, settings) if fetched.snapshot else report
        except Exception as error:
            errors.append(as_reportable(error))
        report.errors[:0] = map(Problem.of, errors)
        report.ok = not report.errors
        span.stages |= report.stages
        self._plan_retry(has_failed=not report.ok)
        return report

    async def _finish(self, span: _Pass, runs: list[Run]) -> None:
        started = time.monotonic()
        ended = await self._await_end(span, queue.settled(runs), started)
        is_interrupted = any(run.interruption.is_set() and not run.successors for run in ended)
        await self._conclude(span, started, is_interrupted=is_interrupted)

    async def _await_end(self, span: _Pass, settling: Awaitable[list[Run]], started: float) -> list[Run]:
        ending = asyncio.ensure_future(settling)
        try:
            while await self._session.stalls(ending):
                await self._conclude(replace(span, request=0, is_interim=True), started, is_interrupted=False)
        finally:
            ending.cancel()
        return ending.result()

    async def _conclude(self, span: _Pass, started: float, *, is_interrupted: bool) -> Report:
        session, applied = self._session, time.monotonic()
        await session.sweep()
        if "plan" in span.stages or span.trigger in _QUIET:
            span.stages = span.stages | {"apply": applied - started, "prune": time.monotonic() - applied}
        async with self._telling:
            self._notes.note_keys(session.rendered)
            report = await session.conclude()
            await self._record(span, report)
            self._plan_retry(has_failed=bool(session.errors) or not session.is_stored)
            if not (report.units or report.ok):  # it did not get as far as the inventory
                with log.if_it_fails("recording the failure"):
                    await record_failure(self._client, self._settings.sync.name, report)
            await self._tell(span, report, is_interrupted=is_interrupted)
        return report

    async def _record(self, span: _Pass, report: Report) -> None:
        """Before the pass is told, so that whoever hears of it finds it in the history."""
        names = {
            storable(name) for each in self._unit_requests.values() if not each.answer for name in each.names
        }
        asked = Asked(names, is_for_all=span.trigger == "request" and not span.is_for_units)
        is_over = len(self._passes) == 1 and not (span.is_interim or report.running)
        report.warnings += await self._chronicle.record(self._session, report, asked, is_over=is_over)
        self._sinks.history = self._chronicle.store.entries

    async def _tell(self, span: _Pass, report: Report, *, is_interrupted: bool) -> None:
        self._folders.hide_in(report)
        for asked in self._unit_requests.values():
            asked.note(report)
        report.stages = {name: round(seconds, 3) for name, seconds in span.stages.items()}
        is_under_way, previous = bool(report.running) or self._session.is_under_way, self._previous
        summary = PassSummary.of(report, span.trigger, span.started_at, time.monotonic() - span.started)
        with log.if_it_fails("notifying"):
            self._tell_alerts(report, summary.seconds)
        # The last pass may have been told while a sweep or another cluster was still at work.
        has_just_settled = report.ok and not is_under_way and self._status.synced_revision != report.revision
        if report.ok and is_under_way and is_interrupted:
            await self._sinks.interrupted(self._client, report)
        elif (
            not (span.trigger in _QUIET or span.is_interim) or has_just_settled or _is_news(report, previous)
        ):
            if not is_under_way and self._rendered:
                with log.if_it_fails("marking the revision"):
                    await self._marker.move(self._rendered.snapshot, report)
            await self._notes.store_warnings(self._sinks.warnings_with(report))
            await self._sinks.passed(self._client, PassResult(summary, report, previous, is_under_way))
            self._previous = report
            self._on_warnings(self._status.warnings)  # a delivery may have ended meanwhile
        else:
            self._sinks.progressed(report, is_under_way=is_under_way)
        self._served = max(self._served, span.request)
        if self._served > self._answered and not is_under_way:
            self._answered, self._unsent_answer = self._served, report
            await self._send_answer()
        self._doubt_held_render(report)
        if span.trigger in _FULL and self._collection is None:
            self._collection = asyncio.get_running_loop().call_later(_COLLECT_SECONDS, self._collect)

    def _tell_alerts(self, report: Report, seconds: float) -> None:
        if self._settings.sync.dry_run:
            return

        def shown(errors: Iterable[Problem]) -> list[Problem]:
            part = Report(name=report.name, errors=list(errors))
            self._folders.hide_in(part)
            return part.errors

        unfetched = self._rendered and self._rendered.error
        fetch_errors = shown([Problem.of(unfetched)] if unfetched else ())
        if not ((engine := self._session.engine) and (tree := engine.tree)):
            if report.errors:
                others = [each for each in report.errors if each not in fetch_errors]
                self._sinks.alerts.hear_false_start(FalseStart(self._status.source, fetch_errors, others))
            return
        statuses = engine.statuses
        names = tree.graph.nodes if report.errors else ()
        releases = [each.id for each in tree.graph.releases if each.id]
        moment = Moment(
            tree,
            report,
            seconds,
            errors={name: shown(statuses[name].errors) for name in names if statuses[name].errors},
            fetch_errors=fetch_errors,
            sync_errors=shown([*map(Problem.of, filter(None, [self._failure])), *statuses[SWEEP].errors]),
            charts={each: engine.chart_of(each) or {} for each in releases},
            ref=self._settings.ref,
            elsewhere=self._session.fleet.places() if self._session.fleet else {},
        )
        self._sinks.alerts.hear(moment, self._session.inherited)

    def _collect(self) -> None:
        """It stops everything for as long as the tree is large, so a commit is not followed by one."""
        self._collection = None
        gc.collect()

    def _plan_retry(self, *, has_failed: bool) -> None:
        """For a failure that is no unit's."""
        if not has_failed:
            if self._retry:
                self._retry.cancel()
            self._retry, self._failures = None, 0
        elif self._retry is None:
            self._failures += 1
            self._retry = asyncio.get_running_loop().call_later(
                queue.retry_seconds(self._failures), self._retry_now
            )

    def _retry_now(self) -> None:
        self._retry = None
        self._start("retry")

    def _doubt_held_render(self, report: Report) -> None:
        """Objects may be missing only because a remembered build was wrong, so each is made once more."""
        is_held = any(each.code == PruneHeldError.code for each in report.errors)
        if is_held and self._doubted != (revision := report.revision or ""):
            self._doubted = revision
            self._renderer.forget()

    async def _send_answer(self) -> None:
        if report := self._unsent_answer:
            with log.if_it_fails("answering a request"):
                await answer(self._client, self._settings.sync.name, self._answered, report)
                if self._unsent_answer is report:
                    self._unsent_answer = None


def _is_news(report: Report, previous: Report | None) -> bool:
    return bool(written(report)) or not previous or _gist(report) != _gist(previous)


def _gist(report: Report) -> tuple[object, ...]:
    units = [(each.name, each.state, each.revision) for each in report.units]
    return report.revision, failure_of(report), units, set(map(gist, report.warnings))
