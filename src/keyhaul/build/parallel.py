"""Runs independent renders side by side. Most of their time is spent in other programs."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from keyhaul.programs.cpus import cpu_limit
from keyhaul.programs.crew import current_crew
from keyhaul.programs.priority import give_way
from keyhaul.programs.process import kill_all

T = TypeVar("T")
R = TypeVar("R")

# Threads mostly wait for a slot, and those that wait together can share one program.
_THREADS = min(64, 32 * cpu_limit())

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
    from concurrent.futures import ThreadPoolExecutor

    def in_its_turn(item: T) -> R:
        give_way()
        return work(item)

    crew = current_crew.get()
    with ThreadPoolExecutor(_THREADS, initializer=crew.join if crew else None) as pool:
        try:
            return list(pool.map(in_its_turn, items))
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            (crew.stop if crew else kill_all)()  # the workers then unwind, and remove what they staged
            raise
