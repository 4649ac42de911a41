"""An AppProject's sync windows: which apply to an Application, and what they allow at a moment."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from croniter import CroniterError, croniter

from keyhaul.dialects.argo.project import Project, Window, matches
from keyhaul.dialects.argo.spec import Destination
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError
from keyhaul.model import SyncWindow

_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|sun|mon|tue|wed|thu|fri|sat"
_VALUE = rf"[0-9]{{1,2}}|{_NAMES}"
_RANGE = re.compile(rf"(?:[*?]|({_VALUE})(?:-({_VALUE}))?)(?:/([0-9]{{1,9}}))?")
_LONGEST_SECONDS = 100 * 365 * 86400


def windows_for(project: Project, name: str, destination: Destination) -> tuple[SyncWindow, ...]:
    """A wrong window fails only the Applications that it is for."""

    def applies(window: Window) -> bool:
        selectors = (
            (window.applications, [name]),
            (window.clusters, list(filter(None, (destination.name, destination.server)))),
            (window.namespaces, [destination.namespace]),
        )
        found = [
            any(matches(g, text) for g in globs for text in texts) for globs, texts in selectors if globs
        ]
        return bool(found) and (all if window.and_operator else any)(found)

    return tuple(_checked(project.name, each) for each in project.spec.sync_windows if applies(each))


def _checked(project: str, window: Window) -> SyncWindow:
    def wrong(what: str) -> InputError:
        return InputError(f"a sync window of the AppProject {project} has {what}")

    if window.kind not in ("allow", "deny"):
        raise wrong("a kind other than allow or deny")
    if (seconds := parse_duration(window.duration)) is None:
        raise wrong("a duration that is not like 30m or 1h30m")
    if not (schedule := plain_schedule(window.schedule)):
        raise wrong("a schedule that is not five fields of cron")
    zone = window.time_zone or "UTC"
    try:
        ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise wrong("a timeZone that is not like Europe/Paris") from None
    seconds = min(seconds, _LONGEST_SECONDS)
    return SyncWindow(
        project, window.kind == "allow", schedule, seconds, zone, window.manual_sync, window.sync_overrun
    )


def plain_schedule(written: str) -> str | None:
    """croniter takes more than Argo CD does, and reads `5-5` as every value and `*/1` as a restriction."""
    fields = []
    for field in written.lower().split():
        parts = []
        for part in filter(None, field.split(",")):
            if not (match := _RANGE.fullmatch(part)):
                return None
            first, last, step = match.groups()
            if last and first.isdigit() and last.isdigit() and int(first) > int(last):
                return None
            is_one = last and first.lstrip("0") == last.lstrip("0")
            parts.append(first if is_one else "*" if not first and step in (None, "1") else part)
        fields.append("*" if "*" in parts else ",".join(parts).replace("?", "*"))
    schedule = " ".join(fields)
    return schedule if len(fields) == 5 and croniter.is_valid(schedule) else None


def forbidding(windows: Sequence[SyncWindow], now: float, *, is_manual: bool) -> list[SyncWindow]:
    """Those that keep a sync from starting: the active denials, or else the allowances if none is active."""
    active = [each for each in windows if _is_active(each, now)]
    in_the_way = [each for each in active if not each.allows]
    if not active:
        in_the_way = [each for each in windows if each.allows]
    return [] if is_manual and all(each.allows_manual for each in in_the_way) else in_the_way


def next_change(windows: Iterable[SyncWindow], now: float) -> float:
    """No window opens or closes before then, unless the clocks are put forward or back."""
    starts = ((each, _start_after(each, now - each.seconds, now)) for each in windows)
    return min(start + each.seconds * (start <= now) for each, start in starts)


def described(windows: Sequence[SyncWindow], now: float) -> str:
    """For what `forbidding` gives."""
    window, manual = windows[0], "allows" if all(each.allows_manual for each in windows) else "forbids"
    if window.allows:
        text = f"it is outside the sync windows of the AppProject {window.project}"
        if (opens := next_change(windows, now)) < float("inf"):
            text += f" until {datetime.fromtimestamp(opens, UTC):%Y-%m-%d %H:%M} UTC"
    else:
        when = f"`{window.schedule}` in {window.time_zone}, for {timedelta(seconds=window.seconds)}"
        text = f"a sync window of the AppProject {window.project} denies it: {when}"
    return f"{text}; manualSync {manual} a sync by hand"


def _is_active(window: SyncWindow, now: float) -> bool:
    return _start_after(window, now - window.seconds, now) <= now


def _start_after(window: SyncWindow, moment: float, now: float) -> float:
    """As in Argo CD, with the offset that the time zone has `now`."""
    offset = datetime.fromtimestamp(now, ZoneInfo(window.time_zone)).utcoffset()
    return _next_start(window.schedule, moment // 60 * 60, offset or timedelta())


@lru_cache(maxsize=256)
def _next_start(schedule: str, minute: float, offset: timedelta) -> float:
    try:
        return croniter(schedule, datetime.fromtimestamp(minute, timezone(offset))).get_next(float)
    except CroniterError:  # such as the 30th of February
        return float("inf")
