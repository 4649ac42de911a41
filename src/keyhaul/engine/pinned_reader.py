"""Gives a render the pins, and holds their revisions to the sync's signatures."""

from collections.abc import Collection, Sequence

from keyhaul.build.context import RenderSettings
from keyhaul.dialects.kinds import READERS
from keyhaul.engine.exports import ExportsReader
from keyhaul.engine.signers import SignersGate
from keyhaul.model import ObjectId
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.pins import Pin

_GROUPS = {kind: group for group, kind in READERS}


class PinnedReader(ExportsReader):
    pins: Sequence[Pin] = ()
    """As they were when the last render began."""

    def recorded_ids(self) -> Collection[ObjectId]:
        """Of the objects, releases and units that the sync has, and of the objects of those releases."""
        if records := self.records:
            entries, units = list(records.entries.values()), list(records.lineage.records.values())
            charts = records.head.release_objects
        elif stored := self._stored():
            entries, units, charts = list(stored.entries), list(stored.units), stored.release_objects
        else:
            return ()
        names = (each.name.split("/") for each in units)
        declared = [
            ObjectId(_GROUPS[each[0]], *each) for each in names if len(each) == 3 and each[0] in _GROUPS
        ]
        declared += (
            ObjectId(api_version.rpartition("/")[0], *rest)
            for each in charts
            for api_version, *rest in each.objects
        )
        return [*(each.declared_id for each in entries), *declared]

    def admit_earlier(self, snapshot: Snapshot, how: RenderSettings) -> None:
        self._ask(SignersGate(self._client, self._settings).admit(snapshot, how))
