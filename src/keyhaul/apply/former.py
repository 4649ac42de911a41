"""How objects were before Git changed them, so that the history can name the fields."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from keyhaul.apply.plan import digest_of
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId
from keyhaul.state.inventory import Entry
from keyhaul.tree.targets import Target
from keyhaul.tree.tree import Tree

_LOOKS = 20


class Former:
    """The agent has the tree before. A new process must ask the cluster, and does for only a few objects."""

    def __init__(self, entries: Mapping[ObjectId, Entry]) -> None:
        self._entries, self._looks_left = entries, _LOOKS
        self._targets: dict[ObjectId, Target] = {}

    def follow(self, old: Tree | None, new: Tree, changed: Iterable[str]) -> None:
        self._looks_left = _LOOKS
        self._targets = {key: each for key, each in self._targets.items() if self.declared(key)}
        for target in (each for name in changed for each in new.by_unit.get(name, ())) if old else ():
            if old and (before := old.targets.get(target.id)) and before.digest != target.digest:
                self._targets.setdefault(target.id, before)

    def declared(self, object_id: ObjectId) -> Target | None:
        """As it was when it was last written."""
        target, entry = self._targets.get(object_id), self._entries.get(object_id)
        return target if target and entry and digest_of(target) == entry.digest else None

    async def live(self, client: Client, resource: Resource, object_id: ObjectId) -> Object | None:
        if self._looks_left:
            self._looks_left -= 1
            with suppress(KeyhaulError):  # the write will tell
                return await client.get(resource, object_id.namespace, object_id.name)
        return None
