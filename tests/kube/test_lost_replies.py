"""The server stores a new object, and its reply never arrives."""

import asyncio
import json
from collections import Counter

import pytest

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.kube.resources import SECRETS
from tests.support.argo import URL, application
from tests.support.cluster import actions, codes
from tests.support.manifests import annotated, config_map, job
from tests.support.relay import refusal
from tests.support.stand_in import RESET
from tests.support.trees import folders, sync_tree

TIMED_OUT = refusal(500, "InternalError", "etcdserver: request timed out")


def fail_first_creates(relay, answer, *, stored):
    """Returns how often each collection was sent one."""
    sent = Counter()

    def intercept(request):
        if request.method != "POST":
            return None
        collection = request.path.partition("?")[0].rpartition("/")[2]
        sent[collection] += 1
        if sent[collection] > 1:
            return None
        if stored:
            relay.forward(request)
        return answer

    relay.intercept = intercept
    return sent


@pytest.mark.parametrize(("answer", "stored"), [(TIMED_OUT, True), (RESET, True), (TIMED_OUT, False)])
def test_a_hook_with_a_generated_name_is_started_once_and_watched(cluster, relay, repo, answer, stored):
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)
    hook = job("x", annotated("argocd.argoproj.io/hook", "PreSync")).replace(
        "  name: x", "  generateName: m-"
    )
    root = application(destination={"name": "in-cluster", "namespace": cluster.name})
    sent = fail_first_creates(relay, answer, stored=stored)
    result = sync_tree(cluster, repo.write(folders(root=root, app=hook)), "--timeout", "2s", status=1)
    [name] = cluster.names("jobs")
    assert sent["jobs"] == (1 if stored else 2)
    assert codes(result) == ["hook-failed"]  # nothing here runs a Job
    assert name in json.dumps(result.json["errors"])


@pytest.mark.parametrize("stored", [True, False])
def test_the_lease_and_the_inventory_survive_it(cluster, relay, repo, stored):
    cluster.sync(repo.write({"a.yaml": config_map("other")}), "--name", f"{cluster.name}-first")
    sent = fail_first_creates(relay, TIMED_OUT, stored=stored)
    assert actions(cluster.sync(repo.write({"a.yaml": config_map("a")}))) == {"a": "created"}
    tries = 1 if stored else 2
    assert sent == {"leases": tries, "secrets": tries + 1}
    assert cluster.get("secrets", f"keyhaul-{cluster.name}.history", "keyhaul")  # that one more
    assert actions(cluster.sync(repo)) == {"a": "unchanged"}


def test_a_create_with_no_name_is_repeated_only_after_throttling(cluster, relay):
    async def create():
        async with connect(load_config(cluster.kubeconfig)) as client:
            body = {"metadata": {"generateName": "x-"}}
            await client.transport.request("POST", SECRETS.path(cluster.name), body=body)

    fail_first_creates(relay, TIMED_OUT, stored=True)
    with pytest.raises(KeyhaulError, match="answered 500"):
        asyncio.run(create())
    assert len(cluster.names("secrets")) == 1
    fail_first_creates(relay, refusal(429, "TooManyRequests"), stored=False)
    asyncio.run(create())
    assert len(cluster.names("secrets")) == 2
