"""The states that a unit has had, and the pin that holds it at one of them. These shapes are stored."""

from msgspec import Struct

from keyhaul.errors import InputError
from keyhaul.model import ObjectId
from keyhaul.printable import short_revision

_KEPT_HEALTHY, _KEPT_OTHERS = 5, 3
_SHORTEST_ID = 4


class RollbackError(InputError):
    code = "rollback"


class PinnedError(InputError):
    """A warning."""

    code = "pinned"


class Point(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    """A state of a unit that was applied, and what it takes to build that again."""

    digest: str
    """Keyed. Commits that leave the unit as it is have the same."""
    commit: str
    """The last of the synced source that gave this state."""
    revision: str = ""
    """Of the unit's own source, if that is another."""
    source: str = ""
    """Which of the locks is that source's."""
    locks: tuple[tuple[str, str], ...] = ()
    """The version of each other source and chart that went into it, by a digest of how it was named."""
    since: str = ""
    was_healthy: bool = False
    is_of_work_tree: bool = False
    """It was read from a folder, which may have differed from the commit."""

    @property
    def shown(self) -> str:
        return self.revision or self.commit


class Revisions(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    unit: str
    current: str = ""
    """The digest of what the repository last asked for, before any pin. Empty if that did not build."""
    points: tuple[Point, ...] = ()
    """Newest first."""
    adopted: tuple[ObjectId, ...] = ()
    """The objects that it has from other units."""

    def with_point(self, point: Point) -> tuple[Point, ...]:
        """A run of bad commits must not push out the good ones."""
        points = [point, *(each for each in self.points if each.digest != point.digest)]
        healthy = [each for each in points if each.was_healthy][:_KEPT_HEALTHY]
        others = [each for each in points if not each.was_healthy][:_KEPT_OTHERS]
        return tuple(each for each in points if each in healthy or each in others)


class Pin(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    unit: str
    point: Point
    since: str = ""
    drops: tuple[ObjectId, ...] | None = None
    """What the unit has gained since that point, and is to lose. None until a preview has found out."""
    keeps: tuple[ObjectId, ...] = ()
    """For that preview, what is known to have come from other units."""

    @property
    def revision(self) -> str:
        return self.point.shown


def last_healthy(known: Revisions, pinned: Pin | None) -> Point:
    """Before the present state. Of a pinned unit, that is the pin's."""
    points, present = known.points, known.current
    message = "it is not known to have been healthy in an earlier state"
    if pinned:
        places = [place for place, each in enumerate(points) if _is_same(each, pinned.point)]
        # Nothing says which states came before one that is not recorded, and a later one is no way back.
        points, present = (points[places[0] + 1 :], points[places[0]].digest) if places else ((), "")
        message = f"it is pinned to {short_revision(pinned.revision)}, and " + message.removeprefix("it is ")
    if found := next((each for each in points if each.was_healthy and each.digest != known.current), None):
        return found
    raise RollbackError(
        message,
        subject=known.unit,
        details=[_line(each, present) for each in known.points],
        hint="name a revision with --to; with no agent, `sync --wait` sees a unit become healthy",
    )


def point_at(known: Revisions, ref: str) -> Point:
    """A recorded one also knows the versions of charts. Any other has `ref` yet to be resolved."""
    if len(ref) >= _SHORTEST_ID:
        found = [each for each in known.points if each.shown.startswith(ref)]
        found = found or [each for each in known.points if each.commit.startswith(ref)]
        if len({each.shown for each in found}) == 1:
            return next((each for each in found if each.was_healthy), found[0])
    if known.points and (last := known.points[0]).source:
        locks = tuple((dict(last.locks) | {last.source: ref}).items())
        return Point(digest="", commit=last.commit, revision=ref, source=last.source, locks=locks)
    return Point(digest="", commit=ref)


def _is_same(recorded: Point, point: Point) -> bool:
    return recorded.digest == point.digest if point.digest else recorded.shown == point.shown


def _line(point: Point, present: str) -> str:
    state = "was healthy" if point.was_healthy else "was not seen healthy"
    now = ", and is the present state" * (point.digest == present)
    return f"{short_revision(point.shown)}\tapplied at {point.since}, {state}{now}"
