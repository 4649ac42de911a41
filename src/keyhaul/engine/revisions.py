"""Keeps in the inventory the last states of each unit, for `rollback`. The hub keeps those of its spokes."""

import hashlib
import hmac
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.engine import Engine
from keyhaul.problems import storable
from keyhaul.state.inventory import Inventory
from keyhaul.state.pins import Point, Revisions
from keyhaul.state.report import Health, UnitResult, UnitState, on_cluster, timestamp
from keyhaul.tree.graph import OF_THE_HUB, Node
from keyhaul.tree.named_inputs import inputs_named_by
from keyhaul.tree.pins import pinning_of
from keyhaul.tree.targets import Target
from keyhaul.tree.tree import Tree

_PROBATION_SECONDS = 600


class _Place(NamedTuple):
    engine: Engine
    tree: Tree
    node: Node


class Keeper:
    def __init__(self) -> None:
        self._digests: dict[str, tuple[Sequence[Target], str]] = {}

    def updated(
        self, head: Inventory, units: Sequence[UnitResult], hub: Engine, spokes: Mapping[str, Engine]
    ) -> tuple[Revisions, ...]:
        if not (tree := hub.tree):
            return head.revisions
        known, places = {each.unit: each for each in head.revisions}, dict(_places(hub, spokes))
        pinning = pinning_of(tree.rendered.context)
        pins, wish = (pinning.sync.pins, pinning.sync.wish) if pinning else ({}, None)
        commit = tree.rendered.origin.revision or (head.commit.id if head.commit else "")
        if wish:
            wish.units = units
            if place := places.get(wish.pin.unit):
                wish.digest = self._digest(wish.pin.unit, place, head) or ""
                wish.locks |= _own_locks(place.tree, place.node)
        for result in units if commit else ():
            name, place = result.name, places.get(result.name)
            if place is None or name in pins or (digest := self._digest(name, place, head)) is None:
                continue
            record = known.get(name) or Revisions(unit=name)
            if record.current != digest:
                record = replace(record, current=digest)
            if digest and (record.adopted or place.engine.moved):
                record = _with_adopted(record, place)
            if digest and _is_settled(result, place):
                record = _with_state(record, result, place, tree, commit)
            known[name] = record
        # A unit that is out of sight may only have a broken parent, or a cluster that does not answer.
        if all(each.state in (UnitState.SYNCED, UnitState.OUT_OF_SYNC) for each in units):
            names = {*(each.name for each in units), *pins}
            known = {name: each for name, each in known.items() if name in names}
        if len(self._digests) > len(places):
            self._digests = {name: each for name, each in self._digests.items() if name in places}
        return tuple(known.values())

    def _digest(self, name: str, place: _Place, head: Inventory) -> str | None:
        """Empty if it does not build, and None if that is not known yet."""
        unit, tree = place.node.unit, place.tree
        if unit.errors:
            return ""
        if unit.awaited or (unit.policy.paused and not unit.manifests and not place.node.is_release):
            return None
        if isinstance(unit, ReleaseUnit):
            finding = place.engine.releases.finding(unit)
            if finding is None:  # it has a new input, and may be held before it has read that
                return "" if place.engine.statuses[unit.name].state is UnitState.FAILED else None
            return finding[:16] if isinstance(finding, str) else ""
        targets = tree.by_unit.get(unit.name, ())
        if (last := self._digests.get(name)) and last[0] is targets:
            return last[1]
        parts = sorted(_part(tree, each, head.digest_key) for each in targets)
        digest = hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
        self._digests[name] = targets, digest
        return digest


def _part(tree: Tree, target: Target, key: bytes) -> str:
    """A pin on a release is no change to the unit that declares it."""
    if not is_release(target.id):
        return target.digest
    pinning = pinning_of(tree.rendered.context)
    manifest = (pinning and pinning.originals.get(str(target.id))) or target.manifest
    return hmac.digest(key, msgspec.json.encode(manifest.body, order="sorted"), "sha256").hex()


