"""Reads a file that an option names. It may be a pipe, so that a secret need never be on a disk."""

import sys
from pathlib import Path

from keyhaul.errors import LimitError, SetupError

_LARGEST = 2**20  # all that a Secret or ConfigMap can hold


def read_given(path: Path, called: str | None = None) -> bytes:
    """`called` is shown for a path that may be the secret itself, given by mistake."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(_LARGEST + 1)
        else:
            with path.open("rb") as stream:
                data = stream.read(_LARGEST + 1)
    except OSError as error:
        raise SetupError(f"cannot read this file: {error.strerror}", file=called or str(path)) from None
    if len(data) > _LARGEST:
        raise LimitError("this file is larger than 1 MiB", file=str(path))
    return data
