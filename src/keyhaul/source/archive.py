"""A .tar.gz archive, unpacked in memory."""

import io
import posixpath
import tarfile
import zlib
from collections.abc import Mapping

from keyhaul import limits
from keyhaul.errors import InputError, LimitError
from keyhaul.source.compressed import inflated
from keyhaul.source.snapshot import Kind, Origin, Snapshot, check_count, check_size, join


class ArchiveSnapshot(Snapshot):
    """Links are left out, as Flux leaves them out."""

    def __init__(self, archive: bytes, origin: Origin) -> None:
        self._origin = origin
        self._listings: dict[str, dict[str, Kind]] = {"": {}}
        self._contents: dict[str, bytes] = {}
        try:
            # Inflated before tarfile sees it, which would read a header of any length.
            with tarfile.open(fileobj=io.BytesIO(inflated(archive, "the archive")), mode="r:") as tar:
                self._unpack(tar)
        except (tarfile.TarError, OSError, EOFError, ValueError, RecursionError, zlib.error):
            raise InputError(f"{origin.location} is not a whole .tar.gz archive") from None

    @property
    def origin(self) -> Origin:
        return self._origin

    def listing(self, folder: str) -> Mapping[str, Kind]:
        return self._listings[folder]

    def content(self, path: str) -> bytes:
        return self._contents[path]

    def _unpack(self, tar: tarfile.TarFile) -> None:
        for count, member in enumerate(tar, 1):
            check_count(max(count, len(self._listings)))
            path = posixpath.normpath(member.name)
            if path.startswith("/") or ".." in path.split("/"):
                raise InputError("the archive holds a path that leads outside it")
            if path.count("/") > limits.NESTING:
                raise LimitError(f"the archive's folders are nested more than {limits.NESTING} deep")
            if member.isdir() and path != ".":
                self._list(path, Kind.FOLDER)
            elif member.issparse():
                raise InputError("the archive holds a sparse file", file=path)
            elif member.isfile() and (content := tar.extractfile(member)):
                check_size(path, member.size)
                self._list(path, Kind.FILE)
                self._contents[path] = content.read()

    def _list(self, path: str, kind: Kind) -> None:
        folder, name = posixpath.split(path)
        if folder not in self._listings:
            self._list(folder, Kind.FOLDER)
        if self._listings[folder].setdefault(name, kind) is not kind:
            raise InputError("the archive holds this path as both a file and a folder", file=path)
        if kind is Kind.FOLDER:
            self._listings.setdefault(join(folder, name), {})
