"""keyhaul's processes, as the test sees them."""

import asyncio
import json
import os
import signal
import sys
from collections import deque
from contextlib import asynccontextmanager, suppress
from pathlib import Path


class Process:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.out, self.err = name, folder / f"{name}.out", folder / f"{name}.err"
        self.out.touch()
        self.err.touch()
        self.pid = 0
        self.status: int | None = None
        self.is_frozen = self.was_killed = False
        self._log = ""

    @property
    def is_alive(self) -> bool:
        return bool(self.pid) and self.status is None and not self.was_killed

    def log(self) -> str:
        with self.err.open(encoding="latin-1", newline="") as file:
            file.seek(len(self._log))
            self._log += file.read()
        return self._log

    def report(self) -> dict:
        return json.loads(self.out.read_text() or "{}")

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self.was_killed, self.is_frozen = self.status is None, False

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)
        self.is_frozen = True

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)
        self.is_frozen = False

    def stop(self) -> None:
        self._signal(signal.SIGTERM)

    def _signal(self, number: int) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Launcher:
    """Gives orders to `warm`."""

    def __init__(self, warm: asyncio.subprocess.Process) -> None:
        self._warm = warm
        self._starting: deque[tuple[Process, asyncio.Event]] = deque()
        self._running: dict[int, Process] = {}

    async def start(self, process: Process, arguments: list[str], env: dict[str, str]) -> None:
        order = {"arguments": arguments, "env": env, "out": str(process.out), "err": str(process.err)}
        self._starting.append((process, has_started := asyncio.Event()))
        self._warm.stdin.write(json.dumps(order).encode() + b"\n")
        await has_started.wait()

    async def listen(self) -> None:
        async for line in self._warm.stdout:
            if pid := (news := json.loads(line)).get("started"):
                process, has_started = self._starting.popleft()
                process.pid, self._running[pid] = pid, process
                has_started.set()
            else:
                self._running.pop(news["ended"]).status = news["status"]
        raise RuntimeError("the process that forks keyhaul has ended")


@asynccontextmanager
async def launcher(without: list[str]):
    """`without` names guards."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    command = (sys.executable, "-m", "tests.model.warm", *without)
    warm = await asyncio.create_subprocess_exec(*command, cwd=Path(__file__).parents[2], **pipes)
    try:
        yield Launcher(warm)
    finally:
        warm.stdin.close()
        await warm.wait()
