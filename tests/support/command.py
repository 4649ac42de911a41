"""Runs the keyhaul command as a user does: in a process of its own, with no terminal."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

KEYHAUL = (sys.executable, "-m", "keyhaul")


@dataclass(frozen=True)
class Result:
    status: int
    raw: bytes
    err: str

    @property
    def out(self) -> str:
        return self.raw.decode()

    @property
    def json(self):
        return json.loads(self.raw)


def spawned(
    arguments, *, prelude="", program=KEYHAUL, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **how
):
    """`prelude` is Python that the process runs first."""
    if prelude:
        program = (sys.executable, "-c", f"{prelude}\nfrom keyhaul import cli\ncli.main()")
    streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": stderr}
    return subprocess.Popen([*program, *arguments], **streams, start_new_session=True, **how)


start = spawned
"""Most tests put `forker.Forked` here. Benchmarks do not."""


def keyhaul(*arguments, status=0, cwd=None, env=None, stdin=b"") -> Result:
    """Fails the test unless the exit status is the one given."""
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    process = start(list(map(str, arguments)), cwd=cwd, env=env, stdin=subprocess.PIPE)
    try:
        out, err = process.communicate(stdin, 300)
    finally:
        process.kill()
    return checked(Result(process.returncode, out, err.decode()), status)


def checked(result: Result, status: int | None) -> Result:
    assert "unexpected" not in result.err.partition("\n")[0], result.err
    assert "Traceback" not in result.err, result.err
    assert status in (None, result.status), (
        f"exit status {result.status}\n{result.raw[:2000]!r}\n{result.err}"
    )
    return result
