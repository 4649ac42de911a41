"""How each of a hub's other clusters stands."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from keyhaul.problems import Problem
from keyhaul.state.report import UnitResult, UnitState


class OtherCluster(Struct, frozen=True):
    name: str
    units: dict[str, int]
    """By state."""
    errors: int


def other_clusters(
    units: Iterable[UnitResult], errors: Iterable[Problem], known: Iterable[str]
) -> list[OtherCluster]:
    """Those that a unit is for, and the `known`."""
    states: dict[str, Counter[str]] = defaultdict(Counter, {name: Counter() for name in known})
    for unit in units:
        if unit.cluster:
            states[unit.cluster][unit.state.value] += 1
    counts = Counter(each.cluster for each in errors)
    return [OtherCluster(name, dict(states[name]), counts[name]) for name in sorted(states)]


def lacks_credentials(unit: UnitResult) -> bool:
    return (
        bool(unit.cluster) and unit.state is UnitState.PAUSED and "has no credentials" in (unit.reason or "")
    )
