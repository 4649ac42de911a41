"""Gives a change that several clusters have in common once."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from msgspec.structs import replace

from keyhaul.review.clusters import joined
from keyhaul.review.diff.result import ObjectChange


def folded(changes: list[ObjectChange]) -> list[ObjectChange]:
    """Each keeps the place, the unit and the file of the first."""
    if not any(each.clusters for each in changes):
        return changes
    groups: dict[Hashable, list[ObjectChange]] = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for change in changes:
        gist = _gist(change)
        seen[gist, change.clusters] += 1  # objects whose names are encrypted look alike on one cluster
        groups[gist, seen[gist, change.clusters]].append(change)
    return [replace(group[0], clusters=joined(each.clusters for each in group)) for group in groups.values()]


def _gist(change: ObjectChange) -> Hashable:
    """Secrets are not compared, so those of different files count as different."""
    file = change.file if any(each.is_secret for each in change.fields) else None
    identity = change.api_version, change.kind, change.namespace, change.name
    return change.action, identity, change.reason, bool(change.release), file, repr(change.fields)
