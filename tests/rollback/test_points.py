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
    with pytest.raises(RollbackError, match="not known to have been healthy"):
        last_healthy(known, pin)
