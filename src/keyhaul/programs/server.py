"""Runs a server for as long as a block lasts."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from keyhaul.programs.process import Process, started

# Ends the server when our end of its input closes, so that not even SIGKILL leaves it behind.
_TETHER = ("sh", "-c", 'exec 3<&0; (read -r _ <&3; kill -9 0) & "$@"; kill -9 0', "sh")


@contextmanager
def serving(command: Sequence[str], log: Path) -> Iterator[Process]:
    """The server works in the log's folder."""
    with log.open("wb") as output:
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        with started([*_TETHER, *command], None, cwd=log.parent, **streams) as process:
            yield process
