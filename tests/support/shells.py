"""A real interactive shell on a terminal, with keyhaul's completion loaded as its help says."""

import os
import pty
import select
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.cluster import eventually
from tests.support.command import KEYHAUL

_OPTIONS = {"bash": ["--norc", "-i"], "zsh": ["-f", "-i"], "fish": ["--no-config", "-i"]}
_LOAD = {
    "bash": 'eval "$(keyhaul completion bash)"',
    "zsh": 'bindkey -e; autoload -Uz compinit; compinit -u -D; eval "$(keyhaul completion zsh)"',
    "fish": "fish_default_key_bindings; keyhaul completion fish | source",
}
_TO_THE_START = "\x01"
_WITH_THE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Shell:
    def __init__(self, terminal: int, record: Path):
        self._terminal, self._record = terminal, record
        self.screen = b""

    def words(self, keys: str) -> list[str]:
        """The arguments that keyhaul would get, if Enter were pressed after these keys."""
        return self.enter(f"keyhaul {keys}{_TO_THE_START}record ")[1:]

    def enter(self, keys: str) -> list[str]:
        os.write(self._terminal, f"{keys}\n".encode())
        try:
            eventually(self._has_recorded)
        except AssertionError:
            raise AssertionError(f"{keys!r} ran nothing: {self.screen[-2000:]!r}") from None
        words = self._record.read_text().split("\0")[:-1]
        self._record.unlink()
        return words

    def _has_recorded(self):
        while select.select([self._terminal], [], [], 0.02)[0]:
            self.screen += os.read(self._terminal, 2**16)
        return self._record.exists()


@contextmanager
def interactive(program: Path, tools: Path, cwd: Path, env: dict[str, str]):
    tools.mkdir()
    record = shlex.quote(str(tools / "words"))
    scripts = {
        "keyhaul": f'exec {shlex.join(KEYHAUL)} "$@"',
        "record": f"""printf '%s\\0' "$@" > {record}.new && mv {record}.new {record}""",
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    env = os.environ | env
    env |= {"PATH": f"{tools}{os.pathsep}{env['PATH']}", "TERM": "xterm", "fish_features": "no-query-term"}
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", _WITH_THE_TERMINAL, program, *_OPTIONS[program.name]]
    with subprocess.Popen(command, stdin=theirs, cwd=cwd, env=env) as process:
        try:
            shell = Shell(ours, tools / "words")
            shell.enter(f"{_LOAD[program.name]}; record ready")
            yield shell
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
