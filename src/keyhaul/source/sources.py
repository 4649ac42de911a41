"""The agent's other sources: what each last gave, and when it is next to be asked.

A render takes what is here, and waits for a server only the first time. `poll` brings a source up to date.
A source is one object of the repository, or one address. It has a part for each thing that is taken from it,
such as each chart of a chart repository.
"""

import math
import random
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from keyhaul.errors import as_reportable
from keyhaul.once import Once
from keyhaul.programs.threads import for_each, in_background
from keyhaul.source.remote import Fetched, Remote, Shared, Use, fetch

T = TypeVar("T")

SHORTEST_SECONDS = 1.0
_LONGEST_BACKOFF = 300.0
_PATIENT_BACKOFF = 30.0
"""A failing source is left alone for up to this long, even if its interval is shorter."""
_KEPT_SECONDS = 300.0
"""How long a part outlives its use. A unit that is broken for a moment must not cost it its last state."""
_SECONDS_TO_CATCH_UP = 2.0
"""For a part that comes back into use. Then its earlier state serves, as in an outage."""
_PARTS_AT_ONCE = 4


class FirstFetchError(Exception):
    """The source has not answered yet. `on_news` is called when it has."""


class ScheduledRemote(Remote[T]):
    """It is polled at certain times of day."""

    @abstractmethod
    def seconds_after(self, moment: float, interval: float) -> float:
        """From a poll at that `time.time()` to the next."""


@dataclass(eq=False, repr=False)
class _Part:
    first: Future[None] = field(default_factory=Future)
    started: float = 0
    fetched: Fetched[Any] | None = None
    is_awaited: bool = False
    uses: set[Use] = field(default_factory=set)
    render: int = 0
    """The last that used it."""
    used_at: float = 0
    asked_at: float = -math.inf
    began: tuple[float, float] = (0, 0)
    """When its last fetch did, by the wall clock and by ours."""
    failures: int = 0
    jitter: float = 1


