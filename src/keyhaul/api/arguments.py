"""Checks what a program passes, as the command line's parser does for its options."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = StrPath | Iterable[StrPath]

DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
VARIABLE_NAME = r"[_A-Za-z][_A-Za-z0-9]*"


def texts(given: Paths) -> tuple[str, ...]:
    """One text is not taken for a list of letters."""
    return tuple(map(text_of, [given] if isinstance(given, str | bytes | os.PathLike) else given))


def text_of(given: StrPath) -> str:
    """An error about a file names it, so a key or a file's content must not get that far."""
    if not isinstance(text := os.fspath(given), str):
        raise TypeError("expected a str or a path, not bytes")
    if re.search(r"AGE-SECRET-KEY-|PRIVATE KEY-|[\n\0]", text):
        raise ValueError("expected the name of a file, not its content; SOPS_AGE_KEY can hold an age key")
    return text


def key_files(keys: Paths) -> tuple[Path, ...]:
    if "" in (names := texts(keys)):  # as from an unset variable; Path would make it the working folder
        raise ValueError("keys holds an empty path")
    return tuple(map(Path, names))


def check_labels(**labels: str | None) -> None:
    for name, text in labels.items():
        if text is not None and not re.fullmatch(DNS_LABEL, text):
            raise ValueError(f"{name} must be up to 63 lower-case letters, digits and inner dashes")


def check_flags(**flags: bool) -> None:
    """The text "false", as from a variable, would count as true, and prune or show secrets."""
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"{name} must be True or False")


def optional_path(given: StrPath | None) -> Path | None:
    return given if isinstance(given, Path | None) else Path(text_of(given))
