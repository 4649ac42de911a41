"""Bounded concurrency for requests to the API server."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar
from weakref import WeakSet

from keyhaul.activity import doing

T = TypeVar("T")

REQUESTS_AT_ONCE = 16
_CROWD = 256
"""Beyond so many workers in all, each takes many items. More would only wait for a connection, in memory."""

_all_workers: WeakSet[asyncio.Task[None]] = WeakSet()


async def for_each(description: str, items: Sequence[T], work: Callable[[T], Awaitable[None]]) -> None:
    """The first exception cancels the rest, so `work` catches what should not stop its neighbours."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)
            progress.done += 1

    with doing(description, len(items)) as progress:
        wanted = len(items) if len(_all_workers) < _CROWD else math.ceil(len(items) / REQUESTS_AT_ONCE)
        workers = [asyncio.create_task(worker()) for _ in range(min(REQUESTS_AT_ONCE, wanted))]
        _all_workers.update(workers)
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                task.cancel()
                _all_workers.discard(task)
