import asyncio
import threading
from collections import Counter

import pytest

from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.kube.resources import SECRETS
from keyhaul.kube.slots import REQUESTS_AT_ONCE, Slots


def deployments(namespace):
    return "PATCH", f"/apis/apps/v1/namespaces/{namespace}/deployments/web"


def admitted(requests):
    """Of requests that come in this order, and never end."""

    async def run():
        slots, running = Slots(), []

        async def hang(request):
            async with slots.one_for(*request):
                running.append(request)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(hang(each)) for each in requests]
        await asyncio.sleep(0)
        return Counter(running), tasks

    return asyncio.run(run())[0]


def test_a_few_namespaces_that_hang_leave_room_for_the_same_kind_elsewhere():
    hung = [deployments(name) for name in "abcd" for _ in range(200)]
    assert admitted([*hung, deployments("well")])[deployments("well")] == 1


def test_a_kind_that_hangs_everywhere_leaves_room_for_other_kinds_and_for_its_reads():
    others = [("GET", deployments(0)[1]), ("PATCH", "/api/v1/namespaces/0/secrets/a"), ("GET", "/apis")]
    running = admitted([*map(deployments, range(1000)), *others])
    assert [running[each] for each in others] == [1, 1, 1]


def test_there_is_a_limit_for_all():
    requests = [("GET", f"/apis/g{number}/v1/things") for number in range(1000)]
    assert admitted(requests).total() == REQUESTS_AT_ONCE


@pytest.mark.parametrize("turns", range(1, 6))
def test_cancelled_requests_keep_no_slot(turns):
    async def run():
        slots, running = Slots(), []

        async def request(path, seconds):
            async with slots.one_for("GET", path):
                running.append(path)
                await asyncio.sleep(seconds)

        tasks = [asyncio.create_task(request(f"/apis/g{n % 7}/v1/things", 0)) for n in range(500)]
        for _ in range(turns):
            await asyncio.sleep(0)
        for task in tasks[::2]:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        running.clear()
        tasks = [asyncio.create_task(request(f"/apis/g{n}/v1/things", 60)) for n in range(500)]
        await asyncio.sleep(0)
        return len(running)

    assert asyncio.run(run()) == REQUESTS_AT_ONCE


@pytest.mark.parametrize("is_helms", [False, True])
def test_a_write_passes_hundreds_that_hang_in_another_namespace(cluster, relay, is_helms):
    over = threading.Event()
    relay.intercept = lambda request: "/slow/" in request.path and over.wait(60) and None

    async def run():
        async with connect(load_config(cluster.kubeconfig)) as client:

            async def hang():
                if not is_helms:
                    await client.transport.request("POST", SECRETS.path("slow"), body={})
                async with client.transport.stream("POST", SECRETS.path("slow"), {}, [], b"{}"):
                    pass

            hung = [asyncio.create_task(hang()) for _ in range(300)]
            await asyncio.sleep(0)
            try:
                await client.create(SECRETS, {"metadata": {"name": "quick", "namespace": cluster.name}})
                assert not any(each.done() for each in hung)
                assert len(relay.requests) <= REQUESTS_AT_ONCE
            finally:
                for each in hung:
                    each.cancel()
                over.set()

    asyncio.run(run())
    assert cluster.names("secrets") == ["quick"]
