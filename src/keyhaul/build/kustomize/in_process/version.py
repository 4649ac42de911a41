"""Tells whether the kustomize that would be run is the one whose behaviour is reproduced here."""

from pathlib import Path

from keyhaul.errors import KeyhaulError
from keyhaul.once import Once
from keyhaul.programs.catalog import find
from keyhaul.programs.process import run

VERSION = "v5.8.1"
_SECONDS = 30

_answers: Once[tuple[object, ...], bool] = Once()


def is_reproduced() -> bool:
    """A script or a version manager may add options or choose another version, so only a binary counts."""
    try:
        program = find("kustomize")
        status = Path(program).stat()
    except (KeyhaulError, OSError):
        return False
    return _answers.get((program, status.st_ino, status.st_size, status.st_mtime_ns), lambda: _ask(program))


def _ask(program: str) -> bool:
    try:
        with Path(program).open("rb") as file:
            if file.read(2) == b"#!" or not Path(program).resolve().name.startswith("kustomize"):
                return False
        return run([program, "version"], seconds=_SECONDS).stdout.strip() == VERSION.encode()
    except (KeyhaulError, OSError):
        return False
