"""The scheduler, on a simulated clock."""

import asyncio
from asyncio import sleep
from itertools import pairwise

import pytest

from keyhaul.engine import queue as scheduler
from keyhaul.engine.queue import NEWS, SUPERSESSION, Ending, Queue, Trigger, settled
from keyhaul.errors import InterruptedWaitError
from keyhaul.waiting import is_set_within, waiting_for

FULL, CHANGE, DRIFT, HEALTH = Trigger.FULL, Trigger.CHANGE, Trigger.DRIFT, Trigger.HEALTH
DAY = 86400


@pytest.fixture(autouse=True)
def no_jitter(monkeypatch):
    monkeypatch.setattr(scheduler, "_JITTER", 1)


def now():
    return asyncio.get_running_loop().time()


class Units(Queue):
    """Each name has a script, and is woken again when its back-off runs out."""

    def __init__(self, longest_retry=300, retries=True, **scripts):
        on_due = (lambda name: self.wake(name, FULL)) if retries else None
        super().__init__(self._follow_script, on_due=on_due, longest_retry=longest_retry)
        self.scripts, self.starts, self.ends, self.answers = scripts, [], [], []

    async def _follow_script(self, run):
        self.starts.append((run.name, now(), set(run.triggers)))
        try:
            return await self.scripts[run.name](self, run) or Ending.SUCCEEDED
        except InterruptedWaitError:
            return Ending.UNDECIDED
        finally:
            self.ends.append((run.name, now()))

    def times(self, name):
        return [at for each, at, _ in self.starts if each == name]

    def pauses(self, name):
        return [later - earlier for earlier, later in pairwise(self.times(name))]


def works(seconds, ending=None):
    """Nothing interrupts it."""
    return lambda _queue, _run: sleep(seconds, ending)


def waits(seconds, ending=None, may_restart=False):
    async def script(_queue, run):
        run.may_restart = may_restart
        await is_set_within(run.interruption, seconds)
        return ending

    return script


def parks(key, seconds=None):
    async def script(queue, run):
        is_signalled = await queue.park(run, key, "something", seconds)
        queue.answers.append((run.name, now(), is_signalled))

    return script


async def test_a_slow_unit_holds_up_no_other():
    queue = Units(slow=works(DAY), fast=works(1))
    queue.wake("slow", FULL)
    for _ in range(3):
        await queue.wake("fast", CHANGE).ended.wait()
    assert queue.ends == [("fast", 1), ("fast", 2), ("fast", 3)]
    assert list(queue.running) == ["slow"]


async def test_wake_ups_before_a_run_begins_join_it():
    queue = Units(unit=works(1))
    assert queue.wake("unit", DRIFT) is queue.wake("unit", CHANGE, supersedes=True)
    await queue.idle()
    assert queue.starts == [("unit", 0, {DRIFT, CHANGE})]


async def test_a_burst_during_a_run_makes_one_more_and_ends_no_wait():
    queue = Units(unit=waits(10))
    first = queue.wake("unit", CHANGE)
    await sleep(1)
    (second,) = {queue.wake("unit", trigger) for trigger in [DRIFT, FULL] * 50}
    assert await settled([first]) == [first, second]
    assert queue.starts == [("unit", 0, {CHANGE}), ("unit", 10, {DRIFT, FULL})]


async def test_a_new_input_ends_the_wait_and_takes_over_its_triggers():
    queue = Units(unit=waits(300))
    first = queue.wake("unit", FULL)
    await sleep(5)
    queue.wake("unit", CHANGE, supersedes=True)
    with pytest.raises(InterruptedWaitError):
        first.stop_if_superseded()
    assert await settled([first]) == [first]
    await queue.idle()
    assert queue.starts == [("unit", 0, {FULL}), ("unit", 5, {FULL, CHANGE})]


async def test_a_superseded_run_ends_before_the_next_begins_and_its_failure_does_not_count():
    queue = Units(unit=works(10, Ending.RESTS))
    first = queue.wake("unit", FULL)
    await sleep(1)
    queue.wake("unit", CHANGE, supersedes=True)
    await first.ended.wait()
    assert (queue.failures("unit"), queue.next_due()) == (0, None)
    await queue.idle()
    assert queue.times("unit") == [0, 10]


