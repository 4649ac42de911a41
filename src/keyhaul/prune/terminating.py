"""Objects that have been deleted, and that a finalizer keeps in the cluster."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.live import read_live
from keyhaul.model import NAMESPACE, Object, ObjectId, dig
from keyhaul.waiting import is_set_within

_LONGEST_PAUSE = 2.0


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
        self._interruption = interruption or asyncio.Event()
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
        end, pause = time.monotonic() + seconds, 0.05
        while waiting := [each for each in ids if each in self.remaining]:
            await self._look_at(waiting)
            deadlines = [self.remaining[each].deadline for each in waiting if each in self.remaining]
            if (left := min(end, max(deadlines, default=0)) - time.monotonic()) <= 0:
                return
            with doing(f"waiting for {waiting[0]} to go"):
                if await is_set_within(self._interruption, min(pause, left)):
                    self.was_interrupted = True
                    return
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _look_at(self, ids: Collection[ObjectId]) -> None:
        namespaces = [each for each in ids if each.type == NAMESPACE]
        live = await read_live(self._client, self._discovery, set(ids) - set(namespaces), metadata_only=True)
        live |= await read_live(self._client, self._discovery, namespaces, metadata_only=False)
        for object_id in ids:
            found, state = live.get(object_id), self.remaining[object_id]
            if isinstance(found, KeyhaulError):
                continue
            if found is None or found["metadata"]["uid"] != state.uid:
                del self.remaining[object_id]
            else:
                state.finalizers = (*finalizers_of(found), *(dig(found, "spec", "finalizers") or ()))
                state.details = _conditions_of(found)


def finalizers_of(live: Object) -> tuple[str, ...]:
    return tuple(dig(live, "metadata", "finalizers") or ())


def _conditions_of(namespace: Object) -> list[str]:
    """They name the kinds and finalizers that are left in it."""
    conditions = dig(namespace, "status", "conditions") or ()
    return [str(each.get("message")) for each in conditions if each.get("status") == "True"]
