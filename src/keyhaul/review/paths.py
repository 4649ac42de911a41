"""Paths inside a source, whose root is the empty path."""

import posixpath
from collections.abc import Iterator


def is_within(path: str, folder: str) -> bool:
    return folder in ("", ".", path) or path.startswith(f"{folder}/")


def folders_above(path: str) -> Iterator[str]:
    """Nearest first, ending with the root."""
    while path:
        yield (path := posixpath.dirname(path))
