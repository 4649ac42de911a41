"""One `keyhaul trigger UNIT`, from when the leader takes it up until it has an answer."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from keyhaul.engine.continuous import Continuous
from keyhaul.engine.queue import Run
from keyhaul.errors import KeyhaulError, OutOfSyncError
from keyhaul.problems import Problem, storable
from keyhaul.state.control import resolve_all
from keyhaul.state.report import WRITES, Action, ObjectResult, Report, UnitState
from keyhaul.state.requests import Answer, answer_of
from keyhaul.state.settings import SyncName
from keyhaul.state.unit_requests import UnitRequest


@dataclass(eq=False, repr=False)
class OpenRequest:
    request: UnitRequest
    sync: SyncName
    names: list[str] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)
    answer: Answer | None = None
    _writes: dict[object, ObjectResult] = field(default_factory=dict)

    def start(self, session: Continuous) -> list[Run]:
        """Nothing starts if one word is wrong, or if the newest revision is not known."""
        engine = session.engine
        self.errors = list(map(Problem.of, session.errors))
        if self.errors:
            return []
        elsewhere = session.fleet.units() if session.fleet else ()
        here = engine.tree.graph.nodes if engine and engine.tree else {}
        known = {storable(name): name for name in (*here, *elsewhere)}
        try:
            self.names = [known[each] for each in resolve_all(self.request.words, known, self.sync)]
        except KeyhaulError as error:
            self.errors.append(Problem.of(error))
        runs = [
            session.fleet.request(name, self) for name in self.names if session.fleet and name not in here
        ]
        return runs + [engine.request(name, self) for name in self.names if engine and name in here]

    def note(self, report: Report) -> None:
        """Each write is in one report only, and that may be another pass's."""
        self._writes |= {
            (each.cluster, each.label): each for each in self._own(report) if each.action in WRITES
        }

    def end(self, report: Report) -> None:
        wanted = set(map(storable, self.names))
        units = {each.name: each for each in report.units if each.name in wanted}
        self.errors += [each for each in report.errors if wanted.intersection(each.units or ())]
        for name in self.names:
            unit = units.get(storable(name))
            if not any(each.fails(storable(name)) for each in self.errors) and not (
                unit and unit.state is UnitState.SYNCED
            ):
                reason = (unit.reason or f"it is {unit.state}") if unit else "it is no longer declared"
                self.errors.append(Problem.of(OutOfSyncError(f"not synced: {reason}", subject=name)))
        objects = list(
            ({(each.cluster, each.label): each for each in self._own(report)} | self._writes).values()
        )
        if not self.errors:
            self.errors = [
                Problem.of(OutOfSyncError(f"not pruned: {each.reason}", subject=each.label))
                for each in objects
                if each.action in (Action.HELD, Action.FAILED)
            ]
        own = replace(report, ok=not self.errors, errors=self.errors, objects=objects)
        self.answer = replace(answer_of(self.sync, self.request.number, own), units=tuple(units.values()))

    def withdraw(self, session: Continuous) -> None:
        if session.engine:
            session.engine.permission.withdraw(self)
        if session.fleet:
            session.fleet.withdraw(self)

    def _own(self, report: Report) -> list[ObjectResult]:
        wanted = set(map(storable, self.names))
        places = {(each.cluster, each.name.partition("@")[0]) for each in report.units if each.name in wanted}
        return [
            each for each in report.objects if each.unit in wanted or (each.cluster, each.label) in places
        ]
