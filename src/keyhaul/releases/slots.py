"""Bounds the helm processes of one event loop: those that work by the CPUs, those that wait by memory."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from keyhaul.programs.cpus import cpu_limit
from keyhaul.waiting import slot_of

_MOST_AT_WORK = 8
_HELM_BYTES = 100 * 2**20
_GROWING_SECONDS = 5
"""For so long after it starts, a helm has not yet taken all its memory."""
_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_INFO = Path("/proc/meminfo")


class HelmSlots:
    def __init__(self) -> None:
        # helm spends much of its time on round trips, so more of them work than there are CPUs.
        count = min(_MOST_AT_WORK, 2 * cpu_limit())
        self._for_writes = asyncio.Semaphore(count)
        self.for_dry_runs = asyncio.Semaphore(count)
        """Apart, because a helm that writes keeps its slot while its plan asks for another's dry run."""
        self._given_at: list[float] = []

    @asynccontextmanager
    async def for_write(self) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call, again and again, while helm only waits."""
        async with slot_of(self._for_writes, math.inf) as give_away:
            is_held = True

            def offer() -> None:
                nonlocal is_held
                if is_held and self._reserve_memory():
                    is_held = False
                    give_away()

            yield offer

    def _reserve_memory(self) -> bool:
        """For one more helm, with as much again to spare."""
        now = time.monotonic()
        self._given_at = [each for each in self._given_at if now - each < _GROWING_SECONDS]
        if free_memory() < (len(self._given_at) + 2) * _HELM_BYTES:
            return False
        self._given_at.append(now)
        return True


_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, HelmSlots] = WeakKeyDictionary()


def slots() -> HelmSlots:
    loop = asyncio.get_running_loop()
    if loop not in _slots:
        for closed in [each for each in _slots if each.is_closed()]:
            del _slots[closed]  # a semaphore refers to its loop
        _slots[loop] = HelmSlots()
    return _slots[loop]


def free_memory(cgroup: Path = _CGROUP, memory_info: Path = _MEMORY_INFO) -> float:
    """In bytes, under the container's limit and on the machine. Infinite where neither is known."""
    free = math.inf
    with suppress(OSError, ValueError):
        free = _figure(memory_info, "MemAvailable:") * 1024
    for folder, limit, usage, cache in (
        (cgroup, "memory.max", "memory.current", "inactive_file"),
        (cgroup / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ):
        with suppress(OSError, ValueError):  # no limit is written as "max"
            used = int((folder / usage).read_text()) - _figure(folder / "memory.stat", cache)
            free = min(free, int((folder / limit).read_text()) - used)
    return free


def _figure(file: Path, name: str) -> int:
    match = re.search(rf"^{name} +(\d+)", file.read_text(), re.MULTILINE)
    if match is None:
        raise ValueError(name)
    return int(match[1])
