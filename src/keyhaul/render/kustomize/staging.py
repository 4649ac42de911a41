"""The decrypted copy that one kustomize call works on. It has no symlinks, and only files that are used."""

import posixpath
import secrets
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from keyhaul.programs.staging import write_file
from keyhaul.render.context import Context
from keyhaul.render.place import Place
from keyhaul.render.tracing import Trace
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import join


class Staging:
    def __init__(self, context: Context, root: Path, trace: Trace, used: set[Place]) -> None:
        self.context = context
        self.root = root
        self.trace = trace
        self.used = used
        self.resources: set[Place] = set()
        self.options: dict[str, None] = {}
        self._private = f".keyhaul-{secrets.token_hex(4)}"
        self._trees: dict[Files, str] = {}
        self._contents: dict[str, Callable[[], bytes]] = {}
        self._to_decrypt: dict[Files, list[str]] = defaultdict(list)
        self._names: dict[str, str] = {}

    def path_of(self, place: Place) -> str:
        if (tree := self._trees.get(place.files)) is None:
            tree = self._trees[place.files] = f"{self.root}/tree-{len(self._trees)}"
            self._names[f"{tree}/"] = f"{place.remote}//" if place.remote else ""
            self._names[tree] = place.remote or "."
        return join(tree, place.path).rstrip("/")

    def _path_in(self, folder: Place, relative: str) -> str:
        return posixpath.normpath(f"{self.path_of(folder)}/{relative}")

    def alias(self, folder: Place, stands_for: str) -> str:
        """A new path inside a kustomization's folder, the only place where kustomize may read."""
        relative = f"./{self._private}/{len(self._names)}-"
        self._names[relative] = self._names[self._path_in(folder, relative)] = stands_for
        return relative

    def will_read(self, place: Place) -> None:
        self.used.add(place)
        self._to_decrypt[place.files].append(place.path)

    def put(self, folder: Place, relative: str, content: Callable[[], bytes]) -> None:
        """The content is asked for later, when all keys can be fetched together."""
        self._contents[self._path_in(folder, relative)] = content

    def write(self) -> None:
        for files, paths in self._to_decrypt.items():
            files.prefetch(paths)
        for path, content in self._contents.items():
            write_file(Path(path), content())

    def in_users_terms(self, text: str) -> str:
        for staged in sorted(self._names, key=len, reverse=True):
            text = text.replace(staged, self._names[staged])
        return text.replace(str(self.root), "")

    def relative(self, folder: Place, target: Place) -> str:
        """Starts with ./ so that kustomize cannot take it for a URL or an inline patch."""
        return "./" + posixpath.relpath(self.path_of(target), self.path_of(folder))
