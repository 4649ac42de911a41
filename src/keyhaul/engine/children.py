"""The units that a release's chart emits: when they may start, and what is wrong with them."""

import copy

from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.declarations import accept
from keyhaul.engine.emissions import Emissions
from keyhaul.engine.order import Order
from keyhaul.engine.records import Records
from keyhaul.errors import (
    KeyhaulError,
)
from keyhaul.model import NAMESPACE, Object, ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.releases.history import (
    objects_by_id,
    read_history,
)
from keyhaul.tree.tree import Tree
from keyhaul.waiting import Coalesced


class Children:
    def __init__(
        self,
        view: ClusterView,
        records: Records,
        order: Order,
        emissions: Emissions,
        check_inputs: Coalesced[None],
    ) -> None:
        """`check_inputs` brings a new tree once a release emits something else."""
        self._view, self._records, self._order = view, records, order
        self._emissions, self._check_inputs = emissions, check_inputs
        self._faults_told: dict[ObjectId, list[Problem]] = {}
        self.planned: dict[ObjectId, Object] = {}
        """The records of dry runs, until their runs have ended."""

    def follow(self, tree: Tree) -> None:
        self._tree = tree
        for gone in self._faults_told.keys() - {each.id for each in tree.graph.releases}:
            del self._faults_told[gone]

    def emitting(self, tree: Tree) -> set[str]:
        """The releases that may declare units, or have had some."""
        parents = {each.parent for each in self._records.lineage.records.values()}
        return {
            each.name
            for each in tree.graph.releases
            if each.id in self._emissions.emitting or storable(each.name) in parents
        }

    def has_news(self, unit: ReleaseUnit) -> bool:
        """Whether it must run for the sake of what it emits, although its inputs are the same."""
        children = self._tree.graph.children.get(unit.name, ())
        faults = list(map(Problem.of, self._faults(unit)))
        is_told = faults == self._faults_told.get(unit.id, faults)
        return not is_told or any(each.name not in self._order.gates for each in children)

    def _faults(self, unit: ReleaseUnit) -> list[KeyhaulError]:
        emitted, unread = self._tree.emitted.get(unit.name), self._emissions.unread.get(unit.id)
        return [*([unread] if unread else []), *((*emitted.errors, *emitted.clashes) if emitted else ())]

    async def let_start(self, attempt: Attempt, unit: ReleaseUnit, release: Release) -> bool:
        """Once the tree has those of the revision that is deployed now. False if some are missing from it."""
        emissions = self._emissions
        if release.id not in emissions.emitting:
            return True
        if planned := self.planned.pop(release.id, None):
            emissions.take_from(release, planned)
            made = objects_by_id(planned, self._view.discovery)
            self._view.namespaces_to_come.update(each.name for each in made if each.type == NAMESPACE)
        else:
            try:
                await emissions.read(
                    attempt.client, release, await read_history(attempt.client, release.stored_id)
                )
            except KeyhaulError as error:
                emissions.unread[release.id] = error
        await self._check_inputs()
        attempt.run.stop_if_superseded()
        graph = self._tree.graph
        for child in graph.children.get(unit.name, ()):
            is_news = accept(self._records, graph.nodes[unit.name], child)
            self._order.set_gate(attempt.run, child.name, is_open=True, is_news=is_news)
        faults = self._faults(unit)
        self._faults_told[unit.id] = list(map(Problem.of, faults))
        for fault in faults:
            attempt.recorder.error(release.blame(copy.copy(fault)))
        return not faults
