"""Finds, in a render of an earlier revision, how a pinned unit was declared and what it read."""

import copy
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from keyhaul.build.builds import Builds, run_tasks
from keyhaul.build.context import Context
from keyhaul.build.emitted import EmittedUnit
from keyhaul.build.lookup import Lookup
from keyhaul.build.past import Past
from keyhaul.build.rendered import Rendered
from keyhaul.build.tasks import BuildOutcome, problems_of
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import ARTIFACT_GENERATOR, INPUT_PROVIDER
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.printable import short_revision
from keyhaul.problems import storable
from keyhaul.state.pins import RollbackError
from keyhaul.tree.named_inputs import inputs_named_by
from keyhaul.tree.pins import Pinning, declared_ids, moment_of
from keyhaul.tree.tenants import Chain, audience, chain_with

ToSpoke = Callable[[Rendered], Rendered]


def recall(
    pinning: Pinning, context: Context, builds: Builds | None, to_spoke: ToSpoke | None = None
) -> None:
    """Each is a build of its own, so the agent keeps it, and a slow one delays no other unit."""
    tasks = [_Recall(pinning, name, context, to_spoke) for name in pinning.pins]
    for name, outcome in zip(pinning.pins, run_tasks(builds, context, tasks), strict=True):
        pin = pinning.pins[name]
        past = outcome.summary or Past(moment_of(pin), awaited=outcome.awaited and "its earlier revision")
        if past.awaited or not outcome.summary:
            past.error = RollbackError("its earlier revision is still being read")
        pinning.pasts[name] = past
        if (wish := pinning.sync.wish) and wish.pin is pin and not past.error:
            wish.declared = past.declared
            wish.commit, wish.locks = past.locks[""], {k: each for k, each in past.locks.items() if k}


class _Recall:
    stage = 0

    def __init__(self, pinning: Pinning, name: str, context: Context, to_spoke: ToSpoke | None) -> None:
        self._name, self._pin, self._to_spoke = name, pinning.pins[name], to_spoke
        self._render_at, self._namespace = pinning.sync.render_at, pinning.namespace
        self.name: Hashable = "past", name
        self.key: tuple[Any, ...] = (moment_of(self._pin),)
        self.lookup = Lookup((), "", context.files.redactor)

    def so_far(self) -> Unit:
        return Unit(self._name)

    def build(self, context: Context, lookup: Lookup) -> BuildOutcome:
        past = Past(moment_of(self._pin))
        try:
            hub = self._render_at(context, past.moment)
            self._fill(past, hub, self._to_spoke(hub) if self._to_spoke else hub)
        except KeyhaulError as error:
            past.error = copy.copy(error)
        return BuildOutcome(
            self.so_far(), problems=problems_of([past.error] if past.error else []), summary=past
        )

    def _fill(self, past: Past, hub: Rendered, here: Rendered) -> None:
        past.declared = frozenset(declared_ids(here.units, self._namespace))
        past.locks = {"": hub.origin.revision or ""}
        if any(storable(each.name) == self._name and not each.id for each in hub.units):
            return
        home = hub if here.is_visitor(self._name) else here
        if not (found := self._declaration_in(home)):
            failed = [f"{each.name}\t{each.errors[0].message}" for each in home.units if each.errors]
            raise RollbackError(
                f"the revision {short_revision(self._pin.revision)} does not declare it"
                + ", unless in a unit that does not build" * bool(failed),
                details=failed[:5],
                hint="choose another with --to, or roll back the unit that declares it",
            )
        own, past.declaration, parent = found
        units = {each.name: each for each in home.units}
        above = _lineage(units, parent)
        if emitter := next((each for each in above if isinstance(each, EmittedUnit)), None):
            raise RollbackError(
                f"its declaration comes from the chart of {emitter.name}, which Git does not hold",
                hint=f"roll back {emitter.name}",
            )
        self._add_inputs(past, home, own, _tenants(above))
        for rendered in (hub, here):
            for unit in rendered.units:
                past.locks |= rendered.context.locks_of(unit.id or unit.name)

    def _declaration_in(self, home: Rendered) -> tuple[ObjectId, Manifest, Unit] | None:
        units = {each.name: each for each in home.units}
        for unit in home.units:
            is_it = storable(unit.name) == self._name and not isinstance(unit, EmittedUnit)
            if is_it and unit.id and unit.declared_by and unit.parent:
                return unit.id, unit.declared_by, units[unit.parent]
            for manifest in (each for each in unit.manifests if is_release(each.id)):
                if (
                    storable(str(own := manifest.placed(unit.policy.namespace or self._namespace)))
                    == self._name
                ):
                    return own, manifest, unit
        return None

    def _add_inputs(self, past: Past, home: Rendered, own: ObjectId, tenants: Chain) -> None:
        assert past.declaration
        visible = dict(_visible(home, self._namespace, tenants))
        is_whole = not any(each.errors for each in home.units)
        waiting = list(inputs_named_by(past.declaration, own.namespace))
        if own.kind == "ResourceSet":  # it may choose them by label
            waiting += [(key, False) for key in visible if key.type == INPUT_PROVIDER]
        for key, is_optional in waiting:
            if key.kind == "ExternalArtifact":
                waiting += [(each, False) for each in visible if each.type == ARTIFACT_GENERATOR]
            if key in past.inputs:
                continue
            if (found := visible.get(key)) and not found.generated:  # only the cluster keeps drawn values
                past.inputs[key] = found
                waiting += inputs_named_by(found, key.namespace)
            elif not (found or key.group):
                past.lacking[key] = is_optional and is_whole


def _lineage(units: dict[str, Unit], unit: Unit) -> list[Unit]:
    """From its path down to it."""
    return [*_lineage(units, units[unit.parent]), unit] if unit.parent else [unit]


def _tenants(lineage: list[Unit]) -> Chain:
    chain: Chain = ()
    for unit in lineage:
        chain = chain_with(chain, unit)
    return chain


def _visible(home: Rendered, namespace: str, tenants: Chain) -> Iterator[tuple[ObjectId, Manifest]]:
    """Not what another tenant declared outside its namespace."""
    units = {each.name: each for each in home.units}
    for unit in home.units:
        chain = _tenants(_lineage(units, unit))
        for manifest in (*unit.manifests, *(unit.holders if isinstance(unit, EmittedUnit) else ())):
            key = manifest.placed(unit.policy.namespace or namespace)
            below = audience(chain, key.namespace)
            if tenants[: len(below)] == below and not manifest.gives_way:
                yield key, manifest
