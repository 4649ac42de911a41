"""The builds that the agent keeps from one render to the next, and those that it has left running.

A unit is built in stages: a stage ends where the unit has to wait for an object that another may declare.
Each stage is a `Build` with its own `Reads`, and serves again for as long as those hold. So a render that
builds nothing goes through the same rounds as one that builds everything.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.parallel import in_parallel
from keyhaul.build.reads import Reads, is_same, recording_lookup
from keyhaul.build.tasks import BuildOutcome, Task
from keyhaul.programs.process import kill_started_by
from keyhaul.programs.threads import in_background
from keyhaul.source.sources import FirstFetchError

T = TypeVar("T")

PATIENCE_SECONDS = 2.0
_THREADS = 64  # most wait for a program, and those that wait together can share one
_TICK_SECONDS = 0.05
_ITS_BUILD, _ITS_SOURCE = "its build to end", "the first fetch of a source"


@dataclass(eq=False, repr=False)
class Build(Generic[T]):
    key: tuple[Any, ...]
    reads: Reads
    result: T

    @property
    def is_certain(self) -> bool:
        return self.reads.is_certain and not self.reads.missed_a_key


@dataclass(eq=False, repr=False)
class _Job:
    task: Task
    key: tuple[Any, ...]
    stage: int
    history: "_History"
    context: Context
    reads: Reads
    patience: float | None
    stand_in: Build[BuildOutcome] | None = None
    """A failure that was slow to come. It holds while the same build is tried again."""
    thread: threading.Thread | None = None
    started: float = 0
    outcome: BuildOutcome | None = None
    crash: BaseException | None = None
    has_ended: bool = False
    is_left: bool = False


@dataclass(eq=False, repr=False)
class _History:
    """Of one unit."""

    stages: list[Build[BuildOutcome]] = field(default_factory=list)
    delivered: list[Build[BuildOutcome]] = field(default_factory=list)
    """The stages of the last build that a render gave out as sound."""
    running: _Job | None = None
    was_slow: bool = False
    is_late: bool = False
    """Its stages end between renders. They serve even if they failed, or no render would ever see them."""


class Builds:
    """It holds plaintext, and nothing of any render's context."""

    def __init__(self, on_news: Callable[[], None], patience: float = PATIENCE_SECONDS) -> None:
        """`on_news` is called from any thread, when a build that was left running has ended."""
        self._on_news, self._patience = on_news, patience
        self._histories: dict[Hashable, _History] = {}
        self._in_use: set[Hashable] = set()
        self._served_late: list[_History] = []
        self._others: dict[Hashable, Build[Any]] = {}
        self._earlier_others: dict[Hashable, Build[Any]] = {}
        self._changed = threading.Condition()
        self._beside: Builds | None = None

    def beside(self) -> "Builds":
        """For a second render of the same units with other inputs. It lasts while each render asks for it."""
        self._in_use.add(Builds)
        self._beside = self._beside or Builds(self._on_news, self._patience)
        return self._beside

    @property
    def is_running(self) -> bool:
        return any(each.running for each in list(self._histories.values()))

    def begin_render(self) -> None:
        self._in_use, self._served_late = set(), []
        self._earlier_others, self._others = self._others, {}

    def end_render(self, *, awaits_any: bool) -> None:
        """Late results are kept until all have come. Otherwise two slow units would restart each other."""
        with self._changed:
            for name in self._histories.keys() - self._in_use:
                self._abandon(self._histories.pop(name))
            for history in () if awaits_any else self._served_late:
                history.is_late = False
        if self._beside and Builds not in self._in_use:
            self._beside.close()
            self._beside = None

    def close(self) -> None:
        """Ends the programs of the builds that were left running. Each of those still brings news."""
        if self._beside:
            self._beside.close()
        with self._changed:
            for history in list(self._histories.values()):
                if history.running and history.running.thread:
                    kill_started_by(history.running.thread)

    def remember(
        self,
        name: Hashable,
        key: tuple[Any, ...],
        context: Context,
        lookup: Lookup,
        work: Callable[[Context, Lookup], T],
    ) -> T:
        """For work that is waited for, in any thread. `key` holds all that it is given."""
        key = _full_key(key, context, lookup)
        last: Build[T] | None = self._others.get(name) or self._earlier_others.get(name)
        if last and last.is_certain and _holds(last, key, context, lookup):
            self._others[name] = last
            context.take_over(last.reads)
            return last.result
        own, reads = context.recording(last.reads.remembered if last else {})
        try:
            result = work(own, recording_lookup(lookup, reads))
        finally:
            own.end_recording()
            context.take_over(reads)
        self._others[name] = Build(key, reads, result)
        return result

    def last_result(self, name: Hashable) -> Any:
        """Of `remember`, whether or not it still holds."""
        last = self._others.get(name) or self._earlier_others.get(name)
        return last.result if last else None

    def run(self, context: Context, tasks: Sequence[Task], *, waits: bool = False) -> list[BuildOutcome]:
        """Unless it `waits`, a task that takes too long is left running, and its outcome is `awaited`."""
        histories = [self._history(task.name) for task in tasks]
        found: list[BuildOutcome | _Job | None] = [None] * len(tasks)

        def decide(index: int) -> None:
            found[index] = self._decide(context, tasks[index], histories[index], waits)

        # Only the cluster's answers take long enough to be worth threads.
        slow = []
        for index, (task, history) in enumerate(zip(tasks, histories, strict=True)):
            stages = history.stages
            if task.stage < len(stages) and stages[task.stage].reads.asks_the_cluster:
                slow.append(index)
            else:
                decide(index)
        in_parallel(decide, slow)
        self._work_on([each for each in found if isinstance(each, _Job)])
        return [self._outcome(context, each) if isinstance(each, _Job) else each for each in found if each]

    def deliver(self, task: Task) -> None:
        """Notes that the render gives out this unit's newest build."""
        history = self._histories[task.name]
        history.delivered = history.stages[: task.stage + 1]

    def undelivered_reads(self, task: Task) -> list[Reads]:
        """Those of the unit's newest build, unless an earlier render has given that out."""
        history = self._histories[task.name]
        stages = history.stages[: task.stage + 1]
        return [] if stages == history.delivered else [each.reads for each in stages]

    def last_delivered(self, context: Context, task: Task) -> BuildOutcome | None:
        delivered = self._histories[task.name].delivered
        for build in delivered:
            context.take_over(build.reads)
        return delivered[-1].result if delivered else None

    def last_outcome(self, name: Hashable) -> BuildOutcome | None:
        """Only to look at. `last_delivered` makes it a part of the render."""
        delivered = self._histories[name].delivered
        return delivered[-1].result if delivered else None

    def _history(self, name: Hashable) -> _History:
        self._in_use.add(name)
        return self._histories.get(name) or self._histories.setdefault(name, _History())

    def _decide(self, context: Context, task: Task, history: _History, waits: bool) -> BuildOutcome | _Job:
        key, stage, lookup = _full_key(task.key, context, task.lookup), task.stage, task.lookup
        running = history.running
        if running and running.stage == stage and not waits:
            if running.stand_in and _holds(running.stand_in, key, context, lookup):
                return _served(context, running.stand_in)
            is_wanted = not running.stand_in and is_same(running.key, key)
            if is_wanted and context.has_same(running.reads, lookup, is_finished=False):
                return BuildOutcome(running.task.so_far(), awaited=_ITS_BUILD)
        stages, stand_in = history.stages, None
        last = stages[stage] if stage < len(stages) else None
        if last and not last.result.awaited:
            is_sound = last.is_certain and not last.result.has_failed
            may_serve = is_sound or history.is_late
            is_slow_failure = history.was_slow and last.result.has_failed and not waits
            if (may_serve or is_slow_failure) and _holds(last, key, context, lookup):
                if may_serve:
                    if history.is_late and not last.result.needs:
                        self._served_late.append(history)
                    return _served(context, last)
                stand_in = last
        earlier: dict[Hashable, Any] = {}
        for build in (*history.delivered, *stages):
            earlier |= build.reads.remembered
        patience = None if waits else self._patience
        own, reads = context.recording(earlier, None if patience is None else patience * 0.75)
        if patience and history.was_slow and last and (stand_in or not last.is_certain):
            patience = _TICK_SECONDS  # it is made for every render, and must not delay each one
        with self._changed:
            self._abandon(history)
        return _Job(task, key, stage, history, own, reads, patience, stand_in)

    def _abandon(self, history: _History) -> None:
        if history.running and history.running.thread:
            kill_started_by(history.running.thread)
        history.running = None

    def _work_on(self, jobs: list[_Job]) -> None:
        """A thread that is left with its job is replaced, so that no slow build takes another's turn."""
        waiting, begun = deque(jobs), set[_Job]()

        def work() -> None:
            while True:
                with self._changed:
                    if not waiting:
                        return
                    begun.add(job := waiting.popleft())
                    job.thread, job.started = threading.current_thread(), time.monotonic()
                _build(job)
                with self._changed:
                    job.has_ended = True
                    is_news = self._keep(job)
                    begun.discard(job)
                    if not waiting:
                        self._changed.notify_all()
                if is_news:
                    self._on_news()
                if job.is_left:
                    return

        for _ in range(min(_THREADS, len(jobs))):
            in_background(work)
        with self._changed:
            while waiting or begun:
                self._changed.wait(_TICK_SECONDS)
                now = time.monotonic()
                for job in [each for each in begun if each.patience and now - each.started > each.patience]:
                    begun.remove(job)
                    job.is_left, job.history.running, job.history.is_late = True, job, True
                    if waiting:
                        in_background(work)

    def _keep(self, job: _Job) -> bool:
        """Whether its end is news."""
        history = job.history
        if job.is_left and history.running is not job:
            return False
        assert job.outcome
        if job.is_left:
            history.running, history.is_late = None, True
        history.was_slow = job.is_left
        if history.delivered:
            job.outcome.share_with(history.delivered[-1].result)
        history.stages = [*history.stages[: job.stage], Build(job.key, job.reads, job.outcome)]
        if job.stand_in and job.outcome.has_failed:
            return job.is_left and job.outcome.problems != job.stand_in.result.problems
        return job.is_left

    def _outcome(self, context: Context, job: _Job) -> BuildOutcome:
        if job.is_left and job.stand_in:
            return _served(context, job.stand_in)
        if job.is_left:
            return BuildOutcome(job.task.so_far(), awaited=_ITS_BUILD)
        if job.crash:
            raise job.crash
        assert job.outcome
        if not job.outcome.needs:
            job.history.is_late = False
        context.take_over(job.reads)
        return job.outcome


