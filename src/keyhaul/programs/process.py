"""Starts programs, each with a deadline and with no terminal to prompt on."""

import atexit
import os
import resource
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from keyhaul import limits
from keyhaul.errors import LimitError, SetupError, UnavailableError
from keyhaul.programs.catalog import find
from keyhaul.programs.priority import lower_priority

Environment = Mapping[str, str | None]
"""Changes to keyhaul's own environment; None removes a variable."""

Process = subprocess.Popen[bytes]

# Ends the program's whole group when our end of a pipe closes, as it does even on SIGKILL.
_TETHER = '(read -r _ < "$0"; kill -9 0) > /dev/null 2>&1 & exec "$@"'

_running: dict[Process, threading.Thread] = {}
_abandoned: WeakSet[threading.Thread] = WeakSet()


@dataclass(frozen=True, repr=False)
class Finished:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def complaint(self) -> list[str]:
        """Standard error as lines. Scrub them if the program has seen plaintext."""
        return [line.strip() for line in self.stderr.decode(errors="replace").splitlines() if line.strip()]


def run(
    command: Sequence[str],
    *,
    seconds: float,
    stdin: bytes = b"",
    env: Environment | None = None,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
    tether: bool = False,
    bounded: bool = False,
    urgent: bool = False,
    address_bytes: int | None = None,
) -> Finished:
    """`tether` is for a program that must not go on writing after keyhaul has been killed.

    `bounded` is for one that prints as much as a repository tells it to. An `urgent` one keeps its
    priority under `putting_first`. `address_bytes` holds from before it is given `stdin`.
    """
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    begin = tethered if tether else started
    with begin(command, env, cwd=cwd, pass_fds=pass_fds, **streams) as process:
        if address_bytes:
            limit_addresses(process.pid, address_bytes)
        if not urgent:
            lower_priority(process.pid)
        try:
            if bounded:
                stdout, stderr = _communicate_bounded(process, stdin, seconds, Path(command[0]).name)
            else:
                stdout, stderr = process.communicate(stdin, timeout=seconds)
        except subprocess.TimeoutExpired:
            raise _overdue(command, seconds) from None
        return Finished(process.returncode, stdout, stderr)


def limit_addresses(pid: int, most: int) -> None:
    """Only Linux enforces it. A stricter limit stays."""
    if sys.platform == "linux":
        with suppress(ProcessLookupError, PermissionError):
            now = resource.prlimit(pid, resource.RLIMIT_AS)[0]
            if now == resource.RLIM_INFINITY or now > most:
                resource.prlimit(pid, resource.RLIMIT_AS, (most, most))


def python_command(program: str) -> list[str]:
    """It imports only from where keyhaul would, and never from the working folder: the repository."""
    options = {"-P": True, "-E": sys.flags.ignore_environment, "-s": sys.flags.no_user_site}
    return [sys.executable, *(option for option, is_set in options.items() if is_set), "-c", program]


def _communicate_bounded(process: Process, stdin: bytes, seconds: float, name: str) -> tuple[bytes, bytes]:
    assert process.stdin is not None
    deadline, unsent = time.monotonic() + seconds, memoryview(stdin)
    stdout, stderr = bytearray(), bytearray()
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        for stream, printed in ((process.stdout, stdout), (process.stderr, stderr)):
            assert stream is not None
            selector.register(stream, selectors.EVENT_READ, printed)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(name, seconds)
            for ready, _ in selector.select(left):
                if ready.fileobj is process.stdin:
                    if not (unsent := _send(ready.fd, unsent)):
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif piece := os.read(ready.fd, 2**16):
                    ready.data.extend(piece)
                else:
                    selector.unregister(ready.fileobj)
            if len(stdout) + len(stderr) > limits.OUTPUT_BYTES:
                raise LimitError(f"{name} printed more than {limits.OUTPUT_BYTES // 2**20} MiB")
    process.wait(max(deadline - time.monotonic(), 0))
    return bytes(stdout), bytes(stderr)


def _send(descriptor: int, data: memoryview) -> memoryview:
    """What is left to send."""
    try:
        return data[os.write(descriptor, data) :]
    except BrokenPipeError:
        return data[:0]


