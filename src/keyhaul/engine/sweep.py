"""The one decision that is made across units: what has left all of them, and may be deleted.

The sweep waits for builds and for no unit's helm or health. A unit that has not succeeded holds back only
what it could claim or may still need.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from keyhaul.apply.plan import as_recorded
from keyhaul.apply.ports import SERVICE, delete_holders, holders_of_ports
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.pruner import Pruner
from keyhaul.engine.queue import Queue, Run, Trigger
from keyhaul.engine.records import Records
from keyhaul.engine.release import Releases
from keyhaul.kube.client import Client
from keyhaul.kube.live import Live, read_for_deletion, read_live, unserved_but_stored
from keyhaul.kube.resources import Resource
from keyhaul.model import ObjectId, dig
from keyhaul.problems import storable
from keyhaul.programs.threads import in_thread
from keyhaul.prune.holds import Holds, Unsettled
from keyhaul.prune.neighbours import Neighbour, with_neighbours
from keyhaul.prune.rules import REMAINS, Contents, Fate, Removal, judge_hooks, plan_removals
from keyhaul.releases.contents import read_departed
from keyhaul.releases.preview import Preview
from keyhaul.state.inventory import Entry
from keyhaul.state.report import Action, ObjectResult
from keyhaul.tree.scope import why_entry_is_outside
from keyhaul.tree.targets import Target
from keyhaul.tree.tenancy import acting_as
from keyhaul.tree.tree import Tree

SWEEP = "\0sweep"
"""Its name in the queue, which no unit can have."""
_FINAL = (Fate.DELETE, Fate.HOLD)
_LINGERING = (Action.STALE, Action.HELD, Action.IGNORED, Action.FAILED, Action.PRUNED)


class Sweep:
    def __init__(
        self,
        view: ClusterView,
        records: Records,
        releases: Releases,
        queue: Queue,
        preview: Preview | None,
        why_held: Callable[[str], str | None],
        neighbours: Callable[[], Awaitable[Collection[Neighbour]]],
        *,
        is_dry_run: bool,
    ) -> None:
        self._view, self._records, self._lineage = view, records, records.lineage
        self._releases, self._queue, self._preview, self.is_dry_run = releases, queue, preview, is_dry_run
        self._why_held, self._neighbours = why_held, neighbours
        self._touched: set[ObjectId] = set()
        """What the run under way may delete or let go."""
        self._stale: set[ObjectId] = set()
        """They have been out of the tree, unwatched and perhaps deleted, so their entries prove nothing."""
        self.undeleted: list[Entry] = []
        """What the last run would have deleted, had nothing held it."""
        self._results: Sequence[ObjectResult] | None = None
        """Of the last run that came to its end."""

    def departed(self, tree: Tree) -> list[Entry]:
        entries = self._records.entries
        return [entries[each] for each in entries.keys() - tree.wanted]

    def has_work(self, tree: Tree) -> bool:
        return bool(self.departed(tree) or self._lineage.with_hooks_due())

    def lingering(self) -> tuple[ObjectResult, ...]:
        """Why each object that has left the repository is still there, for the inventory to keep."""
        results, stored = self._results, self._records.head.latest
        if results is None:
            results = stored.lingering if stored else ()
        if not results:
            return ()
        left = {str(each.declared_id) for each in self._records.entries.values() if each.lost_from}
        found = (_as_stored(each) for each in results if each.label in left and each.action in _LINGERING)
        return tuple(sorted(found, key=lambda each: (each.label, each.api_version, each.reason or "")))

    async def keep_clear(self, attempt: Attempt) -> None:
        """A commit may bring back what is just being deleted. Then the unit waits, and makes it anew."""
        unit = attempt.node.unit
        targets = attempt.tree.by_unit.get(unit.name, ()) if self._touched or self._stale else ()
        wanted = {each.id for each in targets}
        if not self._stale.isdisjoint(wanted):
            self._stale -= wanted
            attempt.run.triggers.add(Trigger.FULL)
        if isinstance(unit, ReleaseUnit) and unit.release:
            wanted.add(unit.release.stored_id)
        while (run := self._queue.running.get(SWEEP)) and not self._touched.isdisjoint(wanted):
            attempt.run.triggers.add(Trigger.FULL)
            await self._queue.park(attempt.run, run, "the deletion of what it declares again")

    async def make_room(self, attempt: Attempt, resource: Resource, target: Target) -> list[ObjectId]:
        """Prunes ahead of time the Services that hold what a new one needs."""
        tree, client = attempt.tree, attempt.client
        if not tree.settings.prune or not any(each.id.type == SERVICE for each in self.departed(tree)):
            return []
        entries = dict(self._records.entries)
        removals = await self._plan(client, tree, entries, await self._read_wanted(client, tree), {})
        candidates = {
            each.entry.id: each
            for each in removals
            if each.fate is Fate.DELETE
            and each.entry.id.type == SERVICE
            and not any(unit.delete_hooks for unit in self._lineage.departed(each.entry.unit))
        }
        doomed = {each: candidates[each].uid for each in await self._releases.claims.unclaimed(candidates)}
        holders = await holders_of_ports(client, resource, target.body, doomed)
        for object_id, live in () if self.is_dry_run else holders.items():
            entry = candidates[object_id].entry
            await delete_holders(
                acting_as(client, self._lineage.account(entry.unit)), resource, {object_id: live}
            )
            attempt.recorder.forget(object_id)
            attempt.recorder.note(entry, Action.PRUNED, f"{target.id} needs its port or address")
        return list(holders)

    async def run(
        self,
        run: Run,
        tree: Tree,
        client: Client,
        recorder: Recorder,
        unsettled: Collection[Unsettled],
        go_on: Callable[[], Awaitable[None]],
    ) -> None:
        """`go_on` comes before each deletion, and raises if there is a newer tree."""
        # As they are at this moment. What a unit records later is for the next sweep.
        entries, running = dict(self._records.entries), set(map(storable, self._queue.running))
        departed, declared, contents = self.departed(tree), set(tree.targets), {}
        self.undeleted = []
        self._stale = {each for each in self._stale if each in entries}.union(each.id for each in departed)
        if self._preview:
            self._preview.claimed = declared
        with_hooks = [
            each for each in self._lineage.with_hooks_due() if not self._lineage.is_unknown(each.name)
        ]
        if not departed and not with_hooks:
            return
        foreseen = await self._foresee(tree, unsettled)
        live = await self._read_wanted(client, tree)
        if tree.releases or any(each.release for each in entries.values()):
            contents = await self._releases.contents(tree, foreseen)
            for release in tree.releases:
                declared |= contents[release.stored_id].settled | contents[release.stored_id].tried
            uninstalled = [each for each in departed if each.release and _is_inside(tree, each)]
            live |= await read_departed(client, self._view.discovery, uninstalled, declared)
        removals = [
            each
            for each in await self._plan(client, tree, entries, live, contents)
            # Until a unit has ended, its entries are its own. A deletion is still shown as held.
            if running.isdisjoint((each.entry.unit, each.unit))
            or (each.fate not in (Fate.GONE, Fate.RELEASE) and _has_not_left(tree, running, each))
        ]
        if why := tree.suspended.holds_pruning:  # or the report would ask for --prune, which cannot help
            removals = [
                replace(each, reason=why) if each.fate is Fate.DELETE and each.needs_prune else each
                for each in removals
            ]
        known = {str(each) for each in foreseen}
        emitting = self._releases.children.emitting(tree)
        units = [
            each._replace(is_applied=False, may_emit=True)
            if each.name in emitting
            else each._replace(is_chart_known=each.name in known)
            for each in unsettled
        ]
        parts = {
            each.id: [part.id for part in remains.deleted]
            for each in departed
            if (remains := dig(live.get(each.id), REMAINS))
        }
        settings = replace(tree.settings, interruption=run.interruption)
        given = client, self._view.discovery, declared, self._lineage, recorder, settings, entries, go_on
        pruner, hooks = Pruner(*given), set[ObjectId]()
        if with_hooks:
            from keyhaul.engine.leaving import HookedPruner, Leaving

            leaving = [Leaving.of(self._records, each) for each in with_hooks]
            for app in leaving:
                app.removals = await self._judge_hooks(tree, app.entries, running)
                hooks.update(app.kept.objects, (each.id for each in app.kept.hooks))
            pruner = HookedPruner(*given)
            pruner.prepare(self._records, leaving)
        await go_on()
        self._touched = {each.entry.id for each in removals}.union(hooks - tree.wanted, *parts.values())
        try:
            await pruner.prune(removals, Holds(tree.graph, self._lineage, tree.unseen, units), parts)
        finally:
            self._touched = set()
            self._stale &= self._records.entries.keys()
        left, self._results = self._records.entries, tuple(recorder.objects)
        self.undeleted = [
            each.entry for each in removals if each.fate is Fate.DELETE and each.entry.id in left
        ]

    async def _foresee(
        self, tree: Tree, unsettled: Collection[Unsettled]
    ) -> dict[ObjectId, Collection[ObjectId]]:
        """What the releases that have yet to finish will declare, as far as helm can say."""
        foreseen = {}
        for each in unsettled:
            unit = tree.graph.nodes[each.name].unit
            if each.is_running and isinstance(unit, ReleaseUnit) and unit.release:
                objects = await self._releases.claims.of(unit.release)
                if objects is not None:
                    foreseen[unit.id] = objects
        return foreseen

    async def _read_wanted(self, client: Client, tree: Tree) -> Live:
        """The guards on a deletion need to see everything."""
        targets = list(filter(tree.is_applied, tree.targets.values()))
        if not any(tree.settings.prune or each.dropped for each in self.departed(tree)):
            return as_recorded(targets, self._records.entries, tree.settings.name)
        return await read_live(
            client, self._view.discovery, [each.id for each in targets], metadata_only=True
        )

    async def _plan(
        self,
        client: Client,
        tree: Tree,
        entries: Mapping[ObjectId, Entry],
        live: Live,
        contents: dict[ObjectId, Contents],
    ) -> list[Removal]:
        left = (entries[each] for each in entries.keys() - tree.wanted)
        objects = [each.id for each in left if not each.release and _is_inside(tree, each)]
        live = live | await read_for_deletion(client, self._view.discovery, objects)
        live |= await unserved_but_stored(client, self._view.discovery, objects)
        units, targets = [node.unit for node in tree.graph.nodes.values()], tree.targets.values()
        kept = await self._out_of_reach(tree, [entries[each] for each in objects])
        removals = plan_removals(
            units,
            targets,
            tree.releases,
            contents,
            entries.values(),
            live,
            tree.settings,
            self._lineage,
            kept,
        )
        parts = {each.entry.id: _parts(each.entry, live) for each in removals if each.fate in _FINAL}
        neighbours = await self._neighbours() if removals else ()
        if neighbours:
            going = [part for each in parts.values() for part in each]
            neighbours = [await each.with_charts(going) for each in neighbours]
            removals = [
                with_neighbours(each, neighbours, self._lineage) if _is_inside(tree, each.entry) else each
                for each in removals
            ]
        removals = list(map(self._unless_held, removals))
        due = [
            each for each in removals if each.fate in _FINAL and (tree.settings.prune or not each.needs_prune)
        ]
        held = await self._claimed_outside({each.entry.id: each for each in due}, parts, neighbours)
        return [held.get(each.entry.id, each) for each in removals]

    async def _claimed_outside(
        self,
        due: Mapping[ObjectId, Removal],
        parts: Mapping[ObjectId, list[ObjectId]],
        neighbours: Collection[Neighbour],
    ) -> dict[ObjectId, Removal]:
        """Those that must stay for what a pin hides, or for another login."""
        owners = {part: each.unit for key, each in due.items() for part in parts[key]}
        pinned = await self._releases.claims.behind_pins(owners)
        verdicts = {part: (Fate.WAIT, reason) for part, reason in pinned.items()}
        for login in neighbours if owners else ():
            # As an error it is tried again, since nothing else tells this sweep of that login's progress.
            verdict = Fate.BLOCK, f"a unit that is synced through {login.name} may declare it now"
            verdicts |= dict.fromkeys(owners.keys() - await login.unclaimed(owners), verdict)
        return {
            key: replace(each, fate=verdicts[part][0], reason=verdicts[part][1], uid="", hint=None)
            for key, each in due.items()
            for part in parts[key]
            if part in verdicts
        }

    async def _out_of_reach(self, tree: Tree, entries: Collection[Entry]) -> dict[ObjectId, str]:
        if not (projects := self._lineage.projects_of(entries)):
            return {}
        from keyhaul.tree.argo.pruning import out_of_reach

        return await in_thread(lambda: out_of_reach(tree.rendered, projects))

    async def _judge_hooks(self, tree: Tree, hooks: list[Entry], running: set[str]) -> list[Removal]:
        if (name := hooks[0].unit) in running:
            return [Removal(each, Fate.WAIT, f"{name} is still running") for each in hooks]
        units, kept = [node.unit for node in tree.graph.nodes.values()], await self._out_of_reach(tree, hooks)
        removals = judge_hooks(units, tree.wanted, hooks, tree.settings, self._lineage, kept)
        return list(map(self._unless_held, removals))

    def _unless_held(self, removal: Removal) -> Removal:
        unit = self._lineage.survivor(removal.entry.unit)
        # A unit that has left stays in the inventory until its parent is synced.
        is_final = removal.fate in _FINAL or (
            removal.fate is Fate.RELEASE and self._lineage.departed(removal.entry.unit)
        )
        if is_final and unit and (reason := self._why_held(unit.name)):
            return replace(removal, fate=Fate.WAIT, reason=reason, uid="")
        return removal


def _as_stored(result: ObjectResult) -> ObjectResult:
    """One that was deleted and is still there is held by a finalizer, as the next run will say too."""
    action = Action.HELD if result.action is Action.PRUNED else result.action
    return structs.replace(result, action=action, reason=result.reason and storable(result.reason))


def _parts(entry: Entry, live: Live) -> list[ObjectId]:
    """The objects that would go with it."""
    remains = dig(live.get(entry.id), REMAINS)
    return [each.id for each in remains.deleted] if remains else [entry.id]


def _is_inside(tree: Tree, entry: Entry) -> bool:
    return not why_entry_is_outside(tree.settings, entry)


def _has_not_left(tree: Tree, running: set[str], removal: Removal) -> bool:
    """The holds know only the units of the tree."""
    return all(name in tree.graph.nodes for name in running.intersection((removal.entry.unit, removal.unit)))
