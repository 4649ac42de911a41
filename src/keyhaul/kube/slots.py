"""Shares a session's connections among its requests, so that those which hang cannot take them all.

Requests hang by kind and by namespace: that is how admission webhooks, conversion webhooks and extension
servers choose them. So one kind never gets every slot, and a kind in one namespace gets another only while
it has fewer than are still free. The more that hang, the smaller each one's share.
"""

import asyncio
import re
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

REQUESTS_AT_ONCE = 64
_OF_ONE_KIND = 48
_PATH = re.compile(r"/(?:api|apis/([^/]+))/[^/]+(?:/namespaces/([^/]+))?/([^/]+)")

_Kind = tuple[str, str, bool]
"""Group, plural, and whether it is a read: admission holds up only writes."""


class Slots:
    def __init__(self) -> None:
        self._free = REQUESTS_AT_ONCE
        self._by_kind: Counter[_Kind] = Counter()
        self._by_namespace: Counter[tuple[_Kind, str]] = Counter()
        self._waiting: dict[_Kind, dict[str, deque[asyncio.Future[None]]]] = {}

    @asynccontextmanager
    async def one_for(self, method: str, path: str) -> AsyncIterator[None]:
        match = _PATH.match(path)
        group, namespace, plural = match.groups("") if match else ("", "", "")
        kind = group, plural, method == "GET"
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(kind, {}).setdefault(namespace, deque()).append(turn)
        self._admit()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._count(kind, namespace, -1)
                self._admit()

    def _count(self, kind: _Kind, namespace: str, step: int) -> None:
        self._free -= step
        self._by_kind[kind] += step
        self._by_namespace[kind, namespace] += step
        if not self._by_namespace[kind, namespace]:
            del self._by_namespace[kind, namespace]

    def _admit(self) -> None:
        while chosen := self._next():
            kind, namespace = chosen
            # Both go to the back of their lines.
            queues = self._waiting.pop(kind)
            queue = queues.pop(namespace)
            turn = queue.popleft()
            if queue:
                queues[namespace] = queue
            if queues:
                self._waiting[kind] = queues
            if not turn.cancelled():
                self._count(kind, namespace, 1)
                turn.set_result(None)

    def _next(self) -> tuple[_Kind, str] | None:
        for kind, queues in self._waiting.items():
            room = min(self._free, _OF_ONE_KIND - self._by_kind[kind])
            for namespace in queues if room else ():
                if self._by_namespace[kind, namespace] < room:
                    return kind, namespace
        return None
