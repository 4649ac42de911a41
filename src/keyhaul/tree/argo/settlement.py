"""What a render knows of Argo CD from walk to walk, and what is left to refuse after the last."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import NotHonouredError, OfflineError
from keyhaul.build.rendered import Rendered
from keyhaul.build.schema import read_spec
from keyhaul.build.tasks import remembered
from keyhaul.dialects.argo.installation import CONFIG_MAP, SETTINGS, Installation
from keyhaul.dialects.argo.knowledge import Answer, Question
from keyhaul.dialects.argo.project import DEFAULT, ProjectError, ProjectSpec, UnsettledError
from keyhaul.dialects.argo.settings import SettingsError
from keyhaul.dialects.kinds import APP_PROJECT
from keyhaul.errors import InputError, KeyhaulError, SourceError
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.once import Once
from keyhaul.tree.argo.survey import Declarer, Survey, objects_of
from keyhaul.tree.argo.suspects import Suspect
from keyhaul.tree.tenants import ClusterQueries

_NAME = ("Argo CD",)


@dataclass(repr=False)
class _Memory:
    """Of the agent's last render."""

    declarers: dict[str, Declarer] = field(default_factory=dict)
    cleared: frozenset[str] = frozenset()
    in_paths: dict[str, tuple[Manifest, ...]] = field(default_factory=dict)


