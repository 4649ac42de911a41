"""The steps of one attempt on a key: announced while they last, and timed for whoever listens."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from keyhaul.activity import Activity, doing


@dataclass
class Trace:
    credential: str | None = None
    steps: list[tuple[str, float]] = field(default_factory=list)
    unfinished: dict[Activity, str] = field(default_factory=dict)

    def seconds(self) -> dict[str, float]:
        """By step, including one that is stuck."""
        totals: dict[str, float] = {}
        stuck = [(name, activity.seconds) for activity, name in self.unfinished.copy().items()]
        for name, seconds in [*self.steps, *stuck]:
            totals[name] = totals.get(name, 0) + seconds
        return totals


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing() -> Iterator[Trace]:
    token = _current.set(trace := Trace())
    try:
        yield trace
    finally:
        _current.reset(token)


@contextmanager
def step(waiting_for: str) -> Iterator[None]:
    trace = _current.get() or Trace()
    with doing(f"waiting for {waiting_for}") as activity:
        trace.unfinished[activity] = waiting_for
        try:
            yield
        finally:
            del trace.unfinished[activity]
            trace.steps.append((waiting_for, activity.seconds))


def using(credential: str) -> None:
    """Names the credential before it is tried, so that a failure can be put down to it."""
    if trace := _current.get():
        trace.credential = credential
