"""One queue for each destination, so that a slow one delays only itself and each keeps its order."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from keyhaul.agent.senders.delivery import BusyError, deliver
from keyhaul.agent.senders.message import Letter
from keyhaul.errors import KeyhaulError, LimitError, as_reportable
from keyhaul.waiting import cancel_all

QUEUE_LENGTH = 2000
PAUSES = (1.0, 4.0, 15.0, 60.0)
"""Between the attempts at one message."""
STALE_SECONDS = 900.0

OnResult = Callable[[str, str, KeyhaulError | None], None]
"""Hears the destination's name, `sent`, `retried`, `failed` or `dropped`, and the error."""
Attempt = Callable[[], Awaitable[bool]]
"""Says whether there was anything to send."""


class Outbox:
    def __init__(self, on_result: OnResult) -> None:
        self._on_result = on_result
        self._queues: dict[str, deque[tuple[float, Attempt]]] = {}
        self._workers: set[asyncio.Task[None]] = set()

    def post(self, name: str, letter: Letter) -> None:
        async def attempt() -> bool:
            return await deliver(*await letter())

        self.add(name, attempt)

    def add(self, name: str, attempt: Attempt) -> None:
        """Never waits."""
        if name not in self._queues:
            self._queues[name] = deque()
            worker = asyncio.create_task(self._work(name))
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)
        queue = self._queues[name]
        if len(queue) >= QUEUE_LENGTH:
            queue.popleft()
            self._on_result(name, "dropped", LimitError(f"over {QUEUE_LENGTH:,} messages were waiting"))
        queue.append((time.monotonic(), attempt))

    async def close(self, seconds: float) -> None:
        """What is still unsent after that long is lost."""
        if self._workers:
            await asyncio.wait(self._workers, timeout=seconds)
        await cancel_all(self._workers)

    async def _work(self, name: str) -> None:
        queue = self._queues[name]
        try:
            while queue:
                posted, attempt = queue.popleft()
                if time.monotonic() - posted > STALE_SECONDS:
                    self._on_result(name, "dropped", LimitError("a message waited too long for its turn"))
                else:
                    await self._persist(name, attempt)
        finally:
            del self._queues[name]

    async def _persist(self, name: str, attempt: Attempt) -> None:
        for pause in (*PAUSES, None):
            try:
                if await attempt():
                    self._on_result(name, "sent", None)
                return
            except Exception as caught:
                error = as_reportable(caught)
            if pause is None or not error.temporary:
                self._on_result(name, "failed", error)
                return
            self._on_result(name, "retried", error)
            asked = error.seconds if isinstance(error, BusyError) else 0
            await asyncio.sleep(max(pause, min(asked, PAUSES[-1])))
