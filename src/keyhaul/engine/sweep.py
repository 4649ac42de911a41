"""The deletions of one pass, decided across all units: first in outline, and for good at its end."""

from collections.abc import Awaitable, Callable, Collection

from keyhaul.apply.ports import SERVICE, delete_holders, holders_of_ports
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.engine.pruner import Pruner
from keyhaul.engine.release import Releases
from keyhaul.kube.live import Live, read_for_deletion, unserved_but_stored
from keyhaul.kube.resources import Resource
from keyhaul.model import ObjectId
from keyhaul.prune.holds import Holds
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.rules import Contents, Fate, Removal, plan_removals
from keyhaul.releases.contents import read_departed
from keyhaul.state.inventory import Entry
from keyhaul.state.report import Action
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.scope import why_entry_is_outside
from keyhaul.tree.targets import Target
from keyhaul.tree.tenancy import acting_as
from keyhaul.tree.unseen import Unseen


class Sweep:
    def __init__(
        self,
        view: ClusterView,
        graph: Graph,
        lineage: Lineage,
        unseen: Unseen,
        releases: Releases,
        recorder: Recorder,
        settings: SyncSettings,
    ) -> None:
        self._client, self._view, self._graph, self._lineage = view.client, view, graph, lineage
        self._unseen, self._releases, self._recorder, self._settings = unseen, releases, recorder, settings
        self._removals: list[Removal] = []

    def may_delete(self, targets: Collection[Target]) -> bool:
        return any(self._settings.prune or each.dropped for each in self._departed(targets))

    async def outline(self, targets: Collection[Target], live: Live) -> dict[ObjectId, Entry]:
        """Before any release has said what it declares. Returns the entries that have left the render."""
        self._removals = await self._plan(targets, live, {})
        return {each.entry.id: each.entry for each in self._removals}

    async def make_room(self, resource: Resource, target: Target) -> list[ObjectId]:
        """Prunes ahead of time the Services that hold what a new one needs."""
        candidates = {
            each.entry.id: each
            for each in self._removals
            if self._settings.prune and each.fate is Fate.DELETE and each.entry.id.type == SERVICE
        }
        doomed = {each: candidates[each].uid for each in await self._releases.claims.unclaimed(candidates)}
        holders = await holders_of_ports(self._client, resource, target.body, doomed)
        for object_id, live in () if self._settings.dry_run else holders.items():
            entry = candidates[object_id].entry
            client = acting_as(self._client, self._lineage.account(entry.unit))
            await delete_holders(client, resource, {object_id: live})
            self._recorder.forget(object_id)
            self._recorder.note(entry, Action.PRUNED, f"{target.id} needs its port or address")
        return list(holders)

    async def finish(
        self, targets: Collection[Target], read: Callable[[], Awaitable[Live]], *, was_replanned: bool
    ) -> None:
        """`read` gives the live objects of the targets."""
        recorder, declared = self._recorder, {target.id for target in targets}
        has_releases = self._releases.in_tree or any(each.release for each in recorder.entries.values())
        # A release may have taken or dropped an object, and a new CRD may have corrected a guess.
        if (was_replanned or has_releases) and (departed := self._departed(targets)):
            contents = await self._releases.contents()
            for release in self._releases.in_tree:
                declared |= contents[release.stored_id].settled | contents[release.stored_id].tried
            uninstalled = [entry for entry in departed if entry.release]
            live = await read() | await read_departed(
                self._client, self._view.discovery, uninstalled, declared
            )
            self._removals = await self._plan(targets, live, contents)
        if preview := self._settings.preview:
            preview.claimed = declared
        left = recorder.entries.keys() - self._wanted(targets)
        pruner = Pruner(self._client, self._view.discovery, declared, self._lineage, recorder, self._settings)
        holds = Holds(self._graph, self._lineage, self._unseen, recorder.units)
        await pruner.prune([each for each in self._removals if each.entry.id in left], holds)

    async def _plan(
        self, targets: Collection[Target], live: Live, contents: dict[ObjectId, Contents]
    ) -> list[Removal]:
        objects = [entry.id for entry in self._departed(targets) if not entry.release]
        live = live | await read_for_deletion(self._client, self._view.discovery, objects)
        live |= await unserved_but_stored(self._client, self._view.discovery, objects)
        units, entries = [node.unit for node in self._graph.nodes.values()], self._recorder.entries.values()
        releases = self._releases.in_tree
        return plan_removals(units, targets, releases, contents, entries, live, self._settings, self._lineage)

    def _wanted(self, targets: Collection[Target]) -> set[ObjectId]:
        return {target.id for target in targets} | {each.stored_id for each in self._releases.declared}

    def _departed(self, targets: Collection[Target]) -> list[Entry]:
        wanted = self._wanted(targets)
        return [
            entry
            for entry in self._recorder.entries.values()
            if entry.id not in wanted and not why_entry_is_outside(self._settings, entry)
        ]
