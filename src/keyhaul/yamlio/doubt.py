"""How work that stands in for a program gives up. The program is the judge of errors."""

from keyhaul.yamlio.allowance import SMALL, Allowance, large_turn

_MOST_STEPS = 3_000_000


class DoubtError(Exception):
    """The program might print something else, or fail. The reason is fixed text."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise DoubtError(reason)


class Effort:
    """A thread has no deadline, so work that multiplies goes to a program, which has one."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._room = allowance, allowance.room()
        self._steps = self._values = 0
        self._has_turn = False

    def __enter__(self) -> "Effort":
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_turn:
            large_turn.release()

    def spend(self, steps: int) -> None:
        self._steps += steps
        require(self._steps <= _MOST_STEPS, "too much work")
        if self._steps > SMALL and not self._has_turn:
            self._has_turn = large_turn.acquire()
            self._room = self._allowance.room()

    def hold(self, values: int) -> None:
        self.spend(values)
        self._values += values
        require(self._values <= self._room, "too many values")
