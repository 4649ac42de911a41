"""Results that last from one pass to the next. A key holds all that its result depends on."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_MISSING = object()


class Memo:
    """It holds plaintext, and only in memory. A failure is not remembered."""

    def __init__(self) -> None:
        self._current: dict[Hashable, Any] = {}
        self._previous: dict[Hashable, Any] = {}

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        result: T = self._current.get(key, _MISSING)
        if result is _MISSING:
            result = self._previous.get(key, _MISSING)
            result = self._current.setdefault(key, work() if result is _MISSING else result)
        return result

    def within(self, scope: Hashable) -> "Memo":
        """For what only some keys may open."""
        return self.get(scope, Memo)

    def new_pass(self) -> None:
        """Drops what the last pass did not use."""
        self._previous, self._current = self._current, {}
        for each in list(self._previous.values()):  # a build that was left running may add to it
            if isinstance(each, Memo):
                each.new_pass()


class NoMemo(Memo):
    """For a command that makes one pass."""

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        return work()

    def within(self, scope: Hashable) -> Memo:
        return self
