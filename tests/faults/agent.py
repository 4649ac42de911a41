"""Faults that only a running agent meets."""

import threading
from base64 import b64encode

from tests.support.cluster import eventually

_WATCHED = {"configmaps": ("steady", "moving", "left-1", "root-1"), "secrets": ("age", "kms", "built")}
# Both are too long to wait for.
_SHORT_SILENCE = "from keyhaul.kube import feed\nfeed.SILENT_SECONDS = 1"
_QUICK_POLLS = "from keyhaul.kube import watch\nwatch.POLL_SECONDS = 0.5"


def _converges(trial, agent):
    agent.synced(trial.commit.id)
    trial.must_match_commit()


def _is_waiting(agent, name):
    return any(each["name"].endswith(f"/{name}") and each["waitingFor"] for each in agent.status()["units"])


def commit_during_helm_wait(trial):
    """In an install or an upgrade. The next commit mends the release, or drops it."""
    cluster, step = trial.cluster, trial.random.choice((1, 2))
    stuck, is_told = trial.world.history.stuck[step], trial.random.random() < 0.5
    trial.note(f"helm is stuck at commit {step}; the status must say so first: {is_told}")
    trial.publish_commit(stuck if step == 1 else trial.world.history.commits[1, True])
    with trial.agent() as agent:
        if step == 2:
            _converges(trial, agent)
            trial.publish_commit(stuck)
        agent.until(lambda: cluster.get("deployments", "stuck"))
        if is_told:
            agent.until(lambda: _is_waiting(agent, "app"))
        trial.must_keep_track()
        trial.with_release = trial.random.random() < 0.7
        trial.publish(step + 1, trial.with_release)
        _converges(trial, agent)
        assert cluster.names("deployments") == []


def broken_watch(trial):
    """The drift comes while no watch can tell of it."""
    relay, fault = trial.relay, trial.random.choice(("cut", "silence", "expire", "forbid"))
    plural = trial.random.choice(list(_WATCHED))
    name, is_deleted = trial.random.choice(_WATCHED[plural]), trial.random.random() < 0.3
    trial.note(f"{fault} the watches, and {'delete' if is_deleted else 'change'} {name}")
    has_drifted = threading.Event()

    def hold_new_watches(request):
        if request.is_watch:
            has_drifted.wait()

    def is_watched():
        return any(f"/{plural}?" in each.request.path for each in list(relay.watches))

    trial.cleanup.callback(has_drifted.set)
    trial.publish(1, trial.with_release)
    with trial.agent({"silence": _SHORT_SILENCE, "forbid": _QUICK_POLLS}.get(fault, "")) as agent:
        _converges(trial, agent)
        agent.until(is_watched)
        relay.intercept = hold_new_watches
        getattr(relay, f"{fault}_watches")()
        if is_deleted:
            trial.delete(plural, name)
        else:
            trial.cluster.patch(plural, name, {"data": {"value": b64encode(b"drift").decode()}})
        has_drifted.set()
        agent.until(lambda: trial.values() == trial.commit.objects | trial.commit.in_release)
        trial.publish(2, trial.with_release)
        _converges(trial, agent)
    relay.allow_watches()


def move_between_fast_and_slow(trial):
    """`moving` goes from the left unit to the right one and back, so both to the slow one and from it."""
    trial.with_release = False
    trial.publish(1, False)
    with trial.agent() as agent:
        _converges(trial, agent)
        if trial.random.random() < 0.3:
            _move_past_a_slow_write(trial, agent)
        else:
            _move_past_a_wait(trial, agent, *trial.random.sample(("left", "right"), 2))
        _converges(trial, agent)
    deleted = [each.path for each in trial.relay.writes() if each.method == "DELETE"]
    assert [each for each in deleted if "/moving" in each] == []


def _move_past_a_wait(trial, agent, slow, fast):
    cluster = trial.cluster
    for step, owner in ((2, "right"), (3, "left")):
        trial.note(f"commit {step}, in which {slow} waits")
        trial.publish_commit(trial.world.history.slow[step, slow])
        replaced = {f"{fast}-{step - 1}", f"root-{step - 1}"}
        agent.until(lambda gone=replaced: gone.isdisjoint(cluster.names()) and _is_waiting(agent, slow))
        trial.must_keep_track()
        assert trial.values()["moving"] == f"step {step if owner == fast else step - 1}"
    cluster.request("POST", cluster.path("serviceaccounts"), {"metadata": {"name": "gate"}})


def _move_past_a_slow_write(trial, agent):
    """The old owner's write reaches the server after the new owner's."""
    relay, held, may_land, has_landed = trial.relay, *(threading.Event() for _ in range(3))

    def hold_first_write(request):
        if request.is_write and "/moving?" in request.path and not held.is_set():
            held.set()
            may_land.wait()
            answer = relay.forward(request)
            has_landed.set()
            return answer
        return None

    trial.note("the right unit's write is held up")
    trial.cleanup.callback(may_land.set)
    relay.intercept = hold_first_write
    trial.publish(2, False)
    agent.until(held.is_set)
    trial.publish(3, False)
    agent.until(lambda: trial.values()["moving"] == "step 3")
    trial.must_keep_track()
    may_land.set()
    eventually(has_landed.is_set)
