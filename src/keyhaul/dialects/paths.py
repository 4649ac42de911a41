"""Renders everything that a source declares, as independent units."""

import posixpath
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from keyhaul import activity
from keyhaul.build.builds import Builds, run_tasks
from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.duplicates import fail_duplicates_in_render
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.lockdown import Standing
from keyhaul.build.lookup import Lookup
from keyhaul.build.plain import render_folder
from keyhaul.build.rendered import Rendered
from keyhaul.build.tasks import BuildOutcome, Task, problems_of
from keyhaul.dialects.fluxv1.config import find_config
from keyhaul.dialects.kinds import is_followed
from keyhaul.dialects.path_programs import add_jsonnet, jsonnet_among, render_chart
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import SECRET, Unit
from keyhaul.problems import storable
from keyhaul.programs.staging import remove_leftovers
from keyhaul.redact import Redactor
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Kind, Snapshot
from keyhaul.yamlio.objects import leaves

if TYPE_CHECKING:
    from keyhaul.build.past import Past
    from keyhaul.source.sources import Sources


def render(
    snapshot: Snapshot,
    opener: Opener,
    paths: Sequence[str] = (),
    settings: RenderSettings | None = None,
    sources: "Sources | None" = None,
    builds: Builds | None = None,
    redactor: Redactor | None = None,
    begin: "Callable[[Context], Mapping[str, Past]] | None" = None,
) -> Rendered:
    """`begin` gets the context before anything is built, and says which units are pinned."""
    remove_leftovers()
    context = Context(Files(snapshot, opener, redactor), settings or RenderSettings(), sources, builds)
    pasts = begin(context) if begin else {}
    names = list(dict.fromkeys(map(posixpath.normpath, paths or ["."])))
    activity.declare_public(*names)
    lookup = Lookup((), "", context.files.redactor)
    branch, is_alone = context.settings.tracked_branch, len(names) == 1
    tasks = [_PathTask(name, branch, lookup, is_alone, pasts.get(storable(name))) for name in names]
    # Where only the paths can tell which branch is tracked, nothing is built until they all are.
    waits = snapshot.repository is not None and not snapshot.repository.ref
    units, broken = [Unit(name) for name in names], dict[str, BuildOutcome]()
    for unit, task, outcome in zip(units, tasks, run_tasks(builds, context, tasks, waits=waits), strict=True):
        if builds and outcome.awaited:
            unit.awaited, outcome = outcome.awaited, builds.last_delivered(context, task) or outcome
        elif builds and not outcome.has_failed:
            builds.deliver(task)
        elif builds and (last := last_with_children(builds, context, task, outcome)):
            broken[unit.name], outcome = outcome, last
        outcome.fill(unit)
    fail_duplicates_in_render(units, for_cluster=context.settings.for_cluster)
    learn_secrets(context.files.redactor, units)
    return Rendered(context, units, builds=builds, broken=broken)


def last_with_children(
    builds: Builds, context: Context, task: Task, failed: BuildOutcome
) -> BuildOutcome | None:
    """A typo in one unit must not stop those that it declared, so the tree is walked with its last build."""
    last = builds.last_outcome(task.name) if failed.unit.errors else None
    return (
        builds.last_delivered(context, task) if last and any(map(is_followed, last.unit.manifests)) else None
    )


class _PathTask:
    stage = 0

    def __init__(
        self, path: str, tracked_branch: str | None, lookup: Lookup, is_alone: bool, past: "Past | None"
    ) -> None:
        self.name: Hashable = path, tracked_branch, past and past.moment
        self.key, self._past = (past,), past
        self._path, self.lookup, self._is_alone = path, lookup, is_alone

    def build(self, context: Context, lookup: Lookup) -> BuildOutcome:
        if self._past and self._past.awaited:
            return BuildOutcome(self.so_far(), awaited=self._past.awaited)
        unit = _render_path(context.taking_for(self._path), self._path, self._is_alone, self._past)
        return BuildOutcome(unit, problems=problems_of(unit.errors))

    def so_far(self) -> Unit:
        return Unit(self._path)


def _render_path(context: Context, path: str, is_alone: bool, past: "Past | None") -> Unit:
    unit = Unit(path)
    try:
        if past:
            context = context.under(Standing(past=past))
        resolved = context.files.resolve(path)
        if context.files.kind(resolved) is None:
            raise InputError("the source has no such folder", file=path, hint="check --path and --ref")
        config = find_config(context.files, resolved)
        if config and config.commands is not None:
            from keyhaul.dialects.fluxv1.generate import generate

            generate(context, config, unit)
        elif context.settings.template_chart and is_chart(context.files, resolved):
            unit.add(context.settings.template_chart(context, resolved))
        else:
            _render_files(context, config.folder if config else resolved, unit, is_alone)
    except KeyhaulError as error:
        unit.errors.append(error)
    if unit.errors:
        unit.fail()
    return unit


def _render_files(context: Context, path: str, unit: Unit, is_alone: bool) -> None:
    if is_chart(context.files, path):
        render_chart(context, path, unit, is_alone=is_alone)
    elif is_alone and context.settings.path_options.asks_for_chart:
        hint = "--values, --set and --release-name are for a folder with a Chart.yaml and no kustomization"
        raise InputError("the path is not a chart", file=path or ".", hint=hint)
    elif path.endswith(".jsonnet") and context.files.kind(path) is Kind.FILE:
        add_jsonnet(context, path, [path], unit, is_alone=True)
    else:
        render_folder(context, path, unit)
        if not (unit.errors or context.settings.for_argocd) and (found := jsonnet_among(unit.skipped)):
            add_jsonnet(context, path, found, unit, is_alone=is_alone)


def is_chart(files: Files, path: str) -> bool:
    is_folder = files.kind(path) is Kind.FOLDER
    return is_folder and "Chart.yaml" in files.listing(path) and not kustomization_in(files, path)


def learn_secrets(redactor: Redactor, units: Iterable[Unit]) -> None:
    """A Secret that was committed in clear still has no place in a log."""
    lists = [unit.manifests.copy() for unit in units]

    def values() -> Iterator[str]:
        secrets = [each.body for manifests in lists for each in manifests if each.id.type == SECRET]
        data = [[body.get("data"), body.get("stringData")] for body in secrets]
        return (str(value) for _, value in leaves(data) if value is not None)

    redactor.learn(values)
