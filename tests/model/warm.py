"""Imports keyhaul once, and forks it on order. Its retries come sooner, and it may lack a guard."""

import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import sys
from contextlib import suppress

from tests.model.guards import GUARDS

_UNUSED = (
    *(
        "__main__",
        "authoring",
        "demo",
        "doctor",
        "plugins",
        "review.access",
        "review.check",
        "review.explain",
    ),
    *(
        "secrets.keys.pgp",
        "secrets.keys.services.a",
        "secrets.keys.services.gcp",
        "secrets.keys.age.elsewhere",
    ),
    *("build.jsonnet", "build.cel", "health.lua"),
)


def _prepare() -> None:
    import keyhaul
    from keyhaul.engine.queue import Backoff

    for module in pkgutil.walk_packages(keyhaul.__path__, "keyhaul."):
        if not module.name.removeprefix("keyhaul.").startswith(_UNUSED):
            importlib.import_module(module.name)
    pause = Backoff.after
    Backoff.after = lambda self, failures: min(pause(self, failures) / 2, 3.0)
    for name in sys.argv[1:]:
        GUARDS[name]()
    gc.freeze()


def _serve() -> dict:
    """Returns only in a process that is to be keyhaul. The others end when the test does."""
    children: dict[int, int] = {}
    pending = b""
    while True:
        for ready in select.select([0, *children], [], [])[0]:
            if ready:
                pid = children.pop(ready)
                os.close(ready)
                _tell(ended=pid, status=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                continue
            if not (data := os.read(0, 1 << 16)):
                for pid in children.values():
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
                sys.exit()
            *orders, pending = (pending + data).split(b"\n")
            for order in orders:
                if not (pid := os.fork()):
                    for each in children:
                        os.close(each)
                    return json.loads(order)
                children[os.pidfd_open(pid)] = pid
                _tell(started=pid)


def _tell(**news: int) -> None:
    os.write(1, json.dumps(news).encode() + b"\n")


def _become(order: dict) -> None:
    os.setsid()
    for number, path in enumerate((os.devnull, order["out"], order["err"])):
        os.dup2(descriptor := os.open(path, os.O_RDWR | os.O_APPEND), number)
        os.close(descriptor)
    os.environ.update(order["env"])
    os.chdir(os.environ["HOME"])
    sys.argv = ["keyhaul", *order["arguments"]]
    importlib.import_module("keyhaul.cli").main()


if __name__ == "__main__":
    _prepare()
    _become(_serve())
