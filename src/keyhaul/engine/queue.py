"""The queue of units. It knows names and time, and nothing of Kubernetes.

Each name has at most one run under way and one queued, so a burst of wake-ups makes one more run. Runs of
different names go side by side. A run that needs another's result parks on a key until that key is signalled.
When every run is parked nothing more can happen by itself, and those that only hoped for news are told so.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from keyhaul import waiting
from keyhaul.errors import InterruptedWaitError

NEWS = "news"
"""The key of those that wait for any other unit to change the cluster."""
NEXT_TREE = "the next tree"
SUPERSESSION = "a new input"
"""Nothing signals it, so such a wait ends only with the run."""
# One factor for the process: agents spread their retries, and units that failed together retry together.
_JITTER = random.uniform(0.8, 1)


class Trigger(Enum):
    FULL = auto()
    """Look at every object."""
    CHANGE = auto()
    """Look at what has changed in the repository."""
    DRIFT = auto()
    ROLL = auto()
    """Another unit has written what its workloads may use."""
    HEALTH = auto()


class Ending(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    RESTS = auto()
    """It failed, and each attempt is costly: helm runs hooks and uses up the release's history."""
    UNDECIDED = auto()
    """It was interrupted, is blocked by another unit, or found nothing new. Its back-off stands."""


class Backoff(NamedTuple):
    first: float
    longest: float
    factor: int = 2

    def after(self, failures: int) -> float:
        return float(min(self.first * self.factor ** min(failures - 1, 16), self.longest))


RETRY = Backoff(2, 300)
REST = Backoff(30, 3600)


def retry_seconds(failures: int) -> float:
    return RETRY.after(failures) * _JITTER


class Wait(NamedTuple):
    what: str
    since: float


@dataclass(eq=False, repr=False)
class Run:
    name: str
    triggers: set[Trigger]
    interruption: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    is_superseded: bool = False
    """It is to write nothing more. Without this, an interruption only ends its waits."""
    may_restart: bool = False
    """All that is left of it is to watch, so another run loses nothing by taking its place."""
    is_repeatable: bool = False
    """It runs no hook and no helm, so the same holds whenever it waits."""
    began_watching: float | None = None
    """It passes to the run that takes this one's place, or drift could put off a timeout for ever."""
    last_parked: Wait | None = None
    is_ready: bool = False
    """Those that depend on it need not wait for its end."""
    waits: dict[object, Wait] = field(default_factory=dict)
    """For the cluster."""
    parked: Wait | None = None
    """For other units."""
    successors: list["Run"] = field(default_factory=list)
    """The runs that it has caused."""
    backoff: Backoff | None = None
    """The unit's own, for this failure. Nothing but a new input or a request cuts it short."""
    queue: "Queue | None" = None

    @property
    def wait(self) -> Wait | None:
        return self.parked or next(reversed(self.waits.values()), None)

    @property
    def can_give_way(self) -> bool:
        return self.may_restart or (self.is_repeatable and self.wait is not None)

    def stop_if_superseded(self) -> None:
        if self.is_superseded:
            raise InterruptedWaitError("a newer input has taken its place")


@dataclass(eq=False, repr=False)
class _Slot:
    current: Run | None = None
    has_begun: bool = False
    queued: Run | None = None
    failures: int = 0
    rests: bool = False
    timer: asyncio.TimerHandle | None = None
    parking: asyncio.Future[bool] | None = None


class Busy:
    """Counts the work that waits for no other unit. The queues of a sync's clusters share one."""

    def __init__(self) -> None:
        self._count = 0
        self.queues: set[Queue] = set()

    def enter(self) -> None:
        self._count += 1

    def leave(self) -> None:
        self._count -= 1
        for queue in () if self._count else self.queues:
            queue.signal(NEWS, False)


