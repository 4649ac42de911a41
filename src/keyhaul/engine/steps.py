"""One run of a unit, from its turn to its verdict. The steps raise, and the engine reports."""

from contextlib import suppress
from functools import partial

from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.clearance import Clearance
from keyhaul.engine.declarations import accept
from keyhaul.engine.namespaces import ensure_namespace
from keyhaul.engine.order import AFTERCARE, BlockedError
from keyhaul.engine.permission import Hold
from keyhaul.engine.queue import SUPERSESSION, Queue
from keyhaul.engine.release import Releases
from keyhaul.engine.sweep import Sweep
from keyhaul.engine.unit import Shared, UnitRun, Verdict
from keyhaul.errors import InterruptedWaitError, KeyhaulError, NotFollowedError, OutOfSyncError, RejectedError
from keyhaul.kube.client import Client
from keyhaul.model import Object
from keyhaul.problems import storable
from keyhaul.releases.entries import entry_of
from keyhaul.state.report import Action, UnitState
from keyhaul.tree.graph import OF_THE_HUB, Node
from keyhaul.tree.tenancy import account_of, acting_as, check_may_declare
from keyhaul.waiting import Coalesced

_MOST_REBUILDS = 3
"""For one unit in a row. What it reads may never stop changing."""


class Steps:
    def __init__(
        self,
        shared: Shared,
        queue: Queue,
        releases: Releases,
        sweep: Sweep,
        check_inputs: Coalesced[None],
        hub: Clearance | None,
    ) -> None:
        """`check_inputs` supersedes the units that would now be built from other live objects."""
        self._shared, self._order, self._view = shared, shared.order, shared.view
        self._queue, self._releases, self._sweep, self._check_inputs = queue, releases, sweep, check_inputs
        self._lineage, self._permission = shared.records.lineage, shared.permission
        self._hub, self.rolling = hub, releases.rolling
        self._rebuilds: dict[str, int] = {}
        self._unadmitted: dict[str, str] = {}
        """What a dry run lets pass, since a binding that it only pretends to make may give the right."""

    async def run(self, attempt: Attempt) -> Verdict:
        if attempt.node.unit.runs_on and attempt.tree.rendered.visit:
            return self._keep_place(attempt)
        state, reason = await self._run(attempt)
        if state is UnitState.OUT_OF_SYNC and self._permission.is_asked_for(attempt.node.name):
            attempt.recorder.error(attempt.node.blame(OutOfSyncError(f"not synced: {reason}")))
        return state, reason

    async def _run(self, attempt: Attempt) -> Verdict:
        node, unit = attempt.node, attempt.node.unit
        if unit.awaited:
            await self._queue.park(attempt.run, SUPERSESSION, unit.awaited)
        if verdict := await self._if_only_looked_after(attempt):
            return verdict
        await self._sweep.keep_clear(attempt)
        attempt.run.is_repeatable = not node.is_release
        if attempt.drifted and self._is_held_back(attempt):
            await self._admit(attempt, node)
            await self._unit_run(attempt).repair()
            self._queue.restart(attempt.run)
            attempt.run.stop_if_superseded()
        if isinstance(unit, ReleaseUnit):
            await self._releases.intend(attempt, unit)
        if verdict := await self._obstacle(attempt):
            return verdict
        if reason := attempt.tree.suspended.reasons.get(node.name) or unit.policy.paused:
            return await self._leave_paused(attempt, reason)
        await self._admit(attempt, node)
        if hub := self._hub_of(attempt):
            await hub.admit(attempt)
        if verdict := await self._if_held(attempt):
            return verdict
        if isinstance(unit, ReleaseUnit):
            # Its values and its chart's lookups would be read with rights that the tenant may never get.
            if why := next(filter(None, map(self._unadmitted.get, attempt.tree.graph.chain(node))), None):
                attempt.recorder.warn(node.blame(RejectedError(f"not tried: as the cluster is now, {why}")))
                attempt.is_ready = True
                return UnitState.SYNCED, "not tried"
            return await self._with_rolled(attempt, unit, await self._releases.reconcile(attempt, unit))
        if unit.policy.namespace_to_create:
            await self.ensure_namespace(attempt.acting, unit.policy.namespace_to_create)
        await self._create_for_releases(attempt)
        return await self._unit_run(attempt).converge()

    async def _if_only_looked_after(self, attempt: Attempt) -> Verdict | None:
        last, unit = attempt.last, attempt.node.unit
        if not (attempt.run.triggers <= AFTERCARE and last.is_applied):
            return None
        if not isinstance(unit, ReleaseUnit):
            return await self._unit_run(attempt).look_after()
        if last.errors:  # only a whole run can say whether they still hold
            return None
        attempt.is_applied, attempt.is_ready = True, last.is_ready
        attempt.recorder.objects += last.objects
        attempt.recorder.warnings += last.warnings
        return await self._with_rolled(attempt, unit, (last.state, last.reason))

    async def _with_rolled(self, attempt: Attempt, unit: ReleaseUnit, verdict: Verdict) -> Verdict:
        if not (attempt.is_applied and unit.release):
            return verdict
        return await self.rolling.roll_release(attempt, unit.release) or verdict

    def _hub_of(self, attempt: Attempt) -> Clearance | None:
        return self._hub if attempt.tree.rendered.is_visitor(attempt.node.name) else None

    def _keep_place(self, attempt: Attempt) -> Verdict:
        """For one of the hub's own units. It is on the hub that it lets its visitors start."""
        for child in attempt.tree.graph.children.get(attempt.node.name, ()):
            accept(self._shared.records, attempt.node, child)
            self._order.set_gate(attempt.run, child.name, is_open=True)
        attempt.is_applied = attempt.is_ready = True
        return UnitState.SYNCED, None

    async def ensure_namespace(self, client: Client, namespace: Object) -> None:
        if self._sweep.is_dry_run:
            self._view.namespaces_to_come.add(namespace["metadata"]["name"])
            self._view.note_change()
        elif await ensure_namespace(client, namespace):
            self._view.note_change()

    def _is_held_back(self, attempt: Attempt) -> bool:
        """By its dependencies alone."""
        node, last = attempt.node, attempt.last
        if node.is_release or node.unit.policy.paused or last.is_applied or not node.depends_on:
            return False
        if node.unit.policy.after or self._permission.hold(attempt.tree, node):
            return False
        is_waiting = last.state in (UnitState.RUNNING, UnitState.BLOCKED)
        return is_waiting and self._order.gates.get(node.name, False)

    def _unit_run(self, attempt: Attempt) -> UnitRun:
        return UnitRun(self._shared, attempt, partial(self._sweep.make_room, attempt), self.rolling)

    async def _obstacle(self, attempt: Attempt) -> Verdict | None:
        run, node, graph, hub = attempt.run, attempt.node, attempt.tree.graph, self._hub_of(attempt)
        if node.unit.errors and not node.is_release:  # a release reports its own, unless it is paused
            if node.depends_on and node.name not in graph.cycles and (hub or self._shared.has_read_live()):
                await self._await_missing_input(attempt)
            for error in node.unit.errors:
                attempt.recorder.error(error)
            return UnitState.FAILED, "it did not render"
        if node.name in graph.cycles:
            raise graph.cycles[node.name]
        # With nothing new to apply there is nothing to put in order, so drift is mended whatever others do.
        is_settled = attempt.last.is_applied
        if not (
            self._order.gates.get(node.name, True) if is_settled else await self._order.may_start(run, node)
        ) or (hub and not await hub.may_start(attempt)):
            self._set_gates(attempt, is_open=False)
            return (
                UnitState.BLOCKED,
                f"{str(node.parent).removeprefix(OF_THE_HUB)} did not get as far as this",
            )
        if node.depends_on and not (is_settled or node.unit.policy.paused or node.unit.policy.after):
            await self._await_dependencies(attempt)
        return None

    async def _if_held(self, attempt: Attempt) -> Verdict | None:
        """None if the unit may be applied."""
        node, permission, verdict = attempt.node, self._permission, None
        hold = permission.hold(attempt.tree, node)
        if not hold and (for_drift := permission.drift_hold(node)):
            verdict = await self._unit_run(attempt).compare(for_drift, is_drift_only=True)
        if not (hold or verdict) and node.unit.policy.after and node.name not in permission.requests:
            hold = await self._await_turn(attempt)
        if hold and node.is_release:
            verdict = UnitState.OUT_OF_SYNC, hold.reason
        elif hold:
            verdict = await self._unit_run(attempt).compare(hold)
        is_behind = hold and verdict and verdict[0] is UnitState.OUT_OF_SYNC
        if (
            is_behind
            and attempt.last.state is UnitState.FAILED
            and attempt.last.errors
            and not permission.is_asked_for(node.name)
        ):
            # Only a request would try it again, and to look again mends nothing.
            attempt.recorder.errors += attempt.last.errors
            return UnitState.FAILED, attempt.last.reason
        return verdict

    async def _await_turn(self, attempt: Attempt) -> Hold | None:
        """In a rollout. The wait may outlast a sync window."""
        with suppress(BlockedError):
            await self._await_dependencies(attempt)
        tree, node = attempt.tree, attempt.node
        return self._permission.turn_hold(tree, node) or self._permission.hold(tree, node)

    async def _await_dependencies(self, attempt: Attempt) -> None:
        """They may have made what its build looked for, so that is read again before anything is applied."""
        name = attempt.node.name
        if hub := self._hub_of(attempt):
            await hub.await_dependencies(attempt)
        elif attempt.tree.rendered.is_visitor(name):
            await self._order.await_those_here(attempt.run, attempt.tree, attempt.node)
        else:
            await self._order.await_dependencies(attempt.run, attempt.tree, attempt.node, attempt.settings)
        rebuilds = self._rebuilds.pop(name, 0)
        if rebuilds < _MOST_REBUILDS and self._shared.has_read_live() and not attempt.settings.dry_run:
            await self._check_inputs()
            if attempt.run.is_superseded:
                self._rebuilds[name] = rebuilds + 1
        attempt.run.stop_if_superseded()

    async def _await_missing_input(self, attempt: Attempt) -> None:
        try:
            await self._await_dependencies(attempt)
        except InterruptedWaitError:
            raise
        except KeyhaulError:
            return  # its own failure says more

    async def _leave_paused(self, attempt: Attempt, reason: str) -> Verdict:
        tree, node, unit = attempt.tree, attempt.node, attempt.node.unit
        children = tree.graph.children.get(node.name, ())
        is_by_command = node.name in tree.suspended.reasons
        if children and not is_by_command:  # they may carry on, with its rights
            await self._admit(attempt, node)
        for child in children:
            # As under Flux, suspending a unit does not stop those that it has already made.
            carries_on = is_by_command or child.is_release or self._was_synced(child)
            self._order.set_gate(attempt.run, child.name, carries_on)
        if isinstance(unit, ReleaseUnit) and unit.release:
            attempt.recorder.note(entry_of(unit.parent, unit.release), Action.IGNORED, reason)
        for target in tree.by_unit.get(node.name, ()):
            if not tree.is_withheld(target):
                attempt.recorder.note(target.entry(), Action.IGNORED, f"its unit is paused: {reason}")
        if unit.policy.is_unsupported and not is_by_command:
            warned = (each for each in tree.rendered.context.warnings if isinstance(each, NotFollowedError))
            error = next(
                (each for each in warned if (each.subject, each.message) == (unit.name, reason)), None
            )
            attempt.recorder.error(error or node.blame(NotFollowedError(reason)))
        attempt.is_ready = self._was_synced(node)
        return UnitState.PAUSED, reason

    def _was_synced(self, node: Node) -> bool:
        record = self._lineage.records.get(storable(node.name))
        is_installed = isinstance(node.unit, ReleaseUnit) and self._releases.is_installed(node.unit)
        return is_installed or (record is not None and record.synced is not None)

    def _set_gates(self, attempt: Attempt, *, is_open: bool) -> None:
        for child in attempt.tree.graph.children.get(attempt.node.name, ()):
            self._order.set_gate(attempt.run, child.name, is_open)

    async def _admit(self, attempt: Attempt, node: Node) -> None:
        graph = attempt.tree.graph
        try:
            await check_may_declare(attempt.client, graph, node)
        except RejectedError as error:
            if not (attempt.settings.dry_run and self._view.has_changed_binding):
                if node is attempt.node:
                    self._set_gates(attempt, is_open=False)
                raise
            self._unadmitted[node.name] = error.message
        self._lineage.admit(node.name, account_of(graph, node))

    async def _create_for_releases(self, attempt: Attempt) -> None:
        """Early, since a release may wait for an object that goes into its namespace."""
        graph = attempt.tree.graph
        for node in graph.children.get(attempt.node.name, ()):
            unit = node.unit
            if not isinstance(unit, ReleaseUnit) or unit.errors or unit.policy.paused:
                continue
            if unit.release and unit.release.create_namespace and not self._releases.is_installed(unit):
                with suppress(RejectedError):  # the release's own turn will report it
                    await self._admit(attempt, node)
                    client = acting_as(attempt.client, account_of(graph, node))
                    await self.ensure_namespace(client, {"metadata": {"name": unit.release.target_namespace}})
