"""How many processors keyhaul may use. In a container that is often far fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def cpu_limit() -> int:
    """At least one: a part of a processor counts as a whole."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, quotas(Path("/")))])


def quotas(root: Path) -> Iterator[float]:
    """In processors, of this process's control groups and of those above them."""
    for folder in _control_groups(root):
        with suppress(OSError, ValueError, ZeroDivisionError):  # no limit reads "max" in v2, and -1 in v1
            if (folder / "cpu.max").exists():
                quota, period = (folder / "cpu.max").read_text().split()
            else:
                quota, period = ((folder / f"cpu.cfs_{each}_us").read_text() for each in ("quota", "period"))
            if int(quota) > 0:
                yield int(quota) / int(period)


def _control_groups(root: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # A container may be told the host's path while only its own group is mounted, as the top one.
            group = PurePosixPath(path.lstrip("/"))
            for mount in {controllers, "cpu"} if controllers else {""}:
                for each in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / mount / each
