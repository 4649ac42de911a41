"""The Lease's renewal, whatever the holder is busy with."""

import asyncio
import json
import os
import sys
import threading
import time
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest

from keyhaul.build.parallel import in_parallel
from keyhaul.errors import UnavailableError
from keyhaul.kube.client import connect
from keyhaul.kube.cluster import ServerClock
from keyhaul.kube.config import load_config
from keyhaul.kube.resources import SECRETS
from keyhaul.programs.priority import putting_first
from keyhaul.programs.process import run
from keyhaul.programs.threads import in_thread
from keyhaul.state import lease
from keyhaul.state.settings import SyncName
from tests.support.cluster import eventually, until, write_kubeconfig
from tests.support.relay import refusal


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lease, "GIVE_UP_SECONDS", 3.0)


def holding(cluster, work, agent=None):
    async def main():
        async with connect(load_config(cluster.kubeconfig)) as client:
            try:
                async with lease.sole_writer(client, SyncName(cluster.name), 10, agent):
                    await work(client)
            finally:
                assert client.cluster.writable_until == 0

    asyncio.run(main())


def renewals(relay):
    return sum(each.method == "PUT" and "/leases/" in each.path for each in list(relay.requests))


def lease_path(cluster):
    return cluster.path("leases", f"keyhaul-{cluster.name}", "keyhaul")


async def write(client, cluster):
    await client.create(SECRETS, {"metadata": {"name": "written", "namespace": cluster.name}})


def test_a_long_step_on_the_main_loop_does_not_cost_the_lease(cluster, relay):
    threads = set(threading.enumerate())

    async def work(client):
        first_fence = client.cluster.writable_until
        eventually(lambda: time.monotonic() > first_fence)
        await write(client, cluster)

    holding(cluster, work)
    assert (cluster.names("secrets"), cluster.lease_holder()) == (["written"], None)
    eventually(lambda: set(threading.enumerate()) <= threads)


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_lease_with_an_old_date_is_taken_only_once_its_renewals_have_stopped(cluster, is_alive):
    """Its holder may talk to an API server whose clock is behind."""

    def renew():
        date = datetime.now(UTC) - timedelta(seconds=60)
        spec = {"holderIdentity": "other", "renewTime": f"{date:%Y-%m-%dT%H:%M:%S.%fZ}"}
        cluster.request("PATCH", lease_path(cluster), {"spec": spec})

    async def agent(_, is_taken):
        shown.append(is_taken)
        if is_alive:
            renew()

    async def main():
        async with (
            connect(load_config(cluster.kubeconfig)) as client,
            lease.sole_writer(client, SyncName(cluster.name), 4, agent),
        ):
            await write(client, cluster)

    shown = []
    holding(cluster, lambda _: asyncio.sleep(0))
    renew()
    with pytest.raises(UnavailableError, match="other is already running") if is_alive else nullcontext():
        asyncio.run(main())
    assert (shown[0], cluster.names("secrets")) == (True, [] if is_alive else ["written"])


def test_a_wedged_main_loop_lets_the_lease_run_out_and_writes_nothing_after(cluster, relay, monkeypatch):
    monkeypatch.setattr(lease, "WEDGED_SECONDS", 0.5)

    async def work(client):
        eventually(lambda: time.monotonic() > client.cluster.writable_until)
        with pytest.raises(UnavailableError, match="no longer holds"):
            await write(client, cluster)
        await asyncio.sleep(60)

    with pytest.raises(UnavailableError, match="lost the Lease"):
        holding(cluster, work)
    assert cluster.names("secrets") == []


@pytest.mark.parametrize("fault", ["taken", "deleted", "unreachable"])
def test_the_block_ends_with_the_lease(cluster, relay, fault):
    async def work(client):
        if fault == "taken":
            cluster.request("PATCH", lease_path(cluster), {"spec": {"holderIdentity": "successor"}})
        elif fault == "deleted":
            cluster.request("DELETE", lease_path(cluster))
        else:
            relay.intercept = lambda request: refusal(403, "Forbidden")
        await asyncio.sleep(60)

    with pytest.raises(UnavailableError, match="lost the Lease"):
        holding(cluster, work)
    if fault != "unreachable":
        assert cluster.lease_holder() == ("successor" if fault == "taken" else None)


def test_an_agent_is_shown_what_others_write_on_its_own_thread(cluster, relay):
    shown = []

    async def agent(found, is_taken):
        shown.append((threading.current_thread(), found and found["metadata"].get("annotations"), is_taken))

    async def work(client):
        cluster.request("PATCH", lease_path(cluster), {"metadata": {"annotations": {"asked": "1"}}})
        await until(lambda: shown[-1][1] == {"asked": "1"})

    holding(cluster, work, agent)
    assert {(thread, is_taken) for thread, _, is_taken in shown} == {(threading.current_thread(), False)}


def test_a_bug_in_the_agent_ends_its_turn_and_is_not_hidden(cluster):
    async def agent(found, _):
        if found:
            raise KeyError("bug")

    with pytest.raises(KeyError, match="bug"):
        holding(cluster, lambda _: asyncio.sleep(60), agent)
    assert cluster.lease_holder() is None


def test_renewal_does_not_wait_for_a_slow_credential_plugin(cluster, relay, tmp_path):
    gate, runs = tmp_path / "gate", tmp_path / "runs"
    gate.touch()
    answer = json.dumps({"status": {"token": "t", "expirationTimestamp": "2001-01-01T00:00:00Z"}})
    script = f"echo >> {runs}; until [ -e {gate} ]; do sleep 0.05; done; echo '{answer}'"
    write_kubeconfig(
        cluster.kubeconfig, {"server": relay.url}, {"exec": {"command": "sh", "args": ["-c", script]}}
    )

    async def work(client):
        gate.unlink()
        before, runs_before = renewals(relay), len(runs.read_text())
        try:
            await until(lambda: renewals(relay) > before + 5)
            assert len(runs.read_text()) <= runs_before + 2
        finally:
            gate.touch()

    holding(cluster, work)


def test_programs_of_a_holder_have_a_low_priority_unless_they_are_urgent(cluster):
    def niceness(**how):
        # Its input comes only once it has been started in full.
        program = "import os, sys; sys.stdin.read(); print(os.nice(0))"
        return int(run([sys.executable, "-c", program], seconds=60, **how).stdout)

    async def work(_):
        assert (niceness(), niceness(urgent=True)) == (min(os.nice(0) + 10, 19), os.nice(0))

    holding(cluster, work)
    assert niceness() == os.nice(0)


@pytest.mark.parametrize(
    "start", [lambda work: in_parallel(lambda _: work(), [1, 2]), lambda work: asyncio.run(in_thread(work))]
)
def test_no_thread_takes_up_work_while_something_is_late(start):
    answers, left_at_start = [False, True, True, True, True], []

    def is_late():
        with suppress(IndexError):
            return answers.pop()

    with putting_first(is_late):
        start(lambda: left_at_start.append(len(answers)))
    assert set(left_at_start) == {0}


def test_an_answer_that_is_read_late_does_not_set_the_servers_clock_back():
    clock, now = ServerClock(), time.monotonic()
    clock.note(formatdate(1_000_000), now)
    clock.note(formatdate(1_000_000 - 8), now - 8)
    assert clock.now() >= 1_000_000
    clock.note("nonsense", now)
    clock.note(formatdate(500_000), time.monotonic())  # the server's own clock was set back
    assert 500_000 <= clock.now() < 600_000
