"""Results that last from one pass to the next. A key holds all that its result depends on."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MISSING = object()
_forgetters: list[Callable[[], None]] = []


def on_forgetting(forget: Callable[[], None]) -> None:
    """For what a module keeps of secrets or of trust. It may be called while other threads are at work."""
    _forgetters.append(forget)


def forgettable_cache(size: int) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        cached = lru_cache(size)(function)
        on_forgetting(cached.cache_clear)
        return cast(F, cached)

    return decorate


def forget_everything() -> None:
    """When a function returns to a program that has imported keyhaul, and which may live for long."""
    for forget in list(_forgetters):
        forget()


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
