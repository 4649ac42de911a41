"""Keeps a few child processes that evaluate Jsonnet in bounded time and memory."""

import marshal
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from keyhaul import limits
from keyhaul.build.jsonnet.child import FAILURE, IMPORT
from keyhaul.build.parallel import program_slots
from keyhaul.errors import InputError, LimitError, SetupError, UnavailableError
from keyhaul.memo import on_forgetting
from keyhaul.programs.process import lasting, python_command

CPU_SECONDS = 60
MEMORY_BYTES = 2 * 2**30
_NOT_STARTED = 1
"""Python's status. Go's is 2."""

Importer = Callable[[str, str], tuple[str, bytes]]
"""From the importing folder and a reference: a name and its content."""


class JsonnetError(InputError):
    lacks_a_file = False
    """No key has opened one of its imports."""

    @classmethod
    def saying(cls, words: str) -> "JsonnetError":
        error = cls("the Jsonnet cannot be evaluated")
        error.words = tuple(" ".join(line.split()) for line in words.splitlines() if line.strip())
        return error


class _Child:
    def __init__(self) -> None:
        command = python_command(f"from keyhaul.build.jsonnet.child import serve; serve({MEMORY_BYTES})")
        self._life = ExitStack()
        self._process = self._life.enter_context(lasting(command))  # which drops std.trace

    def ask(self, question: Any, importer: Importer, seconds: float) -> tuple[str, str] | None:
        """None if it was ended for no fault of this question."""
        process, overdue = self._process, threading.Event()
        assert process.stdin
        assert process.stdout

        def expire() -> None:
            overdue.set()
            process.kill()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            with suppress(EOFError, BrokenPipeError):
                while True:
                    process.stdin.write(marshal.dumps(question))
                    process.stdin.flush()
                    kind, *parts = marshal.load(process.stdout)
                    if kind != IMPORT:
                        return kind, parts[0]
                    question = importer(*parts)
            status = process.wait()
        finally:
            timer.cancel()
        if overdue.is_set():
            raise UnavailableError(
                f"Jsonnet did not finish within {seconds:g} s and was stopped", hint="raise --build-timeout"
            )
        if status == _NOT_STARTED:
            raise SetupError("Jsonnet cannot be started", hint="install the Python package gojsonnet")
        if status not in (0, -signal.SIGKILL):
            raise LimitError(
                f"the Jsonnet needs more than {CPU_SECONDS} s or {MEMORY_BYTES / 2**30:g} GiB of memory"
            )
        return None

    def end(self) -> None:
        with suppress(BrokenPipeError):
            self._life.close()


_idle: list[_Child] = []


def _end_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().end()


on_forgetting(_end_idle)


def evaluate(
    name: str, text: str, variables: Mapping[str, dict[str, str]], importer: Importer, seconds: float
) -> str:
    """JSON. `variables` are by the library's names for their four kinds."""
    question = name, text, dict(variables), CPU_SECONDS
    with program_slots:
        answer = None
        with suppress(IndexError):  # one that was idle for long has left
            answer = _ask(_idle.pop(), question, importer, seconds)
        answer = answer or _ask(_Child(), question, importer, seconds)
    if answer is None:
        raise UnavailableError("Jsonnet was killed, perhaps for lack of memory")
    kind, output = answer
    if kind == FAILURE:
        raise JsonnetError.saying(output)
    if len(output) > limits.OUTPUT_BYTES:
        raise LimitError(f"the Jsonnet gives more than {limits.OUTPUT_BYTES // 2**20} MiB")
    return output


def _ask(child: _Child, question: object, importer: Importer, seconds: float) -> tuple[str, str] | None:
    answer = None
    try:
        answer = child.ask(question, importer, seconds)
    finally:
        if answer:
            _idle.append(child)
        else:
            child.end()
    return answer
