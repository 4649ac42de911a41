"""Who made the commits between two revisions."""

import re
from contextlib import suppress
from typing import NamedTuple

from keyhaul.errors import KeyhaulError
from keyhaul.source.clone import Clone
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.refs import is_full_commit
from keyhaul.source.snapshot import Snapshot

_MOST_COUNTED = 1000
_ROW = re.compile(r"^(\w+)\0(-?\d*)\0([^\0\n]*)\0(.*)$", re.MULTILINE)


class Logged(NamedTuple):
    id: str
    seconds: int
    author: str
    subject: str


def commit_log(snapshot: Snapshot, base: str | None, tip: str) -> list[Logged] | None:
    """Newest first, and with no `base` the tip alone. None if that was not fetched, or is not from Git."""
    if not (is_full_commit(tip) and (base is None or is_full_commit(base))):
        return None
    with suppress(KeyhaulError):
        if store := _store_of(snapshot):
            listed = store.git(
                "rev-list",
                f"--max-count={_MOST_COUNTED if base else 1}",
                "--encoding=UTF-8",
                "--format=%H%x00%ct%x00%an <%ae>%x00%s",
                f"{base}..{tip}" if base else tip,
                "--",
            )
            if listed.status == 0:
                rows = _ROW.findall(listed.stdout.decode(errors="backslashreplace"))
                return [Logged(each, int(time or 0), author, subject) for each, time, author, subject in rows]
    return None


def _store_of(snapshot: Snapshot) -> Clone | Mirror | None:
    held = snapshot.holder("")[0]
    clone = snapshot.repository and snapshot.repository.clone
    if isinstance(held, CommitSnapshot):
        return clone if clone and clone.is_partial else held.mirror
    return held.clone if isinstance(held, FolderSnapshot) else None
