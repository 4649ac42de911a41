"""Keeps the processor for work that must be on time, such as the renewal of a Lease."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_NICENESS = 10
_PAUSE_SECONDS = 0.1

_punctual: list[Callable[[], bool]] = []


@contextmanager
def putting_first(is_late: Callable[[], bool]) -> Iterator[None]:
    """Meanwhile programs start at a low priority, and no thread takes up new work while `is_late()`."""
    _punctual.append(is_late)
    try:
        yield
    finally:
        _punctual.remove(is_late)


def lower_priority(group: int) -> None:
    """Of a program and its threads, which share the container's processor time with keyhaul."""
    if _punctual:
        with suppress(OSError):  # it may have ended
            os.setpriority(os.PRIO_PGRP, group, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)


def give_way() -> None:
    """For a thread that is about to compute. The GIL knows no priorities, so it has to stay out."""
    while any(is_late() for is_late in list(_punctual)):
        time.sleep(_PAUSE_SECONDS)