class Sources:
    def __init__(
        self,
        *,
        poll_seconds: float,
        fetch_seconds: float,
        on_news: Callable[[], None],
        on_schedule: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Both are called from any thread: when a render would now differ, and when `due` would."""
        self._poll_seconds, self._fetch_seconds = poll_seconds, fetch_seconds
        self._on_news, self._on_schedule, self._clock = on_news, on_schedule, clock
        self._sources: dict[str, dict[Remote[Any], _Part]] = {}
        self._render = self._last_ended = 0
        self._lock = threading.Lock()

    def begin_render(self) -> None:
        self._render += 1

    def end_render(self) -> None:
        """What it did not use is no longer polled, unless a release still asks for it."""
        with self._lock:
            self._last_ended = self._render
            for subject, parts in list(self._sources.items()):
                for remote, part in list(parts.items()):
                    if part.render < self._render - 1 and self._clock() - part.used_at > _KEPT_SECONDS:
                        del parts[remote]
                if not parts:
                    del self._sources[subject]

    def get(self, remote: Remote[T], use: Use, shared: Shared, patience: float | None = None) -> Fetched[T]:
        """Raises FirstFetchError once a first fetch has taken `patience` seconds."""
        part = self._use(remote, use, shared)
        has_earlier = patience is None and part.fetched is not None
        seconds = _SECONDS_TO_CATCH_UP if has_earlier else patience
        left = None if seconds is None else max(0, part.started + seconds - time.monotonic())
        wait([part.first], left)
        with self._lock:
            if not part.first.done():
                part.is_awaited = True
                if not has_earlier:
                    raise FirstFetchError
            assert part.fetched
            return part.fetched

    def note(self, remote: Remote[Any], use: Use) -> None:
        """Another use of a part that this render has got."""
        with self._lock:
            if (part := self._sources.get(use.subject, {}).get(remote)) is None or use in part.uses:
                return
            part.uses.add(use)
        self._on_schedule()

    def _use(self, remote: Remote[Any], use: Use, shared: Shared) -> _Part:
        with self._lock:
            parts = self._sources.setdefault(use.subject, {})
            part = parts.get(remote)
            if part is None or self._is_outdated(remote, part):
                new = _Part(started=time.monotonic(), fetched=part.fetched if part else None)
                part = parts[remote] = new
                # In a thread of its own, so that it outlasts a build that is given up.
                in_background(lambda: self._fetch_first(remote, new, shared))
            if part.render != self._render:
                part.uses = set()
            is_new_use = use not in part.uses
            part.uses.add(use)
            part.render, part.used_at = self._render, self._clock()
        if is_new_use:
            self._on_schedule()
        return part

    def _is_outdated(self, remote: Remote[Any], part: _Part) -> bool:
        """It was out of use, so nobody has polled it. To deploy it now might go back to an old revision."""
        was_unused = part.render < self._render - 1
        is_old = isinstance(remote, ScheduledRemote) or self._due_at(remote, part) <= self._clock()
        return was_unused and not part.failures and is_old

    def _fetch_first(self, remote: Remote[Any], part: _Part, shared: Shared) -> None:
        self._update(remote, part, shared)
        with self._lock:
            part.first.set_result(None)
        self._on_schedule()
        if part.is_awaited:
            self._on_news()

    def _update(self, remote: Remote[Any], part: _Part, shared: Shared) -> bool:
        """Whether a render would now differ. git words one failure in many ways, so only its type counts."""
        before, began = part.fetched or Fetched(None), (time.time(), self._clock())
        with self._lock:
            seconds = max(
                (use.deadline(self._fetch_seconds) for use in part.uses), default=self._fetch_seconds
            )
        try:
            after = fetch(remote, seconds, shared, before.value)
        except Exception as error:  # a bug must not leave builds waiting
            after = Fetched(None, as_reportable(error))
        with self._lock:
            part.fetched, part.asked_at, part.began = after, self._clock(), began
            part.failures = part.failures + 1 if after.error else 0
            part.jitter = random.uniform(0.8, 1)
        return after.value is not before.value or type(after.error) is not type(before.error)

    def due(self) -> dict[str, float]:
        """Seconds until each source in use is to be polled."""
        with self._lock:
            times = {
                subject: min(self._due_at(remote, part) for remote, part in parts.items())
                for subject in self._sources
                if (parts := self._to_poll(subject))
            }
        return {subject: at - self._clock() for subject, at in times.items()}

    def make_all_due(self) -> None:
        with self._lock:
            for parts in self._sources.values():
                for part in parts.values():
                    part.asked_at = -math.inf

    def poll(self, subject: str) -> None:
        """Blocks. Its parts share one download of an index."""
        shared: Shared = Once()
        changes: list[bool] = []
        with self._lock:
            parts = list(self._to_poll(subject).items())
        for_each(parts, lambda each: changes.append(self._update(*each, shared)), _PARTS_AT_ONCE)
        if any(changes):
            self._on_news()

    def _to_poll(self, subject: str) -> dict[Remote[Any], _Part]:
        return {
            remote: part
            for remote, part in self._sources.get(subject, {}).items()
            if part.render >= self._last_ended and _needs_polling(remote, part)
        }

    def _due_at(self, remote: Remote[Any], part: _Part) -> float:
        if not _needs_polling(remote, part):
            return math.inf
        seconds = max(SHORTEST_SECONDS, min(use.seconds or self._poll_seconds for use in part.uses))
        if part.failures:
            longest = min(max(seconds, _PATIENT_BACKOFF), _LONGEST_BACKOFF)
            seconds = min(2.0 ** min(part.failures, 16), longest) * part.jitter
        elif isinstance(remote, ScheduledRemote) and part.asked_at > -math.inf:
            wall, own = part.began
            return max(own + remote.seconds_after(wall, seconds), part.asked_at + SHORTEST_SECONDS)
        return part.asked_at + seconds


def _needs_polling(remote: Remote[Any], part: _Part) -> bool:
    """Even a suspended source, and a commit or a digest, must be fetched once."""
    if not part.first.done() or part.fetched is None:
        return False
    if part.fetched.value is None:
        return True
    return remote.can_move and not all(use.is_suspended for use in part.uses)
