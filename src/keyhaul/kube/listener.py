"""A server on loopback that takes a few connections at a time.

helm opens one for each object of a kind, all at once. Those that wait in the kernel's queue cost no
descriptor. A connection serves one request, or an idle one would keep its place.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

_AT_ONCE = 8
_SLOW_SECONDS = 2.0
"""After this a connection no longer counts: its answer may depend on a request that is still queued."""
_QUEUE = 4096


class Listener:
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self._handler = handler
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(self._server, shutdown_timeout=0.1)
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._counted: dict[object, asyncio.TimerHandle] = {}

    async def __aenter__(self) -> int:
        """The port."""
        await self._runner.setup()
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=_QUEUE)
        self._socket.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())
        return int(self._socket.getsockname()[1])

    async def __aexit__(self, *_: object) -> None:
        self._accepting.cancel()
        try:
            await asyncio.wait([self._accepting])
        finally:
            self._socket.close()
            await self._runner.cleanup()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()

        def protocol() -> web.RequestHandler:
            made = self._server()
            self._counted[made] = loop.call_later(_SLOW_SECONDS, self._make_room, made)
            return made

        while True:
            await self._room.acquire()
            try:
                connection, _ = await loop.sock_accept(self._socket)
            except OSError:  # the caller has gone, or descriptors are short
                self._room.release()
                await asyncio.sleep(0.1)
            else:
                await loop.connect_accepted_socket(protocol, connection)

    def _make_room(self, protocol: object) -> None:
        if timer := self._counted.pop(protocol, None):
            timer.cancel()
            self._room.release()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.query.get("watch") in ("true", "1"):
            self._make_room(request.protocol)
        try:
            response = await self._handler(request)
        finally:
            self._make_room(request.protocol)
        response.force_close()
        return response
