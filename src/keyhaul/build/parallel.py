"""Runs independent renders side by side. Most of their time is spent in other programs."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from keyhaul.programs.cpus import cpu_limit
from keyhaul.programs.priority import give_way
from keyhaul.programs.process import kill_all

T = TypeVar("T")
R = TypeVar("R")

# Threads mostly wait for a slot, and those that wait together can share one program.
_THREADS = min(64, 32 * cpu_limit())

program_slots = threading.Semaphore(min(8, max(2, cpu_limit())))


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Results are in the order of the items."""
    if len(items) <= 1:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    def in_its_turn(item: T) -> R:
        give_way()
        return work(item)

    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            return list(pool.map(in_its_turn, items))
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            kill_all()  # the workers then unwind, and remove what they staged
            raise
