"""What each provider last exported. The operator keeps that in a status, and keyhaul in its inventory."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from keyhaul.build.context import Context
from keyhaul.model import NOTHING_SECRET, Mask, Object, ObjectId


@dataclass(frozen=True, repr=False)
class Export:
    type: str
    results: list[Object]
    """Without the defaults."""
    defaults: Object
    mask: Mask = NOTHING_SECRET
    """Of the defaults."""
    forced: str = ""
    """The last request to ignore the schedule that has been met."""

    def encoded(self) -> str:
        paths = [sorted(each, key=repr) for each in (self.mask.values, self.mask.keys)]
        return json.dumps([self.type, self.results, self.defaults, paths, self.forced])

    @classmethod
    def decoded(cls, text: str) -> "Export":
        kind, results, defaults, paths, forced = json.loads(text)
        return cls(kind, results, defaults, Mask(*(frozenset(map(tuple, each)) for each in paths)), forced)


@runtime_checkable
class ExportMemory(Protocol):
    def recorded_export(self, provider: ObjectId) -> str | None:
        """Encoded."""

    def operators_provider(self, provider: ObjectId) -> Object | None:
        """The object that the Flux Operator has left in the cluster: two fields of its status."""


@dataclass(repr=False)
class _Exports:
    """Of one render."""

    memory: ExportMemory | None = None
    noted: dict[ObjectId, str] = field(default_factory=dict)


def _exports(context: Context) -> _Exports:
    return context.once(_Exports, _Exports)


def use_memory(context: Context, cluster: object) -> None:
    """Before any ResourceSet is built."""
    if isinstance(cluster, ExportMemory):
        _exports(context).memory = cluster


def noted_exports(context: Context) -> Mapping[ObjectId, str]:
    return _exports(context).noted.copy()


def has_memory(context: Context) -> bool:
    return _exports(context).memory is not None


def recorded(context: Context, provider: ObjectId) -> Export | None:
    text = context.ask_the_cluster(_recorded, provider)
    return None if text is None else Export.decoded(text)


def left_by_operator(context: Context, provider: ObjectId) -> Object | None:
    return context.ask_the_cluster(_left_by_operator, provider)


def note(context: Context, provider: ObjectId, export: Export) -> None:
    """As a question, so that a later render which keeps this build notes it too."""
    context.ask(_note, provider, export.encoded())


def _recorded(context: Context, provider: ObjectId) -> str | None:
    memory = _exports(context).memory
    return memory.recorded_export(provider) if memory else None


def _left_by_operator(context: Context, provider: ObjectId) -> Object | None:
    memory = _exports(context).memory
    return memory.operators_provider(provider) if memory else None


def _note(context: Context, provider: ObjectId, text: str) -> None:
    _exports(context).noted[provider] = text
