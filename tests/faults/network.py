"""Faults of processes and of the network. Each takes a trial from its beginning to the end of the fault."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from tests.faults.moments import Moment
from tests.support import aws
from tests.support.cluster import eventually
from tests.support.relay import Relay, refusal, running
from tests.support.stand_in import RESET

_RARELY_HELM = {"apply": 3, "prune": 3, "inventory": 3, "helm": 1}
_SEED_THAT_WAITS = 29
"""This kill is followed by a real wait for the Lease, which is too slow for the first round."""


def _stage(trial, **more):
    weights = _RARELY_HELM | more
    return trial.random.choices(list(weights), weights.values())[0]


def kill(trial, stage, after):
    moment = Moment(trial, stage)
    trial.begin()

    def strike():
        trial.running.kill()
        return RESET

    with moment.striking(strike, after=after):
        result = trial.sync()
    assert result.status == -signal.SIGKILL
    trial.survived(result)
    if trial.seed != _SEED_THAT_WAITS:
        trial.expire_lease()


def restart(trial):
    moment, down = Moment(trial, _stage(trial)), threading.Event()
    trial.begin()

    def stop_and_start():
        with trial.cluster.box.stopped():
            down.set()

    with ThreadPoolExecutor(1) as pool:
        restarts = []

        def strike():
            restarts.append(pool.submit(stop_and_start))
            down.wait(60)
            return RESET

        with moment.striking(strike, after=trial.random.random() < 0.5):
            result = trial.sync()
        restarts[0].result()
    trial.survived(result)
    trial.expire_lease()


def api(trial, fault):
    # Five failures use up the retries.
    times = 1 if fault == "stall" else trial.random.choice((1, 2, 5))
    stage = _stage(trial, read=2, lease=1)
    moment = Moment(trial, stage, times)
    trial.begin()

    def strike():
        if fault == "stall":
            time.sleep(1)  # the real deadline is 45 s
        return {
            429: refusal(429, "TooManyRequests", headers={"Retry-After": "0"}),
            500: refusal(500, "InternalError"),
        }.get(fault, RESET)

    with moment.striking(strike, after=fault != 429 and trial.random.random() < 0.5):
        result = trial.sync()
    if stage != "helm" and not trial.with_release and (times < 5 or fault == 429):
        assert result.status == 0, "keyhaul's own requests are tried again"
    assert result.status in (0, 1)
    trial.survived(result)
    trial.expire_lease()


def git(trial, fault):
    first = trial.random.randrange(3)  # the capabilities, the refs, or the pack
    _failing(trial, trial.world.git, fault, fault, first, "--git-timeout")


def key_service(trial, fault):
    codes = {429: "ThrottlingException", 500: "KMSInternalException"}
    answer = aws.refusal(codes[fault], "injected", fault) if fault in codes else fault
    _failing(trial, trial.world.kms, fault, answer, 0, "--key-timeout")


def _failing(trial, server, fault, answer, first, deadline):
    """The server fails once, or for the rest of the sync."""
    trial.begin()
    lasts, requests, over = trial.random.random() < 0.5, [], threading.Event()
    if server is trial.world.kms and fault == 429:
        lasts = False  # keyhaul would wait for a minute

    def strike(request):
        number = len(requests)
        requests.append(request)
        if number < first or (number > first and not lasts):
            return None
        if fault == "stall":
            over.wait()
        return RESET if fault in ("stall", "reset") else answer

    trial.note(f"from request {first}, {'lasting' if lasts else 'once'}")
    with mock.patch.object(server, "fault", strike):
        try:
            for seconds in (1, 4, 16):  # on a busy machine a short deadline can pass before the stall
                requests.clear()
                result = trial.sync(*[f"{deadline}={seconds}s"] * (fault == "stall"))
                if len(requests) > first:
                    break
        finally:
            over.set()
    assert len(requests) > first
    assert result.status in ((1,) if lasts else (0, 1))
    trial.survived(result)


def two_at_once(trial):
    """The second starts with the first, or while the first is held up in a write."""
    moment, is_held = Moment(trial, trial.random.choice(("apply", "prune"))), trial.random.random() < 0.6
    trial.begin()
    with running(Relay(trial.cluster.box)) as other:
        seconds, written_meanwhile = [], []

        def strike():
            if is_held:
                seconds.append(trial.start(relay=other))
                eventually(lambda: sum("/leases" in each.path for each in other.requests) > 1)
                written_meanwhile.extend(each.path for each in other.requests if each.is_write)

        if is_held:
            with moment.striking(strike, after=False):
                results = [trial.sync()]
        else:
            seconds.append(trial.start(relay=other))
            results = [trial.sync()]
        results.append(trial.finish(seconds[0]))
    assert written_meanwhile == []
    for result in results:
        trial.must_converge(result)
