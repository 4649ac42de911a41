"""Remembers the repository's lockdown, so that it holds while the unit that declares it cannot be built."""

from msgspec import structs

from keyhaul.build.lockdown import Lockdown
from keyhaul.build.rendered import Rendered
from keyhaul.engine.reader import ClusterReader
from keyhaul.engine.records import Records
from keyhaul.state.store import Store


class RememberingReader(ClusterReader):
    last_lockdown: Lockdown | None = None
    _has_loaded = False

    def recorded_lockdown(self) -> Lockdown | None:
        if self.last_lockdown is None and not self._has_loaded:
            stored = self._ask(Store(self._client, self._settings.name).load())
            self.last_lockdown, self._has_loaded = stored.lockdown if stored else None, True
        return self.last_lockdown

    def remember(self, rendered: Rendered, records: Records) -> None:
        if (lockdown := rendered.context.lockdown) is None:
            return
        self.last_lockdown = lockdown
        if lockdown != records.head.lockdown:
            records.head = structs.replace(records.head, lockdown=lockdown)
            records.must_store()
