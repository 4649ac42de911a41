"""Credentials that are fetched once, however many threads ask, and again before they expire."""

import math
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import wait
from dataclasses import dataclass, field
from time import monotonic
from typing import Generic, TypeVar

from keyhaul.programs.threads import in_background
from keyhaul.secrets.keys.provider import KeyMissError

V = TypeVar("V")

FOR_EVER = math.inf
_RENEW_AFTER = 2 / 3  # of the lifetime
_RETRY_SECONDS = 0.1
_RETRY_RENEWAL_SECONDS = 10.0
_RENEWAL_PATIENCE = 2.0


@dataclass(repr=False)
class _Slot(Generic[V]):
    lock: threading.Lock = field(default_factory=threading.Lock)
    outcome: V | Exception | None = None
    renew_at: float = -math.inf
    expires_at: float = -math.inf


class Renewing(Generic[V]):
    """A refusal is kept like a result. A temporary failure is shared only by those who waited for it."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, _Slot[V]] = {}

    def get(self, key: Hashable, fetch: Callable[[], tuple[V, float]]) -> V:
        """`fetch` gives a value and the seconds for which it is good."""
        slot = self._slots.setdefault(key, _Slot())
        if monotonic() >= slot.expires_at:
            with slot.lock:
                _fill(slot, fetch)
        elif monotonic() >= slot.renew_at and slot.lock.acquire(blocking=False):
            # The old one is still good, so a renewal that hangs must not use up anyone's deadline.
            renewal = in_background(lambda: _fill(slot, fetch))
            renewal.add_done_callback(lambda _: slot.lock.release())
            wait([renewal], _RENEWAL_PATIENCE)
        outcome = slot.outcome
        if isinstance(outcome, Exception):
            raise outcome.with_traceback(None)
        assert outcome is not None
        return outcome


def _fill(slot: _Slot[V], fetch: Callable[[], tuple[V, float]]) -> None:
    if (started := monotonic()) < slot.renew_at:
        return  # another thread came first
    try:
        slot.outcome, seconds = fetch()
        slot.renew_at, slot.expires_at = started + seconds * _RENEW_AFTER, started + seconds
    except Exception as error:
        now = monotonic()
        if now < slot.expires_at:  # the old one is still good
            slot.renew_at = min(now + _RETRY_RENEWAL_SECONDS, slot.expires_at)
        else:
            temporary = isinstance(error, KeyMissError) and error.temporary
            slot.outcome, slot.renew_at = error, now + (_RETRY_SECONDS if temporary else FOR_EVER)
