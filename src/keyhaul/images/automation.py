"""What a dialect gives: one set of images that are written to one branch in one commit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.errors import KeyhaulError
from keyhaul.images.model import Change, Image, Place, Policy
from keyhaul.images.settings import ImageSettings
from keyhaul.images.target import Target
from keyhaul.images.workspace import Workspace
from keyhaul.model import Unit
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.tenants import ClusterQueries, Declared, Tenants

Wanted = Callable[[Place], Image | None]
"""What a place should have. None to leave it alone. The image may be the one that it has."""


@dataclass(repr=False)
class Scene:
    """One render, as the dialects see it."""

    rendered: Rendered
    settings: ImageSettings
    namespace: str = "default"
    cluster: ClusterQueries | None = None
    commits: bool = True
    """False where only a work tree is edited, which takes no signing key."""

    def lookup_for(self, unit: Unit) -> Lookup:
        """The objects that count for those that this unit declares, and then the cluster's."""
        return self._tenants.lookup_for(Unit("", parent=unit.name))

    @cached_property
    def _tenants(self) -> Tenants:
        tenants = Tenants(Lookup((), self.namespace, self.rendered.redactor, self.cluster), None)
        for unit in self.rendered.units:
            tenants.publish(unit, Declared(unit.manifests, unit.policy.namespace or self.namespace))
        return tenants


class Automation(ABC):
    def __init__(self, subject: str, context: Context, target: Target, policies: Sequence[Policy]) -> None:
        """`context` has the keys that it may use."""
        self.subject, self.context, self.target, self.policies = subject, context, target, tuple(policies)
        self.paused = ""
        """Why it writes nothing."""
        self.seconds = 300.0
        """How often its branch is looked at, if that is not the synced one."""

    def open(self, snapshot: Snapshot) -> Workspace:
        """For a revision of its target."""
        return Workspace(self.context.files_of(snapshot, self.context.files.opener))

    @abstractmethod
    def places(self, workspace: Workspace) -> list[Place]:
        """A file that cannot be read goes into `workspace.problems`, and is left alone."""

    @abstractmethod
    def update(self, workspace: Workspace, wanted: Wanted) -> list[Change]:
        """Edits the workspace. Returns only what it has really changed."""

    @abstractmethod
    def message(self, changes: Sequence[Change]) -> str:
        """For the commit."""

    def updates_another_branch(self) -> bool:
        """Whether the rendered files are known not to stand for its branch of their repository."""
        return False

    def push_branch(self, changes: Sequence[Change]) -> str:
        return self.target.push_branch


Found = Automation | KeyhaulError
"""A dialect yields an error, with its place, for what cannot work. That stops no other automation."""
