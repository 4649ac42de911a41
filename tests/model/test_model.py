"""The quick form: the beginnings of a few histories. `make model` plays as many as it is asked to."""

import asyncio
from contextlib import ExitStack

import pytest
import yaml

from tests.model.clusters import cluster
from tests.model.history import generate
from tests.model.model import CANARY, HUB, SPOKE
from tests.model.runner import play_all
from tests.model.sealing import Sealer
from tests.support.tools import call

# Between them they have both drivers, each set of options, a spoke, charts, a pin and a suspension.
SEEDS = (28, 75, 381, 74)
LENGTH = 10


@pytest.fixture(scope="module")
def boxes(isolated):
    with ExitStack() as stack:
        yield {name: stack.enter_context(cluster()) for name in (HUB, SPOKE)}


def played(boxes, folder, histories, without=()):
    outcomes = []
    asyncio.run(play_all(boxes, histories, folder, outcomes.append, len(histories), without))
    return outcomes


def test_every_invariant_holds_under_faults(boxes, tmp_path):
    outcomes = played(boxes, tmp_path, [generate(seed, LENGTH) for seed in SEEDS])
    assert not [each.failure for each in outcomes if each.invariant], "\n\n".join(
        each.account for each in outcomes
    )
    assert [each.step for each in outcomes] == [LENGTH] * len(SEEDS)
    assert all(each.struck.total() > LENGTH / 2 for each in outcomes)


def test_a_guard_that_is_taken_out_is_missed(boxes, tmp_path):
    """The first step's Secret is refused, in words that quote it."""
    (outcome,) = played(boxes, tmp_path, [generate(49, 1)], without=["redactor"])
    assert outcome.invariant == "no canary"
    assert "--only 49 --length 1" in outcome.account


def test_a_history_that_is_cut_short_replays_the_beginning_of_the_whole():
    def steps(history):
        return [(each.hold, step) for each in history.rounds for step in each.steps]

    for seed in range(1, 8):
        assert steps(generate(seed, 13)) == steps(generate(seed))[:13]


def test_sops_reads_the_files_that_histories_are_written_with(age_key):
    documents = [{"kind": "Secret", "stringData": {"a": CANARY}}, {"spec": {"inputs": [{"b": CANARY}]}}]
    sealed = Sealer(age_key).seal(documents)
    assert CANARY not in sealed
    command = ("sops", "decrypt", "--filename-override", "file.yaml")
    opened = call(*command, stdin=sealed.encode(), env={"SOPS_AGE_KEY_FILE": str(age_key.file)})
    assert list(yaml.safe_load_all(opened)) == documents
