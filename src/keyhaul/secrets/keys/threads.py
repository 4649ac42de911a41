"""Threads that never hold up the exit of the process, as those of concurrent.futures would."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
V = TypeVar("V")


def in_background(work: Callable[[], V]) -> Future[V]:
    outcome: Future[V] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome


def for_each(items: Sequence[T], work: Callable[[T], object], at_once: int) -> None:
    waiting = deque(items)

    def drain() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            work(item)

    try:
        for worker in [in_background(drain) for _ in range(min(at_once, len(items)))]:
            worker.result()
    finally:
        waiting.clear()  # after Ctrl-C, nothing new is begun
