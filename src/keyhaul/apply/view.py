"""What the units of one pass know of each other's work."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.tree.targets import Target

_GLANCE_SECONDS = 0.05


class ClusterView:
    def __init__(self, client: Client, discovery: Discovery) -> None:
        self.discovery = discovery
        self.written: list[Target] = []
        self.changes = 0
        """Rises whenever a CRD, a Namespace or a permission may have appeared."""
        self.has_changed_release = False
        self.namespaces_to_come: set[str] = set()
        """Those that only a dry run did not make."""
        self.client = client
        self._busy = 0
        self._discovered_at = 0
        self._discovering = asyncio.Lock()

    @property
    def has_changed_binding(self) -> bool:
        return any(each.id.kind.endswith("RoleBinding") for each in self.written)

    @contextmanager
    def busy(self, by: int = 1) -> Iterator[None]:
        self._busy += by
        try:
            yield
        finally:
            self._busy -= by

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Inside `busy`, for the time spent waiting for other units."""
        with self.busy(-1):
            yield

    async def has_news(self, seen: int) -> bool:
        """Waits until something has changed, or until every unit is waiting and so nothing will."""
        quiet = 0
        with self.idle():
            while self.changes == seen and quiet < 2:  # one that has just been woken is not busy yet
                await asyncio.sleep(_GLANCE_SECONDS)
                quiet = 0 if self._busy else quiet + 1
        return self.changes != seen

    async def has_new_kinds(self, known: Discovery) -> bool:
        """Waits as `has_news` does."""
        while True:
            seen = self.changes
            await self.rediscover()
            if any(served and not known.versions(*kind) for kind, served in self.discovery.served.items()):
                return True
            if not await self.has_news(seen):
                return False

    async def rediscover(self, *, always: bool = False) -> None:
        async with self._discovering:
            if always or self._discovered_at != self.changes:
                self._discovered_at = self.changes
                self.discovery = await discover(self.client)
