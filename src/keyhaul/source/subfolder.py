"""A folder of a commit, as if it were the root."""

from collections.abc import Mapping
from dataclasses import replace

from keyhaul.source.snapshot import Kind, Origin, Snapshot


class SubfolderSnapshot(Snapshot):
    """It is empty if the commit lacks the folder."""

    def __init__(self, whole: Snapshot, prefix: str) -> None:
        self._whole, self._prefix = whole, prefix
        self._root = whole.resolve(prefix)

    @property
    def origin(self) -> Origin:
        return replace(self._whole.origin, prefix=self._prefix)

    def listing(self, folder: str) -> Mapping[str, Kind]:
        if self._whole.kind(self._root) is not Kind.FOLDER:
            return {}
        return self._whole.listing(self._inside(folder))

    def content(self, path: str) -> bytes:
        return self._whole.content(self._inside(path))

    def holder(self, path: str) -> tuple[Snapshot, str]:
        return self._whole.holder(self._inside(path))

    def _inside(self, path: str) -> str:
        return "/".join(filter(None, (self._root, path)))
