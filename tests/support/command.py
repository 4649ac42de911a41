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


def keyhaul(*arguments, status=0, cwd=None, env=None, stdin=b"") -> Result:
    """Fails the test unless the exit status is the one given."""
    finished = subprocess.run(
        [*KEYHAUL, *map(str, arguments)],
        input=stdin,
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        start_new_session=True,
        timeout=300,
    )
    result = Result(finished.returncode, finished.stdout, finished.stderr.decode())
    assert "unexpected" not in result.err.partition("\n")[0], result.err
    assert "Traceback" not in result.err, result.err
    assert result.status == status, f"exit status {result.status}\n{result.raw[:2000]!r}\n{result.err}"
    return result
