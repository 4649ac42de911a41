"""Which state `rollback` chooses, and how many are kept."""

import pytest
from msgspec.structs import replace

from keyhaul.state.pins import Pin, Point, Revisions, RollbackError, last_healthy


def after(*states):
    """An upper-case state became healthy."""
    known = Revisions(unit="app")
    for state in states:
        point = Point(digest=state, commit=f"commit-{state}", was_healthy=state.isupper())
        known = replace(known, current=state, points=known.with_point(point))
    return known


@pytest.mark.parametrize(
    ("states", "chosen"), [("Ab", "A"), ("AB", "A"), ("ABA", "B"), ("ABcdefghijk", "B"), ("AbC", "A")]
)
def test_the_last_healthy_state_before_this_one_is_chosen(states, chosen):
    assert last_healthy(after(*states), None).digest == chosen


def test_a_second_rollback_goes_further_until_nothing_is_kept():
    known, pin, chosen = after(*"ABCDEFGhijkl"), None, ""
    for _ in range(5):
        pin = Pin(unit="app", point=last_healthy(known, pin))
        chosen += pin.point.digest
    assert (chosen, len(known.points)) == ("GFEDC", 8)
    with pytest.raises(
        RollbackError, match="pinned to commit-C, and not known to have been healthy"
    ) as raised:
        last_healthy(known, pin)
    assert [line.split()[0] for line in raised.value.details if "the present state" in line] == ["commit-C"]


def test_a_rollback_from_a_named_revision_never_goes_forward():
    def named(commit):
        return Pin(unit="app", point=Point(digest="", commit=commit))

    assert last_healthy(after(*"ABCd"), named("commit-B")).digest == "A"
    with pytest.raises(RollbackError, match="pinned to older"):
        last_healthy(after(*"ABCd"), named("older"))
