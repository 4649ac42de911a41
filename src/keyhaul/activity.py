"""What keyhaul is busy with right now, for whoever shows progress.

Work announces itself with `doing`; a display polls `current`. Descriptions hold no secret, so an address or a
path that a repository may have chosen is given as a `ShownPlace`.
"""

import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol
from weakref import WeakSet

# What stands around a whole address or path in YAML or JSON. kustomize appends //folder and ?ref.
_STARTS = re.compile(rb"""(?:\A|[\s"'\[,])(?:\./)?\Z""")
_ENDS = rb"""/?(?=[\s"'\],}?]|\Z|(?<=/)/)"""


class ClearText(Protocol):
    def clear_texts(self) -> Iterable[bytes]: ...


_public = {"."}
_sources: WeakSet[ClearText] = WeakSet()
_lock = threading.Lock()


def declare_public(*places: str) -> None:
    """For those that the operator gave."""
    _public.update(places)


def forget_public() -> None:
    _public.intersection_update({"."})


def ask_for_clear_text(source: ClearText) -> None:
    """For as long as it lives."""
    with _lock:
        _sources.add(source)


@dataclass
class ShownPlace:
    """Shown only as far as the operator gave it, or a file spells it out in clear.

    So it does not matter how a secret got into it, or what was made of that on the way.
    """

    text: str
    otherwise: str
    """Said in its stead."""

    @cached_property
    def shown(self) -> str:
        """Worked out by the display, so a step that is never shown costs nothing."""
        with _lock:
            sources = list(_sources)
        texts = [text for source in sources for text in source.clear_texts()]
        known = self.text
        while known and not known.endswith((":", ":/")):
            if known in _public or any(_spells_out(text, known) for text in texts):
                return known if known == self.text else f"{known}/…"
            known = known.rpartition("/")[0]
        return self.otherwise


def _spells_out(text: bytes, place: str) -> bool:
    found = re.finditer(re.escape(place.encode(errors="replace")) + _ENDS, text)
    return any(_STARTS.search(text, max(0, each.start() - 3), each.start()) for each in found)


class Activity:
    def __init__(self, description: str, total: int | None, place: ShownPlace | None = None) -> None:
        self.description = description
        self.total = total
        self.done = 0
        self._place = place
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def title(self) -> str:
        return f"{self.description} {self._place.shown}" if self._place else self.description

    def __str__(self) -> str:
        return f"{self.title} ({self.done}/{self.total})" if self.total else self.title


_running: list[Activity] = []


@contextmanager
def doing(
    description: str, total: int | None = None, *, place: ShownPlace | None = None
) -> Iterator[Activity]:
    activity = Activity(description, total, place)
    _running.append(activity)
    try:
        yield activity
    finally:
        _running.remove(activity)


def current() -> list[Activity]:
    """Oldest first, so the last one is the most specific."""
    return list(_running)
