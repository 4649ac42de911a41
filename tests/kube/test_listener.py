"""The server in front of helm, which opens a connection for each object at once."""

import asyncio

import aiohttp
from aiohttp import web

from keyhaul.kube import listener


def burst(count, hold):
    """The answers to that many requests at once, and the most that were being served together."""
    serving, counts = set(), []

    async def handle(request):
        serving.add(request.path)
        counts.append(len(serving))
        await hold(serving)
        serving.discard(request.path)
        return web.Response(text=request.path)

    async def scenario():
        async with listener.Listener(handle) as port, aiohttp.ClientSession() as session:

            async def get(number):
                async with session.get(f"http://127.0.0.1:{port}/{number}") as response:
                    return await response.text()

            return await asyncio.gather(*map(get, range(count)))

    return asyncio.run(scenario()), max(counts)


def test_all_of_a_burst_is_served_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(listener, "_SLOW_SECONDS", 3600)
    answers, most = burst(60, lambda _: asyncio.sleep(0.02))
    assert answers == [f"/{number}" for number in range(60)]
    assert most <= 8


def test_requests_that_wait_for_a_queued_one_do_not_block_it():
    has_come = []

    async def until_all_have_come(serving):
        has_come.extend(serving if len(serving) == 12 else ())
        while not has_come:
            await asyncio.sleep(0.01)

    assert burst(12, until_all_have_come)[1] == 12
