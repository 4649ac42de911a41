"""The list and watch requests for one kind. They ask for metadata only.

A watch goes on from the version of a list, of its last event or of a bookmark. Once the server has forgotten
that version it answers 410, as a status or as an event, and only a new list can say what was missed.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import aiohttp
import msgspec

from keyhaul.errors import UnavailableError
from keyhaul.kube.client import METADATA, PAGE_SIZE, Client
from keyhaul.kube.errors import ApiError, api_error
from keyhaul.kube.resources import Resource
from keyhaul.kube.subscribers import Listing
from keyhaul.model import Object, dig

# Bookmarks are not promised, but the server does end a watch on time. Only that makes silence a sign.
WATCH_SECONDS = 50
SILENT_SECONDS = 60.0
_ANSWER_SECONDS = 15.0


class WatchFeed:
    def __init__(self, client: Client, resource: Resource) -> None:
        self._client, self._transport = client, client.transport
        self._resource = resource

    async def get(self, namespace: str, name: str) -> Object | None:
        found = await self._client.get(self._resource, namespace, name, metadata_only=True)
        return found["metadata"] if found else None

    async def list(self, scope: str, listing: Listing) -> str | None:
        """The version to watch from. None if the cluster does not serve the kind, which has no objects."""
        query = {"limit": str(PAGE_SIZE)}
        while True:
            try:
                page = await self._page(self._resource, scope, query)
            except ApiError as error:
                if error.status != 404 or "continue" in query:
                    raise
                if await self._find_other_version(scope):
                    continue
                listing.finish()
                return None
            for item in page.get("items") or ():
                listing.add(item["metadata"])
            if not (token := dig(page, "metadata", "continue")):
                listing.finish()
                return str(dig(page, "metadata", "resourceVersion") or "")
            query["continue"] = token

    async def _page(self, resource: Resource, scope: str, query: dict[str, str]) -> Object:
        accept = METADATA.format("List")
        return await self._transport.request("GET", resource.path(scope), query=query, accept=accept)

    async def _find_other_version(self, scope: str) -> bool:
        """A CRD may stop serving a version and keep its objects."""
        group: Object = {}
        if self._resource.group:
            with suppress(ApiError):
                group = await self._transport.request("GET", f"/apis/{self._resource.group}")
        for served in group.get("versions") or ():
            other = replace(self._resource, version=served["version"])
            if other != self._resource:
                with suppress(ApiError):
                    await self._page(other, scope, {"limit": "1"})
                    self._resource = other
                    return True
        return False

    async def check_right_to_watch(self, scope: str) -> None:
        """Opens a watch that matches nothing, which is much cheaper than the list that a real one needs."""
        async with self._open(scope, {"labelSelector": "keyhaul.dev/nothing", "timeoutSeconds": "1"}):
            pass

    async def watch(
        self, scope: str, version: str, on_open: Callable[[], None], on_event: Callable[[str, Object], None]
    ) -> None:
        """Until the server ends it. A silent connection raises TimeoutError."""
        seconds = max(1, round(WATCH_SECONDS * random.uniform(0.7, 1)))
        query = {"resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        async with self._open(scope, query) as response:
            on_open()
            unfinished = b""
            while True:
                async with asyncio.timeout(SILENT_SECONDS):
                    chunk = await response.content.readany()
                if not chunk:
                    return
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in filter(bytes.strip, lines):
                    on_event(*_parse_event(line))

    @asynccontextmanager
    async def _open(self, scope: str, query: dict[str, str]) -> AsyncIterator[aiohttp.ClientResponse]:
        path, headers = self._resource.path(scope), [("Accept", METADATA.format(""))]
        async with (
            asyncio.timeout(_ANSWER_SECONDS) as unanswered,
            self._transport.stream("GET", path, {"watch": "true", **query}, headers, b"") as response,
        ):
            if response.status != 200:
                raise api_error(response.status, await response.read(), str)
            unanswered.reschedule(None)
            yield response


def _parse_event(line: bytes) -> tuple[str, Object]:
    try:
        event = msgspec.json.decode(line)
    except msgspec.DecodeError:
        event = None
    event_type, metadata = dig(event, "type"), dig(event, "object", "metadata")
    if event_type == "ERROR":
        raise api_error(dig(event, "object", "code") or 500, b"", str)
    if not event_type or not dig(metadata, "resourceVersion"):
        raise UnavailableError("the API server's answer to a watch holds no events")
    return event_type, metadata
