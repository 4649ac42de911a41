"""Does each piece of work once, however many threads ask for it at the same moment."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Fleeting:
    """A result that may be another the next time, and so is not kept."""


class Once(Generic[K, V]):
    """A failure is remembered like a result."""

    def __init__(self) -> None:
        self._turns: dict[K, threading.Lock] = {}
        self._failures: dict[K, BaseException] = {}
        self._results: dict[K, V] = {}

    def get(self, key: K, work: Callable[[], V]) -> V:
        if key in self._results:
            return self._results[key]
        with self._turns.setdefault(key, threading.Lock()):
            if key in self._failures:
                raise self._failures[key]
            if key not in self._results:
                try:
                    result = work()
                except BaseException as error:
                    self._failures[key] = error
                    raise
                if isinstance(result, Fleeting):
                    return result
                self._results[key] = result
        return self._results[key]

    def if_done(self, key: K) -> V | None:
        return self._results.get(key)

    def results(self) -> list[V]:
        return list(self._results.copy().values())
