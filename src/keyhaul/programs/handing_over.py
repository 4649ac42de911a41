"""The user's own command, which gets keyhaul's streams and signals, and has no deadline."""

import errno
import os
import pwd
import resource
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from keyhaul.errors import KeyhaulError, SetupError
from keyhaul.programs import staging

Environment = dict[bytes, bytes]

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_SENT_BY_KERNEL = 0x80


class NotStartedError(SetupError):
    """`status` is what a shell would exit with."""

    status = 126


def inherited() -> Environment:
    environment = dict(os.environb)
    with suppress(OSError):  # in the C locale Python adds this one
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            environment.pop(b"LC_CTYPE", None)
    return environment


def become(user: str) -> Environment:
    """For good. Gives the variables that describe the user."""
    try:
        entry = pwd.getpwnam(user)
        if entry.pw_uid != os.geteuid() or entry.pw_uid == 0:
            os.initgroups(entry.pw_name, entry.pw_gid)
            os.setgid(entry.pw_gid)
            os.setuid(entry.pw_uid)
    except KeyError:
        raise SetupError(f"there is no user {user}" if user else "the user's name is empty") from None
    except OSError as error:
        raise SetupError(f"cannot become {user}: {error.strerror}", hint="only root can") from None
    name = os.fsencode(entry.pw_name)
    return {b"HOME": os.fsencode(entry.pw_dir), b"USER": name, b"LOGNAME": name}


def replace_process(command: Sequence[str], environment: Environment, *, background: bool) -> NoReturn:
    if background:
        _start(command, environment, background)
        os._exit(0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the command
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        raise _not_started(command[0], error) from None


def run_with_file(
    words: Sequence[str], environment: Environment, data: bytes, name: str, *, fifo: bool, background: bool
) -> int:
    """`{}` in the words becomes the file's path. A negative status is the signal that ended the command."""
    with _Relay() as relay, _folder(fifo) as folder:
        path = folder / name
        if fifo:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.mkfifo(path, 0o600)
        else:
            staging.write_file(path, data)
        with _detaching() if background else nullcontext():
            process = _start([word.replace("{}", str(path)) for word in words], environment, background)
        if fifo:
            threading.Thread(target=_feed, args=(path, data), daemon=True).start()
        return relay.wait_for(process)


def end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core would hold the plaintext
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(128 - status if status < 0 else status)  # the first process of a container outlives that


def _start(command: Sequence[str], environment: Environment, background: bool) -> "subprocess.Popen[bytes]":
    to = subprocess.DEVNULL if background else None
    try:
        return subprocess.Popen(command, env=environment, close_fds=False, stdin=to, stdout=to, stderr=to)
    except OSError as error:
        raise _not_started(command[0], error) from None


def _not_started(program: str, error: OSError) -> KeyhaulError:
    hint = "the values are too long for variables; use `keyhaul exec-file`"
    problem = NotStartedError(
        f"cannot start {program}: {error.strerror}", hint=hint if error.errno == errno.E2BIG else None
    )
    problem.status = 127 if error.errno == errno.ENOENT else 126
    return problem


@contextmanager
def _detaching() -> Iterator[None]:
    """A copy of this process runs the block, and goes on without its streams.

    The caller sees a success once the block has ended, or else the copy's failure.
    """
    hearing, telling = os.pipe()
    if copy := os.fork():
        os.close(telling)
        os._exit(0 if os.read(hearing, 1) else os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]))
    os.close(hearing)
    yield
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    with suppress(BrokenPipeError):
        os.write(telling, b".")
    os.close(telling)


@contextmanager
def _folder(fifo: bool) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(staging.private_folder())
        except SetupError:
            if not fifo:
                raise
            # What goes through a pipe reaches no disk, wherever its name is.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="keyhaul-")))
        yield folder


def _feed(path: Path, data: bytes) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY), "wb") as pipe:
        # A second reader would wait for ever. A socket in the pipe's place can be listed, but not opened.
        spent = path.with_name(f".{os.urandom(8).hex()}")
        with suppress(OSError):
            os.mknod(spent, stat.S_IFSOCK | 0o600)
            spent.replace(path)
        pipe.write(data)


class _Relay:
    """Passes signals on. Those that come before the command has started wait for it."""

    def __enter__(self) -> "_Relay":
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        heeded = [number for number in _PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._pass_on) for number in heeded}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def wait_for(self, process: "subprocess.Popen[bytes]") -> int:
        self._process = process
        for number in self._early:
            process.send_signal(number)
        if sys.platform == "linux":  # which tells a program's signal from the terminal's
            heeded = [number for number in _FROM_KEYBOARD if number in self._handlers]
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
            while process.poll() is None:
                if (caught := signal.sigtimedwait(heeded, 0.05)) and caught.si_code != _SENT_BY_KERNEL:
                    process.send_signal(caught.si_signo)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return process.wait()

    def _pass_on(self, number: int, _: object) -> None:
        if self._process is None:
            self._early.append(number)
        elif number not in _FROM_KEYBOARD or not _is_in_foreground():
            self._process.send_signal(number)


def _is_in_foreground() -> bool:
    """Then the terminal sends Ctrl-C to the command too, and to many a second one means "give up now"."""
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
