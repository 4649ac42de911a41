"""What counts as drift, and how repairs slow down, on a simulated clock."""

import asyncio
import itertools
from datetime import UTC, datetime

import pytest

from keyhaul.engine.drift import Drift
from keyhaul.kube.client import FIELD_MANAGER
from keyhaul.model import ObjectId

WEB = ObjectId("apps", "Deployment", "shop", "web")
_versions = itertools.count(1)


def now():
    return asyncio.get_running_loop().time()


def metadata(*others, subresource=None):
    """A newer version, in which these managers own a field besides keyhaul."""
    at = datetime.fromtimestamp(now(), UTC).isoformat()
    managers = [{"manager": FIELD_MANAGER, "fieldsV1": {"f:spec": {}}}]
    managers += [{"manager": each, "time": at, "subresource": subresource} for each in others]
    return {"uid": "one", "resourceVersion": str(next(_versions)), "managedFields": managers}


def applied():
    drift = Drift(now)
    drift.applied(WEB, metadata())
    return drift


async def fight(drift, rounds, event_first=False):
    """The other writer strikes back at once. Returns how long each repair had to wait."""
    pauses = []
    for _ in range(rounds):
        drift.observed(WEB, metadata("rival"))
        assert drift.suspects == {WEB}
        pauses.append(max(drift.due_at(WEB) - now(), 0))
        await asyncio.sleep(pauses[-1])
        drift.suspects.remove(WEB)  # as when its unit is woken
        repaired = metadata()
        if event_first:
            drift.observed(WEB, repaired)
        drift.applied(WEB, repaired)
        assert drift.looked_at(WEB, was_repaired=True) == "rival"
    return pauses


@pytest.mark.parametrize("event_first", [False, True], ids=["answer first", "event first"])
async def test_repairs_are_prompt_at_first_then_rarer_and_never_cease(event_first):
    drift = applied()
    assert await fight(drift, 50, event_first) == [0, 0, 0, 1, 2, 4, 8, 16, 32, 64, 128, 256] + [300] * 38
    assert drift.due_at(WEB._replace(name="other")) == 0


async def test_a_fight_names_the_other_writer_for_as_long_as_it_lasts():
    drift = applied()
    await fight(drift, 2)
    assert list(drift.fights()) == []
    await fight(drift, 10)
    drift.observed(WEB, metadata("rival"))
    await asyncio.sleep(200)
    ((object_id, error),) = drift.fights()
    assert object_id == WEB
    assert "the field manager rival keeps changing it" in error.message
    drift.applied(WEB, metadata())
    assert list(drift.fights()) == []


async def test_a_writer_that_strikes_before_the_repairing_run_has_ended_is_named():
    drift = applied()
    drift.observed(WEB, metadata("rival"))
    drift.applied(WEB, metadata())
    for _ in range(2):
        drift.observed(WEB, metadata("rival"))
        drift.looked_at(WEB, was_repaired=True)
        drift.applied(WEB, metadata())
    drift.looked_at(WEB, was_repaired=True)
    ((_, error),) = drift.fights()
    assert "rival" in error.message


async def test_a_repair_that_holds_ends_the_fight():
    drift = applied()
    await fight(drift, 20)
    await asyncio.sleep(31)
    assert list(drift.fights()) == []
    assert await fight(drift, 4) == [0, 0, 0, 1]


async def test_changes_that_need_no_repair_are_looked_at_once_a_second_and_are_no_fight():
    drift = applied()
    for number in range(20):
        drift.observed(WEB, metadata(f"annotator-{number}"))
        drift.looked_at(WEB, was_repaired=False)
        assert drift.due_at(WEB) == now() + 1
        await asyncio.sleep(1)
    assert list(drift.fights()) == []


async def test_a_status_an_old_event_and_our_own_write_are_no_drift():
    old, drift = metadata("rival"), applied()
    assert drift.observed(WEB, metadata("controller", subresource="status"))
    drift.observed(WEB, old)
    assert drift.suspects == set()
    drift.observed(WEB, own := metadata("other"))  # its event came before its answer
    drift.applied(WEB, own)
    assert drift.suspects == set()


async def test_a_change_or_a_deletion_that_overtakes_the_answer_to_our_write_is_drift():
    for is_deleted in (False, True):
        drift, answer = applied(), metadata()
        drift.observed(WEB, None if is_deleted else metadata("rival"))
        drift.applied(WEB, answer)
        assert drift.suspects == {WEB}


async def test_a_forgotten_object_starts_afresh():
    drift = applied()
    await fight(drift, 10)
    drift.observed(WEB, None)
    drift.forget(WEB)
    assert (drift.suspects, drift.due_at(WEB), list(drift.fights())) == (set(), 0, [])
