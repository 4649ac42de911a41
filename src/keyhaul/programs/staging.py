"""Private, memory-backed folders for programs that can read plaintext only from files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from keyhaul.errors import SetupError
from keyhaul.programs.cache import try_lock

STAGING_VARIABLE = "KEYHAUL_STAGING_DIR"
_PREFIX = "keyhaul-stage-"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


@contextmanager
def private_folder() -> Iterator[Path]:
    """Its owner holds a lock on it, so an unlocked one is the leftover of a killed run."""
    parents = _parents()
    if not parents:
        raise SetupError(
            "this system has no memory-backed folder, and keyhaul writes no plaintext to a disk",
            hint=f"mount a tmpfs or a RAM disk and name it in {STAGING_VARIABLE}",
        )
    _remove_leftovers_in(parents)
    folder, descriptor = _locked_folder(parents[0])
    try:
        yield folder
    finally:
        _remove(folder)
        os.close(descriptor)


def write_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    try:
        try:
            descriptor = os.open(path, _NEW_FILE, mode)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, _NEW_FILE, mode)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
    except OSError as error:
        hint = f"give the memory-backed folder more room, or name another in {STAGING_VARIABLE}"
        raise SetupError(f"cannot stage {path.name}: {error.strerror}", hint=hint) from None


def remove_leftovers() -> None:
    _remove_leftovers_in(_parents())


def _remove_leftovers_in(parents: list[Path]) -> None:
    for parent in parents:
        for folder in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):  # another user's, or removed meanwhile
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    if os.fstat(descriptor).st_uid == os.getuid() and try_lock(descriptor):
                        _remove(folder)
                finally:
                    os.close(descriptor)


def _locked_folder(parent: Path) -> tuple[Path, int]:
    while True:
        try:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
        except OSError as error:
            raise SetupError(f"cannot make a staging folder in {parent}: {error.strerror}") from None
        # Until it is locked, another run may take it for a leftover.
        with suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            if try_lock(descriptor) and folder.exists():
                return folder, descriptor
            os.close(descriptor)


def _remove(folder: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(folder)
        return
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink():
                with suppress(OSError):
                    child.chmod(0o700)  # a program may have left it read-only
    shutil.rmtree(folder, ignore_errors=True)


def _parents() -> list[Path]:
    if chosen := os.environ.get(STAGING_VARIABLE):
        return [Path(chosen)]
    candidates = ["/dev/shm", os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("TMPDIR"), "/tmp"]
    folders = dict.fromkeys(Path(name).resolve() for name in candidates if name)
    return [folder for folder in folders if os.access(folder, os.W_OK) and _in_memory(folder)]


@cache
def _in_memory(folder: Path) -> bool:
    try:
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
    except OSError:
        return False
    types = {Path(mount[1]): mount[2] for mount in mounts}
    nearest = next((parent for parent in (folder, *folder.parents) if parent in types), None)
    return nearest is not None and types[nearest] in ("tmpfs", "ramfs")
