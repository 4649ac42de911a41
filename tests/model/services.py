"""All that one history's keyhaul can reach, on loopback: a relay to each API server, Git, Vault and charts.

They are the history's own, so a fault in them strikes no other that shares the API servers.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tests.model.clusters import Api

RESET = b"reset"
"""In place of an answer."""
_ENDED = (OSError, asyncio.IncompleteReadError)


@dataclass(eq=False)
class Request:
    service: str
    method: str = "GET"
    path: str = ""
    body: bytes = b""
    sender: object = None
    """The process, for a request to the hub."""
    connection: object = None
    on_answer: list[Callable[[int], object]] = field(default_factory=list)
    """Each gets the API server's status before the sender does, and may return RESET."""

    @property
    def is_lease(self) -> bool:
        return "/leases" in self.path

    @property
    def is_write(self) -> bool:
        is_dry = "dryRun=All" in self.path or b'"dryRun":["All"]' in self.body
        is_noise = self.is_lease or "/events" in self.path or "/selfsubject" in self.path
        return self.method != "GET" and self.service != "keys" and not is_dry and not is_noise

    def __str__(self) -> str:
        return f"{self.service} {self.method} {self.path.partition('?')[0].rpartition('/namespaces/')[2]}"


def answer(status: int, body: bytes | dict) -> bytes:
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    head = (
        f"HTTP/1.1 {status} Answer\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


class Services:
    def __init__(self, apis: dict[str, Api], repository: Path, data_keys: dict[str, bytes]) -> None:
        self._apis, self._repository, self._data_keys = apis, repository, data_keys
        self.charts: dict[str, bytes] = {}
        self.addresses: dict[str, str] = {}
        self.rules: list[Callable[[Request], bytes | None]] = []
        """Each sees every request, and may answer in the service's place."""
        self.busy_at = time.monotonic()
        """When the last request came that was no repetition of one that was `asked`."""
        self.asked: set[tuple[str, str, str]] = set()
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task] = set()
        self._watches: dict[asyncio.StreamWriter, str] = {}
        self._uploads: list[subprocess.Popen] = []

    async def start(self) -> None:
        for service in ("spoke", "keys", "charts"):
            self.addresses[service] = await self.listen(service)
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setblocking(False)
        self.addresses["git"] = f"git://127.0.0.1:{listener.getsockname()[1]}/repository"
        self._tasks.add(asyncio.create_task(self._serve_git(listener)))

    async def listen(self, service: str, sender: object = None) -> str:
        server = await asyncio.start_server(partial(self._serve, service, sender), "127.0.0.1", 0)
        self._servers.append(server)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        for each in self._servers:
            each.close()
        for each in (tasks := list(self._tasks)):
            each.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for each in self._uploads:
            each.kill()
            each.wait()

    def cut_watches(self, service: str | None = None) -> int:
        cut = [writer for writer, each in self._watches.items() if service in (None, each)]
        for each in cut:
            each.transport.abort()
        return len(cut)

    def _ruling(self, request: Request) -> bytes | None:
        rulings = [each for rule in list(self.rules) if (each := rule(request))]
        asked = request.service, request.method, request.path.partition("?")[0]
        if not (request.is_lease or asked in self.asked):
            self.asked.add(asked)
            self.busy_at = time.monotonic()
        return rulings[0] if rulings else None

    async def _serve(self, service, sender, reader, writer) -> None:
        self._tasks.add(task := asyncio.current_task())
        upstream = _Upstream(self._apis.get(service), writer)
        try:
            with suppress(*_ENDED, asyncio.CancelledError):
                while True:
                    head = await reader.readuntil(b"\r\n\r\n")
                    method, path, _ = head.decode().split(" ", 2)
                    length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
                    body = await reader.readexactly(int(length[1]) if length else 0)
                    request = Request(service, method, path, body, sender, writer)
                    if (ruling := self._ruling(request)) is RESET:
                        return
                    if ruling or service not in self._apis:
                        writer.write(ruling or self._answer(request))
                        continue
                    if "watch=" in path:
                        self._watches[writer] = service
                    await upstream.send(request, head)
        finally:
            self._watches.pop(writer, None)
            writer.transport.abort()
            await upstream.close()
            self._tasks.discard(task)

    def _answer(self, request: Request) -> bytes:
        if request.service == "keys":
            data_key = self._data_keys[json.loads(request.body)["ciphertext"]]
            return answer(200, {"data": {"plaintext": b64encode(data_key).decode()}})
        return answer(200, self.charts[request.path]) if request.path in self.charts else answer(404, b"")

    async def _serve_git(self, listener: socket.socket) -> None:
        """As `git daemon` does."""
        loop = asyncio.get_running_loop()
        with listener:
            while True:
                connection, _ = await loop.sock_accept(listener)
                self._tasks.add(task := asyncio.create_task(self._upload(connection)))
                task.add_done_callback(self._tasks.discard)

    async def _upload(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            greeting = b""
            while len(greeting) < 4 or len(greeting) < int(greeting[:4], 16):
                if not (piece := await asyncio.get_running_loop().sock_recv(connection, 4096)):
                    return
                greeting += piece
            if self._ruling(Request("git")):
                return
            connection.setblocking(True)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            env = os.environ | {"GIT_PROTOCOL": "version=2" * (b"version=2" in greeting)}
            streams = {"stdin": connection, "stdout": connection, "stderr": subprocess.DEVNULL}
            self._uploads = [each for each in self._uploads if each.poll() is None]
            self._uploads.append(
                subprocess.Popen(["git", "upload-pack", self._repository], env=env, **streams)
            )


class _Upstream:
    """A connection to the API server for each of the client's, so an answer is passed on without parsing."""

    def __init__(self, api: Api | None, client: asyncio.StreamWriter) -> None:
        self._api, self._client = api, client
        self._writer = self._piping = self._waiting = None
        self._is_answered = asyncio.Event()
        self._is_answered.set()

    async def send(self, request: Request, head: bytes) -> None:
        if not self._writer:
            reader, self._writer = await asyncio.open_connection(
                "127.0.0.1", self._api.port, ssl=self._api.tls
            )
            self._piping = asyncio.create_task(self._pipe(reader))
        self._waiting = request
        self._is_answered.clear()
        head = re.sub(rb"(?i)\r\nauthorization:[^\r]*", b"", head[:-4])
        self._writer.write(
            head + f"\r\nAuthorization: Bearer {self._api.token}\r\n\r\n".encode() + request.body
        )

    async def _pipe(self, reader: asyncio.StreamReader) -> None:
        with suppress(*_ENDED):
            while data := await reader.read(1 << 16):
                request, self._waiting = self._waiting, None
                self._is_answered.set()
                if request and RESET in [each(int(data[9:12])) for each in request.on_answer]:
                    break
                if not self._client.is_closing():
                    self._client.write(data)
        self._is_answered.set()
        self._client.close()

    async def close(self) -> None:
        """A write whose sender has died is seen through, so that none is in doubt for long."""
        if self._writer:
            with suppress(asyncio.CancelledError):
                await self._is_answered.wait()
            self._piping.cancel()
            self._writer.transport.abort()
