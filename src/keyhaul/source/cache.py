"""Removes a Git mirror or a downloaded archive from the cache when no sync has used it for two weeks."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from keyhaul.errors import KeyhaulError
from keyhaul.programs.cache import cache_folder, exclusive

_DAY = 24 * 3600
_UNUSED_SECONDS = 14 * _DAY
_HEX = "[0-9a-f]"


def mark_used(entry: Path) -> None:
    """For a mirror's folder, the caller holds its lock. Once a day, this also removes what is unused."""
    stamp = cache_folder() / "last-expiry"
    with suppress(OSError):  # a full or read-only cache is only not tidied
        os.utime(entry)
        if not stamp.exists() or _age(stamp) > _DAY:
            stamp.touch()
            _expire()


def _expire() -> None:
    """Only names that keyhaul gives: the user chooses the folder, and may keep charts of their own in it."""
    for archive in cache_folder().glob(f"charts/{_HEX * 64}.*"):
        with suppress(OSError):
            if _age(archive) > _UNUSED_SECONDS:
                archive.unlink()
    for repository in cache_folder().glob(f"git/{_HEX * 32}/repository"):
        # The folder around it stays: it is the lock, and another process may be waiting for that.
        with suppress(OSError, KeyhaulError), exclusive(repository.parent, 0):
            if _age(repository.parent) > _UNUSED_SECONDS:
                shutil.rmtree(repository)


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
