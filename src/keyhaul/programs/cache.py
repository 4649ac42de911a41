"""The user's cache folder, which several keyhaul processes may share."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keyhaul.errors import SetupError, UnavailableError


def cache_folder() -> Path:
    """Holds Git objects, charts and programs. Nothing decrypted is ever written here."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keyhaul"
    return Path(os.environ.get("KEYHAUL_CACHE_DIR") or default).absolute()


@contextmanager
def exclusive(folder: Path, seconds: float) -> Iterator[None]:
    """Keeps other threads and other keyhaul processes out of a cache folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SetupError(
            f"cannot use the cache folder {folder}: {error.strerror}",
            hint="set KEYHAUL_CACHE_DIR to a folder that you can write to",
        ) from None
    try:
        deadline = time.monotonic() + seconds
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                raise UnavailableError(f"another process has held {folder} for {seconds:g} s")
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