@pytest.mark.parametrize(("trigger", "second"), [(DRIFT, 1), (FULL, 1), (HEALTH, 300), (CHANGE, 300)])
async def test_a_run_that_only_watches_gives_way_to_a_repair(trigger, second):
    queue = Units(unit=waits(300, may_restart=True))
    queue.wake("unit", CHANGE)
    await sleep(1)
    queue.wake("unit", trigger)
    await queue.idle()
    assert queue.times("unit") == [0, second]


@pytest.mark.parametrize(
    ("ending", "longest_retry", "rising", "longest"),
    [
        (Ending.FAILED, 3600, [2, 4, 8, 16, 32, 64, 128, 256], 300),
        (Ending.FAILED, 10, [2, 4, 8], 10),
        (Ending.RESTS, 10, [30, 60, 120, 240, 480, 960, 1920], 3600),
    ],
)
async def test_tries_get_rarer_and_never_run_out(ending, longest_retry, rising, longest):
    queue = Units(longest_retry, unit=works(0, ending))
    queue.wake("unit", FULL)
    await sleep(sum(rising) + 1100 * longest + 1)  # 2 ** 1100 is more than a float holds
    assert queue.pauses("unit") == rising + [longest] * 1100
    assert queue.is_resting("unit") == (ending is Ending.RESTS)
    assert queue.next_due() == now() - 1 + longest


async def test_each_unit_has_its_own_back_off_which_a_success_ends():
    queue = Units(old=works(0, Ending.FAILED), new=works(0, Ending.FAILED))
    queue.wake("old", FULL)
    await sleep(100)
    queue.wake("new", FULL)
    await sleep(3)
    queue.scripts = {"old": works(0), "new": works(0)}
    await sleep(DAY)
    assert (queue.times("old"), queue.times("new")) == ([0, 2, 6, 14, 30, 62, 126], [100, 102, 106])
    assert (queue.failures("old"), queue.next_due()) == (0, None)


async def test_a_new_input_starts_the_back_off_afresh():
    queue = Units(unit=works(0, Ending.RESTS))
    queue.wake("unit", FULL)
    await sleep(100)
    queue.wake("unit", CHANGE, supersedes=True)
    assert not queue.is_resting("unit")
    await sleep(120)
    assert queue.times("unit") == [0, 30, 90, 100, 130, 190]


async def test_a_run_that_finds_nothing_new_leaves_the_rest_as_it_is():
    queue = Units(unit=works(0, Ending.RESTS))
    await queue.wake("unit", FULL).ended.wait()
    await sleep(10)
    queue.scripts["unit"] = works(0, Ending.UNDECIDED)
    await queue.wake("unit", CHANGE).ended.wait()
    assert (queue.is_resting("unit"), queue.failures("unit"), queue.next_due()) == (True, 1, 30)


async def test_a_single_sync_tries_nothing_again():
    queue = Units(retries=False, unit=works(0, Ending.FAILED))
    queue.wake("unit", FULL)
    await sleep(DAY)
    assert queue.times("unit") == [0]


async def test_a_parked_run_goes_on_at_its_own_signal_or_when_its_time_is_up():
    queue = Units(one=parks("a", 60), two=parks("b", 60), three=parks("a"))
    runs = [queue.wake(name, FULL) for name in queue.scripts]
    await sleep(5)
    assert [run.wait.what for run in runs] == ["something"] * 3
    queue.signal("a")
    await queue.idle()
    assert sorted(queue.answers) == [("one", 5, True), ("three", 5, True), ("two", 60, False)]
    assert [run.wait for run in runs] == [None] * 3


async def test_the_end_of_a_run_is_a_signal():
    queue = Units(first=works(7))
    queue.scripts["second"] = parks(queue.wake("first", FULL))
    await queue.wake("second", FULL).ended.wait()
    assert queue.answers == [("second", 7, True)]


async def test_a_new_input_ends_parking_and_forbids_more():
    async def stubborn(queue, run):
        for _ in range(2):
            with pytest.raises(InterruptedWaitError):
                await queue.park(run, SUPERSESSION, "a build")
            queue.answers.append(now())

    queue = Units(unit=stubborn)
    queue.wake("unit", FULL)
    await sleep(3)
    queue.scripts["unit"] = works(1)
    await queue.wake("unit", CHANGE, supersedes=True).ended.wait()
    assert queue.answers == [3, 3]


async def test_those_that_hope_for_news_are_told_when_none_can_come():
    queue = Units(hopeful=parks(NEWS), busy=works(20), patient=parks("gate"))
    for name in queue.scripts:
        queue.wake(name, FULL)
    await sleep(DAY)
    assert queue.answers == [("hopeful", 20, False)]
    assert list(queue.running) == ["patient"]


