"""Which objects each release of the tree declares. Only helm can say, so it is asked only at need."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from keyhaul.apply.ownership import release_of, sync_of
from keyhaul.apply.replicas import may_reset_count
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.release import Marks, Release, stored_as
from keyhaul.errors import KeyhaulError
from keyhaul.kube.autoscalers import scaled_by
from keyhaul.kube.client import Client
from keyhaul.kube.live import Live
from keyhaul.model import Object, ObjectId
from keyhaul.prune.neighbours import Neighbour
from keyhaul.releases.history import mark_outdated, read_history
from keyhaul.releases.plan import Neighbours
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target
from keyhaul.tree.tree import Tree
from keyhaul.waiting import cancel_all

_PATIENCE_SECONDS = 60

Foresight = Callable[[Release], Awaitable[Collection[ObjectId] | None]]
"""What a release will have once it has run. None if that cannot be known yet."""
OtherLogins = Callable[[], Awaitable[Collection[Neighbour]]]
KeptByPins = Callable[[Mapping[ObjectId, str]], Awaitable[Mapping[ObjectId, str]]]
"""Takes the unit of each object, and says why some may not go although no unit of the tree has them."""


class Claims:
    def __init__(
        self,
        view: ClusterView,
        settings: SyncSettings,
        entries: Mapping[ObjectId, Entry],
        foresee: Foresight,
        other_logins: OtherLogins,
    ) -> None:
        self._other_logins = other_logins
        self._view, self._settings, self._entries, self._foresee = view, settings, entries, foresee
        self._planned: dict[ObjectId, Collection[ObjectId]] = {}
        self._foreseen: dict[ObjectId, asyncio.Future[Collection[ObjectId] | None]] = {}
        self._tasks: set[asyncio.Future[Collection[ObjectId] | None]] = set()
        self.last_planned: dict[ObjectId, Collection[ObjectId]] = {}
        """By each release's latest run, which may be of an earlier tree."""

    def follow(self, tree: Tree, behind_pins: KeptByPins) -> None:
        """What was planned for another tree proves nothing of this one."""
        self.behind_pins = behind_pins
        self._tree, self._planned, self._foreseen = tree, {}, {}
        is_delegated, marks = self._settings.delegate_releases, {each.marks for each in tree.releases}
        self._releases = {} if is_delegated else {each.id: each for each in tree.releases}
        self._delegated = marks if is_delegated else set()
        self.last_planned = {key: each for key, each in self.last_planned.items() if key in self._releases}
        self.own = marks - self._delegated
        self.own |= {each.release.marks for each in self._entries.values() if each.release and each.uid}
        self.own |= {each.dropped.marks for each in self._entries.values() if each.dropped}

    @property
    def targets(self) -> Mapping[ObjectId, Target]:
        return self._tree.targets

    @property
    def _client(self) -> Client:
        return self._view.client

    async def close(self) -> None:
        await cancel_all(self._tasks)

    def publish(self, release: Release, objects: Collection[ObjectId]) -> None:
        self.last_planned[release.id] = objects
        if self._releases.get(release.id) is release:
            self._planned[release.id] = objects

    def is_declared(self, object_id: ObjectId, asker: Release) -> bool:
        """By another unit, as far as that is known at this moment."""
        return object_id in self.targets or bool(self.planned_by_others(asker, [object_id]))

    def planned(self, release: Release) -> Collection[ObjectId] | None:
        return self._planned.get(release.id)

    def planned_by_others(self, release: Release, ids: Iterable[ObjectId]) -> dict[ObjectId, str]:
        """Waits for nothing, so that of two releases which bring one object, only the first gets it."""
        others = {key: objects for key, objects in self._planned.items() if key != release.id}
        return {each: str(key) for each in ids for key, objects in others.items() if each in objects}

    async def neighbours(
        self, release: Release, wanted: set[ObjectId], live: Mapping[ObjectId, Object], dropped: set[ObjectId]
    ) -> Neighbours:
        self._tree.unseen.add_chart(release, wanted)
        charts, given_up = {}, set()
        for object_id in wanted & live.keys():
            marks = release_of(live[object_id])
            if marks and marks != release.marks and marks in self.own:
                if holder := await self._holder(marks, object_id):
                    charts[object_id] = str(holder.id)
                else:
                    given_up.add(object_id)
            elif marks and marks != release.marks and await self._is_given_up_elsewhere(marks, object_id):
                given_up.add(object_id)
        unclaimed = await self.unclaimed(dropped, release)
        return Neighbours(
            self._tree.sent, charts | self.planned_by_others(release, wanted), given_up, unclaimed
        )

    async def unclaimed(self, ids: Collection[ObjectId], asker: Release | None = None) -> set[ObjectId]:
        """Those that nothing of the sync declares, with proof. Pruning judges the rest when all has run."""
        tree, free = self._tree, await self.unclaimed_here(ids, asker)
        for login in await self._other_logins() if free else ():
            free = await login.unclaimed(free)
        return free if tree is self._tree else set()

    async def in_charts(self, ids: Collection[ObjectId]) -> set[ObjectId]:
        charts = await asyncio.gather(*map(self.of, self._releases.values()))
        return {each for each in ids if any(each in chart for chart in charts if chart)}

    async def has_given_up(self, marks: Marks, object_id: ObjectId) -> bool:
        return marks in self.own - self._delegated and await self._holder(marks, object_id) is None

    async def _is_given_up_elsewhere(self, marks: Marks, object_id: ObjectId) -> bool:
        others = [each.claims for each in await self._other_logins() if each.claims]
        return any([await each.has_given_up(marks, object_id) for each in others])

    async def unclaimed_here(self, ids: Collection[ObjectId], asker: Release | None = None) -> set[ObjectId]:
        """As far as this login's tree goes."""
        free = {each for each in ids if each not in self.targets}
        tree = self._tree
        free = {each for each in free if not await tree.unseen.unbuilt_claimant(each)}
        if not free:
            return set()
        others = [each for each in self._releases.values() if asker is None or each.id != asker.id]
        for objects in await asyncio.gather(*map(self.of, others)):
            if objects is None:
                return set()
            free.difference_update(objects)
        free = {each for each in free if not await tree.unseen.spots_for(each)}
        free.difference_update(await self.behind_pins(dict.fromkeys(free, str(asker.id) if asker else "")))
        return free if tree is self._tree else set()

    async def with_handovers(self, targets: Iterable[Target], live: Live) -> list[Target]:
        marked = []
        for target in targets:
            found = live.get(target.id)
            if isinstance(found, dict) and await self._leaves_release(target, found):
                with suppress(KeyhaulError):  # then it stays the release's
                    await self.take({target.id: found})
                    target = replace(target, leaves_release=True)
            if self._releases and isinstance(found, dict) and self._may_shrink(target, found):
                target = replace(target, is_autoscaled=target.id in await self.autoscaled_by_charts())
            marked.append(target)
        return marked

    async def take(self, live: Mapping[ObjectId, Object], taker: Release | None = None) -> None:
        """Before objects leave a release whose record lists them. It needs an upgrade if it comes back."""
        if not live or self._settings.dry_run:
            return
        await self.let_go(live, taker)
        if {release_of(each) for each in live.values()} - {None, *self.own}:
            for claims in [each.claims for each in await self._other_logins() if each.claims]:
                await claims.let_go(live)

    async def let_go(self, live: Mapping[ObjectId, Object], taker: Release | None = None) -> None:
        givers = {release_of(each) for each in live.values()}
        for stored_id, entry in list(self._entries.items()):
            if (
                entry.release
                and entry.release.marks in givers
                and not (taker and taker.stored_id == stored_id)
            ):
                await mark_outdated(self._client, self._view.discovery, stored_id, live)

    async def autoscaled_by_charts(self) -> set[ObjectId | None]:
        """By the revisions that are to come. The autoscalers of the others are in the cluster."""
        charts = await asyncio.gather(*map(self.of, self._releases.values()))
        return {scaled_by(*each) for chart in charts if isinstance(chart, dict) for each in chart.items()}

    def _may_shrink(self, target: Target, live: Object) -> bool:
        entry = self._entries.get(target.id)
        if target.is_autoscaled or (entry and entry.digest == target.digest):
            return False
        return may_reset_count(target.id.type, target.body, live["metadata"].get("managedFields") or ())

    async def _leaves_release(self, target: Target, live: Object) -> bool:
        marks = release_of(live)
        if marks is None or marks == release_of(target.body):
            return False
        if marks in self.own and marks not in self._delegated:
            return await self._holder(marks, target.id) is None
        if not sync_of(live):
            return self._settings.adopt or await self._is_given_up_elsewhere(marks, target.id)
        # An earlier takeover or an uninstall may have left the fields of a release that has gone since.
        entry = self._entries.get(target.id)
        if not (entry and entry.digest == target.digest) and marks not in self._delegated:
            with suppress(KeyhaulError):
                return not await read_history(self._client, stored_as(marks.namespace, marks.name))
        return False

    async def _holder(self, marks: Marks, object_id: ObjectId) -> Release | None:
        """The release with these marks, unless it is known to declare the object no longer."""
        for release in self._releases.values():
            if release.marks == marks:
                objects = await self.of(release)
                if objects is None or object_id in objects:
                    return release
        return None

    async def of(self, release: Release) -> Collection[ObjectId] | None:
        if release.id in self._planned:
            return self._planned[release.id]
        if release.id not in self._foreseen:
            self._foreseen[release.id] = asyncio.ensure_future(self._foresee(release))
            self._tasks.add(self._foreseen[release.id])
            self._foreseen[release.id].add_done_callback(self._tasks.discard)
        task = self._foreseen[release.id]
        await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
        foreseen = task.result() if task.done() else None
        if foreseen:
            self._tree.unseen.add_chart(release, foreseen)
        return self._planned.get(release.id, foreseen)