class Settlement:
    def __init__(self, rendered: Rendered, default_namespace: str, cluster: ClusterQueries | None) -> None:
        self._context, self._namespace, self._cluster = rendered.context, default_namespace, cluster
        self._is_the_hubs = rendered.is_the_hubs
        last = rendered.builds and rendered.builds.last_result(_NAME)
        lookup = Lookup((), "", rendered.redactor)
        self._memory: _Memory = remembered(_NAME, (), self._context, lookup, lambda *_: last or _Memory())
        self._in_paths = {unit.name: objects_of(unit) for unit in rendered.units if not _is_unbuilt(unit)}
        self._declarers, self._cleared = self._with_changed_paths(), self._memory.cleared
        self._unseen: Sequence[Unit] = () if self._declarers else rendered.units
        self._built: set[str] = set()
        """The units of which this render has seen a build."""
        self._surveys: Once[None, Survey] = Once()
        self._installations: Once[None, Installation] = Once()

    def installation(self) -> Installation:
        return self._installations.get(
            None, lambda: replace(self._survey.installation, cleared=self._cleared)
        )

    def holds_after(self, units: Sequence[Unit], told: Mapping[Question, Answer]) -> bool:
        """Whether another walk would be told the same."""
        self._unseen, self._surveys, self._installations = units, Once(), Once()
        told, known = dict(told), self._survey.installation
        held = {str(arguments[0]) for method, arguments in told if method is Installation.is_cleared}
        held -= self._cleared
        found = {name for name in held if not name or self._is_found(name) is not False}
        is_same = all(
            answer == Answer.to(question, known)
            for question, answer in told.items()
            if question[0] is not Installation.is_cleared
        )
        more = found or (self._first_to_clear(held, units) if is_same and held else set())
        self._cleared |= more
        return is_same and not more

    def close(self, units: Sequence[Unit], *, is_settled: bool) -> list[KeyhaulError]:
        """Stops the units that no build could judge, and returns the warnings."""
        self._memory.declarers, self._memory.cleared = self._declarers, self._cleared
        self._memory.in_paths = self._in_paths
        by_name, suspects = {unit.name: unit for unit in units}, self._suspects(units)
        users = {name: each for name, each in reversed(self._declarers.items()) if name in by_name}
        first_users = {each.project: each for each in users.values() if each.project}
        doubts = {project: self._doubt(project, suspects) for project in first_users}
        stopped: dict[str | None, tuple[KeyhaulError, Unit | None]] = {}
        for unit in units:
            declarer, cause = self._declarers[unit.name], stopped.get(unit.parent)
            if declarer.project and not is_settled:
                cause = UnsettledError("the projects of this tree depend on each other without end"), None
            if not cause and (refusal := self._refusal(declarer, by_name)):
                cause = refusal, None
            if not cause and declarer.project and (doubt := doubts[declarer.project]):
                cause = _unknown(declarer.project, *doubt), by_name[doubt[1]]
            if cause:
                stopped[unit.name] = cause
                _stop(unit, *cause)
        missing = [each for name, each in first_users.items() if name != DEFAULT and not doubts[name]]
        return [*self._nowhere(missing, by_name), *self._passed_over(by_name), *self._unknown_fields()]

    def _with_changed_paths(self) -> dict[str, Declarer]:
        """What the paths declare is known before the first walk, so that need not go by the last render."""
        last = self._memory
        changed = {name: each for name, each in self._in_paths.items() if each != last.in_paths.get(name)}
        if not changed:
            return last.declarers
        declarers: dict[str, Declarer] = {}
        for name, each in last.declarers.items():
            parent = each.parent and declarers[each.parent.name]
            declarers[name] = replace(each, parent=parent, objects=changed.get(name, each.objects))
        return declarers

    @property
    def _survey(self) -> Survey:
        def make() -> Survey:
            if self._unseen:
                self._declarers = self._declarers_of(self._unseen)
            return Survey(self._declarers, self._namespace, self._cluster, self._context.files.redactor)

        return self._surveys.get(None, make)

    def _declarers_of(self, units: Sequence[Unit]) -> dict[str, Declarer]:
        """A unit with no build keeps what it last declared, and so do those that were below it."""
        before, after, unbuilt = self._declarers, dict[str, Declarer](), set[str]()
        for unit in units:
            last, objects, refused = before.get(unit.name), None, ""
            if not _is_unbuilt(unit):
                objects = objects_of(unit)
                self._built.add(unit.name)
            elif last and not self._is_locked_out(unit, last):
                objects, refused = last.objects, unit.name if unit.name in self._built else last.refused
                unbuilt.add(unit.name)
            parent = after[unit.parent] if unit.parent else None
            # The hub's Argo CD has judged those.
            judged = replace(unit, declared_by=None) if self._is_the_hubs(unit) else unit
            after[unit.name] = Declarer.of(judged, parent, objects, refused)
        for name, last in before.items() if unbuilt else ():
            if name not in after and last.parent and last.parent.name in unbuilt:
                parent = after[last.parent.name]
                after[name] = replace(last, parent=parent, refused=parent.refused)
                unbuilt.add(name)
        return after

    def _is_locked_out(self, unit: Unit, last: Declarer) -> bool:
        """By an earlier commit's form of a project or of argocd-cm. This commit may mend that."""
        if unit.name not in self._built and any(isinstance(each, SettingsError) for each in unit.errors):
            return True
        if unit.name in self._built or not any(isinstance(each, ProjectError) for each in unit.errors):
            return False
        return any(
            manifest.id.type == APP_PROJECT and manifest.id.name == last.project
            for each in self._declarers.values()
            if last.project in each.projects
            for manifest in each.objects or ()
        )

    def _is_found(self, project: str) -> bool | None:
        """None if it cannot be read, which the builds of its Applications report."""
        try:
            return self._survey.installation.terms(project).project is not None
        except KeyhaulError:
            return None

    def _first_to_clear(self, held: set[str], units: Sequence[Unit]) -> set[str]:
        """Of projects that are nowhere so far: those whose Applications are likeliest to bring the others."""
        # A unit that could not fetch may only lack a Secret that one of these Applications has.
        broken = [each for each in units if not any(isinstance(error, SourceError) for error in each.errors)]
        suspects = self._suspects(broken)
        held = {name for name in held if not self._doubt(name, suspects)}
        home = self._survey.namespace
        aimed = {each.project for each in self._declarers.values() if each.destination.namespace == home}
        return held & {DEFAULT} or held & aimed or held

    def _suspects(self, units: Sequence[Unit]) -> list[Suspect]:
        """What is not fetched because of --offline is reported as that, and stops nothing."""
        return [
            Suspect(self._context, self._survey, self._declarers[unit.name])
            for unit in units
            if _is_unbuilt(unit)
            and not any(isinstance(each, UnsettledError | OfflineError) for each in unit.errors)
        ]

    def _doubt(self, project: str, suspects: list[Suspect]) -> tuple[ObjectId, str] | None:
        """An object that bears on the project, and a unit with no build that could declare it."""
        known, is_found = self._survey.installation, self._is_found(project)
        wanted = [
            ObjectId(*APP_PROJECT, known.namespace, project),
            ObjectId(*CONFIG_MAP, known.namespace, SETTINGS),
        ]
        if is_found:
            wanted += [ObjectId(*APP_PROJECT, known.namespace, each) for each in known.terms(project).globals]
        for object_id in wanted:
            if holder := self._survey.refused.get(object_id):
                return object_id, holder
            for suspect in () if object_id in known.lookup.rendered else suspects:
                if suspect.could_declare(object_id, is_missing=is_found is False):
                    return object_id, suspect.declarer.name
        plugins = ObjectId(*CONFIG_MAP, known.namespace, "argocd-cmp-cm")
        definer = next((each for each in suspects if each.could_define_discovery(plugins)), None)
        return (plugins, definer.declarer.name) if definer else None

    def _refusal(self, declarer: Declarer, units: Mapping[str, Unit]) -> KeyhaulError | None:
        """For a unit that no build of an Application has vouched for, or that would leave its project."""
        parent, home = declarer.parent, self._survey.namespace
        keeper = parent and parent.keeper
        if declarer.project and (stray := self._stray_project(declarer)):
            return ProjectError(
                f"{stray} does not count: Argo CD's namespace is {home}",
                hint="move it there; sync the trees of two Argo CDs apart",
            )
        if not (parent and keeper and keeper.project and declarer.id):
            return None
        is_vouched_for = keeper is parent and not _is_unbuilt(units[parent.name])
        if not is_vouched_for and not self._survey.permits(parent, declarer.id):
            return ProjectError(
                f"the project {keeper.project} of {keeper.name} does not permit {declarer.id}"
            )
        is_outside = declarer.project and declarer.id.namespace != home
        if is_outside and self._is_found(keeper.project) and self._is_found(str(declarer.project)) is False:
            return ProjectError(
                f"it is outside Argo CD's namespace, {home}, and no AppProject {declarer.project} has "
                f"{declarer.id.namespace} in sourceNamespaces",
                key_path=("spec", "project"),
            )
        return None

    def _stray_project(self, declarer: Declarer) -> ObjectId | None:
        """One that the operator has put beside the Application, and so meant to hold."""
        if not declarer.id or not declarer.project or declarer.id.namespace == self._survey.namespace:
            return None
        wanted = ObjectId(*APP_PROJECT, declarer.id.namespace, declarer.project)
        if self._is_found(declarer.project) is not False:
            return None
        return (
            wanted
            if any(by.is_operators and each.id == wanted for by, each in self._survey.declared)
            else None
        )

    def _nowhere(self, users: list[Declarer], units: Mapping[str, Unit]) -> Iterator[KeyhaulError]:
        where = f"the repository{' or the cluster' if self._cluster else ''}"
        for user in (each for each in users if self._is_found(str(each.project)) is False):
            warning = NotHonouredError(
                f"the project {user.project} restricts nothing: {where} has no such AppProject in the "
                f"namespace {self._survey.namespace}",
                key_path=("spec", "project"),
                hint="declare it there",
            )
            yield units[user.name].blame(warning)

    def _passed_over(self, units: Mapping[str, Unit]) -> Iterator[KeyhaulError]:
        for by, manifest in self._survey.passed_over():
            if by.name in units and units[by.name].manifests:
                warning = NotHonouredError(f"it does not count: {by.name} may not declare it")
                yield warning.at(manifest.file, manifest.line, str(manifest.id))

    def _unknown_fields(self) -> Iterator[KeyhaulError]:
        for object_id, manifest in self._survey.installation.lookup.matching(APP_PROJECT[1]).items():
            with suppress(InputError):  # its Applications report that
                if unknown := read_spec(manifest.body.get("spec"), ProjectSpec)[1]:
                    warning = NotHonouredError(f"not honoured: {', '.join(unknown)}")
                    yield warning.at(manifest.file, manifest.line, str(object_id))


def _is_unbuilt(unit: Unit) -> bool:
    """The errors of a paused unit are only warnings."""
    if unit.policy.cluster:  # whatever it declares, that is not for this cluster
        return False
    is_silent = unit.policy.paused and unit.is_followed and not unit.manifests
    return bool(unit.errors or unit.awaited or is_silent)


def _unknown(project: str, object_id: ObjectId, holder: str) -> UnsettledError:
    what = f"the project {project} permits" if object_id.type == APP_PROJECT else "Argo CD's settings say"
    return UnsettledError(
        f"what {what} is not known: {holder} has no build, and may declare {object_id}",
        hint=f"check its name, mend that unit, or declare the {object_id.kind} in another",
    )


def _stop(unit: Unit, error: KeyhaulError, holder: Unit | None) -> None:
    if not unit.is_followed or unit is holder:
        return
    unit.errors = [each for each in unit.errors if not isinstance(each, UnsettledError)]
    if holder and holder.awaited and not unit.errors:
        unit.awaited = unit.awaited or f"the build of {holder.name}"
    elif unit.policy.paused:
        unit.manifests = []
    elif not unit.errors:
        unit.fail(unit.blame(error))
