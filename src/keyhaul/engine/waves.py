"""What a wave asks of the units in it, before the next may start."""

from collections.abc import Sequence

from keyhaul.apply.view import ClusterView
from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.order import Order, Site
from keyhaul.errors import KeyhaulError, NotReadyError
from keyhaul.health.argo import is_ignored
from keyhaul.health.scripts import Purpose
from keyhaul.tree.graph import Node


class WaveError(NotReadyError):
    code = "wave"


class Children:
    def __init__(self, attempt: Attempt, order: Order, view: ClusterView, seconds: float) -> None:
        self._attempt, self._tree, self._order = attempt, attempt.tree, order
        self._view, self._seconds = view, seconds

    async def await_wave(self, children: Sequence[Node]) -> list[KeyhaulError]:
        for child in _of_kind(children, APPLICATION):
            await self._order.await_end(self._attempt.run, child.name)
        return await self._await_health(children, "wave", "its later waves wait for")

    async def await_all(self) -> list[KeyhaulError]:
        """For an Application in a rollout, whose health includes that of those that it declares."""
        children = self._tree.graph.children.get(self._attempt.node.name, ())
        counted = [each for each in children if each.manifest and not is_ignored(each.manifest.body)]
        return await self._await_health(counted, "application", "its rollout waits for")

    async def await_step(self, children: Sequence[Node]) -> list[KeyhaulError]:
        """A ResourceSet waits for every unit that the step makes."""
        for child in children:
            if not await self._order.is_ready(self._attempt.run, self._tree, child.name):
                message = f"its later steps wait for {child.name}, which is not ready"
                return [self._attempt.node.blame(WaveError(message))]
        return []

    async def _await_health(self, children: Sequence[Node], purpose: Purpose, who: str) -> list[KeyhaulError]:
        if not (children := _of_kind(children, APPLICATION_SET) + _of_kind(children, APPLICATION)):
            return []
        from keyhaul.engine.child_health import ChildHealth

        for child in children:
            health = ChildHealth(
                self._attempt, Site(self._tree, self._order, self._view), self._attempt.client
            )
            if health.counts(child) and (errors := await health.problems(child, purpose, self._seconds)):
                message = f"{who} {child.name}, which is not healthy"
                return [self._attempt.node.blame(WaveError(message, details=[str(each) for each in errors]))]
        return []


def _of_kind(nodes: Sequence[Node], kind: tuple[str, str]) -> list[Node]:
    return [each for each in nodes if each.id and each.id.type == kind]
