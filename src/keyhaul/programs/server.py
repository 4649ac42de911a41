"""Runs a server for as long as a block lasts."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from keyhaul.programs.process import Process, tethered


@contextmanager
def serving(command: Sequence[str], log: Path) -> Iterator[Process]:
    """The server works in the log's folder. Not even SIGKILL leaves it behind."""
    with log.open("wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with tethered(command, None, cwd=log.parent, **streams) as process:
            yield process
