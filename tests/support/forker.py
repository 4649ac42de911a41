"""Runs the command in processes forked from one that has imported it: imports are most of a small sync."""

import atexit
import gc
import importlib
import itertools
import json
import os
import pkgutil
import resource
import runpy
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from keyhaul.programs.process import tethered
from tests.support.command import Result

_PRELOADED = tuple(
    f"keyhaul.{name}"
    for name in (
        *(
            "cli.root",
            "cli.sync",
            "cli.status",
            "cli.render",
            "sync",
            "render",
            "dialects",
            "helm",
            "source",
            "secrets.sops",
        ),
        *("secrets.keys.age.provider", "secrets.keys.remote", "secrets.keys.services.aws"),
    )
)
# Each process hashes strings in its own way, so that a sync which relies on a set's order still shows it.
_turns = itertools.cycle(range(2))


class Running:
    def __init__(self, arguments, env, cwd, file_bytes=None):
        control = _forker(next(_turns))
        ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        socket.send_fds(control, [b"!"], [each.fileno() for each in theirs])
        for each in theirs:
            each.close()
        self._link, out, err = (each.makefile("rwb") for each in ours)
        for each in ours:
            each.close()
        self._link.write(json.dumps([arguments, env, str(cwd), file_bytes]).encode() + b"\n")
        self._link.flush()
        self._pid = int(self._link.readline())
        pool = ThreadPoolExecutor(3)
        self._ends = [pool.submit(_read_all, each) for each in (self._link, out, err)]
        pool.shutdown(wait=False)

    def kill(self):
        if not self._ends[0].done():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> Result:
        try:
            status, out, err = (each.result(300) for each in self._ends)
        finally:
            self.kill()
        return Result(int(status), out, err.decode())


def forked(*arguments, status=0, env=None) -> Result:
    """As `command.keyhaul`."""
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    result = Running(list(map(str, arguments)), env, Path.cwd()).wait()
    assert "unexpected" not in result.err.partition("\n")[0], result.err
    assert "Traceback" not in result.err, result.err
    assert status in (None, result.status), (
        f"exit status {result.status}\n{result.raw[:2000]!r}\n{result.err}"
    )
    return result


def _read_all(stream):
    with stream:
        return stream.read()


@cache
def _forker(_turn):
    """The socket on which it takes orders. It lasts as long as the tests do."""
    ours, theirs = socket.socketpair()
    root, stack = {"PYTHONPATH": str(Path(__file__).parents[2])}, ExitStack()
    atexit.register(stack.close)
    with theirs:
        stack.enter_context(tethered([sys.executable, "-P", __file__], root, stdin=theirs))
    return stack.enter_context(ours)


def _serve():
    """Returns only in a process that is to be keyhaul."""
    import botocore.loaders
    import botocore.session

    import keyhaul

    for module in pkgutil.walk_packages(keyhaul.__path__, "keyhaul."):
        if module.name.startswith(_PRELOADED):
            importlib.import_module(module.name)
    # Each client would read the same megabytes of service descriptions again.
    descriptions = botocore.loaders.create_loader()
    botocore.session.create_loader = lambda _: descriptions
    login = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
    botocore.session.Session().create_client("kms", "eu-west-1", **login).close()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if os.fork() == 0:
            control.close()
            return _supervise(*descriptors)
        for each in descriptors:
            os.close(each)
    sys.exit()


def _supervise(link, out, err):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with os.fdopen(link, "rb") as stream:
        arguments, env, cwd, file_bytes = json.loads(stream.readline())
        if pid := os.fork():
            os.write(link, b"%d\n" % pid)
            os.write(link, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    os.setsid()
    for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv[1:] = arguments


if __name__ == "__main__":
    _serve()
    try:
        runpy.run_module("keyhaul", run_name="__main__")
    except SystemExit as ending:  # taking the interpreter apart would copy every shared page
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code or 0)
