"""Tells drift from an object's ordinary life, and slows the repairs when another controller fights back."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from keyhaul.engine.queue import Backoff
from keyhaul.errors import DriftError
from keyhaul.kube.client import FIELD_MANAGER
from keyhaul.model import Object, ObjectId
from keyhaul.problems import shortened

_PROMPT_REPAIRS = 3
_FIGHT = Backoff(1, 300)
_CALM_SECONDS = 30.0
"""A repair that holds for this long ends a fight."""
_FRUITLESS_SECONDS = 1.0
"""Between two looks at an object that others keep changing in ways that are theirs to choose."""
_RECENT_SECONDS = 15


class _Version(NamedTuple):
    uid: str
    number: int
    """0 for one that cannot be compared."""
    ownership: int | None
    """None once it has gone."""


@dataclass
class _Repairs:
    count: int = 0
    last: float = 0.0
    next_look: float = 0.0
    culprit: str = ""


class Drift:
    """To take or drop a field of ours, a writer must change who manages it. A status write does not."""

    def __init__(self, server_time: Callable[[], float]) -> None:
        self._server_time, self._now = server_time, asyncio.get_running_loop().time
        self._known: dict[ObjectId, _Version] = {}
        self._repairs: dict[ObjectId, _Repairs] = {}
        self._culprits: dict[ObjectId, str] = {}
        self.suspects: set[ObjectId] = set()

    def applied(self, object_id: ObjectId, metadata: Object) -> None:
        """It is as it should be. The event of our own write may have come first."""
        version, known = _version(metadata), self._known.get(object_id)
        if known and known.uid == version.uid and (known.ownership is None or known.number > version.number):
            if known.ownership != version.ownership:
                self.suspects.add(object_id)
            return
        self._known[object_id] = version
        self.suspects.discard(object_id)
        if metadata.get("deletionTimestamp"):  # it came between the plan and the comparison
            self.suspects.add(object_id)

    def observed(self, object_id: ObjectId, metadata: Object | None, *, is_first_news: bool = False) -> bool:
        """Returns whether only its status has changed. `is_first_news` suspects one that was never seen."""
        known = self._known.get(object_id)
        if metadata is None:
            if (known.ownership is not None) if known else is_first_news:
                self._suspect(object_id, "")
            self._known[object_id] = _Version(known.uid if known else "", known.number if known else 0, None)
            return False
        version = _version(metadata)
        if known and known.ownership is not None and 0 < version.number <= known.number:
            return False
        if known and known.ownership is None and version[:2] == known[:2]:
            self.suspects.discard(object_id)  # a list from before it was made had said that it was missing
            self._known[object_id] = version
            return False
        self._known[object_id] = version
        is_same = known is not None and known.ownership == version.ownership
        if not is_same and (known or is_first_news):
            self._suspect(object_id, self._last_writer(metadata))
        return is_same

    def due_at(self, object_id: ObjectId) -> float:
        """On the event loop's clock."""
        return self._repairs[object_id].next_look if object_id in self._repairs else 0.0

    def looked_at(self, object_id: ObjectId, *, was_repaired: bool) -> str:
        """Returns who had changed it, if that is known."""
        repairs, now = self._repairs.setdefault(object_id, _Repairs()), self._now()
        culprit = self._culprits.pop(object_id, "")
        if not was_repaired:
            repairs.next_look = max(repairs.next_look, now + _FRUITLESS_SECONDS)
            return culprit
        repairs.count, repairs.last, repairs.culprit = repairs.count + 1, now, culprit or repairs.culprit
        excess = repairs.count - _PROMPT_REPAIRS + 1
        repairs.next_look = now + _FIGHT.after(excess) if excess > 0 else 0.0
        return culprit

    def fights(self) -> Iterator[tuple[ObjectId, DriftError]]:
        for object_id, repairs in self._repairs.items():
            is_on = object_id in self.suspects or self._now() - repairs.last < _CALM_SECONDS
            if repairs.count >= _PROMPT_REPAIRS and is_on:
                who = f"the field manager {repairs.culprit}" if repairs.culprit else "something"
                hint = "stop that writer, or leave the field to it: take it out of Git, or ignore it"
                message = f"{who} keeps changing it, so it is repaired less and less often"
                yield object_id, DriftError(message, subject=str(object_id), hint=hint)

    def forget(self, object_id: ObjectId) -> None:
        for known in (self._known, self._repairs, self._culprits):
            known.pop(object_id, None)
        self.suspects.discard(object_id)

    def _suspect(self, object_id: ObjectId, culprit: str) -> None:
        repairs = self._repairs.get(object_id)
        # The event of our own repair may come before its answer. It is no new drift, and names nobody.
        is_new = object_id not in self.suspects and object_id not in self._culprits
        if repairs and repairs.count and is_new and self._now() - repairs.last > _CALM_SECONDS:
            del self._repairs[object_id]
        self.suspects.add(object_id)
        self._culprits[object_id] = culprit or self._culprits.get(object_id, "")

    def _last_writer(self, metadata: Object) -> str:
        """A writer that only removes a field leaves no trace."""
        writes = [
            (datetime.fromisoformat(each["time"]).timestamp(), str(each.get("manager")))
            for each in metadata.get("managedFields") or ()
            if each.get("time")
            and each.get("subresource") != "status"
            and each.get("manager") != FIELD_MANAGER
        ]
        when, manager = max(writes, default=(0.0, ""))
        return shortened(manager, 128) if self._server_time() - when < _RECENT_SECONDS else ""


def _version(metadata: Object) -> _Version:
    managers = [
        (each.get("manager"), each.get("fieldsV1"), each.get("manager") == FIELD_MANAGER and each.get("time"))
        for each in metadata.get("managedFields") or ()
        if each.get("subresource") != "status"
    ]
    text = metadata.get("resourceVersion", "")
    facts = metadata.get("uid"), metadata.get("deletionTimestamp"), metadata.get("labels"), managers or text
    ownership = hash(msgspec.json.encode(facts, order="sorted"))
    return _Version(metadata.get("uid", ""), int(text) if text.isdecimal() else 0, ownership)
