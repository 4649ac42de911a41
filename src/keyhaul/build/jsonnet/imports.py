"""Finds an import where go-jsonnet would, but only in the repository."""

import posixpath
from collections.abc import Sequence

from keyhaul.build.documents import stays_encrypted
from keyhaul.build.jsonnet.evaluator import JsonnetError
from keyhaul.build.place import Place
from keyhaul.errors import InputError
from keyhaul.masking.feed import Feed
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind


class Imports:
    def __init__(self, files: Files, libraries: Sequence[str], feed: Feed) -> None:
        """The last of the libraries is searched first."""
        self._root, self._libraries, self._feed = Place(files, ""), libraries, feed
        self.paths: dict[str, None] = {}
        """Those that were read."""

    def __call__(self, folder: str, reference: str) -> tuple[str, bytes]:
        """The code of a variable has no folder."""
        complaint = f"{reference} is neither beside the file nor in a library"
        for start in (*[folder] * bool(folder), *reversed(self._libraries)):
            path = posixpath.normpath(posixpath.join(start, reference))
            try:
                place = self._root.follow(path)
            except InputError:
                complaint = f"{reference} leads outside the repository"
                continue
            if place.kind is Kind.FILE:
                return name_of(path), self.read(place.path)
        raise JsonnetError.saying(f"an import in {folder or 'a variable'} fails: {complaint}")

    def read(self, path: str) -> bytes:
        files = self._root.files
        self.paths[path] = None
        stored = files.peek(path)
        return self._feed.file(stored.as_it_is() if stays_encrypted(stored) else files.read(path)).data


def name_of(path: str) -> str:
    """Jsonnet takes the folder from it."""
    return path if "/" in path else f"./{path}"
