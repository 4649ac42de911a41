"""Runs the command in processes forked from one that has imported it: imports are most of a small sync."""

import atexit
import gc
import importlib
import itertools
import json
import os
import pkgutil
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from keyhaul.programs.process import tethered
from tests.support.command import Result, checked

# Their SDKs read the environment as they are imported.
_NOT_PRELOADED = (
    "keyhaul.__main__",
    "keyhaul.secrets.keys.services.azure",
    "keyhaul.secrets.keys.services.gcp",
)
# Each process hashes strings in its own way, so that a sync which relies on a set's order still shows it.
_turns = itertools.cycle(range(2))
_ordering = threading.Lock()


class Forked:
    """As much of Popen as the tests need. Its output is piped, and it has a session of its own."""

    def __init__(self, arguments, *, env, cwd=None, stdin=None, stderr=None, prelude="", file_bytes=None):
        """`stdin` may be PIPE, and `stderr` STDOUT. `prelude` runs after the imports, not before."""
        (given, to_give), (out, into_out), (err, into_err) = os.pipe(), os.pipe(), os.pipe()
        self._link, link = socket.socketpair()
        streams = [given, into_out, into_out if stderr == subprocess.STDOUT else into_err]
        with _ordering, link:
            socket.send_fds(_forker(next(_turns)), [b"!"], [link.fileno(), *streams])
        for each in (given, into_out, into_err):
            os.close(each)
        self.stdin, self.stdout, self.stderr = map(os.fdopen, (to_give, out, err), ("wb", "rb", "rb"))
        if stdin != subprocess.PIPE:
            self.stdin.close()
        if stderr == subprocess.STDOUT:
            self.stderr.close()
        self.args, self.returncode, self._waiting = arguments, None, threading.Lock()
        order = [arguments, env, str(cwd or Path.cwd()), prelude, file_bytes]
        self._link.sendall(json.dumps(order).encode() + b"\n")
        self.pid = self._read_number()

    def _read_number(self):
        return int(self._link.recv(12, socket.MSG_WAITALL))

    def poll(self):
        with self._waiting:
            if self.returncode is None and _is_readable(self._link.fileno(), 0):
                self.returncode = self._read_number()
                self._link.shutdown(socket.SHUT_RDWR)
        return self.returncode

    def wait(self, timeout=None):
        _is_readable(self._link.fileno(), timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, given, timeout):
        pool = ThreadPoolExecutor(3)
        pool.submit(_write_all, self.stdin, given)
        ends = [pool.submit(_read_all, each) for each in (self.stdout, self.stderr)]
        pool.shutdown(wait=False)
        self.wait(timeout)
        return tuple(each.result(timeout) for each in ends)

    def __del__(self):
        self._link.close()


class Running:
    """A command that goes on while the test does."""

    def __init__(self, arguments, env, cwd, file_bytes=None):
        process = Forked(arguments, env=env, cwd=cwd, file_bytes=file_bytes)
        self._process, self._pid, self.kill = process, process.pid, process.kill
        pool = ThreadPoolExecutor(2)
        self._ends = [pool.submit(_read_all, each) for each in (process.stdout, process.stderr)]
        pool.shutdown(wait=False)

    def wait(self) -> Result:
        try:
            status = self._process.wait(300)
            out, err = (each.result(300) for each in self._ends)
        finally:
            self.kill()
        return Result(status, out, err.decode())


def forked(*arguments, status=0, env=None) -> Result:
    """As `command.keyhaul`. A `status` of None allows any."""
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    return checked(Running(list(map(str, arguments)), env, Path.cwd()).wait(), status)


def _is_readable(descriptor, seconds):
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(None if seconds is None else seconds * 1000))


def _read_all(stream):
    with stream:
        return stream.read()


def _write_all(stream, data):
    with suppress(BrokenPipeError), stream:
        stream.write(data)


@cache
def _forker(_turn):
    """The socket on which it takes orders. It lasts as long as the tests do."""
    ours, theirs = socket.socketpair()
    root, stack = {"PYTHONPATH": str(Path(__file__).parents[2])}, ExitStack()
    atexit.register(stack.close)
    with theirs:
        stack.enter_context(tethered([sys.executable, "-P", __file__], root, stdin=theirs))
    return stack.enter_context(ours)


def _preload(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if module.name not in _NOT_PRELOADED:
            imported = importlib.import_module(module.name)
            if module.ispkg:
                _preload(imported)


def _serve():
    """Returns only in a process that is to be keyhaul."""
    gc.disable()
    import botocore.loaders
    import botocore.session

    _preload(importlib.import_module("keyhaul"))
    # Each client would read the same megabytes of service descriptions again.
    descriptions = botocore.loaders.create_loader()
    botocore.session.create_loader = lambda _: descriptions
    login = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
    botocore.session.Session().create_client("kms", "eu-west-1", **login).close()
    gc.freeze()
    gc.enable()
    control, links = socket.socket(fileno=os.dup(0)), {}
    poller = select.poll()
    poller.register(control, select.POLLIN)
    while True:
        for ready, _ in poller.poll():
            if ready in links:
                poller.unregister(ready)
                _tell_status(ready, *links.pop(ready))
                continue
            link, *streams = socket.recv_fds(control, 1, 4)[1] or sys.exit()
            with os.fdopen(link, "rb", closefd=False) as stream:
                order = json.loads(stream.readline())
            if not (pid := os.fork()):
                control.close()
                for each in (link, *links, *(other for _, other in links.values())):
                    os.close(each)
                return _become(streams, *order)
            for each in streams:
                os.close(each)
            _tell(link, pid)
            links[ending := os.pidfd_open(pid)] = pid, link
            poller.register(ending, select.POLLIN)


def _tell(link, number):
    with suppress(OSError):
        os.write(link, b"%12d" % number)


def _tell_status(ending, pid, link):
    _tell(link, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.close(link)
    os.close(ending)


def _become(streams, arguments, env, cwd, prelude, file_bytes):
    os.setsid()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv[:] = ["keyhaul", *arguments]
    exec(prelude, {})


if __name__ == "__main__":
    _serve()
    importlib.import_module("keyhaul.cli").main()
