"""Tells a wait which of its objects to read again, and when."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.watch import Subscription, watcher_of
from keyhaul.model import Object, ObjectId, dig
from keyhaul.waiting import is_set_within

SAFETY_SECONDS = 30.0
LONGEST_PAUSE = 2.0
_GATHER_SECONDS = 0.02

Version = str | None
"""An object's resourceVersion. It is empty for a missing object, and None if the read failed."""


def version_of(found: Object | KeyhaulError | None) -> Version:
    if isinstance(found, KeyhaulError):
        return None
    return dig(found, "metadata", "resourceVersion") or ""


class Changes:
    """A watched object is due when it changes. The others are due after pauses that grow."""

    def __init__(self, client: Client, interruption: asyncio.Event, first_pause: float) -> None:
        self._client, self._interruption, self._pause = client, interruption, first_pause
        self._subscriptions: dict[ObjectId, Subscription] = {}
        self._heard: dict[ObjectId, Version] = {}
        self._unconfirmed: set[ObjectId] = set()
        """They may have changed between their read and their subscription."""
        self._woken = asyncio.Event()
        self._relay: asyncio.Task[None] | None = None
        self._poll_at = time.monotonic() + first_pause
        self._safety_at = time.monotonic() + SAFETY_SECONDS

    async def due(
        self, discovery: Discovery, read: Mapping[ObjectId, Version], deadline: float
    ) -> set[ObjectId] | None:
        """Waits for some of the objects to need another read: all, at the deadline. None if interrupted."""
        self._follow(discovery, read)
        while not self._interruption.is_set():
            self._woken.clear()
            now = time.monotonic()
            heard, self._heard = self._heard, {}
            due = {each for each, version in heard.items() if each in read and version != read[each]}
            if now >= min(deadline, self._safety_at):
                self._safety_at = now + SAFETY_SECONDS
                due.update(read)
            if now >= self._poll_at:
                self._pause = min(1.5 * self._pause, LONGEST_PAUSE)
                self._poll_at = now + self._pause
                due.update(each for each in read if read[each] is None or not self._is_watched(each))
            if due:
                self._unconfirmed -= due
                return due
            if await is_set_within(self._woken, min(deadline, self._safety_at, self._poll_at) - now):
                await asyncio.sleep(_GATHER_SECONDS)  # changes come in bursts
        return None

    def _is_watched(self, object_id: ObjectId) -> bool:
        subscription = self._subscriptions.get(object_id)
        return bool(subscription and subscription.is_watched) and object_id not in self._unconfirmed

    def _follow(self, discovery: Discovery, read: Mapping[ObjectId, Version]) -> None:
        self._relay = self._relay or asyncio.create_task(self._relay_interruption())
        for each in self._subscriptions.keys() - read.keys():
            self._subscriptions.pop(each).close()
        for each in read.keys() - self._subscriptions.keys():
            if served := discovery.versions(*each.type):
                self._subscriptions[each] = watcher_of(self._client).subscribe(served[0], [each], self._hear)
                self._unconfirmed.add(each)

    def _hear(self, object_id: ObjectId, metadata: Object | None) -> None:
        self._heard[object_id] = dig(metadata, "resourceVersion") or ""
        self._woken.set()

    async def _relay_interruption(self) -> None:
        await self._interruption.wait()
        self._woken.set()

    def close(self) -> None:
        if self._relay:
            self._relay.cancel()
        for subscription in self._subscriptions.values():
            subscription.close()


@contextmanager
def following(client: Client, interruption: asyncio.Event | None, first_pause: float) -> Iterator[Changes]:
    changes = Changes(client, interruption or asyncio.Event(), first_pause)
    try:
        yield changes
    finally:
        changes.close()
