"""What some processes use, with the programs that they start."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_QUIET_SECONDS, _QUIET_CORES, _PATIENCE_SECONDS = 0.5, 0.3, 300


class Usage(NamedTuple):
    seconds: float
    """Of a processor, with those of the children that have ended."""
    megabytes: float
    """Resident."""


def usage_of(pids):
    stats, children = {}, defaultdict(list)
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has ended meanwhile
            pid = int(path.parent.name)
            stats[pid] = path.read_text().rpartition(")")[2].split()
            children[int(stats[pid][1])].append(pid)
    family = list(pids)
    for pid in family:
        family += children[pid]
    ticks = sum(int(field) for pid in family for field in stats[pid][11:15])
    pages = sum(int(stats[pid][21]) for pid in family)
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20)


def await_quiet():
    """So that no contestant's leftover work, or its API server's, is in another's time."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        before = usage_of([os.getpid()]).seconds
        time.sleep(_QUIET_SECONDS)
        if usage_of([os.getpid()]).seconds - before <= _QUIET_CORES * _QUIET_SECONDS:
            return
        assert time.monotonic() < deadline, "the contestants do not come to rest"
