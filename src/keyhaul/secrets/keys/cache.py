"""Data keys that were unwrapped lately. They live in memory only."""

import threading
from collections import OrderedDict
from time import monotonic
from typing import Generic, TypeVar

V = TypeVar("V")


class ExpiringCache(Generic[V]):
    """Use does not prolong an entry's life, so a revoked permission takes effect."""

    def __init__(self, seconds: float, size: int) -> None:
        self._seconds = seconds
        self._size = size
        self._entries: OrderedDict[bytes, tuple[float, V]] = OrderedDict()
        self._lock = threading.Lock()
        self._term_ends = monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._term_ends - monotonic())

    def end_term(self) -> bool:
        """If it is due. Young entries go too: what was made from one would outlive it by a whole term."""
        if self.seconds_left:
            return False
        self.clear()
        self._term_ends = monotonic() + self._seconds
        return True

    def get(self, key: bytes) -> V | None:
        self.drop_expired()
        entry = self._entries.get(key)
        return entry[1] if entry else None

    def put(self, key: bytes, value: V) -> None:
        with self._lock:
            self._entries.pop(key, None)
            # Every pass reads the files in one order, so evicting the oldest would leave no hit at all.
            if len(self._entries) < self._size:
                self._entries[key] = monotonic() + self._seconds, value

    def drop_expired(self) -> None:
        with self._lock:
            while self._entries and next(iter(self._entries.values()))[0] <= monotonic():
                self._entries.popitem(last=False)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
