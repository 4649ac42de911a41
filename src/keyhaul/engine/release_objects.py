"""Which objects each release has, by its newest revision."""

from collections.abc import Iterable

from msgspec import structs

from keyhaul.apply.view import ClusterView
from keyhaul.engine.records import Records
from keyhaul.engine.release import Releases
from keyhaul.errors import KeyhaulError, as_reportable
from keyhaul.model import Object, ObjectId, dig
from keyhaul.problems import storable
from keyhaul.programs.threads import in_thread
from keyhaul.releases.history import Revision, objects_by_id, read_history, read_record
from keyhaul.state.inventory import Entry
from keyhaul.state.report import ReleaseObjects
from keyhaul.tree.tenancy import acting_as
from keyhaul.tree.tenants import Account


class Members:
    def __init__(self, view: ClusterView, records: Records, releases: Releases, owner: str) -> None:
        self._owner = owner
        self._view, self._records, self._releases = view, records, releases
        self.known = {each.unit: each for each in records.head.release_objects}
        self.failures: dict[str, KeyhaulError] = {}
        self._read_at: dict[str, int] = {}
        """How many deployments had begun or ended by then."""

    def is_current(self, entry: Entry) -> bool:
        unit, latest = entry.own_unit, self._releases.latest
        if unit not in self.known or self._read_at.get(unit, 0) != self._releases.deploys[entry.id]:
            return False
        if entry.id not in latest:
            return unit in self._read_at
        revision = latest[entry.id]
        return (self.known[unit].record, self.known[unit].status) == _identity(revision)

    async def read(self, entry: Entry) -> None:
        unit, client, deploys = entry.own_unit, self._view.client, self._releases.deploys[entry.id]
        try:
            if entry.id in self._releases.latest:
                revision = self._releases.latest[entry.id]
            else:
                revision = next(reversed(await read_history(client, entry.id)), None)
            uid, status = _identity(revision)
            if unit not in self.known or self.known[unit].record != uid:
                record = await self._record(entry, revision) if revision else {}
                if record:
                    await self._view.rediscover()  # the chart may have brought kinds of its own
                objects = await in_thread(lambda: objects_by_id(record, self._view.discovery))
                self.known[unit] = _listed(unit, uid, objects)
            self.known[unit] = structs.replace(self.known[unit], status=status)
        except Exception as error:
            self.failures[unit] = as_reportable(error)
        else:
            self._read_at[unit] = deploys
            self.failures.pop(unit, None)

    async def _record(self, entry: Entry, revision: Revision) -> Object:
        """A tenant can name any release, and must learn nothing of one that is another's."""
        assert entry.release
        if revision.status == "uninstalled" or revision.owner != self._owner:
            return {}
        account = Account(entry.namespace, entry.release.service_account)
        return await read_record(acting_as(self._view.client, account), revision)

    def keep_only(self, units: Iterable[str]) -> None:
        """And has the inventory keep those."""
        self.known = {unit: self.known[unit] for unit in sorted(units) if unit in self.known}
        self._read_at = {unit: each for unit, each in self._read_at.items() if unit in self.known}
        self._records.head = structs.replace(self._records.head, release_objects=tuple(self.known.values()))


def _identity(revision: Revision | None) -> tuple[str, str]:
    return (revision.metadata["uid"], revision.status) if revision else ("", "")


def _listed(unit: str, record: str, objects: dict[ObjectId, Object]) -> ReleaseObjects:
    return ReleaseObjects(
        unit=unit,
        record=record,
        objects=tuple(
            (
                storable(str(body["apiVersion"])),
                storable(key.kind),
                storable(key.namespace),
                storable(key.name),
            )
            for key, body in objects.items()
        ),
        expiring=tuple(
            at
            for at, body in enumerate(objects.values())
            if dig(body, "spec", "ttlSecondsAfterFinished") is not None
        ),
    )
