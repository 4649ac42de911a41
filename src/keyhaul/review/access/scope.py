"""What a folder uses from elsewhere in its clone: a value there is in use here too."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from keyhaul import limits

_UPWARDS = re.compile(rb"""(?<![^\s"'=\[,])(?:\./)?\.\./[^\0\s"',\]]*""")
_FROM_THE_TOP = re.compile(rb"""\bpath["']?: *["']?([\w.][^\0\s"',}*{]*)""")


def with_all_it_uses(target: Path, top: Path) -> set[str]:
    """Paths from the top. In doubt they are more: nothing is rendered, so no failure can hide one."""
    found, waiting = set[Path](), [target]
    while waiting:
        path = waiting.pop()
        if not path.is_relative_to(top) or not found.isdisjoint((path, *path.parents)):
            continue
        if path == top:
            return {""}
        found.add(path)
        for file in _entries(path):
            waiting += {Path(os.path.realpath(each)) for each in _named_in(file, top)}
    return {"/".join(each.relative_to(top).parts) for each in found}


def _entries(path: Path) -> Iterator[Path]:
    yield path
    for folder, folders, files in os.walk(path):
        folders[:] = (each for each in folders if each != ".git")
        yield from (Path(folder, each) for each in (*folders, *files))


def _named_in(file: Path, top: Path) -> Iterator[Path]:
    if os.path.islink(file):  # noqa: PTH114 - pathlib raises for a name that is too long
        yield file
    elif file.suffix in (".yaml", ".yml", ".json", ".jsonnet", ".libsonnet") or file.name == "Kustomization":
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= limits.FILE_BYTES:
                data = file.read_bytes()
                for base, pattern in ((file.parent, _UPWARDS), (top, _FROM_THE_TOP)):
                    for name in map(os.fsdecode, pattern.findall(data)):
                        yield from (base / name, base / f"{name}.secret")  # as git-secret hides it
