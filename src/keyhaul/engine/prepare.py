"""Joins a render with what the cluster has recorded, into the Tree that the units run from."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from msgspec import structs

from keyhaul.apply.view import ClusterView
from keyhaul.build.duplicates import fail_duplicates
from keyhaul.build.rendered import Rendered
from keyhaul.build.sieve import Sieve
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.delegate import delegate_releases, keyed_stamp
from keyhaul.dialects.helm.release import Release, is_release
from keyhaul.dialects.helm.units import read_release, release_units, releases_of
from keyhaul.dialects.kinds import is_followed
from keyhaul.engine.checksums import Checksums
from keyhaul.engine.claim import claim_namespace
from keyhaul.engine.records import Records
from keyhaul.errors import KeyhaulError
from keyhaul.model import SECRET, Manifest, ObjectId, Unit
from keyhaul.problems import storable
from keyhaul.state.pins import RollbackError
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.pins import Pinning, pinning_of
from keyhaul.tree.scope import withhold_outsiders
from keyhaul.tree.suspensions import Suspended, honour, with_pins
from keyhaul.tree.targets import Target, Targets
from keyhaul.tree.tenancy import Rights, account_of, tenants_of
from keyhaul.tree.tree import Tree
from keyhaul.tree.umbrellas import await_emitted
from keyhaul.tree.unseen import Unseen

_OUTSIDE_ITS_RIGHTS, _NEWCOMER, _SETTLED, _OWNER = range(4)


class Preparer:
    def __init__(self, view: ClusterView, records: Records, settings: SyncSettings) -> None:
        self._view, self._records, self._settings = view, records, settings
        self._namespace = settings.namespace or view.client.transport.config.namespace
        self._targets = Targets(self._namespace, settings.name, records.head.digest_key)
        self._checksums = Checksums(view, self._namespace, records.head.digest_key)
        self._generating = Sieve(lambda manifest: manifest.generated)
        self._releasing = Sieve(lambda manifest: is_release(manifest.id))
        self._last_graph: Graph | None = None
        self._by_unit: dict[str, list[Target]] = {}
        self._by_id: dict[ObjectId, Target] = {}
        self.refused: dict[str, list[KeyhaulError]] = {}
        """The units of the last render that lost an object from which others can be built."""

    async def prepare(self, rendered: Rendered, suspensions: Mapping[str, str]) -> Tree:
        """It changes the render's units: it fails some, pauses some, and fills in generated values."""
        records, settings, units = self._records, self._settings, rendered.units
        rights, suspended = Rights(self._view.client, lambda: self._view.discovery), Suspended()
        if suspensions:
            suspended = honour(suspensions, units, records.whole(), settings, self._namespace)
        if settings.delegate_releases and (pinning := pinning_of(rendered.context)):
            _refuse_delegated(units, pinning)
        await self._keep_generated(units)
        await self._checksums.key(units)
        if settings.delegate_releases:
            delegate_releases(rendered, self._namespace, keyed_stamp(records.head.digest_key))
        warnings = await self._settle_duplicates(units, rights)
        outside = {}
        if settings.allowed_namespaces:
            outside = withhold_outsiders(units, _flat(self._by_unit), settings, self._namespace)
            self._make_targets(units)
        graph = self._graph(units, suspended)
        if pinning := pinning_of(rendered.context):
            self._pin_releases(graph, pinning, rendered)
            suspended = with_pins(suspended, pinning, rendered, graph, records.whole(), settings)
        targets, warnings = self._by_id, [*suspended.warnings, *warnings]
        records.head = claim_namespace(records.head, targets.values(), settings)
        releases = graph.releases if not settings.delegate_releases else release_units(units, self._namespace)
        return Tree(
            rendered,
            graph,
            self._by_unit,
            targets,
            releases_of(releases),
            Unseen(graph, targets.values(), rights.may_write, records.lineage.accounts_from),
            suspended,
            dataclasses.replace(settings, prune=settings.prune and not suspended.holds_pruning),
            self._namespace,
            outside,
            warnings,
        )

    def place(self, tree: Tree) -> None:
        """After new kinds have come. Their scope was a guess."""
        served = self._view.discovery.versions
        if any(
            kinds[0].namespaced != bool(each.namespace)
            for each in tree.targets
            if "." in each.group and (kinds := served(*each.type))
        ):
            targets = Targets(self._namespace, self._settings.name, self._records.head.digest_key)
            tree.by_unit = targets.of(tree.rendered.units, self._view.discovery)
            tree.targets = {each.id: each for each in _flat(tree.by_unit)}
            for name in ("sent", "types", "wanted"):
                vars(tree).pop(name, None)

    def _pin_releases(self, graph: Graph, pinning: Pinning, rendered: Rendered) -> None:
        for unit in graph.releases:
            if not (pin := pinning.pin_of(unit.name, rendered)):
                continue
            past, today = pinning.past_of(unit.name), pinning.originals.get(unit.name)
            unit.revision = pin.revision
            if past and past.awaited:
                unit.awaited = past.awaited
            elif past and past.error:
                unit.fail(unit.blame(copy.copy(past.error)))
            elif today and unit.release and _is_another_release(unit.release, today):
                message = "at that revision it was another release: its name or one of its namespaces differs"
                unit.fail(unit.blame(RollbackError(message, hint="revert the commit, and `keyhaul resume`")))

    def _make_targets(self, units: Sequence[Unit]) -> None:
        before, by_id = self._by_unit, self._by_id.copy()
        if self._has_duplicates():  # which of them has the place would depend on the order
            before, by_id = {}, {}
        self._by_unit = after = self._targets.of(units, self._view.discovery)
        for name, targets in before.items():
            if after.get(name) is not targets:
                for target in targets:
                    del by_id[target.id]
        for name, targets in after.items():
            if before.get(name) is not targets:
                by_id.update({each.id: each for each in targets})
        self._by_id = by_id

    def _has_duplicates(self) -> bool:
        return len(self._by_id) != sum(map(len, self._by_unit.values()))

    async def _keep_generated(self, units: Sequence[Unit]) -> None:
        records = self._records
        if self._generating.units_in(units) or records.head.generated:
            from keyhaul.engine.generated.keep import keep_generated  # X.509 is slow to load

            kept = await keep_generated(
                self._view.client, self._view.discovery, units, records.whole(), self._settings
            )
            if kept.generated != records.head.generated:
                records.head = structs.replace(records.head, generated=kept.generated)
                records.must_store()

    async def _settle_duplicates(self, units: Sequence[Unit], rights: Rights) -> list[KeyhaulError]:
        self._make_targets(units)
        self.refused = {}
        if not self._has_duplicates():
            return []
        targets = _flat(self._by_unit)
        contested = {key for key, count in Counter(each.id for each in targets).items() if count > 1}
        graph = Graph(units, self._namespace, with_releases=False)
        ranks = {
            (each.id, each.unit): await self._precedence(graph, each, rights)
            for each in targets
            if each.id in contested
        }
        ids = {(each.unit, id(each.manifest)): each.id for each in targets}
        warnings = fail_duplicates(
            units,
            lambda unit, manifest: (
                ids.get((unit.name, id(manifest)))
                or self._view.discovery.place(manifest.id, unit.policy.namespace or self._namespace)
            ),
            lambda object_id, unit: ranks.get((object_id, unit.name), _NEWCOMER),
        )
        readable = {each.unit for each in targets if each.id in contested and _is_read_by_builds(each)}
        self.refused = {unit.name: unit.errors for unit in units if unit.errors and unit.name in readable}
        self._make_targets(units)
        return warnings

    async def _precedence(self, graph: Graph, target: Target, rights: Rights) -> int:
        for tenant in tenants_of(graph, target.unit):
            is_at_home = tenant.namespace == target.id.namespace  # where it may be about to get its rights
            if not is_at_home and not await rights.may_write(tenant, target.id):
                return _OUTSIDE_ITS_RIGHTS
        records, unit = self._records, storable(target.unit)
        entry, record = records.entries.get(target.id), records.lineage.records.get(storable(str(target.id)))
        if entry and entry.uid:
            return _OWNER if entry.unit == unit else _NEWCOMER
        if record:
            return _OWNER if record.parent == unit else _NEWCOMER
        # The inventory has no entry for a source, so the unit that has been here longer is taken to own it.
        is_source = target.id.group == SOURCE_GROUP and not self._settings.delegate_releases
        has_run = not graph.nodes[target.unit].id or any(
            each.name == unit and each.synced is not None for each in records.lineage.records.values()
        )
        return _SETTLED if is_source and has_run else _NEWCOMER

    def _graph(self, units: Sequence[Unit], suspended: Suspended) -> Graph:
        is_native = not self._settings.delegate_releases
        graph = Graph(
            units,
            self._namespace,
            with_releases=is_native,
            with_charts=self._releasing.units_in(units),
            earlier=self._last_graph,
        )
        self._last_graph = graph
        await_emitted(graph)
        for each in graph.releases:
            if each.release:
                account = account_of(graph, graph.nodes[each.name])
                each.release = dataclasses.replace(each.release, service_account=account.name)
            if each.name in suspended.reasons:
                each.policy = dataclasses.replace(each.policy, paused=suspended.reasons[each.name])
        return graph


def _refuse_delegated(units: Sequence[Unit], pinning: Pinning) -> None:
    """A controller would take the pinned declaration, and today's chart and values."""
    for unit in units:
        names = (str(each.placed(unit.policy.namespace or pinning.namespace)) for each in unit.manifests)
        if name := next((each for each in names if each in pinning.originals), None):
            message = f"{name} is pinned, which a release that is delegated cannot be"
            unit.fail(unit.blame(RollbackError(message, hint=f"lift the pin with `keyhaul resume {name}`")))


def _is_another_release(then: Release, today: Manifest) -> bool:
    try:
        now = read_release(today, then.id.namespace)
    except KeyhaulError:  # which may be why it was rolled back
        return False
    return (now.stored_id, now.marks) != (then.stored_id, then.marks)


def _is_read_by_builds(target: Target) -> bool:
    own = target.id
    return (
        own.type in (SECRET, ("", "ConfigMap")) or own.group == SOURCE_GROUP or is_followed(target.manifest)
    )


def _flat(by_unit: Mapping[str, list[Target]]) -> list[Target]:
    return list(chain.from_iterable(by_unit.values()))
