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
        self._results: dict[K, V] = {}
        self._lock = threading.Lock()

    def get(self, key: K, work: Callable[[], V]) -> V:
        if key in self._results:  # waiting on a Future is slow even when it is done
            return self._results[key]
        with self._lock:
            first = key not in self._outcomes
            if first:
                self._outcomes[key] = Future()
            outcome = self._outcomes[key]
        if first:
            try:
                outcome.set_result(self._results.setdefault(key, work()))
            except BaseException as error:
                outcome.set_exception(error)
        return outcome.result()

    def results(self) -> list[V]:
        return list(self._results.copy().values())
