"""Follows the source. Only its newest state is kept, so a burst of commits makes one pass."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from keyhaul.agent.backoff import backoff
from keyhaul.errors import KeyhaulError, as_reportable
from keyhaul.source.snapshot import Snapshot
from keyhaul.sync.waiting import is_set_within

# Webhooks that come quicker than this share a fetch.
_SHORTEST_PAUSE = 0.2


@dataclass(frozen=True, repr=False)
class Fetched:
    outcome: Snapshot | KeyhaulError
    seconds: float

    @property
    def revision(self) -> str | None:
        return None if isinstance(self.outcome, KeyhaulError) else self.outcome.origin.revision

    @property
    def mark(self) -> object:
        """Equal for two fetches that found the same. A folder may always have changed."""
        return str(self.outcome) if isinstance(self.outcome, KeyhaulError) else self.revision or self.outcome


class Watcher:
    def __init__(
        self,
        fetch: Callable[[], Awaitable[Snapshot]],
        poll_seconds: float,
        on_news: Callable[[Fetched], None],
    ) -> None:
        self._fetch, self._poll_seconds, self._on_news = fetch, poll_seconds, on_news
        self._wake = asyncio.Event()
        self._fetching = asyncio.Lock()
        self._failures = 0
        self.latest: Fetched | None = None

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        while True:
            pause = min(self._poll_seconds, backoff(self._failures)) if self._failures else self._poll_seconds
            await is_set_within(self._wake, pause)
            self._wake.clear()
            await self.look()
            await asyncio.sleep(_SHORTEST_PAUSE)

    async def look(self) -> Fetched:
        async with self._fetching:
            started = time.monotonic()
            outcome: Snapshot | KeyhaulError
            try:
                outcome, self._failures = await self._fetch(), 0
            except Exception as error:
                outcome, self._failures = as_reportable(error), self._failures + 1
            before, self.latest = self.latest, Fetched(outcome, time.monotonic() - started)
            if before and before.mark != self.latest.mark:
                self._on_news(self.latest)
            return self.latest
