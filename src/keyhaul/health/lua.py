"""Runs health checks in Lua, one at a time, in a child process that is kept for the next."""

import json
import signal
import threading
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.memo import on_forgetting
from keyhaul.model import HealthScript, Object
from keyhaul.programs.process import Process, lasting, python_command

_DEADLINE_SECONDS = 60


class Answer(NamedTuple):
    outcome: Literal["answered", "silent", "failed", "misshapen", "invalid", "greedy", "endless"]
    status: str = ""
    message: str = ""
    """The script's own, or Lua's words for a failure. Either may hold anything that the object does."""


class _Child:
    def __init__(self) -> None:
        self._turn, self._stack = threading.Lock(), ExitStack()
        self._process: Process | None = None

    def ask(self, question: bytes) -> Answer:
        with self._turn:
            # It may have been ended with the thread that started it, or for want of memory.
            for _ in range(2):
                if answer := self._try(question):
                    return answer
        raise UnavailableError("the process that runs Lua ended, or did not answer in time")

    def end(self) -> None:
        """Unless it is at work: whoever has asked will end it."""
        if self._turn.acquire(blocking=False):
            try:
                self._process = None
                with suppress(BrokenPipeError, KeyhaulError):
                    self._stack.close()
            finally:
                self._turn.release()

    def _try(self, question: bytes) -> Answer | None:
        if self._process is None:
            command = python_command("from keyhaul.health.lua_child import serve; serve()")
            self._process = self._stack.enter_context(lasting(command))
        process, line = self._process, b""
        assert process.stdin is not None
        assert process.stdout is not None
        timer = threading.Timer(_DEADLINE_SECONDS, process.kill)
        timer.daemon = True
        timer.start()
        with suppress(BrokenPipeError):
            process.stdin.write(question)
            process.stdin.flush()
            line = process.stdout.readline()
        is_answered = line.endswith(b"\n")
        status = None if is_answered else process.wait()
        timer.cancel()
        if is_answered:
            return Answer(*json.loads(line))
        self._process = None
        with suppress(BrokenPipeError, KeyhaulError):
            self._stack.close()
        return Answer("endless") if status == -signal.SIGPROF else None


_child = _Child()
on_forgetting(_child.end)


def run_script(script: HealthScript, live: Object) -> Answer:
    """It blocks."""
    return _child.ask(json.dumps([script.text, script.has_libraries, live], default=str).encode() + b"\n")
