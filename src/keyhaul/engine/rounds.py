"""Syncs again when a sync has changed what its own charts saw, as by bringing a CRD that one looks for."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from keyhaul.apply.hooks import HookFailedError
from keyhaul.dialects.paths import Rendered
from keyhaul.engine.chart_reader import ChartReader
from keyhaul.errors import KeyhaulError
from keyhaul.model import Object
from keyhaul.programs.threads import in_thread
from keyhaul.state.report import Action, Report

_MOST_ROUNDS = 4
_WRITES = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.PRUNED, Action.RELEASED)


async def sync_until_settled(
    rendered: Rendered,
    render_again: Callable[[], Awaitable[Rendered]],
    sync: Callable[[Rendered], Awaitable[Report]],
) -> Report:
    """`render_again` reads the same revision, and asks the cluster anew."""
    reader = rendered.context.settings.cluster
    if not isinstance(reader, ChartReader) or not reader.was_asked:
        return await sync(rendered)
    gist = _gist(rendered)  # first, since a sync changes the units
    report = latest = await sync(rendered)
    for _ in range(_MOST_ROUNDS - 1):
        if not _may_go_on(latest) or not await _is_outdated(rendered):
            break
        rendered, earlier = await render_again(), gist
        gist = _gist(rendered)
        if gist == earlier:
            break
        latest = await sync(rendered)
        report = _joined(report, latest)
    return report


def _may_go_on(report: Report) -> bool:
    """A hook that has failed would be started again, and a wait that was cut short would be too."""
    if report.dry_run or any(each.code in (HookFailedError.code, "interrupted") for each in report.errors):
        return False
    return any(each.action in _WRITES for each in report.objects)


async def _is_outdated(rendered: Rendered) -> bool:
    reader = rendered.context.settings.cluster
    assert isinstance(reader, ChartReader)
    try:
        return await in_thread(reader.is_outdated)
    except KeyhaulError:
        return True  # the next render reports it, if it lasts


def _gist(rendered: Rendered) -> list[tuple[str, bool, list[Object]]]:
    return [(unit.name, bool(unit.errors), [each.body for each in unit.manifests]) for unit in rendered.units]


def _joined(earlier: Report, later: Report) -> Report:
    """The later one, with what the earlier one wrote."""
    written = {(each.api_version, each.label): each for each in earlier.objects if each.action in _WRITES}
    objects = []
    for result in later.objects:
        before = written.pop((result.api_version, result.label), None)
        is_older_news = result.action is Action.UNCHANGED or (
            result.action is Action.CONFIGURED and before and before.action is Action.CREATED
        )
        objects.append(before if before and is_older_news else result)
    objects += written.values()
    objects.sort(key=lambda each: (each.namespace or "", each.kind, each.name))
    stages = {name: round(seconds + earlier.stages.get(name, 0), 3) for name, seconds in later.stages.items()}
    warnings = list(dict.fromkeys([*earlier.warnings, *later.warnings]))
    return replace(later, objects=objects, stages=stages, warnings=warnings)
