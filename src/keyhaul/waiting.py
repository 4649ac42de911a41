"""Waits that can be ended early, and that tell their unit's status what they are for."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Listener = Callable[[object, str | None], None]
"""Takes a token for one wait, and what that wait is for, or None at its end."""
listener: ContextVar[Listener] = ContextVar("listener", default=lambda _token, _what: None)


@contextmanager
def waiting_for(what: str) -> Iterator[Callable[[str], None]]:
    """`what` completes "waiting for", and is shown, so it holds no secret. The block may reword it."""
    tell, token = listener.get(), object()
    tell(token, what)
    try:
        yield lambda reworded: tell(token, reworded)
    finally:
        tell(token, None)


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    """Python 3.11's wait_for drops a cancellation that comes with the event. A lost Lease sends only one."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


@asynccontextmanager
async def slot_of(slots: asyncio.Semaphore, seconds: float) -> AsyncIterator[Callable[[], None]]:
    """Work that outlasts `seconds` is taken to be waiting, and gives its slot away. It may do so sooner."""
    await slots.acquire()
    is_held = True

    def give_away() -> None:
        nonlocal is_held
        if is_held:
            is_held = False
            slots.release()

    timer = asyncio.get_running_loop().call_later(seconds, give_away)
    try:
        yield give_away
    finally:
        timer.cancel()
        give_away()


class Coalesced(Generic[T]):
    """Work that many ask for at once. Each caller gets the result of a run that began after it asked."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._work, self._turn = work, asyncio.Lock()
        self._next: asyncio.Task[T] | None = None
        self._tasks: set[asyncio.Task[T]] = set()

    async def __call__(self) -> T:
        if self._next is None:
            self._next = asyncio.create_task(self._run())
            self._tasks.add(self._next)
            self._next.add_done_callback(self._forget)
        return await asyncio.shield(self._next)

    async def close(self) -> None:
        await cancel_all(self._tasks)

    async def _run(self) -> T:
        async with self._turn:
            self._next = None
            return await self._work()

    def _forget(self, task: asyncio.Task[T]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # its callers may all have gone


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
