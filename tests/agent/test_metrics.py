import sys
from collections import Counter

import pytest

from keyhaul.agent.unit_metrics import MOST_UNITS
from keyhaul.problems import Problem
from keyhaul.secrets.keys import remote
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import Cause, KeyMissError
from tests.support.aws import STATIC
from tests.support.key_services import aws, moto, only_loopback, open_all, setenv, sops, with_kms  # noqa: F401
from tests.support.serving import changed, served, unit

ERRORS = [Problem(code="rejected", message="no")]


@pytest.fixture
def agent():
    with served() as running:
        yield running


def test_fluxds_metrics_keep_their_types_labels_and_buckets(agent):
    objects = [changed("a"), changed("b", "unchanged"), changed("c", "failed"), changed("d", "pruned")]
    agent.record(7, units=[unit("apps", "failed")], objects=objects, errors=ERRORS)
    agent.metrics.fetched(ok=True)
    lines = agent.get("/metrics").text.splitlines()
    assert {
        "# TYPE flux_daemon_sync_duration_seconds histogram",
        "# TYPE flux_daemon_sync_manifests gauge",
        "# TYPE flux_git_ready gauge",
        'flux_daemon_sync_duration_seconds_sum{success="false"} 7.0',
        'flux_daemon_sync_duration_seconds_count{success="true"} 0.0',
        'flux_daemon_sync_manifests{success="true"} 2.0',
        'flux_daemon_sync_manifests{success="false"} 1.0',
        "flux_git_ready 1.0",
    } <= set(lines)
    buckets = [
        line.split('"')[1] for line in lines if "sync_duration_seconds_bucket" in line and "true" in line
    ]
    assert list(map(float, buckets)) == [0.5, 5, 10, 20, 30, 40, 50, 60, 75, 90, 120, 240, float("inf")]


def test_a_standby_does_not_look_like_an_outage(agent):
    agent.status.role = "standby"
    samples = agent.samples()
    assert samples["keyhaul_leader"] == 0
    assert not {"flux_git_ready", "keyhaul_last_success_timestamp_seconds"} & samples.keys()
    assert ("process_resident_memory_bytes" in samples) == (sys.platform == "linux")


def test_a_replica_that_lost_the_lease_stops_reporting_its_last_pass(agent):
    agent.record(units=[unit("apps", "failed")], errors=ERRORS)
    agent.metrics.fetched(ok=False)
    stale = {"flux_git_ready", "flux_daemon_sync_manifests{false}", "keyhaul_units{failed}", "keyhaul_errors"}
    assert stale <= agent.samples().keys()
    agent.status.role = "standby"
    assert not stale & agent.samples().keys()


def test_a_failed_fetch_keeps_the_counts_and_the_time_of_the_last_success(agent):
    agent.record(units=[unit("a"), unit("b", "paused")], objects=[changed("a")], stages={"render": 0.25})
    before = agent.samples()
    agent.metrics.fetched(ok=False)
    agent.record(errors=ERRORS)
    after = agent.samples()
    assert (after["flux_git_ready"], after["keyhaul_errors"], after["keyhaul_leader"]) == (0, 1, 1)
    assert after["keyhaul_units{synced}"] == after["keyhaul_units{paused}"] == 1
    assert after["keyhaul_stage_duration_seconds_sum{render}"] == 0.25
    assert after["keyhaul_object_writes_total{created}"] == 1
    succeeded = "keyhaul_last_success_timestamp_seconds"
    assert after[succeeded] == before[succeeded] > 0


def test_a_unit_that_cannot_be_rendered_raises_fluxds_alert_until_it_is_mended(agent):
    agent.record(units=[unit("apps", "failed")], errors=ERRORS)
    assert agent.samples()["flux_daemon_sync_manifests{false}"] == 1
    agent.record(units=[unit("apps")])
    assert agent.samples()["flux_daemon_sync_manifests{false}"] == 0


def test_the_repository_adds_only_one_series_for_each_present_unit(agent):
    agent.record(revision="1", units=[unit("a")], objects=[changed("a")])
    before = agent.samples().keys()
    agent.record(revision="2", units=[unit("b", "failed")], objects=[changed("b", "pruned")], errors=ERRORS)
    assert agent.samples().keys() ^ before == {
        "keyhaul_unit_state{,synced,a,}",
        "keyhaul_unit_state{,failed,b,}",
    }


def test_past_the_bound_the_synced_units_lose_their_series(agent):
    units = [unit(f"Kustomization/a/{number}", parent=".") for number in range(MOST_UNITS + 5)]
    odd = 'a"\n\\{b}'
    agent.record(
        units=[*units, unit("HelmRelease/shop/web@eu", "failed", ".", cluster="eu"), unit(odd, "blocked")]
    )
    samples = agent.samples()
    series = [each for each in samples if each.startswith("keyhaul_unit_state")]
    assert (len(series), samples["keyhaul_units{synced}"]) == (MOST_UNITS, MOST_UNITS + 5)
    assert series[:2] == [
        "keyhaul_unit_state{eu,failed,HelmRelease/shop/web@eu,shop}",
        f"keyhaul_unit_state{{,blocked,{odd},}}",
    ]


def test_key_service_calls_are_counted(agent, repo, with_kms, setenv, monkeypatch):  # noqa: F811
    def calls_of_a_pass():
        before = Counter(agent.samples())
        with Keyring(()) as keyring:
            open_all(keyring, repo)
        grown = Counter(agent.samples()) - before
        return {name.partition("{")[2][:-1]: count for name, count in grown.items() if "key_service" in name}

    def throttled_once(service, key):
        monkeypatch.setattr(remote, "_guarded", guarded)
        raise KeyMissError("slow down", cause=Cause.THROTTLED)

    setenv(STATIC)
    guarded = remote._guarded
    repo.write({"a.yaml": with_kms()})
    assert calls_of_a_pass() == {"kms,ok": 1}
    monkeypatch.setattr(remote, "_guarded", throttled_once)
    assert calls_of_a_pass() == {"kms,ok": 1, "kms,throttled": 1}
