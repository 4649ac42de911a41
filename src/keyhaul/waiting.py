"""Waits that can be ended early, and that tell their unit's status what they are for."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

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
