"""Does each piece of work once, however many threads ask for it at the same moment."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Once(Generic[K, V]):
    """A failure is remembered like a result."""

    def __init__(self) -> None:
        self._outcomes: dict[K, Future[V]] = {}
        self._lock = threading.Lock()

    def get(self, key: K, work: Callable[[], V]) -> V:
        with self._lock:
            first = key not in self._outcomes
            if first:
                self._outcomes[key] = Future()
            outcome = self._outcomes[key]
        if first:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
        return outcome.result()

    def results(self) -> list[V]:
        with self._lock:
            outcomes = list(self._outcomes.values())
        return [outcome.result() for outcome in outcomes if outcome.done() and not outcome.exception()]
