"""Seeded faults against the real API server. By default each kind runs once; `make faults` runs more."""

import os
from functools import partial

import pytest

from tests.faults import agent, disk, network
from tests.faults.moments import WRITES

_MIRROR = "git/*/repository"
FAULTS = {
    **{
        f"kill-{when}-{stage}": partial(network.kill, stage=stage, after=when == "after")
        for stage in WRITES
        for when in ("before", "after")
    },
    **{
        f"{peer.__name__}-{fault}": partial(peer, fault=fault)
        for peer in (network.git, network.key_service, network.api)
        for fault in (429, 500, "reset", "stall")
    },
    "full-cache": disk.full,
    "corrupt-git": lambda trial: disk.corrupt(
        trial,
        *(f"{_MIRROR}/objects/pack/*.{suffix}" for suffix in ("pack", "pack", "idx")),
        *(f"{_MIRROR}/{name}" for name in ("refs/keyhaul/*", "HEAD", "config")),
    ),
    "corrupt-chart": lambda trial: disk.corrupt(trial, "charts/*"),
    "two-at-once": network.two_at_once,
    "restart": network.restart,
    "commit-during-helm-wait": agent.commit_during_helm_wait,
    "broken-watch": agent.broken_watch,
    "move-between-fast-and-slow": agent.move_between_fast_and_slow,
}
_FIRST = int(os.environ.get("FAULT_SEED", 1))
SEEDS = range(_FIRST, _FIRST + int(os.environ.get("FAULT_TRIALS", len(FAULTS))))


def kind_of(seed):
    return list(FAULTS)[(seed - 1) % len(FAULTS)]


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{kind_of(seed)}-seed-{seed}")
def test_the_next_sync_converges(trial, seed):
    trial.note(f"to repeat this trial: make faults TRIALS=1 SEED={seed}")
    FAULTS[kind_of(seed)](trial)
    trial.maybe_move_on()
    trial.recover()


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("with_release", [True, False], ids=["upgraded", "uninstalled"])
def test_what_a_killed_upgrade_made_or_had_yet_to_delete_goes_too(trial, with_release):
    network.kill(trial, "helm-deletion", after=False)
    assert {"app-v1", "app-v2"} <= set(trial.cluster.names())
    trial.publish(3, with_release)
    trial.recover()
