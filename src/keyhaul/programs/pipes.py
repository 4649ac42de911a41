"""A program that stays, and answers many questions."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from keyhaul.programs.priority import lower_priority
from keyhaul.programs.process import Environment, Process, started


@contextmanager
def answering(command: Sequence[str], env: Environment) -> Iterator[Process]:
    """Its standard error is dropped. The caller gives each question a deadline."""
    pipe = subprocess.PIPE
    with started(command, env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        lower_priority(process.pid)
        yield process
