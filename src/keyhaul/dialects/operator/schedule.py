"""When a provider may be asked."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from keyhaul.build.schema import Spec
from keyhaul.durations import parse_go_duration
from keyhaul.errors import InputError

_DESCRIPTORS = {
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@hourly": "0 * * * *",
}


class ScheduleSpec(Spec, frozen=True):
    cron: str
    time_zone: str = "UTC"
    window: str = "0s"


@dataclass(frozen=True)
class _Window:
    cron: str
    zone: str
    seconds: float
    """Zero if it only says when to poll."""

    @classmethod
    def read(cls, spec: ScheduleSpec, where: str, timeout: float) -> "_Window":
        from keyhaul.dialects.argo.windows import plain_schedule

        if not (cron := plain_schedule(_DESCRIPTORS.get(spec.cron, spec.cron))):
            raise InputError(f"{where}.cron is neither five fields of cron nor a word such as @daily")
        try:
            zone = ZoneInfo(spec.time_zone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(f"{where}.timeZone is not like Europe/Paris") from None
        if (seconds := parse_go_duration(spec.window)) is None or seconds < 0:
            raise InputError(f"{where}.window is not a duration such as 30m or 8h")
        if 0 < seconds < 2 * timeout:
            raise InputError(f"{where}.window must be at least twice the timeout, which is {timeout:g} s")
        return cls(cron, zone.key, seconds)

    def starts_around(self, moment: float) -> tuple[float, float]:
        return _starts_around(self.cron, self.zone, moment // 60 * 60)


@dataclass(frozen=True)
class Schedule:
    """With no windows it is always open. Moments are seconds since 1970."""

    windows: tuple[_Window, ...] = ()
    timeout: float = 0
    """A fetch must be able to end inside the window."""

    @classmethod
    def read(cls, specs: tuple[ScheduleSpec, ...], timeout: float) -> "Schedule":
        read = (_Window.read(each, f"spec.schedule[{index}]", timeout) for index, each in enumerate(specs))
        return cls(tuple(read), timeout)

    def is_open(self, moment: float) -> bool:
        return not (self.windows and all(each.seconds for each in self.windows)) or self._is_inside(moment)

    def last_start(self, moment: float) -> float:
        return max((each.starts_around(moment)[0] for each in self.windows), default=0)

    def next_start(self, moment: float) -> float:
        return min((each.starts_around(moment)[1] for each in self.windows), default=math.inf)

    def seconds_after(self, moment: float, interval: float) -> float:
        """Until the next poll. The interval counts only inside a window."""
        if self.windows and not self._is_inside(moment + interval):
            interval = math.inf
        return min(interval, self.next_start(moment) - moment)

    def described(self, moment: float) -> str:
        opens = self.next_start(moment)
        until = f" until {datetime.fromtimestamp(opens, UTC):%Y-%m-%d %H:%M} UTC" if opens < math.inf else ""
        return f"outside its schedule{until}"

    def _is_inside(self, moment: float) -> bool:
        return any(
            moment + self.timeout < each.starts_around(moment)[0] + each.seconds for each in self.windows
        )


@lru_cache(maxsize=1024)
def _starts_around(cron: str, zone: str, minute: float) -> tuple[float, float]:
    """The last start up to that minute, and the first after it."""
    from croniter import CroniterError, croniter

    moment = datetime.fromtimestamp(minute + 1, ZoneInfo(zone))
    try:
        return croniter(cron, moment).get_prev(float), croniter(cron, moment).get_next(float)
    except CroniterError:  # such as the 30th of February
        return -math.inf, math.inf
