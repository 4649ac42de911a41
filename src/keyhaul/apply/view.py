"""What units know of the cluster, and of each other's work in it."""

from collections.abc import Callable
from typing import NamedTuple

from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.model import Object, ObjectId
from keyhaul.tree.targets import Target
from keyhaul.waiting import Coalesced


class Versions(NamedTuple):
    live: Object | None
    after: Object
    """As the server would store it."""


class ClusterView:
    def __init__(self, client: Client) -> None:
        self.client = client
        """With keyhaul's own rights."""
        self.discovery = Discovery()
        self.written: dict[ObjectId, Target] = {}
        """Since the engine was last idle."""
        self.changes = 0
        """Rises whenever a CRD, a Namespace or a permission may have appeared."""
        self.has_changed_release = False
        self.namespaces_to_come: set[str] = set()
        """Those that only a dry run did not make."""
        self.previewed: dict[ObjectId, Versions | None] = {}
        """What a dry run would have written. None where the server could not say."""
        self.foreseen: dict[ObjectId, Object] = {}
        """The Secrets and ConfigMaps that releases would have after a dry run."""
        self.noted: dict[ObjectId, str] = {}
        """What a dry run would have noted on each workload about its Secrets and ConfigMaps."""
        self.on_change: Callable[[], None] = lambda: None
        self._discovered_at = 0
        self._discover = Coalesced(self._discover_now)

    @property
    def has_changed_binding(self) -> bool:
        return any(each.kind.endswith("RoleBinding") for each in self.written)

    def note_change(self) -> None:
        self.changes += 1
        self.on_change()

    def forget_writes(self) -> None:
        self.written, self.has_changed_release = {}, False
        self.foreseen, self.noted = {}, {}

    async def rediscover(self, *, always: bool = False) -> None:
        if always or self._discovered_at != self.changes:
            await self._discover()

    async def close(self) -> None:
        await self._discover.close()

    async def _discover_now(self) -> None:
        changes = self.changes
        self.discovery = await discover(self.client)
        self._discovered_at = changes
