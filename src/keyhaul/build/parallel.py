"""Runs independent renders side by side. Much of their time may be spent in other programs."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import TypeVar

from keyhaul.programs.cpus import cpu_limit
from keyhaul.programs.crew import current_crew
from keyhaul.programs.priority import give_way
from keyhaul.programs.process import kill_all

T = TypeVar("T")
R = TypeVar("R")

# Threads mostly wait for a slot, and those that wait together can share one program.
_THREADS = min(64, 32 * cpu_limit())

# Threads that only compute take the interpreter from each other, which costs a sixth of a render. So many
# items start with one thread, and the threads are doubled whenever they leave the processor idle.
_FEW, _BUSY, _TICK_SECONDS, _STUCK_SECONDS = 8, 0.75, 0.01, 0.2

_SLOW_SECONDS = 5.0


class _ProgramSlots:
    """A program that runs long stops counting, so that a few slow builds do not hold up all others."""

    def __init__(self, count: int) -> None:
        self._count, self._freed = count, threading.Condition()
        self._started: dict[int, float] = {}

    def __enter__(self) -> None:
        with self._freed:
            while (seconds := self._seconds_until_free()) > 0:
                self._freed.wait(seconds)
            self._started[threading.get_ident()] = time.monotonic()

    def __exit__(self, *_: object) -> None:
        with self._freed:
            del self._started[threading.get_ident()]
            self._freed.notify()

    def _seconds_until_free(self) -> float:
        if len(self._started) >= _MOST_PROGRAMS:
            return _SLOW_SECONDS
        newest = sorted(self._started.values())[-self._count :]
        return newest[0] + _SLOW_SECONDS - time.monotonic() if len(newest) == self._count else 0


_MOST_PROGRAMS = 8
program_slots = _ProgramSlots(min(_MOST_PROGRAMS, max(2, cpu_limit())))


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Results are in the order of the items."""
    if len(items) <= 1:
        return [work(item) for item in items]
    from concurrent.futures import Future, ThreadPoolExecutor, wait

    results: list[Future[R]] = [Future() for _ in items]
    waiting = deque(zip(items, results, strict=True))

    def work_through() -> None:
        while True:
            try:
                item, result = waiting.popleft()
            except IndexError:
                return
            try:
                give_way()
                result.set_result(work(item))
            except BaseException as error:
                result.set_exception(error)

    crew = current_crew.get()
    with ThreadPoolExecutor(_THREADS, initializer=crew.join if crew else None) as pool:
        try:
            workers = [pool.submit(work_through) for _ in range(len(items) if len(items) <= _FEW else 1)]
            while waiting and len(workers) < _THREADS:
                if _is_held_up(waiting, partial(wait, workers[:1])):
                    workers += [pool.submit(work_through) for _ in workers]
            return [each.result() for each in results]
        except KeyboardInterrupt:
            waiting.clear()
            pool.shutdown(wait=False, cancel_futures=True)
            (crew.stop if crew else kill_all)()  # the workers then unwind, and remove what they staged
            raise
        finally:
            waiting.clear()


def _is_held_up(waiting: Sized, pause: Callable[[float], object]) -> bool:
    """Watches until the threads are seen to wait for something, or to stay with their items for long."""
    left, started = len(waiting), time.monotonic()
    while waiting and time.monotonic() - started < _STUCK_SECONDS:
        clock, used = time.monotonic(), time.process_time()
        pause(_TICK_SECONDS)
        if time.process_time() - used < _BUSY * (time.monotonic() - clock):
            return True
    return 0 < len(waiting) == left
