"""The index of an HTTP chart repository, and the choice among a chart's versions."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from keyhaul.model import Object, dig
from keyhaul.once import Once
from keyhaul.source.versions import best_match
from keyhaul.yamlio.objects import load_yaml, scalar_text

_USED_FIELDS = ("version", "urls", "digest", "created")


class ChartIndex:
    """It can run to tens of megabytes, so it is parsed whole once at most."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._parsed: Once[None, dict[str, list[Object]]] = Once()

    def entries(self, name: str) -> list[Object]:
        # helm lays it out so that one chart's part is easy to cut out.
        own = rb"^  %b:\n(?>(?:  - |   ).*\n?|\n)++" % re.escape(name.encode())
        if part := re.search(own, self._data, re.MULTILINE):
            return _charts(_yaml(b"entries:\n" + part[0])).get(name, [])
        return self._parsed.get(None, self._whole).get(name, [])

    def _whole(self) -> dict[str, list[Object]]:
        try:
            # Numbers stay as written: the version 1.10 is not 1.1.
            return _charts(json.loads(self._data, parse_int=str, parse_float=str))
        except (ValueError, RecursionError):
            return _charts(_yaml(self._data))


def version_of(entry: Object) -> str:
    return scalar_text(entry.get("version"))


def chosen(entries: list[Object], wanted: str, *, as_flux: bool) -> Object | None:
    """Flux's ranges see only versions with three numbers, and of equal ones it takes the last created."""
    if exact := next((each for each in entries if wanted and version_of(each) == wanted), None):
        return exact
    if as_flux:
        whole = [each for each in entries if version_of(each).count(".") >= 2]
        entries = sorted(whole, key=_created)[::-1]
    best = best_match(map(version_of, entries), wanted)
    return next((each for each in entries if version_of(each) == best), None)


def _created(entry: Object) -> datetime:
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(entry.get("created")))
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return datetime.min.replace(tzinfo=UTC)


def _yaml(data: bytes) -> Any:
    return next(iter(load_yaml(data)), None)


def _charts(index: Any) -> dict[str, list[Object]]:
    charts = dig(index, "entries")
    return {
        name: [{key: each.get(key) for key in _USED_FIELDS} for each in entries if isinstance(each, dict)]
        for name, entries in (charts.items() if isinstance(charts, dict) else ())
        if isinstance(entries, list)
    }
