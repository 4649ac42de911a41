"""A revision with some files replaced, so that edits can be rendered before they are committed."""

import posixpath
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from keyhaul.source.snapshot import Kind, Origin, Snapshot

if TYPE_CHECKING:
    from keyhaul.source.repository import Repository


class Overlay(Snapshot):
    def __init__(self, base: Snapshot, written: Mapping[str, bytes]) -> None:
        self._base, self._written = base, dict(written)
        self._added: dict[str, dict[str, Kind]] = {}
        for path in written:
            kind = Kind.FILE
            while path and base.kind(path) is None:
                path, name = posixpath.split(path)
                self._added.setdefault(path, {})[name], kind = kind, Kind.FOLDER

    @cached_property
    def repository(self) -> "Repository | None":
        return self._base.repository

    @property
    def origin(self) -> Origin:
        return self._base.origin

    def listing(self, folder: str) -> Mapping[str, Kind]:
        own = self._base.listing(folder) if self._base.kind(folder) is Kind.FOLDER else {}
        return {**own, **self._added[folder]} if folder in self._added else own

    def content(self, path: str) -> bytes:
        return self._written[path] if path in self._written else self._base.content(path)

    def is_ignored(self, path: str) -> bool:
        return self._base.is_ignored(path)
