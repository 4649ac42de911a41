"""A .tar.gz archive, unpacked in memory."""

import io
import posixpath
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping

from keyhaul import limits
from keyhaul.errors import InputError, LimitError
from keyhaul.limits import check_count, check_size
from keyhaul.source.compressed import inflated
from keyhaul.source.snapshot import Kind, Origin, Snapshot


def unpacked(archive: bytes, what: str) -> Iterator[tuple[str, bytes | None]]:
    """Each file with its content, and each folder with None. Links are left out, as by Flux and Helm."""
    try:
        # Inflated before tarfile sees it, which would read a header of any length.
        with tarfile.open(fileobj=io.BytesIO(inflated(archive, what)), mode="r:") as tar:
            for count, member in enumerate(tar, 1):
                check_count(count)
                path = posixpath.normpath(member.name)
                if path.startswith("/") or ".." in path.split("/"):
                    raise InputError(f"{what} holds a path that leads outside it")
                if path.count("/") > limits.NESTING:
                    raise LimitError(f"the folders of {what} are nested more than {limits.NESTING} deep")
                if member.issparse():  # it can be far larger than its part of the archive
                    raise InputError(f"{what} holds a sparse file", file=path)
                if member.isdir() and path != ".":
                    yield path, None
                elif member.isfile() and (content := tar.extractfile(member)):
                    check_size(path, member.size)
                    yield path, content.read()
    except (tarfile.TarError, OSError, EOFError, ValueError, RecursionError, zlib.error):
        raise InputError(f"{what} is not a whole .tar.gz archive") from None


class MemorySnapshot(Snapshot):
    def __init__(
        self, entries: Iterable[tuple[str, bytes | None]], origin: Origin, version: str | None = None
    ) -> None:
        """A folder's content is None. The version is the revision, unless it is given."""
        self._origin, self._version = origin, version or origin.revision
        self._listings: dict[str, dict[str, Kind]] = {"": {}}
        self._contents: dict[str, bytes] = {}
        for path, content in entries:
            self._list(path, Kind.FOLDER if content is None else Kind.FILE)
            check_count(len(self._listings))
            if content is not None:
                self._contents[path] = content

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def version(self) -> str | None:
        return self._version

    def listing(self, folder: str) -> Mapping[str, Kind]:
        return self._listings[folder]

    def content(self, path: str) -> bytes:
        return self._contents[path]

    def _list(self, path: str, kind: Kind) -> None:
        folder, name = posixpath.split(path)
        if folder not in self._listings:
            self._list(folder, Kind.FOLDER)
        if self._listings[folder].setdefault(name, kind) is not kind:
            raise InputError("the archive holds this path as both a file and a folder", file=path)
        if kind is Kind.FOLDER:
            self._listings.setdefault(path, {})


class ArchiveSnapshot(MemorySnapshot):
    def __init__(self, archive: bytes, origin: Origin, version: str | None = None) -> None:
        super().__init__(unpacked(archive, f"the artifact {origin.location}"), origin, version)