def run_tasks(
    builds: Builds | None, context: Context, tasks: Sequence[Task], *, waits: bool = False
) -> list[BuildOutcome]:
    """In the order of the tasks. A command that renders once keeps nothing, and waits for all."""
    if builds:
        return builds.run(context, tasks, waits=waits)
    return in_parallel(lambda task: task.build(context, task.lookup), tasks)


def _build(job: _Job) -> None:
    try:
        with job.context.synced.opener.keyring.in_use():
            job.outcome = job.task.build(job.context, recording_lookup(job.task.lookup, job.reads))
    except FirstFetchError:
        job.outcome = BuildOutcome(job.task.so_far(), awaited=_ITS_SOURCE)
    except BaseException as error:
        job.crash, job.outcome = error, BuildOutcome.of_crash(job.task.so_far(), error)
    job.context.end_recording()


def _full_key(key: tuple[Any, ...], context: Context, lookup: Lookup) -> tuple[Any, ...]:
    settings = context.settings
    return *key, lookup.default_namespace, lookup.cluster is None, settings.for_cluster, settings.for_sync


def _holds(build: Build[Any], key: tuple[Any, ...], context: Context, lookup: Lookup) -> bool:
    return is_same(build.key, key) and context.has_same(build.reads, lookup, is_finished=True)


def _served(context: Context, build: Build[BuildOutcome]) -> BuildOutcome:
    context.take_over(build.reads)
    return build.result
