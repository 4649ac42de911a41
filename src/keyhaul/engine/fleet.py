"""The hub's links to its spokes: which there are, and what they report together."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import TypeVar

from msgspec import structs

from keyhaul.engine.engine import Engine
from keyhaul.engine.link import Hub, Link
from keyhaul.engine.order import Site
from keyhaul.engine.queue import Run, Trigger
from keyhaul.engine.reader import ClusterReader
from keyhaul.engine.session import Session
from keyhaul.engine.status import UnitStatus
from keyhaul.errors import InputError, OwnershipError
from keyhaul.kube.client import Client
from keyhaul.model import ClusterRef, Unit
from keyhaul.problems import Problem, storable
from keyhaul.programs.threads import in_thread
from keyhaul.prune.neighbours import Neighbour
from keyhaul.releases.preview import Preview
from keyhaul.state.inventory import SpokeRecord
from keyhaul.state.report import Report, on_cluster
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import OF_THE_HUB, Node
from keyhaul.tree.reachable import reachable_spokes
from keyhaul.tree.spokes import Spoke
from keyhaul.tree.tree import Tree

T = TypeVar("T")

_RENDERS_AT_ONCE = 4


class Fleet:
    def __init__(self, hub: Session, settings: SyncSettings, preview: Preview | None) -> None:
        self.links: dict[str, Link] = {}
        rendering = asyncio.Semaphore(_RENDERS_AT_ONCE)
        self._hub = Hub(hub, settings, preview, self.links.keys(), rendering, self.neighbours)
        self._found: list[Spoke] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_request = self._may_have_let_go = False

    async def find(self, tree: Tree, reader: ClusterReader) -> list[Problem]:
        """Those that the tree names, and those that it has named. The inventory is told of them first."""
        records = self._hub.session.records
        recorded = {each.name: each for each in records.head.spokes}
        emptied = {name for name, link in self.links.items() if link.is_emptied}
        former = [_ref_of(each) for name, each in recorded.items() if name not in emptied]
        spokes, lost = await in_thread(
            lambda: reachable_spokes(tree.rendered, former, tree.namespace, reader)
        )
        units = tree.rendered.units
        named = {storable(unit.policy.cluster.name) for unit in units if unit.policy.cluster}
        is_whole = not any(unit.errors or unit.awaited for unit in units)
        left = [name for name in lost if is_whole and name not in named]
        kept = {name: recorded[name] for name in lost if name not in left}
        kept |= {storable(each.name): _record_of(each.ref) for each in spokes}
        if kept != recorded:
            records.head = structs.replace(records.head, spokes=tuple(kept[name] for name in sorted(kept)))
            records.must_store()
        self._found = spokes
        return list(map(_has_left, left))

    def expect_request(self) -> None:
        self._is_request = True

    def follow(self, trigger: Trigger) -> list[Run]:
        """At once after the hub has adopted that tree. Each run stands for all that one spoke does."""
        old, is_request, self._is_request = dict(self.links), self._is_request, False
        self.links.clear()
        for spoke in self._found:
            is_kept = spoke.name in old and old[spoke.name].can_serve(spoke)
            self.links[spoke.name] = old.pop(spoke.name) if is_kept else self._open(spoke)
        for link in old.values():
            link.end()
        return [self.links[each.name].follow(each, trigger, is_request=is_request) for each in self._found]

    async def mirror(self, run: Run, node: Node) -> UnitStatus:
        return await self.links[node.unit.runs_on].mirror(run)

    def site_of(self, node: Node) -> Site | None:
        link = self.links.get(node.unit.runs_on)
        return link.session.engine.site if link and link.session and link.session.engine else None

    async def neighbours(self, of: Link | None = None) -> list[Neighbour]:
        """Those of the hub, unless it is asked for those `of` a link."""
        links = [each for each in self.links.values() if each is not of and each.is_beside(of)]
        for link in links:
            await link.catch_up()
        found = [
            _neighbour(
                storable(each.spoke.name),
                each.session.engine if each.session and each.place else None,
                each.spoke.visitors,
            )
            for each in links
            if each.is_beside(of)
        ]
        if of and of.is_beside(None) and (engine := self._hub.session.engine):
            found.append(_neighbour("the hub's own login", engine, []))
        self._may_have_let_go |= bool(found)
        return found

    def retry_shared(self) -> bool:
        """After the sweeps of a single sync, in which one login may have let go of what another needs."""
        engines = [each.engine for each in (self._hub.session, *self._sessions()) if each.engine]
        has_woken = False
        for engine in engines if self._may_have_let_go else ():
            for name in engine.tree.graph.nodes if engine.tree else ():
                is_refused = any(each.code == OwnershipError.code for each in engine.statuses[name].errors)
                if is_refused and engine.tree and not engine.tree.is_mirror(name):
                    engine.queue.wake(name, Trigger.FULL)
                    has_woken = True
        return has_woken

    def _open(self, spoke: Spoke) -> Link:
        link = Link(self._hub, spoke)
        self._tasks.add(link.task)
        link.task.add_done_callback(self._tasks.discard)
        return link

    def _sessions(self) -> list[Session]:
        return [link.session for link in self.links.values() if link.session]

    @property
    def is_busy(self) -> bool:
        return any(link.is_busy for link in self.links.values())

    async def idle(self) -> None:
        """Until nothing runs on any cluster."""
        while True:
            for link in list(self.links.values()):
                await link.catch_up()
            queues = [each.engine.queue for each in (self._hub.session, *self._sessions()) if each.engine]
            for queue in queues:
                await queue.idle()
            if not (self.is_busy or any(queue.running for queue in queues)):
                return
            await asyncio.sleep(0)

    async def on_each(self, work: Callable[[Session], Awaitable[T]]) -> list[T | None]:
        """None for a spoke that has failed, before the work or in it."""
        return await asyncio.gather(*(link.attempt(work) for link in self.links.values()))

    def sweep_where_freed(self) -> None:
        for link in self.links.values():
            link.sweep_if_freed()

    def places(self) -> dict[str, tuple[Client, Tree] | None]:
        """Where each unit runs that the hub has for a spoke."""
        return {unit.name: link.place for link in self.links.values() for unit in link.spoke.visitors}

    def units(self) -> dict[str, tuple[Link, str]]:
        """Those that are declared on a spoke, by the hub's names for them, each with its name there."""
        return {
            on_cluster(name, cluster): (link, name)
            for cluster, link in self.links.items()
            for name in link.declared_there()
        }

    def request(self, name: str, token: object) -> Run:
        link, there = self.units()[name]
        return link.request(there, token, name)

    def withdraw(self, token: object) -> None:
        for link in self.links.values():
            link.withdraw(token)

    def running(self) -> Iterator[Run]:
        return (run for each in self._sessions() if each.engine for run in each.engine.queue.running.values())

    def hold(self) -> None:
        for session in self._sessions():
            session.hold()

    def requested(self, names: Collection[str]) -> list[Run]:
        return [run for link in self.links.values() for run in link.open_runs if run.name in names]

    def add_to(self, report: Report, *, whole: bool) -> None:
        places = {each.name: at for at, each in enumerate(report.units)}
        warnings, skipped = set(report.warnings), set(report.skipped)
        for name, link in self.links.items():
            part, cluster = link.report(whole=whole), storable(name)
            visitors = {storable(each.name) for each in link.spoke.visitors}
            outside = {
                each.name: each.name if each.name in visitors else on_cluster(each.name, cluster)
                for each in part.units
            }
            for unit in part.units:
                if unit.name not in visitors:
                    renamed = structs.replace(
                        unit,
                        name=outside[unit.name],
                        parent=outside.get(unit.parent or ""),
                        depends_on=tuple(outside.get(each, each) for each in unit.depends_on),
                        cluster=cluster,
                    )
                    # A visitor of the last tree may have left, and is then no longer the hub's to show.
                    report.units += [renamed] if unit.parent else []
                elif unit.name in places and not link.is_behind:
                    own = report.units[places[unit.name]]
                    report.units[places[unit.name]] = structs.replace(
                        unit, parent=own.parent, depends_on=own.depends_on, cluster=cluster
                    )
                elif (
                    unit.name in places and (own := report.units[places[unit.name]]).revision == unit.revision
                ):
                    # Every pass leaves a spoke behind for a moment, and it still follows its objects.
                    report.units[places[unit.name]] = structs.replace(
                        own, health=unit.health, health_reason=unit.health_reason
                    )
            report.objects += [
                structs.replace(
                    each, cluster=cluster, unit=outside.get(each.unit, each.unit.removeprefix(OF_THE_HUB))
                )
                for each in part.objects
            ]
            if isinstance(report.object_health, list) and part.object_health:
                report.object_health += [
                    structs.replace(
                        each, cluster=cluster, unit=outside.get(each.unit, each.unit.removeprefix(OF_THE_HUB))
                    )
                    for each in part.object_health
                ]
            report.errors += [
                structs.replace(
                    each, cluster=cluster, units=each.units and tuple(outside.get(x, x) for x in each.units)
                )
                for each in part.errors
            ]
            report.warnings += [
                structs.replace(each, cluster=cluster) for each in part.warnings if each not in warnings
            ]
            report.skipped += [each for each in part.skipped if each not in skipped]
            skipped.update(part.skipped)
        if self.links:
            report.other_clusters = [link.result for link in self.links.values()]

    def stop(self) -> None:
        for link in self.links.values():
            link.stop()

    async def close(self) -> None:
        """What the spokes have found so far can still be reported."""
        for link in self.links.values():
            link.end()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def _neighbour(name: str, engine: Engine | None, visitors: list[Unit]) -> Neighbour:
    if not (engine and (tree := engine.tree)):
        return Neighbour(name, set(), {each.name for each in visitors})
    unbuilt = (each for each in tree.rendered.units if each.errors or each.awaited or each.policy.paused)
    return Neighbour(
        name, tree.wanted, {each.name for each in unbuilt if not each.runs_on}, engine.releases.claims
    )


def _record_of(ref: ClusterRef) -> SpokeRecord:
    return SpokeRecord(
        name=storable(ref.name), holder=ref.holder, key=ref.key, server=ref.server, is_argo=ref.is_argo
    )


def _ref_of(record: SpokeRecord) -> ClusterRef:
    return ClusterRef(record.name, record.holder, record.key, record.server, record.is_argo)


def _has_left(name: str) -> Problem:
    warning = InputError(
        "this cluster has left the repository, and all that was synced to it stays there",
        hint="to clear it, restore it, then remove its units alone and sync with --allow-mass-prune",
    )
    return structs.replace(Problem.of(warning), cluster=name)
