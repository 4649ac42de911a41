"""Lets a render read what the repository names and only the cluster has: variables, keys and sources."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from keyhaul.engine.chart_reader import ChartReader
from keyhaul.engine.declarations import fixed_declarations
from keyhaul.engine.records import Records
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.live import read_live
from keyhaul.model import SECRET, FixedDeclarations, Object, ObjectId, dig
from keyhaul.once import Once
from keyhaul.problems import storable
from keyhaul.state.settings import SyncSettings
from keyhaul.state.store import Store
from keyhaul.tree.scope import why_outside
from keyhaul.tree.tenancy import may_create
from keyhaul.tree.tenants import Account
from keyhaul.waiting import Coalesced

T = TypeVar("T")
_BOOKKEEPING = ("resourceVersion", "managedFields", "generation")


def check_may_read(object_id: ObjectId, settings: SyncSettings) -> None:
    if object_id.type == SECRET and object_id.namespace == settings.name.state_namespace:
        raise InputError(f"{object_id} is in keyhaul's own namespace, which a repository may not read")
    if object_id.type in (SECRET, ("", "ConfigMap")) and (reason := why_outside(settings, object_id)):
        raise InputError(f"{object_id} is not read from the cluster: {reason}")


class LiveObjects:
    """Gives each object as it first was until `refresh`. Calling it blocks, so that is for other threads."""

    def __init__(self, client: Client, settings: SyncSettings) -> None:
        self._client, self._settings, self._loop = client, settings, asyncio.get_running_loop()
        self._discovery, self._has_discovered = Discovery(), False
        self._discover = Coalesced(self._discover_now)
        self.read: dict[ObjectId, Object | None] = {}
        self.refresh = Coalesced(self._refresh)
        """Reads them all again, and says whether any differs."""
        self.on_read: Callable[[], None] = lambda: None

    def __call__(self, object_id: ObjectId) -> Object | None:
        check_may_read(object_id, self._settings)
        if object_id in (read := self.read):
            return read[object_id]
        return asyncio.run_coroutine_threadsafe(self._get(object_id), self._loop).result()

    def is_namespaced(self, kind: tuple[str, str]) -> bool | None:
        """None if the cluster does not serve the kind."""
        if not self._discovery.versions(*kind) and not self._has_discovered:
            asyncio.run_coroutine_threadsafe(self._rediscover(), self._loop).result()
        served = self._discovery.versions(*kind)
        return served[0].namespaced if served else None

    def forget(self) -> None:
        self.read, self._has_discovered = {}, False

    async def close(self) -> None:
        await self.refresh.close()
        await self._discover.close()

    async def _get(self, object_id: ObjectId) -> Object | None:
        if not self._discovery.versions(*object_id.type):
            await self._discover()
        served = self._discovery.versions(*object_id.type)
        found = await self._client.get(served[0], object_id.namespace, object_id.name) if served else None
        found = self.read.setdefault(object_id, _content(found))
        self.on_read()
        return found

    async def _rediscover(self) -> None:
        await self._discover()

    async def _discover_now(self) -> None:
        self._discovery, self._has_discovered = await discover(self._client), True

    async def _refresh(self) -> bool:
        self._has_discovered = False
        if not (ids := list(self.read)):
            return False
        live = await read_live(self._client, self._discovery, ids, metadata_only=False)
        read, is_changed = dict(self.read), False
        for each in ids:
            found = live.get(each)
            if isinstance(found, KeyhaulError):  # whoever reads it next reports that
                read.pop(each, None)
                is_changed = True
            elif each in read and read[each] != (content := _content(found, read[each])):
                read[each], is_changed = content, True
        self.read = read
        return is_changed


def _content(found: Object | None, earlier: Object | None = None) -> Object | None:
    """Without what changes although nobody has changed it. An item of a list comes without its kind."""
    if found is None:
        return None
    metadata = {key: each for key, each in found["metadata"].items() if key not in _BOOKKEEPING}
    kind: Object = {key: earlier[key] for key in ("apiVersion", "kind") if earlier and key in earlier}
    is_artifact = (found.get("kind") or kind.get("kind")) == "ExternalArtifact"
    artifact = {key: dig(found, "status", "artifact", key) for key in ("url", "digest", "revision")}
    return {**kind, **found, "metadata": metadata, "status": {"artifact": artifact} if is_artifact else None}


class ClusterReader:
    """What a render may ask, over the cluster's one session. It blocks, so it is for other threads."""

    def __init__(self, client: Client, settings: SyncSettings, *, is_preview: bool = False) -> None:
        self.is_preview = is_preview
        self._client, self._settings, self._loop = client, settings, asyncio.get_running_loop()
        self.objects = LiveObjects(client, settings)
        self.for_charts = ChartReader(client, self._loop, settings)
        self.records: Records | None = None
        """Once the session has loaded them."""
        self.refused: dict[str, list[KeyhaulError]] = {}
        self._rights: Once[tuple[Account, ObjectId], bool] = Once()

    def __call__(self, object_id: ObjectId) -> Object | None:
        return self.objects(object_id)

    @property
    def has_read(self) -> bool:
        return bool(self.objects.read) or self.for_charts.was_asked

    def may_create(self, account: Account, object_id: ObjectId) -> bool:
        key = account, object_id._replace(name="")
        return self._rights.get(key, lambda: self._ask(may_create(self._client, account, object_id)))

    def is_namespaced(self, kind: tuple[str, str]) -> bool | None:
        return self.objects.is_namespaced(kind)

    def recorded_branch(self, repository: str) -> str:
        """Empty if no sync of this repository has chosen one."""
        stored = self._ask(Store(self._client, self._settings.name).load())
        return stored.branch if stored and stored.repository == storable(repository) else ""

    def fixed_declarations(self, parent: str) -> FixedDeclarations:
        if records := self.records:
            return fixed_declarations(list(records.lineage.records.values()), records.head.digest_key, parent)
        stored = self._ask(Store(self._client, self._settings.name).load())
        return fixed_declarations(stored.units, stored.digest_key, parent) if stored else {}

    async def refresh(self) -> bool:
        """Whether the cluster would now answer anything otherwise."""
        self._rights = Once()
        changes = await asyncio.gather(self.objects.refresh(), self.for_charts.refresh())
        return any(changes)

    def forget(self) -> None:
        """Only what the next render reads is then kept, and watched."""
        self._rights = Once()
        self.objects.forget()
        self.for_charts = ChartReader(self._client, self._loop, self._settings)

    def _ask(self, question: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(question, self._loop).result()
