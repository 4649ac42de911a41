"""What a visitor needs of the hub before it may write: its parent's leave, its dependencies, its gates.

The hub's graph has every unit that the hub declares, and mirrors the statuses of those that run elsewhere.
So a visitor's run waits in the hub's `Order` as any other would, whichever cluster it waits for.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from keyhaul.engine.attempt import Attempt
from keyhaul.engine.order import Order
from keyhaul.engine.permission import Hold, Permission
from keyhaul.errors import InterruptedWaitError, RejectedError
from keyhaul.kube.client import Client
from keyhaul.tree.graph import OF_THE_HUB, Node
from keyhaul.tree.tenancy import check_may_declare
from keyhaul.tree.tree import Tree


class Home(NamedTuple):
    """The hub, as it is now."""

    tree: Tree
    order: Order
    permission: Permission
    client: Client


@dataclass(frozen=True, repr=False)
class Clearance:
    home: Callable[[], Home]
    catch_up: Callable[[], Awaitable[None]]
    """Ends when the spoke has the hub's newest tree."""
    check_inputs: Callable[[], Awaitable[None]]
    """Reads again what the builds have read of the hub."""
    why_not_pruned: Callable[[], str | None]

    async def may_start(self, attempt: Attempt) -> bool:
        home, node = await self._find(attempt)
        if cycle := home.tree.graph.cycles.get(node.name):
            raise cycle
        if attempt.last.is_applied:
            return home.order.gates.get(node.name, True)
        return await home.order.may_start(attempt.run, node)

    async def await_dependencies(self, attempt: Attempt) -> None:
        home, node = await self._find(attempt)
        await home.order.await_dependencies(attempt.run, home.tree, node, attempt.settings)
        if not attempt.settings.dry_run:
            await self.check_inputs()
        await self._find(attempt)

    async def admit(self, attempt: Attempt) -> None:
        """It comes last, so no leave that was given for a newer tree serves an older one."""
        home, node = await self._find(attempt)
        try:
            await check_may_declare(home.client, home.tree.graph, node)
        except RejectedError as error:
            error.message = f"on the hub, {error.message}"
            raise
        await self._find(attempt)

    def hold(self, name: str, is_turn: bool = False) -> Hold | None:
        home = self.home()
        node = home.tree.graph.nodes.get(name.removeprefix(OF_THE_HUB))
        ask = home.permission.turn_hold if is_turn else home.permission.hold
        return ask(home.tree, node) if node else None

    async def _find(self, attempt: Attempt) -> tuple[Home, Node]:
        await self.catch_up()
        attempt.run.stop_if_superseded()
        home = self.home()
        if not (node := home.tree.graph.nodes.get(attempt.node.name)):
            raise InterruptedWaitError("the hub no longer declares it")
        return home, node