def _places(hub: Engine, spokes: Mapping[str, Engine]) -> Iterator[tuple[str, _Place]]:
    """By the hub's names. A spoke that has not taken in the hub's newest tree has nothing to say."""
    assert hub.tree
    for cluster, engine in (("", hub), *spokes.items()):
        tree = engine.tree
        if tree and tree.rendered.context.synced is hub.tree.rendered.context.synced:
            for name, node in tree.graph.nodes.items():
                if not node.unit.runs_on:
                    is_there = cluster and not tree.rendered.is_visitor(name)
                    yield (
                        storable(on_cluster(name, cluster) if is_there else name),
                        _Place(engine, tree, node),
                    )


def _with_adopted(record: Revisions, place: _Place) -> Revisions:
    """A render of the earlier revision cannot say that of a unit in another repository."""
    own = {each.id for each in place.tree.by_unit.get(place.node.name, ())}
    adopted = tuple(sorted(own & {*record.adopted, *place.engine.moved}))
    place.engine.moved.difference_update(own)
    return record if adopted == record.adopted else replace(record, adopted=adopted)


def _is_settled(result: UnitResult, place: _Place) -> bool:
    engine, name = place.engine, place.node.name
    status = engine.statuses[name]
    if place.node.is_release and (name in engine.queue.running or status.errors):
        return False  # only its run finds out what a tree has changed
    return status.is_applied and result.state is not UnitState.PAUSED


def _with_state(record: Revisions, result: UnitResult, place: _Place, hub: Tree, commit: str) -> Revisions:
    last = next((each for each in record.points if each.digest == record.current), None)
    is_healthy = result.state is UnitState.SYNCED and result.health is Health.HEALTHY
    if last and last.was_healthy:  # a pod that crashes soon after its start is ready for a moment
        is_new = (
            last.since > timestamp(time.time() - _PROBATION_SECONDS)
            if result.health is Health.UNHEALTHY
            else False
        )
        is_healthy = not is_new
    revision = place.tree.revision_of(place.node.name) or commit
    is_latest = last is not None and last is record.points[0]
    if last and is_latest and (last.commit, last.shown, last.was_healthy) == (commit, revision, is_healthy):
        return record
    locks: dict[str, str] = {}
    for tree, node in _feeders(place.tree, place.node, hub):
        if (pinning := pinning_of(tree.rendered.context)) and pinning.past_of(node.name):
            return record  # no one revision of the repository gives this state
        locks |= _own_locks(tree, node)
    own = "" if revision == commit else revision
    point = Point(
        digest=record.current,
        commit=commit,
        revision=own,
        source=next((key for key, each in locks.items() if each == own), ""),
        locks=tuple(sorted(locks.items())),
        since=last.since if last and is_latest else timestamp(),
        was_healthy=is_healthy,
        is_of_work_tree=hub.rendered.origin.revision is None,
    )
    return replace(record, points=record.with_point(point))


def _feeders(tree: Tree, node: Node, hub: Tree) -> Iterator[tuple[Tree, Node]]:
    """The unit itself, those above it, and those that declare what any of these reads."""
    waiting, seen = [(tree, node)], {(id(tree), node.name)}
    for tree, node in waiting:
        yield tree, node
        names = [node.parent] if node.parent else []
        if tree is not hub and tree.rendered.is_the_hubs(node.unit):
            tree, names = hub, [node.name.removeprefix(OF_THE_HUB)]
        elif node.manifest and node.id:
            found = (tree.targets.get(key) for key, _ in inputs_named_by(node.manifest, node.id.namespace))
            names += [each.unit for each in found if each]
        for name in names:
            if (id(tree), name) not in seen and name in tree.graph.nodes:
                seen.add((id(tree), name))
                waiting.append((tree, tree.graph.nodes[name]))


def _own_locks(tree: Tree, node: Node) -> dict[str, str]:
    visit = tree.rendered.visit
    context = visit.context if visit and node.name in visit.lookups else tree.rendered.context
    return context.locks_of(("inputs", node.id) if node.is_release else node.id or node.name)
