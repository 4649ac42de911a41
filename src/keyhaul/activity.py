"""What keyhaul is busy with right now, for whoever shows progress.

Work announces itself with `doing`; a display polls `current`. Descriptions hold no secret.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Activity:
    def __init__(self, description: str, total: int | None) -> None:
        self.description = description
        self.total = total
        self.done = 0
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def __str__(self) -> str:
        return f"{self.description} ({self.done}/{self.total})" if self.total else self.description


_running: list[Activity] = []


@contextmanager
def doing(description: str, total: int | None = None) -> Iterator[Activity]:
    activity = Activity(description, total)
    _running.append(activity)
    try:
        yield activity
    finally:
        _running.remove(activity)


def current() -> list[Activity]:
    """Oldest first, so the last one is the most specific."""
    return list(_running)
