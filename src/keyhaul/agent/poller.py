"""Follows the source. Only its newest state is kept, so a burst of commits makes one pass."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from keyhaul.agent.fetcher import FetchedRevision
from keyhaul.engine.queue import retry_seconds
from keyhaul.waiting import is_set_within

# Webhooks that come quicker than this share a fetch.
_SHORTEST_PAUSE = 0.2


class Poller:
    def __init__(
        self,
        fetch: Callable[[], Awaitable[FetchedRevision]],
        poll_seconds: float,
        on_news: Callable[[], None],
    ) -> None:
        self._fetch, self._poll_seconds, self._on_news = fetch, poll_seconds, on_news
        self._wake = asyncio.Event()
        self._fetching = asyncio.Lock()
        self._failures = 0
        self._began: float | None = None
        self._announced = self._answered = 0
        self.latest: FetchedRevision | None = None

    @property
    def busy_seconds(self) -> float:
        """For how long the fetch under way has run."""
        return 0.0 if self._began is None else time.monotonic() - self._began

    @property
    def is_announced(self) -> bool:
        """No fetch that began after the last word of a push has ended yet."""
        return self._answered < self._announced

    def wake(self) -> None:
        self._announced += 1
        self._wake.set()

    async def run(self) -> None:
        while True:
            pause = (
                min(self._poll_seconds, retry_seconds(self._failures))
                if self._failures
                else self._poll_seconds
            )
            await is_set_within(self._wake, pause)
            self._wake.clear()
            if await self.look():
                self._on_news()
            await asyncio.sleep(_SHORTEST_PAUSE)

    async def look(self) -> bool:
        """Returns whether it found anything new."""
        async with self._fetching:
            self._began, announced = time.monotonic(), self._announced
            try:
                before, self.latest = self.latest, await self._fetch()
            finally:
                self._began = None
            self._answered = announced
            self._failures = self._failures + 1 if self.latest.error else 0
            return before is not None and before.finding != self.latest.finding
