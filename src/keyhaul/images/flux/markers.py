"""Finds the values that `$imagepolicy` comments mark."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.workspace import Value, Workspace
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join

TOKEN = "$imagepolicy"
FORMS = ("", "name", "tag", "digest")


class Marker(NamedTuple):
    file: str
    value: Value
    setter: str
    """NAMESPACE:NAME, and perhaps a form."""

    @property
    def policy(self) -> tuple[str, ...]:
        """Its namespace and name. Empty if it is malformed."""
        parts = self.setter.split(":")
        return tuple(parts[:2]) if len(parts) == 2 or (len(parts) == 3 and parts[2] in FORMS[1:]) else ()

    @property
    def form(self) -> str:
        """Empty for the whole reference."""
        return "".join(self.setter.split(":")[2:])


def folder_of(files: Files, written: str) -> str | None:
    """Where `update.path` lies in these files, which may be a folder of their repository. None if outside."""
    path, prefix = posixpath.normpath(f"/{written}").lstrip("/"), files.snapshot.origin.prefix.strip("/")
    if not prefix or not path or f"{prefix}/".startswith(f"{path}/"):
        return "" if prefix else path
    return path.removeprefix(f"{prefix}/") if path.startswith(f"{prefix}/") else None


def yaml_files(files: Files, written: str) -> list[str]:
    """As in Flux, a link to a file is followed, and one to a folder is not."""
    if (start := folder_of(files, written)) is None:
        return []
    start = files.resolve(start)
    if (kind := files.kind(start)) is None:
        raise InputError("there is no such folder or file", key_path=("spec", "update", "path"))
    found, waiting = set(), [(start, kind)]
    while waiting:
        path, kind = waiting.pop()
        name = posixpath.basename(path)
        if kind is Kind.FOLDER:
            if name != ".git" and not (path and files.snapshot.is_ignored(path)):
                waiting += [(join(path, each), its) for each, its in files.listing(path).items()]
        elif name.endswith((".yaml", ".yml")) or name == "Kustomization":
            with suppress(KeyhaulError):
                path = files.resolve(path) if kind is Kind.SYMLINK else path
                if files.kind(path) is Kind.FILE and not files.snapshot.is_ignored(
                    files.stored_path(path) or path
                ):
                    found.add(path)
    return sorted(found)


def markers_in(workspace: Workspace, path: str) -> Iterator[Marker]:
    for value in workspace.values(path, marked=TOKEN):
        if setter := _setter(value.comment):
            yield Marker(path, value, setter)


def _setter(comment: str) -> str:
    """The whole comment must be a JSON object of texts."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(comment.lstrip("#"))
        if isinstance(fields, dict) and all(isinstance(each, str | None) for each in fields.values()):
            return str(fields.get(TOKEN) or "")
    return ""
