"""Finds what a survey by Git's list of files would miss: ignored files, and those not checked out."""

import os
from collections import deque
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

from keyhaul.authoring.git.clone import git
from keyhaul.errors import KeyhaulError
from keyhaul.secrets.sops.embedded import holds_encoded
from keyhaul.secrets.sops.envelope import MARKER

MOST_UNLISTED = 20_000
"""A repository of dotfiles may ignore a whole home folder."""
_TAIL_BYTES = 256 * 1024
"""The MAC, itself an envelope, is near the end of a SOPS file."""


def unlisted_files(folder: Path, listed: Set[str]) -> Iterator[Path]:
    """Shallow ones first. Symlinks and other repositories are not entered."""
    waiting = deque([""])
    while waiting:
        below = waiting.popleft()
        with suppress(OSError), os.scandir(folder / below) as entries:
            for entry in entries:
                name = below + entry.name
                if name in listed or entry.name == ".git":
                    continue
                if entry.is_file(follow_symlinks=False):
                    yield folder / name
                elif entry.is_dir(follow_symlinks=False) and not os.path.lexists(f"{entry.path}/.git"):
                    waiting.append(f"{name}/")


def may_be_sops(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = stream.read(_TAIL_BYTES)
        return MARKER.encode() in tail or holds_encoded(tail)
    return False


def count_not_checked_out(folder: Path) -> int:
    with suppress(KeyhaulError):
        records = git("-c", "core.fsmonitor=", "ls-files", "-z", "-t", cwd=folder).split("\0")
        return sum(each.startswith("S ") and not os.path.lexists(folder / each[2:]) for each in records)
    return 0
