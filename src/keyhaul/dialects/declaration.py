"""What the tree needs to know of an object that stands for more objects."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from keyhaul.build.context import Context
from keyhaul.build.lockdown import Standing
from keyhaul.build.lookup import Lookup
from keyhaul.model import ClusterRef, Manifest, ObjectId, Unit


class Declaration(ABC):
    def __init__(self, manifest: Manifest, object_id: ObjectId) -> None:
        self.manifest = manifest
        self.unit = Unit(str(object_id), id=object_id, declared_by=manifest)
        self.variables: Mapping[str, str] = {}
        """The operator's, if it takes the place of a path."""
        self.standing = Standing()
        self.visits: ClusterRef | None = None
        """The other cluster that it is being built for. Without it, such a unit only says which that is."""

    def covers(self, context: Context, lookup: Lookup, path: str) -> bool:
        """Whether it stands for this folder of the synced source."""
        return False

    @abstractmethod
    def render(self, context: Context, lookup: Lookup) -> None:
        """Fills in the unit, or raises.

        `lookup` raises `AwaitedError` for an object that another unit may yet declare. This is then called
        again, so it keeps what was costly to make.
        """

    def provisional(self) -> list[Manifest]:
        """While it waits: what it has built so far."""
        return []
