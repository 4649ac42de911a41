"""Every object of one engine, with what is known of its health. It makes no request."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from msgspec import UNSET, structs

from keyhaul.apply.compare import MISSING
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.engine import Engine
from keyhaul.engine.records import Records
from keyhaul.engine.release_objects import Members
from keyhaul.engine.subjects import (
    Subject,
    is_for_presence,
    rule_of,
    watch_for_presence,
    watch_without_manifest,
    watches_of_unit,
)
from keyhaul.health.finding import GONE, HEALTHY, Finding, unknown
from keyhaul.health.readiness import NOT_SEEN
from keyhaul.health.wait import Watch, expires
from keyhaul.model import ObjectId
from keyhaul.problems import storable
from keyhaul.state.health import NOT_APPLIED, NOT_LOOKED_AT, is_present, with_health
from keyhaul.state.inventory import Entry
from keyhaul.state.report import Health, ObjectHealth, Report, UnitResult, UnitState
from keyhaul.tree.graph import Node
from keyhaul.tree.tree import Tree

_JUST_APPLIED = Finding(Health.PROGRESSING, "keyhaul has yet to look at this version")
_IDLE = (UnitState.PAUSED, UnitState.BLOCKED)
_WITH_HELM = Finding(Health.PROGRESSING, "helm has not finished")


class Counted(NamedTuple):
    id: ObjectId
    api_version: str
    unit: str
    entry: Entry
    """Its own, or its release's."""
    node: Node | None
    watch: Watch | None
    """None if being there is all its health, and its unit sees to that."""
    stamp: Hashable = None
    applied: str = ""


