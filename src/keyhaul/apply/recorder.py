"""Records each object's result for its unit's status and in the next inventory, so the two agree."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from keyhaul.apply.edits import Edit, public_words, release_edits
from keyhaul.apply.former import Former
from keyhaul.apply.secret_paths import SecretPaths
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import KeyhaulError
from keyhaul.model import Object, ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.redact import Redactor
from keyhaul.state.inventory import Entry
from keyhaul.state.report import WRITES, Action, ObjectResult
from keyhaul.tree.targets import Target


class Recorder:
    """For one run of a unit, or of the sweep. All share the entries."""

    def __init__(
        self,
        entries: dict[ObjectId, Entry],
        secret_paths: SecretPaths,
        on_applied: Callable[[ObjectId, Object], None],
    ) -> None:
        self.entries, self.secret_paths, self._on_applied = entries, secret_paths, on_applied
        self.objects: list[ObjectResult] = []
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.applied: list[Target] = []
        self.former = Former(entries)
        self.edits: dict[tuple[str, str], Edit] = {}
        """Of those that were written, by apiVersion and label."""
        self.for_history: list[tuple[ObjectResult, Edit]] = []
        """What no report has: a release's objects, and drift that was only found."""

    @property
    def has_written(self) -> bool:
        return any(each.action in WRITES for each in self.objects)

    def note(self, entry: Entry, action: Action, reason: str | None = None) -> None:
        if entry.release:
            self.secret_paths.conclude_release(entry.id, action)
        self.objects.append(result_of(entry, action, reason))

    def succeeded(
        self, target: Target, action: Action, result: Object | None, reason: str | None = None
    ) -> None:
        self.entries[target.id] = entry = target.entry(result)
        self.secret_paths.applied(target, action)
        self.applied.append(target)
        self.note(entry, action, reason)
        if result:
            self._on_applied(target.id, result)

    def release_changes(
        self,
        release: Release,
        versions: Mapping[ObjectId, tuple[Object | None, Object]],
        redactor: Redactor,
        *,
        is_drift: bool = False,
        is_refused: bool = False,
        deleted: Mapping[ObjectId, Object] = {},
    ) -> None:
        """Each of its objects, before and after. `is_refused` is for drift that could not be repaired."""
        if not ((versions or deleted) and (inputs := self.secret_paths.inputs_of(release))):
            return
        public: Callable[[str], str] = str
        is_new = not (deleted or is_drift or any(before for before, _ in versions.values()))
        if inputs.has_secrets or not (is_new or self.secret_paths.of(release.stored_id) == ()):
            public = public_words(inputs, redactor, release.name, release.target_namespace)
        unit, file = str(release.id), release.manifest.file
        edits = release_edits(versions, public, is_drift=is_drift, is_refused=is_refused)
        for object_id, api_version, is_made, edit in edits:
            action = Action.CREATED if is_made else Action.CONFIGURED
            self.for_history.append((_member(action, object_id, api_version, unit, file, public), edit))
        self.release_deletions(unit, file, deleted, public)

    def release_deletions(
        self, unit: str, file: str, bodies: Mapping[ObjectId, Object], public: Callable[[str], str]
    ) -> None:
        for object_id, body in bodies.items():
            result = _member(Action.PRUNED, object_id, str(body.get("apiVersion")), unit, file, public)
            self.for_history.append((result, Edit()))

    def found_drift(self, entry: Entry, edit: Edit) -> None:
        self.for_history.append((result_of(entry, Action.FAILED, None), edit))

    def found_uninstalled(self, entry: Entry) -> None:
        """A release, and not by this sync."""
        self.found_drift(entry, Edit(is_drift=True, is_only_a_cause=True, is_gone=True))

    def advance(self, object_id: ObjectId, before: Object, after: Object) -> None:
        """After a write that is no drift. If the object had moved on before it, it may have drifted."""
        entry = self.entries.get(object_id)
        if entry and entry.resource_version == before["metadata"]["resourceVersion"]:
            self.entries[object_id] = replace(entry, resource_version=after["metadata"]["resourceVersion"])
            self._on_applied(object_id, after)

    def doubt(self, object_id: ObjectId) -> None:
        """Has the next full sync compare the object, although nobody has written it."""
        self.entries[object_id] = replace(self.entries[object_id], resource_version="")

    def failed(self, target: Target, error: KeyhaulError) -> None:
        self.note(target.entry(), Action.FAILED)
        self.error(target.blame(error))

    def forget(self, object_id: ObjectId) -> None:
        self.entries.pop(object_id, None)

    def error(self, error: KeyhaulError) -> None:
        self.errors.append(Problem.of(error))

    def warn(self, warning: KeyhaulError) -> None:
        self.warnings.append(Problem.of(warning))


def result_of(entry: Entry, action: Action, reason: str | None) -> ObjectResult:
    return ObjectResult(
        action=action,
        api_version=entry.api_version,
        kind=entry.kind,
        namespace=entry.namespace or None,
        name=entry.name,
        unit=entry.unit,
        file=entry.file,
        reason=reason,
    )


def _member(
    action: Action, object_id: ObjectId, api_version: str, unit: str, file: str, public: Callable[[str], str]
) -> ObjectResult:
    """Of a release."""
    return ObjectResult(
        action=action,
        api_version=storable(api_version),
        kind=storable(object_id.kind),
        namespace=storable(public(object_id.namespace)) or None,
        name=storable(public(object_id.name)),
        unit=storable(unit),
        file=storable(file),
    )
