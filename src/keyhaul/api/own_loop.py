"""Runs a coroutine to its end, whatever event loop and signal handlers the calling thread has."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from keyhaul.programs.threads import in_background

T = TypeVar("T")


def run_in_own_loop(work: Coroutine[Any, Any, T]) -> T:
    """An interruption cancels it and waits for it to unwind, so that a sync gives up its Lease."""
    interrupted: Future[None] = Future()

    async def until_interrupted() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

        def cancel(_: object) -> None:
            with suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(task.cancel)

        interrupted.add_done_callback(cancel)
        return await task

    outcome = in_background(lambda: asyncio.run(until_interrupted()))
    try:
        while not outcome.done():
            wait([outcome], 1)  # a signal that goes to another thread would not end a wait without a limit
    except BaseException:
        interrupted.set_result(None)
        wait([outcome])
        raise
    return outcome.result()