class Census:
    def __init__(self, view: ClusterView, engine: Engine, records: Records) -> None:
        self.engine, self._view, self._records, self._loaded = engine, view, records, records.stored
        assert engine.tree
        self.members = Members(view, records, engine.releases, str(engine.tree.settings.name))
        self.subjects: dict[tuple[str, ObjectId], Subject] = {}
        self._tree: Tree | None = None
        self._nodes: dict[str, Node] = {}
        self._watches: dict[str, dict[ObjectId, Watch]] = {}

    def node_of(self, unit: str) -> Node | None:
        tree = self.engine.tree
        if tree and tree is not self._tree:
            self._tree, self._watches = tree, {}
            self._nodes = {storable(name): node for name, node in tree.graph.nodes.items()}
        return self._nodes.get(unit)

    def releases(self) -> list[Entry]:
        return [each for each in self._records.entries.values() if each.release and is_present(each)]

    def objects(self) -> Iterator[Counted]:
        tree = self.engine.tree
        assert tree
        for key, entry in self._records.entries.items():
            if not is_present(entry):
                continue
            if entry.release:
                yield from self._of_release(entry)
                continue
            node, watch = self.node_of(entry.unit), None
            if node and entry.uid:
                watch = self._watches_of(tree, node).get(key)
                if key not in tree.targets:  # its unit did not render
                    watch = watch_without_manifest(key)
                if not watch and self._is_untended(tree, node, key):
                    watch = watch_for_presence(key)
            stamp = watch and (entry.uid, entry.digest, rule_of(watch))
            yield Counted(
                key, entry.api_version, entry.unit, entry, node, watch, stamp, entry.resource_version
            )

    def _is_untended(self, tree: Tree, node: Node, key: ObjectId) -> bool:
        """Whether its unit would neither notice that it has been deleted, nor make it again."""
        state = self.engine.statuses[node.name].state
        if (target := tree.targets.get(key)) is None:
            return state in (*_IDLE, UnitState.FAILED)
        return state in _IDLE and key in tree.sent and not expires(target)

    def as_last_stored(self, wanted: list[Counted]) -> dict[ObjectId, Finding]:
        """For those that a run has just found at the very version that an earlier sync had judged."""
        outcome = self._loaded and self._loaded.latest
        if not (wanted and self._loaded and outcome and outcome.unwell is not None):
            return {}
        versions = {(each.uid, each.resource_version, each.digest) for each in self._loaded.entries}
        unwell = {
            (each.kind, each.namespace or "", each.name): Finding(each.health, each.reason)
            for each in outcome.unwell
            if not each.cluster
        }
        found = {}
        for key, _, _, entry, node, watch, *_ in wanted:
            if entry.release or not (node and watch) or watch.is_customized or not entry.resource_version:
                continue
            is_same = (entry.uid, entry.resource_version, entry.digest) in versions
            finding = unwell.get(key[1:], HEALTHY)
            is_of_itself = finding == HEALTHY or (finding.reason == NOT_SEEN and key.kind != "DaemonSet")
            status = self.engine.statuses[node.name]
            if is_same and is_of_itself and status.is_applied and status.state not in _IDLE:
                found[key] = finding
        return found

    def add_to(self, report: Report) -> None:
        statuses = self.engine.statuses
        gone = {
            (each.unit, each.label)
            for unit in report.units
            if unit.state is UnitState.OUT_OF_SYNC and (node := self.node_of(unit.name))
            for each in statuses[node.name].objects
            if each.reason == MISSING
        }
        objects, by_unit, causes = [], defaultdict(list), dict[str, str]()
        for each in self.objects():
            finding = self._finding(each)
            if gone and each.entry.uid and (each.unit, str(each.id)) in gone:
                finding = Finding(Health.MISSING, GONE)
            result = ObjectHealth(
                api_version=each.api_version,
                kind=each.id.kind,
                namespace=each.id.namespace or None,
                name=each.id.name,
                unit=each.unit,
                file=each.entry.file,
                health=finding.health,
                reason=finding.reason,
            )
            objects.append(result)
            by_unit[each.unit].append(result)
            if finding.cause and (finding.health is Health.UNHEALTHY or each.unit not in causes):
                causes[each.unit] = finding.cause
        report.object_health = sorted(objects, key=lambda each: (each.namespace or "", each.kind, each.name))
        unread = {each.own_unit for each in self.releases() if not self.members.is_current(each)}
        report.units = [
            _with_cause(self._judged(each, by_unit[each.name], unread), causes.get(each.name))
            for each in report.units
        ]

    def _judged(self, unit: UnitResult, objects: list[ObjectHealth], unread: set[str]) -> UnitResult:
        unit, node = with_health(unit, objects), self.node_of(unit.name)
        if unit.health is not Health.HEALTHY or not node:
            return unit
        if node.unit.runs_on:  # its own cluster's word replaces this
            finding = Finding(Health.UNKNOWN, "its cluster has not told")
        elif failure := unit.name in unread and self.members.failures.get(unit.name):
            finding = unknown(failure)
        elif unit.state is UnitState.RUNNING or unit.name in unread:
            finding = Finding(Health.PROGRESSING)
        elif not (objects or unit.revision or self.engine.statuses[node.name].is_applied):
            finding = Finding(Health.UNKNOWN, "nothing of it has been applied")
        elif (known := self.members.known.get(unit.name)) and known.status in ("", "uninstalled"):
            finding = Finding(Health.MISSING, "the release is not installed")
        else:
            return unit
        return structs.replace(unit, health=finding.health, health_reason=finding.reason or UNSET)

    def _finding(self, each: Counted) -> Finding:
        if not (each.entry.uid or each.entry.release):
            return Finding(Health.UNKNOWN, NOT_APPLIED)
        if not each.node:
            return Finding(Health.UNKNOWN, NOT_LOOKED_AT)
        is_with_helm = each.entry.release and self.members.known[each.unit].status.startswith("pending")
        if is_with_helm and (not each.watch or is_for_presence(each.watch)):
            return _WITH_HELM
        if not each.watch:
            return HEALTHY
        subject = self.subjects.get((each.unit, each.id))
        if subject and subject.finding and subject.is_about(each.stamp, each.applied):
            return (
                _WITH_HELM if is_with_helm and subject.finding.health is Health.MISSING else subject.finding
            )
        return _JUST_APPLIED if each.node.name in self.engine.queue.running else _unlooked(subject)

    def _watches_of(self, tree: Tree, node: Node) -> dict[ObjectId, Watch]:
        if node.name not in self._watches:
            self._watches[node.name] = watches_of_unit(tree, node, tree.rendered.redactor.scrub)
        return self._watches[node.name]

    def _of_release(self, entry: Entry) -> Iterator[Counted]:
        unit = entry.own_unit
        if not (known := self.members.known.get(unit)):
            return
        node = self.node_of(unit)
        release = node.unit.release if node and isinstance(node.unit, ReleaseUnit) else None
        rules = tuple(release.health_rules) if release else ()
        revision = known.record, self.engine.releases.deploys[entry.id], self.members.is_current(entry)
        for at, (api_version, kind, namespace, name) in enumerate(known.objects):
            key = ObjectId(api_version.rpartition("/")[0], kind, namespace, name)
            watch = watch_without_manifest(key, rules, expires=at in known.expiring) if node else None
            if node and not watch and at not in known.expiring:
                watch = watch_for_presence(key)
            yield Counted(key, api_version, unit, entry, node, watch, watch and (revision, watch.rule))


def _unlooked(subject: Subject | None) -> Finding:
    return _JUST_APPLIED if subject and subject.finding else Finding(Health.UNKNOWN, NOT_LOOKED_AT)


def _with_cause(unit: UnitResult, cause: str | None) -> UnitResult:
    if cause and unit.waiting_for and unit.state is UnitState.RUNNING:
        return structs.replace(unit, reason=f"{unit.reason}; {cause}")
    return unit
