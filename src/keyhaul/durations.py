"""Durations in Go's notation, such as 1m30s."""

import re

_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)")
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def parse_duration(text: str) -> float | None:
    """Seconds, or None unless the text is a positive duration."""
    seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in _PART.findall(text))
    return seconds if seconds > 0 and not _PART.sub("", text) else None
