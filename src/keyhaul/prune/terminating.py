"""Objects that have been deleted, and that a finalizer keeps in the cluster."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError
from keyhaul.kube.changes import Version, following, version_of
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.live import read_live
from keyhaul.model import NAMESPACE, Object, ObjectId, dig
from keyhaul.waiting import waiting_for

_FIRST_PAUSE = 0.05


class TerminatingError(KeyhaulError):
    code = "terminating"
    temporary = True


@dataclass
class Terminating:
    uid: str
    deadline: float
    """After this it counts as stuck."""
    finalizers: tuple[str, ...] = ()
    details: list[str] = field(default_factory=list)

    @property
    def reason(self) -> str:
        names = ", ".join(self.finalizers)
        return "it is still being deleted" + (f", and waits for the finalizer {names}" if names else "")

    def error(self, object_id: ObjectId) -> TerminatingError:
        hint = "the controller that set a finalizer must run to remove it; its log may say what it waits for"
        return TerminatingError(self.reason, subject=str(object_id), details=self.details, hint=hint)


class Deletions:
    """Follows deleted objects until they have gone."""

    def __init__(
        self, client: Client, discovery: Discovery, seconds: float, interruption: asyncio.Event | None = None
    ) -> None:
        self._client, self._discovery, self._seconds = client, discovery, seconds
        self._interruption = interruption
        self.remaining: dict[ObjectId, Terminating] = {}
        self.was_interrupted = False

    def add(self, object_id: ObjectId, uid: str, deleted_at: str | None = None) -> None:
        """The time counts from the deletion, so that no later pass waits for a stuck object again."""
        spent = 0.0
        if deleted_at:
            spent = self._client.cluster.server_time() - datetime.fromisoformat(deleted_at).timestamp()
        self.remaining[object_id] = Terminating(uid, time.monotonic() + self._seconds - max(spent, 0))

    async def wait(self, ids: Collection[ObjectId], seconds: float = float("inf")) -> None:
        """Until each has gone or is stuck. It looks at least once."""
        end = time.monotonic() + seconds
        versions = await self._look_at([each for each in ids if each in self.remaining])
        if time.monotonic() >= self._last_deadline(ids, end):
            return
        with (
            following(self._client, self._interruption, _FIRST_PAUSE) as changes,
            doing("waiting for deletions") as activity,
            waiting_for(self._awaited(ids)) as reword,
        ):
            while time.monotonic() < (deadline := self._last_deadline(ids, end)):
                reword(self._awaited(ids))
                activity.description = f"waiting for {self._awaited(ids)}"
                read = {each: versions.get(each) for each in ids if each in self.remaining}
                due = await changes.due(self._discovery, read, deadline)
                if due is None:
                    self.was_interrupted = True
                    return
                versions |= await self._look_at(due)

    def _last_deadline(self, ids: Collection[ObjectId], end: float) -> float:
        deadlines = [self.remaining[each].deadline for each in ids if each in self.remaining]
        return min(end, max(deadlines, default=0))

    def _awaited(self, ids: Collection[ObjectId]) -> str:
        first, *others = (each for each in ids if each in self.remaining)
        return f"{first} and {len(others)} more to go" if others else f"{first} to go"

    async def _look_at(self, ids: Collection[ObjectId]) -> dict[ObjectId, Version]:
        namespaces = [each for each in ids if each.type == NAMESPACE]
        live = await read_live(self._client, self._discovery, set(ids) - set(namespaces), metadata_only=True)
        live |= await read_live(self._client, self._discovery, namespaces, metadata_only=False)
        for object_id in ids:
            found, state = live.get(object_id), self.remaining.get(object_id)
            if isinstance(found, KeyhaulError) or state is None:
                continue
            if found is None or found["metadata"]["uid"] != state.uid:
                del self.remaining[object_id]
            else:
                state.finalizers = (*finalizers_of(found), *(dig(found, "spec", "finalizers") or ()))
                state.details = _conditions_of(found)
        return {each: version_of(live.get(each)) for each in ids}


def finalizers_of(live: Object) -> tuple[str, ...]:
    return tuple(dig(live, "metadata", "finalizers") or ())


def _conditions_of(namespace: Object) -> list[str]:
    """They name the kinds and finalizers that are left in it."""
    conditions = dig(namespace, "status", "conditions") or ()
    return [str(each.get("message")) for each in conditions if each.get("status") == "True"]
