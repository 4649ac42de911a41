"""Lets an agent rest a failing release: each attempt runs its hooks and uses up its history."""

import copy
import time
from collections.abc import Collection
from dataclasses import dataclass

from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId

_FIRST_SECONDS = 30.0
_LONGEST_SECONDS = 3600.0


@dataclass(frozen=True, repr=False)
class _Setback:
    inputs: object
    error: KeyhaulError
    seconds: float
    since: float


class Setbacks:
    def __init__(self) -> None:
        self._last: dict[ObjectId, _Setback] = {}

    def check(self, release: ObjectId, inputs: object) -> None:
        """Raises the last failure again while the release rests."""
        last = self._last.get(release)
        if last and last.inputs == inputs and time.monotonic() - last.since < last.seconds:
            error = copy.copy(last.error)
            rest = f"helm rests for {last.seconds:g} s; a change or `keyhaul trigger` ends that"
            error.hint = f"{error.hint}\n{rest}" if error.hint else rest
            raise error

    def failed(self, release: ObjectId, inputs: object, error: KeyhaulError) -> None:
        last = self._last.get(release)
        seconds = (
            min(2 * last.seconds, _LONGEST_SECONDS) if last and last.inputs == inputs else _FIRST_SECONDS
        )
        # A copy has no traceback, which would keep the whole pass in memory.
        self._last[release] = _Setback(inputs, copy.copy(error), seconds, time.monotonic())

    def succeeded(self, release: ObjectId) -> None:
        self._last.pop(release, None)

    def keep_only(self, releases: Collection[ObjectId]) -> None:
        self._last = {each: last for each, last in self._last.items() if each in releases}
