"""Work in other threads. They never hold up the exit of the process, as those of concurrent.futures would."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from keyhaul.programs.priority import give_way

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    return _start(work)[0]


async def in_thread(work: Callable[[], T]) -> T:
    """Cancelling it, as a lost Lease does, ends the programs that it started."""
    import asyncio

    from keyhaul.programs.process import kill_started_by

    def in_its_turn() -> T:
        give_way()
        return work()

    outcome, thread = _start(in_its_turn)
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        kill_started_by(thread)
        raise


def for_each(items: Sequence[T], work: Callable[[T], object], at_once: int) -> None:
    waiting = deque(items)

    def drain() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            give_way()
            work(item)

    try:
        for worker in [in_background(drain) for _ in range(min(at_once, len(items)))]:
            worker.result()
    finally:
        waiting.clear()  # after Ctrl-C, nothing new is begun


def _start(work: Callable[[], T]) -> tuple[Future[T], threading.Thread]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    return outcome, thread
