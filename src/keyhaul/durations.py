"""Durations in Go's notation, such as 1m30s."""

import re

_SECONDS_IN = {
    "ns": 1e-9,
    "us": 1e-6,
    "\u00b5s": 1e-6,
    "\u03bcs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
}
_PART = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_SECONDS_IN)})")
_LONGEST = 2**63 / 1e9


def parse_go_duration(text: str) -> float | None:
    """Seconds, which may be zero or negative, or None where Go would refuse the text."""
    digits = text[1:] if text.startswith(("+", "-")) else text
    if digits != "0" and (not digits or _PART.sub("", digits)):
        return None
    seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in _PART.findall(digits))
    if seconds > _LONGEST:
        return None
    return -seconds if text.startswith("-") else seconds


def parse_duration(text: str) -> float | None:
    """Seconds, or None unless the text is a positive duration."""
    seconds = parse_go_duration(text)
    return seconds if seconds and seconds > 0 else None
