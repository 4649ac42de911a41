"""Runs independent renders side by side. Most of their time is spent in other programs."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from keyhaul.programs.cpus import cpu_limit
from keyhaul.programs.process import kill_all

T = TypeVar("T")
R = TypeVar("R")

# Threads mostly wait for a slot, and those that wait together can share one program.
_THREADS = 64

program_slots = threading.Semaphore(min(8, max(2, cpu_limit())))


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Results are in the order of the items."""
    if len(items) <= 1:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            return list(pool.map(work, items))
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            kill_all()  # the workers then unwind, and remove what they staged
            raise
