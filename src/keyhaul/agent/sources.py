"""Polls the other sources of the agent's renders, each at its own interval and in its own thread."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from keyhaul.agent.settings import AgentSettings
from keyhaul.programs.threads import in_background
from keyhaul.source.sources import Sources

_REFRESH_SECONDS = 5.0


class SourcePoller:
    def __init__(self, settings: AgentSettings, on_news: Callable[[], None]) -> None:
        """`on_news` is called from any thread."""
        self.sources = Sources(
            poll_seconds=settings.poll_seconds,
            fetch_seconds=settings.render.fetch_seconds,
            on_news=on_news,
            on_schedule=self._reschedule,
        )
        self._polls: dict[str, asyncio.Task[None]] = {}
        self._asked_again: set[str] = set()
        self._running: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None
        self._began: dict[str, float] = {}
        self._announced: set[str] = set()

    @property
    def busy_seconds(self) -> float:
        """For how long the oldest poll under way has run."""
        now = time.monotonic()
        return now - min(self._began.values(), default=now)

    @property
    def is_announced(self) -> bool:
        """A source that a webhook has named is still being asked."""
        return bool(self._announced)

    async def run(self) -> None:
        changed = asyncio.Event()
        self._running = asyncio.get_running_loop(), changed
        try:
            while True:
                changed.clear()
                waits = []
                for subject, seconds in self.sources.due().items():
                    if seconds <= 0:
                        self._start(subject)
                    elif subject not in self._polls:
                        waits.append(seconds)
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(waits, default=None)):
                        await changed.wait()
        finally:
            self._running = None

    async def refresh(self) -> None:
        self.sources.make_all_due()
        subjects = self.sources.due()
        # A poll that is under way may have asked before the push that this is about.
        self._asked_again |= subjects.keys() & self._polls.keys()
        if polls := [self._start(subject) for subject in subjects]:
            await asyncio.wait(polls, timeout=_REFRESH_SECONDS)

    def poll_now(self, subjects: Collection[str]) -> bool:
        """Whether it knows them all."""
        known = self.sources.due().keys() & subjects
        self._asked_again |= known & self._polls.keys()
        self._announced |= known
        for subject in known:
            self._start(subject)
        return known == set(subjects)

    def _start(self, subject: str) -> asyncio.Task[None]:
        if subject not in self._polls:
            self._asked_again.add(subject)
            self._polls[subject] = asyncio.create_task(self._poll(subject))
        return self._polls[subject]

    async def _poll(self, subject: str) -> None:
        try:
            while subject in self._asked_again:
                self._asked_again.remove(subject)
                self._began[subject] = time.monotonic()
                await asyncio.wrap_future(in_background(lambda: self.sources.poll(subject)))
        finally:
            del self._polls[subject]
            self._began.pop(subject, None)
            self._announced.discard(subject)
            self._reschedule()

    def _reschedule(self) -> None:
        if (running := self._running) and not running[1].is_set():
            with suppress(RuntimeError):  # the loop has closed
                running[0].call_soon_threadsafe(running[1].set)
