"""Bounds the values that are read, in one text and in one render.

Bytes say little of memory: `[],` is three of them, and some two hundred once it is parsed.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keyhaul import limits
from keyhaul.errors import LimitError

SMALL = 10_000
"""A text with no more values than this is read beside others, and still when larger ones are refused."""

large_turn = threading.RLock()
"""Large texts take turns, or many threads would each fill the allowance. None waits for anything else."""

_RAISE = f"or set {limits.VALUES_VARIABLE} higher, and give keyhaul more memory"


class Allowance:
    """Of one render, or of a build that the agent keeps and that then counts in each render."""

    def __init__(self, whole: "Allowance | None" = None) -> None:
        self._whole, self._spent, self._is_closed = whole, 0, False

    def room(self) -> int:
        """For the next text."""
        return limits.file_values() if self._is_closed else min(limits.file_values(), self._left())

    def _left(self) -> int:
        if self._whole:
            return self._whole._left()
        left = limits.render_values() - self._spent
        return max(left, min(SMALL, left + limits.file_values()), 0)

    def spend(self, values: int) -> None:
        """For what is held. What is refused is not."""
        if not self._is_closed:
            if values > self._left():
                raise self.refuse(self._left())
            self._add(values)

    def refuse(self, room: int) -> LimitError:
        """To find a text too large takes time, so that uses up the room of large ones."""
        if room > SMALL and not self._is_closed:
            self._add(min(room, self._left()))
        if room >= limits.file_values():
            return LimitError(f"it holds more than {room:,} values", hint=f"split it, {_RAISE}")
        return LimitError(
            f"together with all else that was read, it holds more than {limits.render_values():,} values",
            hint=f"look for a very large file, or sync a part of the repository, {_RAISE}",
        )

    def _add(self, values: int) -> None:
        self._spent += values
        if self._whole:
            self._whole._add(values)

    def close(self) -> None:
        """The build has ended. What is read through it later is not kept with it."""
        self._is_closed = True

    def include(self, build: "Allowance") -> None:
        if build._whole is not self:
            build._whole = self
            self._add(build._spent)

    @contextmanager
    def counting(self, *, keeps: bool = True) -> Iterator["Tally"]:
        """Of what this thread parses meanwhile."""
        token = _current.set(tally := Tally(self, keeps))
        try:
            yield tally
        finally:
            _current.reset(token)


class Tally:
    def __init__(self, allowance: Allowance, keeps: bool) -> None:
        self.allowance, self.values, self._keeps = allowance, 0, keeps

    def add(self, values: int) -> None:
        self.values += values
        if self._keeps:
            self.allowance.spend(values)


_current: ContextVar[Tally | None] = ContextVar("tally", default=None)


def current_tally() -> Tally:
    return _current.get() or Tally(Allowance(), keeps=False)


def check_count(values: int) -> None:
    """For a text whose values can be counted before it is parsed."""
    allowance = current_tally().allowance
    if values > (room := allowance.room()):
        raise allowance.refuse(room)
