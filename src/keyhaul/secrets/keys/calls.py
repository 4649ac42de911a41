"""Counts this process's calls to key services."""

import threading
from collections import Counter

_calls: Counter[tuple[str, str]] = Counter()
_counting = threading.Lock()


def count_call(provider: str, result: str) -> None:
    with _counting:
        _calls[provider, result] += 1


def calls_made() -> dict[tuple[str, str], int]:
    """By provider and result, which is `ok` or the cause of a miss."""
    with _counting:
        return dict(_calls)
