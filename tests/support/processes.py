"""Waiting for something that another process does."""

import time
from collections.abc import Callable

from tests.support.tools import call


def eventually(condition: Callable[[], object], seconds: float = 30) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(condition())


def running(text: object) -> list[str]:
    """The command lines that hold this text."""
    return [
        line
        for line in call("ps", "-Awwo", "args").decode(errors="replace").splitlines()
        if str(text) in line
    ]
