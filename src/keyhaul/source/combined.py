"""One snapshot with a part of another laid over it."""

import posixpath
from collections.abc import Mapping

from keyhaul.source.snapshot import Kind, Origin, Snapshot


class CombinedSnapshot(Snapshot):
    """`part` of `other` appears at `at`. Folders merge, and a file of `other` wins."""

    def __init__(self, base: Snapshot, at: str, other: Snapshot, part: str) -> None:
        self._base, self._at, self._other, self._part = base, at, other, part
        self._listings: dict[str, Mapping[str, Kind]] = {}

    @property
    def origin(self) -> Origin:
        return self._base.origin

    def listing(self, folder: str) -> Mapping[str, Kind]:
        if folder not in self._listings:
            own = self._base.listing(folder) if self._base.kind(folder) is Kind.FOLDER else {}
            self._listings[folder] = {**own, **self._added_to(folder)}
        return self._listings[folder]

    def content(self, path: str) -> bytes:
        inside = self._in_other(path)
        if inside is not None and self._other.kind(inside):
            return self._other.content(inside)
        return self._base.content(path)

    def holder(self, path: str) -> tuple[Snapshot, str]:
        inside = self._in_other(path)
        if inside is not None and self._other.kind(inside):
            return self._other.holder(inside)
        return self._base.holder(path)

    def is_ignored(self, path: str) -> bool:
        inside = self._in_other(path)
        if inside is not None and self._other.kind(inside):
            # An include names its part, as --path does.
            return self._other.is_ignored(inside) and not self._other.is_ignored(self._part)
        return _below(path, self._at) is None and self._base.is_ignored(path)

    def _added_to(self, folder: str) -> Mapping[str, Kind]:
        if (inside := self._in_other(folder)) is not None:
            return self._other.listing(inside) if self._other.kind(inside) is Kind.FOLDER else {}
        if (rest := _below(folder, self._at)) is None:
            return {}
        name, _, deeper = rest.partition("/")
        return {name: (not deeper and self._other.kind(self._part)) or Kind.FOLDER}

    def _in_other(self, path: str) -> str | None:
        rest = _below(self._at, path)
        return None if rest is None else posixpath.join(self._part, rest).rstrip("/")


def _below(folder: str, path: str) -> str | None:
    if not folder or path == folder or path.startswith(f"{folder}/"):
        return path[len(folder) :].lstrip("/")
    return None
