"""Reads the operator's key files, which are often a mounted Secret or ConfigMap."""

from pathlib import Path

from keyhaul.errors import SetupError
from keyhaul.limits import check_size


def read_mounted(file: Path, *, optional: bool = False) -> bytes:
    try:
        if optional and not file.exists():
            return b""
        check_size(str(file), file.stat().st_size)
        if not file.is_file():  # a pipe would block, and can be read only once
            raise SetupError("this is not a regular file", file=str(file))
        return file.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read this file: {error.strerror}", file=str(file)) from None


def files_in(path: Path) -> list[Path]:
    """The file itself, or those directly in the folder. Kubernetes hides its own entries behind dots."""
    try:
        if not path.is_dir():
            return [path]
        return sorted(each for each in path.iterdir() if not each.name.startswith(".") and not each.is_dir())
    except OSError as error:
        raise SetupError(f"cannot read this folder: {error.strerror}", file=str(path)) from None
