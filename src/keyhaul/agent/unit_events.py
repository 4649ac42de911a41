"""Kubernetes Events in each unit's own namespace, where its team can read them with its own rights."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from keyhaul.agent import log
from keyhaul.agent.events import create_event, event_message
from keyhaul.agent.summary import gist, written
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.model import Object, ObjectId
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.state.report import Report, UnitResult, UnitState
from keyhaul.tree.graph import Graph
from keyhaul.tree.tenancy import may_create, tenants_of
from keyhaul.tree.tenants import Chain
from keyhaul.waiting import cancel_all

_VERSIONS = {
    "Kustomization": "kustomize.toolkit.fluxcd.io/v1",
    "HelmRelease": "helm.toolkit.fluxcd.io/v2",
    "ResourceSet": "fluxcd.controlplane.io/v1",
    "Application": "argoproj.io/v1alpha1",
    "ApplicationSet": "argoproj.io/v1alpha1",
}
MOST_WAITING = 5000
REPEAT_SECONDS = 1800.0
"""A cluster keeps an Event for an hour, and a failure may last longer."""


class _Place(NamedTuple):
    unit: str
    about: Object
    strangers: Chain
    """The tenants of other namespaces that have a say over it."""


class _Event(NamedTuple):
    places: list[_Place]
    """The unit, and those above it up to one that no stranger declares."""
    level: str
    reason: str
    message: str


class _Told(NamedTuple):
    failure: object
    at: float


class UnitEvents:
    """They are written behind the passes, which wait for none."""

    def __init__(self) -> None:
        self._waiting: deque[_Event] = deque()
        self._told: dict[str, _Told] = {}
        self._pins: dict[str, str] = {}
        self._writer: asyncio.Task[None] | None = None
        self._has_warned = False
        self.graph: Callable[[], Graph | None] = lambda: None
        """That of the leader's present tree."""

    def hear(self, client: Client, report: Report) -> None:
        if not report.units:  # a failed fetch says nothing of them
            return
        units = {each.name: each for each in report.units if _object_of(each)}
        self._told = {name: told for name, told in self._told.items() if name in units}
        changes: dict[str, list[str]] = defaultdict(list)
        for result in written(report):
            for name in units.keys() & {result.unit, result.label}:  # a release is a unit too
                changes[name].append(f"{result.action} {result.placed}")
        errors: dict[str, list[Problem]] = defaultdict(list)
        for error in report.errors:
            for name in error.units or ():
                errors[name].append(error)
        for name, unit in units.items():
            if name in changes:
                self._add(units, name, "Normal", "Changed", event_message("Changed:", changes[name]))
            self._tell_pin(units, unit)
            self._judge(units, unit, errors.get(name, []))
        if self._waiting and not (self._writer and not self._writer.done()):
            self._writer = asyncio.create_task(self._write(client))

    async def end_turn(self, seconds: float) -> None:
        """The next leader tells of a standing failure again."""
        if self._writer:
            await asyncio.wait([self._writer], timeout=seconds)
            await cancel_all({self._writer})
        self._writer, self._told = None, {}
        self._waiting.clear()

    def _tell_pin(self, units: dict[str, UnitResult], unit: UnitResult) -> None:
        if unit.pinned_to and self._pins.get(unit.name) != unit.pinned_to:
            self._pins[unit.name] = unit.pinned_to
            message = f"Pinned to {short_revision(unit.pinned_to)} until `keyhaul resume`"
            self._add(units, unit.name, "Warning", "Pinned", message)
        elif not unit.pinned_to and self._pins.pop(unit.name, ""):
            self._add(units, unit.name, "Normal", "Unpinned", "It follows the repository again")

    def _judge(self, units: dict[str, UnitResult], unit: UnitResult, errors: list[Problem]) -> None:
        told, now = self._told.get(unit.name), time.monotonic()
        if errors or unit.state in (UnitState.FAILED, UnitState.BLOCKED):
            reason = "Blocked" if unit.state is UnitState.BLOCKED else "Failed"
            failure = frozenset(map(gist, errors)) or unit.reason
            if not (told and told.failure == failure and now - told.at < REPEAT_SECONDS):
                lines = [each.headline for each in errors] or [unit.reason or unit.state.value]
                if self._add(units, unit.name, "Warning", reason, event_message(f"{reason}:", lines)):
                    self._told[unit.name] = _Told(failure, now)
        elif told and unit.state is UnitState.SYNCED:
            at = f" at {short_revision(unit.revision)}" if unit.revision else ""
            if self._add(units, unit.name, "Normal", "Recovered", f"Recovered{at}"):
                del self._told[unit.name]

    def _add(self, units: dict[str, UnitResult], name: str, level: str, reason: str, message: str) -> bool:
        if has_room := len(self._waiting) < MOST_WAITING:
            self._waiting.append(_Event(self._places(units, name), level, reason, message))
        return has_room

    def _places(self, units: dict[str, UnitResult], name: str | None) -> list[_Place]:
        graph, places = self.graph(), []
        while graph and name and name in units and name in graph.nodes and (about := _object_of(units[name])):
            parent = graph.nodes[name].parent
            strangers = tuple(
                each for each in tenants_of(graph, parent) if each.namespace != about["namespace"]
            )
            places.append(_Place(name, about, strangers))
            name = parent if strangers else None
        return places

    async def _write(self, client: Client) -> None:
        """After a failure of the server, the others wait for the next pass."""
        with log.if_it_fails("recording Events"):
            while self._waiting:
                event = self._waiting.popleft()
                if not (place := await _first_rightful(client, event.places)):
                    continue
                message = event.message
                if place is not event.places[0]:
                    message = event_message(f"Of {event.places[0].unit}:", message.splitlines())
                try:
                    await create_event(client, place.about, event.level, event.reason, message)
                except ApiError as error:
                    if error.status not in (400, 403, 404, 422):
                        raise
                    self._refused(place, error)

    def _refused(self, place: _Place, error: ApiError) -> None:
        """An object that keyhaul only follows may name a namespace that is gone, or has never been."""
        if error.status == 403 and "being terminated" not in str(error) and not self._has_warned:
            self._has_warned = True
            hint = f"grant create on events in the namespace {place.about['namespace']}"
            log.warning("a unit's Events are not recorded", object=place.unit, hint=hint)


async def _first_rightful(client: Client, places: list[_Place]) -> _Place | None:
    """Otherwise a tenant could have keyhaul write its words into any namespace."""
    for place in places:
        about = place.about
        declared = ObjectId(
            about["apiVersion"].partition("/")[0], about["kind"], about["namespace"], about["name"]
        )
        if all([await may_create(client, tenant, declared) for tenant in place.strangers]):
            return place
    return None


def _object_of(unit: UnitResult) -> Object | None:
    """One that is declared on another cluster has its namespace there."""
    if not (declared := unit.declared_as) or "@" in unit.name or declared[0] not in _VERSIONS:
        return None
    kind, namespace, name = declared
    return {"apiVersion": _VERSIONS[kind], "kind": kind, "namespace": namespace, "name": name}
