"""Blocking work beside an event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from keyhaul.programs.process import kill_started_by

T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> T:
    """Cancelling it, as a lost Lease does, ends the programs that it started."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        kill_started_by(thread)
        raise
