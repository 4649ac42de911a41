"""The threads that build for one call from a program, whose other threads may have calls of their own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Crew:
    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._is_stopped = False

    def join(self) -> None:
        current_crew.set(self)
        self._threads.append(threading.current_thread())
        if self._is_stopped:
            self.stop()

    def stop(self) -> None:
        """Ends the programs of its threads, and any that they start later."""
        from keyhaul.programs.process import kill_started_by

        self._is_stopped = True
        for thread in list(self._threads):
            kill_started_by(thread)


current_crew: ContextVar[Crew | None] = ContextVar("crew", default=None)
"""None in a command, which has the process to itself."""


@contextmanager
def own_crew() -> Iterator[None]:
    token = current_crew.set(Crew())
    try:
        yield
    finally:
        current_crew.reset(token)
