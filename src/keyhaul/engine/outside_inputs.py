"""Notices which live objects and other sources have changed. The history names them as causes."""

import hmac
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from keyhaul.build.reads import RecordingSnapshot
from keyhaul.build.rendered import Rendered
from keyhaul.engine.session import Session
from keyhaul.model import Object, ObjectId
from keyhaul.problems import shortened, storable
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.report import on_cluster

_MOST_MARKS = 1000
_CHART = "chart-"


class Move(NamedTuple):
    """Of a source, from one revision to another."""

    snapshot: Snapshot
    base: str | None
    tip: str


class ChartMove(NamedTuple):
    name: str
    was: str
    now: str


class _Input(NamedTuple):
    mark: str
    live: ObjectId | None = None
    body: Object | None = None
    snapshots: Mapping[str, Snapshot] = {}
    """Of one source, by revision."""
    unit: str = ""
    """The release, if the mark is the name and version of its chart."""


class OutsideInputs:
    def __init__(self) -> None:
        self._inputs: dict[str, _Input] = {}
        self._earlier: dict[str, str] = {}
        """The former mark of each that has changed since the engine was last idle."""
        self._present: set[str] = set()

    @property
    def marks(self) -> dict[str, str]:
        ranked = sorted(self._inputs.items(), key=lambda each: each[0].startswith(_CHART))
        return {key: each.mark[:512] for key, each in ranked[:_MOST_MARKS]}

    def look(self, sessions: Mapping[str, Session], digest_key: bytes) -> None:
        """`sessions` are by cluster."""

        def digest(value: object) -> str:
            return hmac.digest(digest_key, ascii(value).encode(), "sha256")[:8].hex()

        found: dict[str, _Input] = {}
        for cluster, session in sessions.items():
            values = session.engine.values.read if session.engine else {}
            for object_id, body in (session.reader.objects.read | values).items():
                known = self._inputs.get(key := digest((cluster, *object_id)))
                is_same = known and known.body is body
                found[key] = known if known and is_same else _Input(digest(_content(body)), object_id, body)
        for location, snapshots in _other_sources(sessions.values()).items():
            found[digest(location)] = _Input(" ".join(sorted(snapshots)), snapshots=snapshots)
        for unit, chart in _charts(sessions):
            found[_CHART + digest(unit)] = _Input(chart, unit=unit)
        for key, each in found.items():
            if (known := self._inputs.get(key)) and known.mark != each.mark:
                self._earlier.setdefault(key, known.mark)
        self._inputs |= found
        self._present = set(found)

    def compare_with(self, stored: Mapping[str, str]) -> None:
        """Those of an earlier process."""
        self._earlier |= {
            key: stored[key] for key, mark in self.marks.items() if stored.get(key, mark) != mark
        }
        # A release learns its chart only when its turn comes.
        self._inputs = {key: _Input(x) for key, x in stored.items() if key.startswith(_CHART)} | self._inputs

    def settle(self) -> None:
        """All that the changes have caused is over. Of what is no longer read, only some marks stay."""
        gone = [key for key in self._inputs if key not in self._present][-_MOST_MARKS:]
        kept = {key: each for key, each in self._inputs.items() if key in self._present}
        self._inputs, self._earlier = kept | {key: _Input(self._inputs[key].mark) for key in gone}, {}

    def changed_objects(self) -> list[ObjectId]:
        return sorted({live for key in self._earlier if (live := self._inputs[key].live)})

    def take_charts(self, units: Collection[str]) -> dict[str, ChartMove]:
        """Each is the cause of one entry, and not of the retries that follow."""
        found = {}
        for key in [
            key for key in self._earlier if self._inputs[key].unit in units and self._inputs[key].unit
        ]:
            was, now = self._earlier.pop(key), self._inputs[key].mark
            (former_name, _, former), (name, _, version) = was.partition(" "), now.partition(" ")
            if was != now:
                found[self._inputs[key].unit] = ChartMove(
                    name, former if former_name == name else was, version
                )
        return found

    def moves(self) -> Iterator[Move]:
        for key, mark in self._earlier.items():
            before, snapshots = set(mark.split()), self._inputs[key].snapshots
            left = sorted(before - snapshots.keys())
            for tip in sorted(snapshots.keys() - before) if left else ():
                yield Move(snapshots[tip], left[0], tip)


def _charts(sessions: Mapping[str, Session]) -> Iterator[tuple[str, str]]:
    """Of each release's last run, by the hub's name for the release."""
    for cluster, session in sessions.items():
        if not ((engine := session.engine) and (tree := engine.tree)):
            continue
        for unit in tree.graph.releases:
            if chart := engine.chart_of(unit.id):
                name = storable(unit.name)
                if cluster and not tree.rendered.is_the_hubs(unit):
                    name = on_cluster(name, cluster)
                yield name, shortened(storable(f"{chart.get('name')} {chart.get('version')}"), 200)


def _content(body: Object | None) -> bytes:
    content = body and {
        key: each for key, each in body.items() if key not in ("metadata", "kind", "apiVersion")
    }
    return msgspec.json.encode(content, order="sorted")


def sources_of(rendered: Rendered) -> Iterator[Snapshot]:
    for snapshot in (each.snapshot for each in rendered.context.all_files()):
        yield snapshot.shared.snapshot if isinstance(snapshot, RecordingSnapshot) else snapshot


def _other_sources(sessions: Iterable[Session]) -> dict[str, dict[str, Snapshot]]:
    found: dict[str, dict[str, Snapshot]] = {}
    for rendered in filter(None, (each.rendered for each in sessions)):
        for snapshot in sources_of(rendered):
            if (origin := snapshot.origin).revision and origin.revision != rendered.origin.revision:
                found.setdefault(origin.location, {}).setdefault(origin.revision, snapshot)
    return found
