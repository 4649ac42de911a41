"""Records each object's result in the report and in the next inventory, so the two agree."""

from collections.abc import Iterable

from msgspec.structs import replace

from keyhaul.apply.secret_paths import SecretPaths
from keyhaul.errors import KeyhaulError
from keyhaul.model import Object, ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.state.inventory import Entry
from keyhaul.state.report import Action, ObjectResult, Report, UnitResult
from keyhaul.tree.targets import Target


class Recorder:
    def __init__(self, report: Report, entries: dict[ObjectId, Entry]) -> None:
        self.report = report
        self.entries = dict(entries)
        self.secret_paths = SecretPaths(entries.values())
        self.applied: list[Target] = []
        self.units: dict[str, UnitResult] = {}
        self.troubled: set[str] = set()
        """The units of which something could not be applied."""

    def move(self, targets: Iterable[Target]) -> None:
        """An object passes to the unit that declares it now, even if that unit does not get to run."""
        for target in targets:
            entry, unit = self.entries.get(target.id), storable(target.unit)
            if entry and not target.manifest.gives_way and (entry.unit != unit or entry.lost_from):
                self.entries[target.id] = replace(entry, unit=unit, lost_from=0)

    def note(self, entry: Entry, action: Action, reason: str | None = None) -> None:
        if entry.release:
            self.secret_paths.conclude_release(entry.id, action)
        self.report.objects.append(
            ObjectResult(
                action=action,
                api_version=entry.api_version,
                kind=entry.kind,
                namespace=entry.namespace or None,
                name=entry.name,
                unit=entry.unit,
                file=entry.file,
                reason=reason,
            )
        )

    def succeeded(
        self, target: Target, action: Action, result: Object | None, reason: str | None = None
    ) -> None:
        self.entries[target.id] = entry = target.entry(result)
        self.secret_paths.applied(target, action)
        self.applied.append(target)
        self.note(entry, action, reason)

    def advance(self, object_id: ObjectId, before: Object, after: Object) -> None:
        """After a write that is no drift. If the object had moved on before it, it may have drifted."""
        entry = self.entries.get(object_id)
        if entry and entry.resource_version == before["metadata"]["resourceVersion"]:
            self.entries[object_id] = replace(entry, resource_version=after["metadata"]["resourceVersion"])

    def failed(self, target: Target, error: KeyhaulError) -> None:
        self.note(target.entry(), Action.FAILED)
        self.error(target.blame(error), target.unit)

    def forget(self, object_id: ObjectId) -> None:
        self.entries.pop(object_id, None)

    def error(self, error: KeyhaulError, unit: str | None = None) -> None:
        self.report.errors.append(Problem.of(error))
        self.troubled |= {unit} if unit else set()

    def warn(self, warning: KeyhaulError) -> None:
        self.report.warnings.append(Problem.of(warning))
