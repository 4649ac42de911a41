"""Many items start with one thread, and still none waits for another."""

import threading

import pytest

from keyhaul.build.parallel import in_parallel

COUNT = 20


def test_items_that_wait_for_each_other_all_run():
    together = threading.Barrier(COUNT)

    def meet(item):
        together.wait()
        return item

    assert in_parallel(meet, range(COUNT)) == list(range(COUNT))


def test_an_item_that_only_computes_does_not_hold_up_the_rest():
    last_has_run = threading.Event()

    def work(item):
        while item == 0 and not last_has_run.is_set():
            pass
        if item == COUNT - 1:
            last_has_run.set()
        return item

    assert in_parallel(work, range(COUNT)) == list(range(COUNT))


def test_the_first_failure_in_order_is_raised():
    with pytest.raises(KeyError, match="7"):
        in_parallel(dict.fromkeys(range(7)).__getitem__, range(COUNT))
