"""What one run of a unit works with."""

from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass, field

from keyhaul.apply.recorder import Recorder
from keyhaul.engine.queue import Run
from keyhaul.engine.status import UnitStatus
from keyhaul.kube.client import Client
from keyhaul.model import ObjectId
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Node
from keyhaul.tree.tenancy import account_of, acting_as
from keyhaul.tree.tree import Tree


@dataclass(repr=False)
class Attempt:
    run: Run
    tree: Tree
    """The one that it started from. A later tree supersedes the run only if it changes this unit."""
    node: Node
    last: UnitStatus
    recorder: Recorder
    client: Client
    """With keyhaul's own rights, this tree's secrets to scrub, and its own list of the server's warnings."""
    settings: SyncSettings
    before_writes: Callable[[], Awaitable[None]]
    drifted: Set[ObjectId] = field(default_factory=frozenset)
    is_applied: bool = False
    is_ready: bool = False
    rests: bool = False
    has_run_hook: bool = False
    has_new_projects: bool = False

    @property
    def acting(self) -> Client:
        """With the rights of the unit."""
        return acting_as(self.client, account_of(self.tree.graph, self.node))

    async def confirm(self) -> None:
        """Before it writes. Raises if the unit has a newer input, or has been suspended."""
        await self.before_writes()
        self.run.stop_if_superseded()
