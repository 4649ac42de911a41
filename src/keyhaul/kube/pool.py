"""Bounded concurrency for requests to the API server."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from keyhaul.activity import doing

T = TypeVar("T")

REQUESTS_AT_ONCE = 16


async def for_each(description: str, items: Sequence[T], work: Callable[[T], Awaitable[None]]) -> None:
    """The first exception cancels the rest, so `work` catches what should not stop its neighbours."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)
            progress.done += 1

    with doing(description, len(items)) as progress:
        workers = [asyncio.create_task(worker()) for _ in range(min(REQUESTS_AT_ONCE, len(items)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                task.cancel()
