"""A new object may fail only because the one that it replaces is held back, by that very failure."""

import re
from collections.abc import Iterable, Sequence

from keyhaul.model import ObjectId

_TAKEN = re.compile(r"already|in use|conflict|exceeded quota|duplicate|overlap", re.IGNORECASE)
_NAMED_AT_MOST = 3


def how_to_rename(complaint: Iterable[str], old: Sequence[ObjectId]) -> str | None:
    """`old` are the objects of its kind that have left the repository."""
    words = " ".join(complaint)
    if not old and "already allocated" in words:
        return "if a Service that a chart drops holds it, delete that with kubectl before the next sync"
    if not old or not _TAKEN.search(words):
        return None
    names = " or ".join(map(str, old[:_NAMED_AT_MOST]))
    how = "uninstall it with helm" if old[0].group == "helm.sh" else "delete it with kubectl"
    return f"if it needs something that {names} holds, {how} before the next sync"
