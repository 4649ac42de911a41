"""The decrypted copy that one kustomize call works on. It has no symlinks, and only files that are used."""

import posixpath
import re
import secrets
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from keyhaul.build.context import Context
from keyhaul.build.kustomize.confinement import Confinement
from keyhaul.build.place import Place
from keyhaul.masking.feed import Feed
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import join

if TYPE_CHECKING:
    from keyhaul.build.charts.renders import LiveChart

_PRIVATE = f".keyhaul-{secrets.token_hex(4)}"
_STAGE = f"/{_PRIVATE}-stage"
_RELATIVE = re.compile(r"""(?<![^\s'"\[=])\./[^\s'"\]:,]++""")


class Staging:
    """Its paths leave out the staging folder, so the same inputs give the same copy."""

    def __init__(self, context: Context, feed: Feed, used: set[Place]) -> None:
        self.context = context
        self.feed = feed
        self.confinement = Confinement()
        self.used = used
        self.resources: set[Place] = set()
        self.yaml_texts: list[tuple[str, bytes]] = []
        """Of the files that kustomize will parse, each after its name."""
        self.options: dict[str, None] = {}
        self.live_charts: list[LiveChart] = []
        self._trees: dict[Files, str] = {}
        self._contents: dict[str, Callable[[], bytes]] = {}
        self._to_decrypt: dict[Files, list[str]] = defaultdict(list)
        self._names: dict[str, str] = {}
        self._folders_naming: dict[str, list[str]] = defaultdict(list)

    def path_of(self, place: Place) -> str:
        if (tree := self._trees.get(place.files)) is None:
            tree = self._trees[place.files] = f"/tree-{len(self._trees)}"
            self._names[f"{_STAGE}{tree}/"] = f"{place.remote}//" if place.remote else ""
            self._names[_STAGE + tree] = place.remote or "."
        return join(tree, place.path).rstrip("/")

    def _path_in(self, folder: Place, relative: str) -> str:
        return posixpath.normpath(f"{self.path_of(folder)}/{relative}")

    def alias(self, folder: Place, stands_for: str) -> str:
        """A new path inside a kustomization's folder, the only place where kustomize may read."""
        relative = f"./{_PRIVATE}/{len(self._names)}-"
        self._names[relative] = self._names[_STAGE + self._path_in(folder, relative)] = stands_for
        return relative

    def will_read(self, place: Place) -> None:
        self.used.add(place)
        self._to_decrypt[place.files].append(place.path)

    def put(self, folder: Place, relative: str, content: Callable[[], bytes]) -> None:
        """The content is asked for later, when all keys can be fetched together."""
        self._contents[self._path_in(folder, relative)] = content
        self._folders_naming[relative].append(self.path_of(folder))

    def read(self, folder: Place, relative: str) -> bytes:
        """What was put there, for a caller that cannot wait."""
        return self._contents.get(self._path_in(folder, relative), bytes)()

    def contents(self) -> tuple[tuple[str, bytes], ...]:
        for files, paths in self._to_decrypt.items():
            files.prefetch(paths)
        return tuple((path, content()) for path, content in self._contents.items())

    def with_whole_paths(self, root: Path, top: str, text: str) -> tuple[str, list[str]]:
        """kustomize names a file from its own kustomization's folder. Gives the files that it names too."""
        named = []

        def whole(match: re.Match[str]) -> str:
            folders = set(self._folders_naming.get(match[0], ()))
            if len(folders) > 1:  # it lists the kustomizations that it went through, the innermost last
                entered = re.findall(rf"path '{re.escape(str(root))}([^']*+)'", text[: match.start()])
                folders &= {entered[-1] if entered else top}
            if not folders:
                return match[0]
            named.append(posixpath.normpath(f"{folders.pop()}/{match[0]}"))
            return f"{root}{named[-1]}"

        return _RELATIVE.sub(whole, text), named

    def in_users_terms(self, root: Path, text: str) -> str:
        text = text.replace(str(root), _STAGE)
        for staged in sorted(self._names, key=len, reverse=True):
            text = text.replace(staged, self._names[staged])
        return text.replace(_STAGE, "")

    def relative(self, folder: Place, target: Place) -> str:
        """Starts with ./ so that kustomize cannot take it for a URL or an inline patch."""
        return "./" + posixpath.relpath(self.path_of(target), self.path_of(folder))
