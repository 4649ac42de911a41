"""The process that evaluates Jsonnet, one file after another. It asks its parent for every import."""

import marshal
import os
import resource
import select
import sys
import time
from functools import cache
from typing import Any

IMPORT, RESULT, FAILURE = "import", "result", "failure"
_IDLE_SECONDS = 30


def serve(memory_bytes: int) -> None:
    # Go reads these as it is loaded. Most evaluations then end before it has to collect garbage.
    os.environ.update(GOMAXPROCS="2", GOGC="400", GOMEMLIMIT=str(memory_bytes // 2))
    import _gojsonnet  # type: ignore[import-not-found]

    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_DATA, memory_bytes)
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
        name, text, variables, cpu_seconds = _receive()
        _limit(resource.RLIMIT_CPU, int(time.process_time()) + 1 + cpu_seconds)
        try:
            output = _gojsonnet.evaluate_snippet(name, text, import_callback=cache(_imported), **variables)
        except (RuntimeError, ValueError) as error:
            _send(FAILURE, str(error))
        else:
            _send(RESULT, output)


def _imported(folder: str, reference: str) -> tuple[str, bytes]:
    """If there is none the parent ends us, since the library reads past the end of an error's text."""
    _send(IMPORT, folder, reference)
    name, data = _receive()
    return name, data


def _limit(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))


def _receive() -> Any:
    return marshal.load(sys.stdin.buffer)


def _send(*message: str) -> None:
    marshal.dump(message, sys.stdout.buffer)
    sys.stdout.buffer.flush()