class Queue:
    def __init__(
        self,
        work: Callable[[Run], Awaitable[Ending]],
        on_change: Callable[[], None] = lambda: None,
        on_due: Callable[[str], None] | None = None,
        longest_retry: float = RETRY.longest,
        busy: Busy | None = None,
    ) -> None:
        """`work` must not raise. `on_due` hears when a back-off runs out; without it there are none."""
        self._work, self._on_change, self._on_due = work, on_change, on_due
        self._longest_retry = longest_retry
        self._slots: dict[str, _Slot] = defaultdict(_Slot)
        self._parked: dict[Hashable, set[_Slot]] = defaultdict(set)
        self._tasks: set[asyncio.Task[None]] = set()
        self.busy = busy or Busy()
        self.busy.queues.add(self)
        self._is_stopping = False
        self.running: dict[str, Run] = {}

    def wake(self, name: str, trigger: Trigger, *, supersedes: bool = False) -> Run:
        """Returns the run that will serve it. `supersedes` is for a new input, and ends the back-off."""
        slot = self._slots[name]
        if supersedes:
            self.end_backoff(name)
        if slot.current is None:
            return self._start(slot, Run(name, {trigger}))
        if not slot.has_begun and not slot.current.is_superseded:
            slot.current.triggers.add(trigger)
            return slot.current
        slot.queued = slot.queued or Run(name, set())
        slot.queued.triggers.add(trigger)
        if supersedes:
            slot.queued.began_watching = slot.queued.last_parked = None
            self._interrupt(slot, is_superseded=True)
        elif slot.current.can_give_way and trigger in (Trigger.FULL, Trigger.DRIFT):
            self.restart(slot.current)
        if not supersedes and slot.queued not in slot.current.successors:
            slot.current.successors.append(slot.queued)
        return slot.queued

    def restart(self, run: Run) -> None:
        """Has another run take its place, with the same input and the same waits."""
        slot = self._slots[run.name]
        if not run.is_superseded:
            slot.queued = slot.queued or Run(run.name, set())
            slot.queued.began_watching, slot.queued.last_parked = run.began_watching, run.last_parked
            run.successors.append(slot.queued)
            self._interrupt(slot, is_superseded=True)

    def remove(self, name: str) -> Run | None:
        """For a unit that has left the tree. Returns its run, if that has yet to end."""
        slot = self._slots[name]
        self.end_backoff(name)
        if slot.queued:
            slot.queued.ended.set()
            slot.queued = None
        if slot.current is None:
            del self._slots[name]
        self._interrupt(slot, is_superseded=True)
        return slot.current

    def is_resting(self, name: str) -> bool:
        return name in self._slots and self._slots[name].rests

    def failures(self, name: str) -> int:
        return self._slots[name].failures if name in self._slots else 0

    def end_backoff(self, name: str) -> None:
        slot = self._slots[name]
        if slot.timer:
            slot.timer.cancel()
        slot.timer, slot.failures, slot.rests = None, 0, False

    def next_due(self) -> float | None:
        """On the event loop's clock."""
        return min((each.timer.when() for each in self._slots.values() if each.timer), default=None)

    async def park(self, run: Run, key: Hashable, what: str, seconds: float | None = None) -> bool:
        """Waits for `signal(key)`. False if the time ran out, or if it is for news and none can come.

        The run may be of another cluster's queue.
        """
        if run.interruption.is_set():
            raise InterruptedWaitError(f"the wait for {what} was interrupted")
        own = run.queue or self
        slot, loop = own._slots[run.name], asyncio.get_running_loop()
        if not run.last_parked or run.last_parked.what != what:
            run.last_parked = Wait(what, time.time())
        slot.parking, run.parked = (parking := loop.create_future()), run.last_parked
        self._parked[key].add(slot)
        timer = None if seconds is None else loop.call_later(seconds, self._unpark, slot, False)
        self.busy.leave()
        own._on_change()
        try:
            is_signalled: bool = await parking
        finally:
            if timer:
                timer.cancel()
            self._unpark(slot, False)
            run.parked = None
            self._parked[key].discard(slot)
            if not self._parked[key]:
                del self._parked[key]
        if run.interruption.is_set():
            raise InterruptedWaitError(f"the wait for {what} was interrupted")
        return is_signalled

    def signal(self, key: Hashable, result: bool = True) -> None:
        for slot in self._parked.get(key, ()):
            self._unpark(slot, result)

    async def idle(self) -> None:
        while self.running:
            await next(iter(self.running.values())).ended.wait()

    def stop(self) -> None:
        """Runs go on, but wait for nothing in the cluster."""
        self._is_stopping = True
        for slot in self._slots.values():
            self._interrupt(slot, is_superseded=False)

    async def close(self) -> None:
        self._on_due = None
        for name in list(self._slots):
            self.remove(name)
        await waiting.cancel_all(self._tasks)
        for run in list(self.running.values()):  # cancelled before they began
            self._end(self._slots[run.name], run, Ending.UNDECIDED)
        self.busy.queues.discard(self)

    def _start(self, slot: _Slot, run: Run) -> Run:
        slot.current, slot.has_begun, self.running[run.name] = run, False, run
        if self._is_stopping:
            run.interruption.set()
        run.queue = self
        self.busy.enter()
        task = asyncio.create_task(self._run(slot, run))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return run

    async def _run(self, slot: _Slot, run: Run) -> None:
        def note_wait(token: object, what: str | None) -> None:
            if what is None:
                run.waits.pop(token, None)
            else:
                run.waits[token] = Wait(
                    what, run.waits[token].since if token in run.waits else run.began_watching or time.time()
                )
            self._on_change()

        slot.has_begun, ending = True, Ending.UNDECIDED
        waiting.listener.set(note_wait)
        try:
            ending = await self._work(run)
        finally:
            self._end(slot, run, Ending.UNDECIDED if run.is_superseded else ending)

    def _end(self, slot: _Slot, run: Run, ending: Ending) -> None:
        self._set_timer(slot, run.name, ending, REST if ending is Ending.RESTS else run.backoff)
        slot.current, queued, slot.queued = None, slot.queued, None
        del self.running[run.name]
        if queued:
            queued.triggers |= run.triggers if run.is_superseded else set()
            self._start(slot, queued)
        elif not slot.failures:
            del self._slots[run.name]
        run.ended.set()
        self.signal(run)
        self.busy.leave()
        self._on_change()

    def _set_timer(self, slot: _Slot, name: str, ending: Ending, rest: Backoff | None) -> None:
        if ending is Ending.UNDECIDED:
            return
        failures = slot.failures
        self.end_backoff(name)
        if ending is Ending.SUCCEEDED or self._on_due is None:
            return
        slot.failures, slot.rests = failures + 1, rest is not None
        seconds = (
            rest.after(slot.failures) if rest else min(retry_seconds(slot.failures), self._longest_retry)
        )
        slot.timer = asyncio.get_running_loop().call_later(seconds, self._fall_due, slot, name)

    def _fall_due(self, slot: _Slot, name: str) -> None:
        slot.timer, slot.rests = None, False
        if self._on_due:
            self._on_due(name)

    def _interrupt(self, slot: _Slot, *, is_superseded: bool) -> None:
        if slot.current:
            slot.current.is_superseded |= is_superseded
            slot.current.interruption.set()
            self._unpark(slot, False)

    def _unpark(self, slot: _Slot, result: bool) -> None:
        """It counts as busy at once, and not only when its task has been resumed."""
        if slot.parking:
            if not slot.parking.done():
                slot.parking.set_result(result)
            slot.parking = None
            self.busy.enter()


async def settled(runs: Iterable[Run], only: Container[str] | None = None) -> list[Run]:
    """Waits for them and for all that they cause in `only` these units, and returns all of those."""
    found = list(dict.fromkeys(runs))
    seen = set(found)
    for run in found:
        await run.ended.wait()
        new = [
            each
            for each in dict.fromkeys(run.successors)
            if each not in seen and (only is None or each.name in only)
        ]
        seen.update(new)
        found += new
    return found