def run_on_terminal(command: Sequence[str]) -> int:
    """For the user's editor: the one program that has keyhaul's terminal, and no deadline."""
    # An interruption in the middle of starting it would leave it running, so that waits.
    interruptions: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: interruptions.append(number))
    process = None
    try:
        try:
            process = subprocess.Popen([find(command[0]), *command[1:]])
        except OSError as error:
            raise SetupError(f"cannot start {command[0]}: {error.strerror}") from None
        finally:
            signal.signal(signal.SIGINT, handler)
        if interruptions:
            raise KeyboardInterrupt
        while True:  # a signal that comes just before a blocking wait, or to another thread, would not end it
            with suppress(subprocess.TimeoutExpired):
                return process.wait(1)
    finally:
        if process:
            process.terminate()  # lets it restore the terminal
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            process.kill()


@contextmanager
def conversation(command: Sequence[str], *, seconds: float) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """A program's input and output. At the deadline it is killed, which ends any read."""
    pipe = subprocess.PIPE
    with started(command, None, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        lower_priority(process.pid)
        overdue = threading.Event()

        def expire() -> None:
            overdue.set()
            _kill_group(process)

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield process.stdin, process.stdout
        finally:
            timer.cancel()
            if overdue.is_set():
                raise _overdue(command, seconds) from None


@contextmanager
def lasting(
    command: Sequence[str], env: Environment | None = None, cwd: Path | None = None
) -> Iterator[Process]:
    """A program that answers many questions, and ends with its input. The caller bounds each wait."""
    pipe = subprocess.PIPE
    with started(command, env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        lower_priority(process.pid)
        yield process


@contextmanager
def started(command: Sequence[str], env: Environment | None, **options: Any) -> Iterator[Process]:
    """A running program. Leaving the block ends it, along with whatever it started."""
    changed = {**os.environ, **(env or {})}
    try:
        process = subprocess.Popen(
            [find(command[0]), *command[1:]],
            env={name: value for name, value in changed.items() if value is not None},
            start_new_session=True,
            **options,
        )
    except OSError as error:
        raise SetupError(f"cannot start {command[0]}: {error.strerror}") from None
    _running[process] = threading.current_thread()
    if _running[process] in _abandoned:
        _kill_group(process)
    with process:
        try:
            yield process
        finally:
            if process.returncode is None:
                _kill_group(process)
            del _running[process]
    if threading.current_thread() in _abandoned:  # its status would be taken for the program's own
        raise UnavailableError(f"{Path(command[0]).name} was stopped, because nothing waits for it any more")


@contextmanager
def tethered(command: Sequence[str], env: Environment | None, **options: Any) -> Iterator[Process]:
    theirs, ours = os.pipe()
    options["pass_fds"] = (*options.get("pass_fds", ()), theirs)
    try:
        shell = ["/bin/sh", "-c", _TETHER, f"/dev/fd/{theirs}", find(command[0]), *command[1:]]
        with started(shell, env, **options) as process:
            yield process
    finally:
        os.close(theirs)
        os.close(ours)


@contextmanager
def piped(data: bytes) -> Iterator[int]:
    """A descriptor that yields `data` once, for a reader that wants a file: /dev/fd/N names it."""
    reading, writing = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as stream:
            stream.write(data)

    threading.Thread(target=feed, daemon=True).start()
    try:
        yield reading
    finally:
        os.close(reading)


@atexit.register
def kill_all() -> None:
    """Ends programs that other threads wait for. Ctrl-C does not reach them: they have no terminal."""
    for process in list(_running):
        _kill_group(process)


def kill_started_by(thread: threading.Thread) -> None:
    """And any that it starts later."""
    _abandoned.add(thread)
    for process, starter in list(_running.items()):
        if starter is thread:
            _kill_group(process)


def _kill_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _overdue(command: Sequence[str], seconds: float) -> UnavailableError:
    return UnavailableError(f"{Path(command[0]).name} did not finish within {seconds:g} s and was stopped")


@contextmanager
def serving(command: Sequence[str], log: Path) -> Iterator[Process]:
    """The server works in the log's folder. Not even SIGKILL leaves it behind."""
    with log.open("wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with tethered(command, None, cwd=log.parent, **streams) as process:
            yield process