async def test_a_run_that_was_just_let_go_may_still_bring_news():
    async def dependant(queue, run):
        await queue.park(run, queue.running["first"], "the first")
        await sleep(5)
        queue.signal(NEWS)

    queue = Units(first=works(10), dependant=dependant, hopeful=parks(NEWS))
    for name in queue.scripts:
        queue.wake(name, FULL)
    await queue.idle()
    assert queue.answers == [("hopeful", 15, True)]


async def test_quiescence_is_still_found_after_parked_runs_were_ended_in_every_way():
    queue = Units(removed=parks("a"), late=parks("b", 1), signalled=parks("c"))
    for name in queue.scripts:
        queue.wake(name, FULL)
    await sleep(2)
    queue.remove("removed")
    queue.signal("c")
    queue.signal("c")
    await queue.idle()
    queue.scripts |= {"hopeful": parks(NEWS), "busy": works(8)}
    await settled([queue.wake("hopeful", FULL), queue.wake("busy", FULL)])
    assert queue.answers[-1] == ("hopeful", 10, False)


async def test_a_reworded_wait_keeps_its_beginning():
    async def script(_queue, _run):
        with waiting_for("two Pods") as reword:
            await sleep(10)
            reword("one Pod")
            await sleep(10)

    run = Units(unit=script).wake("unit", FULL)
    await sleep(5)
    first = run.wait
    await sleep(10)
    assert (first.what, run.wait) == ("two Pods", ("one Pod", first.since))
    await run.ended.wait()
    assert run.wait is None


async def test_removal_ends_the_run_the_queued_one_and_the_back_off():
    queue = Units(waiting=waits(300, Ending.FAILED), failing=works(0, Ending.FAILED))
    run = queue.wake("waiting", FULL)
    queue.wake("failing", FULL)
    await sleep(1)
    queued = queue.wake("waiting", DRIFT)
    assert [queue.remove(name) for name in ("waiting", "failing", "unknown")] == [run, None, None]
    await settled([run, queued])
    await sleep(DAY)
    assert queue.ends == [("failing", 0), ("waiting", 1)]


@pytest.mark.parametrize("seconds", [None, 1], ids=["before it began", "under way"])
async def test_a_unit_that_comes_back_gets_a_run_of_its_own(seconds):
    queue = Units(unit=works(10))
    first = queue.wake("unit", FULL)
    if seconds:
        await sleep(seconds)
    queue.remove("unit")
    second = queue.wake("unit", CHANGE, supersedes=True)
    await queue.idle()
    assert (first.is_superseded, second.is_superseded, queue.times("unit")) == (True, False, [0, 10])


async def test_after_a_stop_runs_may_write_but_wait_for_nothing():
    queue = Units(waiting=waits(300), parked=parks("a"), writing=works(10))
    runs = [queue.wake(name, FULL) for name in queue.scripts]
    await sleep(1)
    queue.stop()
    await sleep(1)
    runs.append(queue.wake("waiting", DRIFT))
    await queue.idle()
    assert sorted(queue.ends) == [("parked", 1), ("waiting", 1), ("waiting", 2), ("writing", 10)]
    assert not any(run.is_superseded for run in runs)


async def test_closing_leaves_nothing_running_queued_or_due():
    queue = Units(writing=works(DAY), parked=parks("a"), failing=works(0, Ending.FAILED))
    runs, tasks = [], asyncio.all_tasks()
    runs += [queue.wake(name, FULL) for name in queue.scripts]
    await sleep(1)
    queue.scripts["unbegun"] = works(1)
    runs += [queue.wake("writing", DRIFT), queue.wake("unbegun", FULL)]
    await queue.close()
    assert all(run.ended.is_set() for run in runs)
    assert (queue.running, queue.next_due(), asyncio.all_tasks()) == ({}, None, tasks)
    await sleep(2 * DAY)
    assert [name for name, *_ in queue.starts] == ["writing", "parked", "failing"]


async def test_settling_follows_what_runs_cause_and_nothing_else():
    async def wakes_another(queue, run):
        await sleep(1)
        run.successors.append(queue.wake("second", FULL))

    queue = Units(first=wakes_another, second=works(2), slow=works(DAY))
    queue.wake("slow", FULL)
    runs = await settled([queue.wake("first", FULL)])
    assert ([run.name for run in runs], now()) == (["first", "second"], 3)
