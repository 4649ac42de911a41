"""Lets a render read what the repository names and only the cluster has: variables, keys and sources."""

import asyncio

from keyhaul.engine.chart_reader import ChartReader
from keyhaul.errors import InputError
from keyhaul.kube.config import ClusterConfig
from keyhaul.model import SECRET, Object, ObjectId
from keyhaul.once import Once
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.tenants import Account


def check_may_read(object_id: ObjectId, settings: SyncSettings) -> None:
    if object_id.type == SECRET and object_id.namespace == settings.name.state_namespace:
        raise InputError(f"{object_id} is in keyhaul's own namespace, which a repository may not read")
    if settings.allowed_namespaces and object_id.type in (SECRET, ("", "ConfigMap")):
        from keyhaul.tree.scope import why_outside

        if reason := why_outside(settings, object_id):
            raise InputError(f"{object_id} is not read from the cluster: {reason}")


class ClusterReader:
    """Blocks, so it is for threads with no event loop. It connects only when it is asked."""

    def __init__(
        self,
        config: ClusterConfig,
        name: SyncName,
        allowed_namespaces: frozenset[str] = frozenset(),
        *,
        is_preview: bool = False,
    ) -> None:
        self.is_preview = is_preview
        self._config, self._settings = config, SyncSettings(name, allowed_namespaces=allowed_namespaces)
        self.for_charts = ChartReader(config, self._settings)
        self._objects: Once[ObjectId, Object | None] = Once()
        self._rights: Once[tuple[Account, ObjectId], bool] = Once()

    def __call__(self, object_id: ObjectId) -> Object | None:
        check_may_read(object_id, self._settings)
        return self._objects.get(object_id, lambda: asyncio.run(self._get(object_id)))

    def may_create(self, account: Account, object_id: ObjectId) -> bool:
        from keyhaul.kube.client import connect
        from keyhaul.tree.tenancy import may_create

        async def ask() -> bool:
            async with connect(self._config) as client:
                return await may_create(client, account, object_id)

        return self._rights.get((account, object_id._replace(name="")), lambda: asyncio.run(ask()))

    def recorded_branch(self, repository: str) -> str:
        from keyhaul.engine.claim import read_tracked_branch

        return asyncio.run(read_tracked_branch(self._config, self._settings.name, repository))

    async def _get(self, object_id: ObjectId) -> Object | None:
        from keyhaul.kube.client import connect
        from keyhaul.kube.discovery import discover

        async with connect(self._config) as client:
            served = (await discover(client)).versions(*object_id.type)
            return await client.get(served[0], object_id.namespace, object_id.name) if served else None
