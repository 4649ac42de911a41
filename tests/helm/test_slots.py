import asyncio
import math

import pytest

from keyhaul.releases import slots
from keyhaul.releases.slots import HelmSlots, free_memory

MIB = 2**20


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, math.inf),
        ({"meminfo": "MemFree: 1 kB\nMemAvailable:    2 kB\n"}, 2048),
        ({"memory.max": "max\n", "memory.current": "7\n", "memory.stat": "inactive_file 2\n"}, math.inf),
        ({"memory.max": "10\n", "memory.current": "7\n", "memory.stat": "anon 1\ninactive_file 2\n"}, 5),
        (
            {
                "memory/memory.limit_in_bytes": "10\n",
                "memory/memory.usage_in_bytes": "7\n",
                "memory/memory.stat": "inactive_file 0\ntotal_inactive_file 2\n",
                "meminfo": "MemAvailable: 2 kB\n",
            },
            5,
        ),
    ],
)
def test_free_memory_is_the_least_of_container_and_machine(tmp_path, files, free):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path, tmp_path / "meminfo") == free


@pytest.mark.parametrize(("free", "started"), [(150 * MIB, 2), (350 * MIB, 4), (math.inf, 10)])
def test_a_waiting_helm_makes_room_for_another_only_while_memory_lasts(monkeypatch, free, started):
    monkeypatch.setattr(slots, "cpu_limit", lambda: 1)
    monkeypatch.setattr(slots, "free_memory", lambda: free)
    running = []

    async def wait(pool):
        async with pool.for_write() as offer:
            running.append(offer)
            offer()
            await asyncio.Event().wait()

    async def start_ten():
        pool = HelmSlots()
        tasks = [asyncio.create_task(wait(pool)) for _ in range(10)]
        for _ in range(3 * len(tasks)):
            await asyncio.sleep(0)
        assert len(running) == started
        assert not pool.for_dry_runs.locked()

    asyncio.run(start_ten())
