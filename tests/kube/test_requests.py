"""Paging, throttling, faults and discovery, with faults injected in front of the real API server."""

import asyncio
import json
import threading
from pathlib import Path

import pytest

from keyhaul.errors import UnavailableError
from keyhaul.kube import client as kube_client
from keyhaul.kube import transport
from keyhaul.kube.config import load_config
from keyhaul.kube.discovery import discover
from keyhaul.kube.errors import FieldCause
from keyhaul.kube.resources import SECRETS, Resource
from tests.support.cluster import actions, codes, write_kubeconfig
from tests.support.manifests import config_map, config_maps, crd, widget, workload
from tests.support.relay import refusal

CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps", namespaced=True)


def with_client(cluster, work):
    async def run():
        async with kube_client.connect(load_config(cluster.kubeconfig)) as client:
            return await work(client)

    return asyncio.run(run())


@pytest.mark.parametrize("expires", [False, True])
def test_a_list_is_read_page_by_page(cluster, relay, repo, monkeypatch, expires):
    cluster.sync(repo.write({"all.yaml": config_maps(7)}))
    monkeypatch.setattr(kube_client, "PAGE_SIZE", 3)

    def expire_second_page(request):
        if "continue=" in request.path and "renewed" not in request.path and len(relay.requests) == 2:
            token = json.loads(relay.forward(relay.requests[0])[2])["metadata"]["continue"]
            return refusal(410, "Expired", metadata={"continue": f"renewed{token}"})
        request.path = request.path.replace("renewed", "")
        return None

    async def names(client):
        return [
            item["metadata"]["name"]
            async for item in client.list(CONFIG_MAPS, cluster.name, metadata_only=True)
        ]

    relay.requests.clear()
    relay.intercept = expire_second_page if expires else relay.intercept
    assert with_client(cluster, names) == cluster.names()
    assert len(relay.requests) == 3 + expires


def test_throttling_is_waited_out_as_long_as_the_server_asks(cluster, relay, monkeypatch):
    answers = iter([refusal(429, "TooManyRequests", headers={"Retry-After": "7"})] * 6)
    relay.intercept = lambda request: next(answers, None)
    pauses = []

    async def record(seconds):
        pauses.append(seconds)

    async def ask(client):
        with monkeypatch.context() as patch:
            patch.setattr(transport.asyncio, "sleep", record)
            return await client.transport.request("GET", "/version")

    assert "gitVersion" in with_client(cluster, ask)
    assert pauses == [7] * 6


def test_a_sync_survives_an_error_after_every_kind_of_request_took_effect(cluster, relay, repo):
    cluster.sync(repo.write({"all.yaml": config_map("going") + config_map("changed")}))
    seen = set()

    def lose_the_first_answer(request):
        if (request.method, request.path) in seen:
            return None
        seen.add((request.method, request.path))
        relay.forward(request)
        return refusal(503, "ServiceUnavailable")

    relay.intercept = lose_the_first_answer
    result = cluster.sync(
        repo.write({"all.yaml": config_map("new") + config_map("changed", a="b")}), "--prune"
    )
    assert actions(result) == {"going": "pruned", "changed": "configured", "new": "created"}


def test_a_server_that_never_answers_meets_the_deadline(cluster, relay, monkeypatch):
    monkeypatch.setattr(transport, "REQUEST_SECONDS", 0.3)
    finished = threading.Event()
    relay.intercept = lambda request: finished.wait() and None
    with pytest.raises(UnavailableError) as caught:
        with_client(cluster, discover)
    finished.set()
    assert caught.value.details == ("no answer in time",)


def test_an_unreachable_server_is_named(cluster, repo, tmp_path):
    cluster.kubeconfig = write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:9"}, {})
    result = cluster.sync(repo.write({"a.yaml": config_map("a")}), status=1)
    assert codes(result) == ["unavailable"]
    assert "cannot reach the API server at https://127.0.0.1:9" in result.err


def test_discovery_without_aggregation_finds_the_same(cluster, relay):
    aggregated = with_client(cluster, discover)
    assert len(relay.requests) == 2
    relay.intercept = lambda request: request.headers.update(Accept="application/json")
    one_by_one = with_client(cluster, discover)
    assert len(relay.requests) > 10
    for kind in (("", "Namespace"), ("apps", "Deployment"), ("autoscaling", "HorizontalPodAutoscaler")):
        assert one_by_one.versions(*kind) == aggregated.versions(*kind) != []


def test_an_object_is_not_forgotten_while_its_api_group_is_down(cluster, relay, repo):
    group = f"{cluster.name}.example.com"
    cluster.sync(repo.write({"crd.yaml": crd(group), "widget.yaml": widget(group)}))
    repo.remove("widget.yaml")

    def group_is_down(request):
        request.headers["Accept"] = "application/json"
        return group in request.path.split("/") and refusal(503, "ServiceUnavailable")

    relay.intercept = group_is_down
    assert actions(cluster.sync(repo, "--prune", status=1))["widget"] == "held"
    relay.intercept = lambda request: None
    assert actions(cluster.sync(repo, "--prune"))["widget"] == "pruned"


@pytest.mark.parametrize("kibibytes", [1700, 2500, 3500])
def test_an_object_too_large_for_the_server_is_sent_once(cluster, relay, repo, kibibytes):
    text = workload("large", env={"A": "x" * kibibytes * 1024})
    result = cluster.sync(repo.write({"a.yaml": text}), status=1)
    assert "larger than the API server accepts" in result.err
    assert sum(each.method == "PATCH" and "/large" in each.path for each in relay.requests) == 1


@pytest.mark.parametrize("piece", ["updates to ", '\\"'])
def test_a_long_refusal_is_read_in_one_pass(piece):
    """A scan from each piece to the end would take hours."""
    assert not FieldCause("spec", piece * 300_000).is_immutable


def test_no_write_is_sent_once_the_lease_has_run_out(cluster, relay):
    async def work(client):
        client.cluster.writable_until = asyncio.get_running_loop().time()
        with pytest.raises(UnavailableError, match="no longer holds the Lease"):
            await client.create(SECRETS, {"metadata": {"name": "late", "namespace": cluster.name}})
        return await client.get(SECRETS, cluster.name, "late")

    assert (with_client(cluster, work), relay.writes()) == (None, [])


def test_tenants_share_the_connections_of_one_session(cluster):
    async def work(client):
        tenants = [
            client.acting_as(f"system:serviceaccount:{cluster.name}:t{number}") for number in range(300)
        ]
        before = len(list(Path("/proc/self/fd").iterdir()))
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        answers = await asyncio.gather(*(each.transport.request("POST", path, body={}) for each in tenants))
        names = [each["status"]["userInfo"]["username"].rpartition(":")[2] for each in answers]
        return names, len(list(Path("/proc/self/fd").iterdir())) - before

    names, opened = with_client(cluster, work)
    assert names == [f"t{number}" for number in range(300)]
    assert opened < 100
