"""Keeps a sync's lockdown in force when a command or a commit no longer states it."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from msgspec import structs

from keyhaul.build.lockdown import Lockdown, LockdownError, Rules
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.flux.installation import CONTROLLERS, FLUX_NAMESPACE, read_live_lockdown
from keyhaul.dialects.helm.carrier import Emission
from keyhaul.engine.reader import ClusterReader
from keyhaul.engine.records import Records
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId
from keyhaul.problems import Problem
from keyhaul.state.inventory import Inventory
from keyhaul.state.store import Store

_DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments", namespaced=True)


class _Record(NamedTuple):
    lockdown: Lockdown | None
    options: Rules

    @staticmethod
    def of(inventory: Inventory | None) -> "_Record":
        if inventory is None:
            return _Record(None, Rules())
        return _Record(inventory.lockdown, inventory.lockdown_options or Rules())


class RememberingReader(ClusterReader):
    """It reads the record, and the cluster's Flux, only when a render asks."""

    last_lockdown: Lockdown | None = None
    emitted: Mapping[ObjectId, Emission] = MappingProxyType({})
    """As it was when the last render began."""
    _record: _Record | None = None
    _live: Lockdown | None = None

    def recorded_lockdown(self) -> Lockdown | None:
        return self._recorded().lockdown

    def recorded_options(self) -> Rules:
        return Rules() if self._states_all_options else self._recorded().options

    def inherited_lockdown(self) -> Lockdown:
        if self._settings.lift_lockdown:
            return Lockdown()
        recorded = self.recorded_lockdown()
        if recorded and (recorded.is_installed or recorded.origin == "lifted"):
            return recorded
        if (live := self._live) is None:
            self._live = live = self._ask(self._read_live())
        return live

    def forget(self) -> None:
        super().forget()
        self._live = None

    def catch_up(self, head: Inventory) -> bool:
        """Whether a render went by an older record, as it may before a sync has the Lease."""
        if self._settings.is_automatic or self._record in (None, _Record.of(head)):
            return False
        self._record = _Record.of(head)
        return True

    def remember(self, rendered: Rendered, records: Records) -> list[Problem]:
        """Returns a warning if that lifts anything."""
        old, options = _Record.of(records.head), rendered.context.settings.lockdown
        if not self._states_all_options:
            options = options.tightened_by(old.options)
        lockdown = self._to_record(rendered.context.lockdown, old.lockdown)
        self._record = new = _Record(lockdown, options)
        self.last_lockdown = rendered.context.lockdown or self.last_lockdown
        if new == old:
            return []
        stored_options = None if options == Rules() else options
        records.head = structs.replace(records.head, lockdown=lockdown, lockdown_options=stored_options)
        records.must_store()
        lifted = [each for each in old.options.arguments if each not in options.arguments]
        if old.lockdown and lockdown and lockdown.origin == "lifted":
            lifted += old.lockdown.kustomize.arguments + old.lockdown.helm.arguments
        warning = LockdownError(f"this sync is no longer held to {' '.join(dict.fromkeys(lifted))}")
        return [Problem.of(warning)] if lifted else []

    @property
    def _states_all_options(self) -> bool:
        return self._settings.is_automatic or self._settings.lift_lockdown

    def _to_record(self, found: Lockdown | None, old: Lockdown | None) -> Lockdown | None:
        """`found` is None if the tree is in doubt or not followed."""
        if found and found.is_installed:
            return found
        if self._settings.lift_lockdown and (found or (old and old.origin != "repository")):
            return replace(found or Lockdown(), origin="lifted")
        if old and (old.is_installed or old.origin == "lifted"):
            return old
        return self._live if self._live and self._live.is_installed else found or old

    def _recorded(self) -> _Record:
        if self._record is None:
            self._record = _Record.of(self._ask(Store(self._client, self._settings.name).load()))
        return self._record

    async def _read_live(self) -> Lockdown:
        """A refusal counts as no Flux. Any other failure might hide one, so it is raised."""
        try:
            return read_live_lockdown(
                [each async for each in self._client.list(_DEPLOYMENTS, FLUX_NAMESPACE)]
            )
        except ApiError as error:
            if error.status != 403:
                raise
        found = [await self._if_permitted(name) for name in CONTROLLERS]
        return read_live_lockdown(filter(None, found), has_all_shards=False)

    async def _if_permitted(self, name: str) -> Object | None:
        try:
            return await self._client.get(_DEPLOYMENTS, FLUX_NAMESPACE, name)
        except ApiError as error:
            if error.status != 403:
                raise
            return None
