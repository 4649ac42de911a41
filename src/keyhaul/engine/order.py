"""Makes a unit wait for the one that declares it, and for those that it depends on."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from keyhaul.apply.compare import MISSING
from keyhaul.apply.view import ClusterView
from keyhaul.build.cel import Expression
from keyhaul.dialects.helm.release import V2_GROUP, is_release
from keyhaul.dialects.kinds import KUSTOMIZATION
from keyhaul.engine.flux_objects import Attempted, declared, flux_itself, status_of, visible_to
from keyhaul.engine.queue import NEWS, NEXT_TREE, SUPERSESSION, Queue, Run, Trigger
from keyhaul.engine.status import Statuses, UnitStatus
from keyhaul.errors import InterruptedWaitError, NotReadyError
from keyhaul.health.readiness import unready
from keyhaul.health.wait import wait_for_checks
from keyhaul.model import Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.state.report import UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Node
from keyhaul.tree.ready_expr import kinds_with_additive_check
from keyhaul.tree.tenancy import tenants_of
from keyhaul.tree.tree import Tree

AFTERCARE = {Trigger.ROLL, Trigger.HEALTH}
"""Such a run holds up nobody."""


class BlockedError(NotReadyError):
    is_by_unit = True
    """If so, that unit wakes this one when it is ready. Otherwise only a retry finds out."""


class Site(NamedTuple):
    """Where a unit runs."""

    tree: Tree
    order: "Order"
    view: ClusterView


class Order:
    def __init__(self, queue: Queue, statuses: Statuses, view: ClusterView, patience: float | None) -> None:
        """`patience` bounds a wait for what no unit has promised, since an agent may never be idle."""
        self._queue, self._statuses, self._view, self._patience = queue, statuses, view, patience
        self.site_of: Callable[[Node], Site | None] = lambda _: None
        """For a unit that the hub mirrors. None while its cluster is out of reach."""
        self.gates: dict[str, bool] = {}
        """Whether each unit's parent has let it start. Absent until the parent has come that far."""
        self.checked: set[str] = set()
        """The units of this tree whose dependencies are known to have settled."""
        self.attempted: dict[ObjectId, Attempted] = {}

    def set_gate(self, run: Run, child: str, is_open: bool, *, is_news: bool = False) -> None:
        was_open, self.gates[child] = self.gates.get(child), is_open
        self._queue.signal(("gate", child))
        if was_open not in (None, is_open) or (was_open and is_news):
            run.successors.append(self._queue.wake(child, Trigger.FULL))

    def start_over(self, run: Run) -> None:
        self._queue.restart(run)

    async def may_start(self, run: Run, node: Node) -> bool:
        while node.parent and node.name not in self.gates:
            await self._queue.park(run, ("gate", node.name), f"{node.parent} to get as far as this")
        return self.gates.get(node.name, True)

    async def has_news(self, run: Run, seen: int, what: str) -> bool:
        """Waits until another unit has changed the cluster, or none will."""
        return self._view.changes != seen or await self._queue.park(run, NEWS, what, self._patience)

    async def pause(self, run: Run, seconds: float, what: str) -> None:
        await self._queue.park(run, SUPERSESSION, what, seconds)

    async def await_next_tree(self, run: Run, what: str) -> None:
        await self._queue.park(run, NEXT_TREE, what)

    def status_of(self, name: str) -> UnitStatus:
        return self._statuses[name]

    def has_failed(self, name: str) -> bool:
        status = self._statuses[name]
        return not status.is_ready and status.state not in (UnitState.PAUSED, UnitState.OUT_OF_SYNC)

    def why_not_deployed(self, name: str) -> str | None:
        """One that is merely behind still runs what it was last given, if it ever was."""
        status = self._statuses[name]
        is_missing = any(each.reason == MISSING for each in status.objects)
        if self.has_failed(name) or (status.state is UnitState.OUT_OF_SYNC and is_missing):
            return status.reason or "it failed"
        return None

    async def await_dependencies(self, run: Run, tree: Tree, node: Node, settings: SyncSettings) -> None:
        if node.needs:
            await self._await_needs(run, tree, node, settings)
            return
        for index, needed in enumerate(node.depends_on):
            is_unit = _is_unit(tree, str(needed))
            if index in node.ready_exprs:
                await self._await_expression(run, tree, node, index, settings)
                if node.id and node.id.kind not in _additive_kinds(tree):
                    continue
            if is_unit:
                is_ready = await self.is_ready(run, tree, str(needed))
            else:
                is_ready = await self._is_ready_outside(run, tree, node, needed, settings)
            if not is_ready:
                error = BlockedError(f"it depends on {needed}, which is not ready")
                error.is_by_unit = is_unit
                raise error

    async def await_those_here(self, run: Run, tree: Tree, node: Node) -> None:
        """For a visitor in a sync with no hub, which cannot ask about any other cluster."""
        for name in map(str, node.depends_on):
            if tree.rendered.is_visitor(name) and not await self.is_ready(run, tree, name):
                raise BlockedError(f"it depends on {name}, which is not ready")

    async def _await_needs(self, run: Run, tree: Tree, node: Node, settings: SyncSettings) -> None:
        from keyhaul.engine.needs import LiveNeed, stand_in, verdict_on

        for index, need in enumerate(node.needs):
            is_unit = _is_unit(tree, str(need.id))
            if is_unit:
                why = await self._why_unit_is_unfit(run, tree, node, index)
            elif str(need.id) not in tree.graph.nodes and (found := stand_in(tree, need)):
                expression = node.ready_expr(index, is_live=False) if need.expression else None
                why = expression and await verdict_on(node, index, expression, found)
            else:
                live = LiveNeed(self._view, tree, node, index, settings)
                why = await live.wait(partial(self.has_news, run), partial(self.pause, run))
            if why:
                error = BlockedError(f"it depends on {need.id}, {why}")
                error.is_by_unit = is_unit and need.is_ready
                raise error

    async def _why_unit_is_unfit(self, run: Run, tree: Tree, node: Node, index: int) -> str | None:
        from keyhaul.engine.needs import verdict_on

        need = node.needs[index]
        name, other = str(need.id), tree.graph.nodes[str(need.id)]
        if not need.is_ready:
            return None if await self.may_start(run, other) else "which its unit did not get as far as"
        if not need.expression:
            return None if await self.is_ready(run, tree, name) else "which is not ready"
        expression = node.ready_expr(index, is_live=False)
        while True:
            is_ready, status = await self.is_ready(run, tree, name), self._statuses[name]
            text = re.sub(r"(?<![\w.])(?=(?:status|spec|metadata)\.)", "dep.", expression.text)
            found, attempted = visible_to(node, tree, other, text), self.attempted.get(need.id)
            found["status"] = await status_of(
                self._view.client, tree, other, status, attempted, text, is_ready=is_ready
            )
            why = await verdict_on(node, index, expression, found)
            if not why or self._statuses[name] == status:
                return why

    async def _await_expression(
        self, run: Run, tree: Tree, node: Node, index: int, settings: SyncSettings
    ) -> None:
        needed, name = node.depends_on[index], str(node.depends_on[index])
        is_unit = _is_unit(tree, name)
        expression = node.ready_expr(index, is_live=not (is_unit or needed in tree.graph.unsent))
        while True:
            is_ready = is_unit and await self.is_ready(run, tree, name)
            status = self._statuses[name]
            if is_unit:
                other, attempted = tree.graph.nodes[name], self.attempted.get(needed)
                dep = visible_to(node, tree, other, expression.text)
                dep["status"] = await status_of(
                    self._view.client, tree, other, status, attempted, expression.text, is_ready=is_ready
                )
            elif not (dep := await self._outside_object(run, tree, node, needed, expression, settings)):
                return
            data = {"dep": dep, "self": declared(tree, node)}
            verdict = await in_thread(partial(expression.evaluate, data))
            if verdict is True:
                return
            # A dependency that ended meanwhile took this run to be one that would see for itself.
            if not is_unit or self._statuses[name] == status:
                break
        if verdict and node.manifest and node.manifest.mask.hides(("spec", "dependsOn", index, "readyExpr")):
            verdict = "cannot be evaluated"
        error = BlockedError(f"it depends on {needed}, for which its readyExpr {verdict or 'is false'}")
        error.is_by_unit = is_unit
        raise error

    async def _outside_object(
        self,
        run: Run,
        tree: Tree,
        node: Node,
        needed: ObjectId,
        expression: Expression,
        settings: SyncSettings,
    ) -> Object:
        """For a dependency that is no unit. Empty if only a sync that is no dry run would bring it."""
        if str(needed) not in tree.graph.nodes and needed in tree.graph.unsent:  # a part of Flux itself
            return flux_itself(tree, needed, expression.text)
        needed = _meant(tree, needed)
        if _is_delegated(tree, needed) and settings.dry_run:
            return {}
        if _is_delegated(tree, needed):  # its controller needs time, and no event would wake this run
            await self._is_ready_outside(run, tree, node, needed, settings)
        served = self._view.discovery.versions(*needed.type)
        if served and (live := await self._view.client.get(served[0], needed.namespace, needed.name)):
            return live
        await self._is_ready_outside(run, tree, node, needed, settings)  # raises if it is nowhere
        error = BlockedError(f"it depends on {needed}, which is not ready")
        error.is_by_unit = False
        raise error

    async def await_end(self, run: Run, name: str) -> None:
        while (other := self._queue.running.get(name)) and not (
            other.is_ready or other.triggers <= AFTERCARE
        ):
            await self._queue.park(run, other, f"{name} to be ready")

    async def is_ready(self, run: Run, tree: Tree, name: str) -> bool:
        """A unit that had no need to run is ready only once all that it would have waited for is."""
        checked = self.checked
        pending, seen = [name], {name}
        while pending:
            await self.await_end(run, current := pending.pop())
            status, node = self._statuses[current], tree.graph.nodes[current]
            is_paused = status.state is UnitState.PAUSED
            if not status.is_ready and (current == name or not is_paused):
                return False
            if current in checked or is_paused:
                continue
            upstream = {*map(str, node.plain_dependencies), *node.awaits} - seen
            pending += [each for each in upstream if _is_unit(tree, each)]
            seen |= upstream
        checked |= seen
        return True

    async def _is_ready_outside(
        self, run: Run, tree: Tree, node: Node, needed: ObjectId, settings: SyncSettings
    ) -> bool:
        graph, client = tree.graph, self._view.client
        is_known = str(needed) in graph.nodes
        if not is_known and needed in graph.unsent:  # a part of Flux itself
            return True
        needed = _meant(tree, needed)
        if _is_delegated(tree, needed):
            if settings.dry_run:
                return True
            errors = await wait_for_checks(
                client, self._view.discovery, [needed], (), settings.timeout, run.interruption
            )
            if errors and isinstance(errors[0], InterruptedWaitError):
                raise errors[0]
            return not errors
        served = self._view.discovery.versions(*needed.type)
        if live := served and await client.get(served[0], needed.namespace, needed.name):
            return bool(dig(live, "status", "conditions")) and not unready(needed, live)
        if tree.is_awaited and not is_known:
            await self._queue.park(run, SUPERSESSION, f"a build that may declare {needed}")
        if is_known or any(each.errors for each in tree.rendered.units):
            return False
        raise graph.missing_error(node, needed, "the repository or the cluster")


def _is_unit(tree: Tree, name: str) -> bool:
    return name in tree.graph.nodes and tree.graph.nodes[name].unit.is_followed


def _meant(tree: Tree, needed: ObjectId) -> ObjectId:
    """A delegated release that is named with no kind: the graph has no node for it."""
    as_release = needed._replace(group=V2_GROUP, kind="HelmRelease")
    is_unknown = str(needed) not in tree.graph.nodes and needed.type == KUSTOMIZATION
    return as_release if is_unknown and _is_delegated(tree, as_release) else needed


def _additive_kinds(tree: Tree) -> set[str]:
    """No tenant has a say in how Flux is set up."""
    units = (unit for unit in tree.rendered.units if not tenants_of(tree.graph, unit.name))
    return kinds_with_additive_check(each for unit in units for each in unit.manifests)


def _is_delegated(tree: Tree, object_id: ObjectId) -> bool:
    return is_release(object_id) and object_id in tree.targets and tree.is_applied(tree.targets[object_id])
