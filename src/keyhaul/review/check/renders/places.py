"""Finds a file of the repository, and a line in it, for something that a render produced."""

import re
from contextlib import suppress

from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.errors import KeyhaulError, KeyPath
from keyhaul.review.check.lines import line_at
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.tree import Comment, Mapping, Node

_CONTENT = re.compile(rb"(?m)^(?!---)[^\s#]")


class Places:
    def __init__(self, files: Files) -> None:
        self._files = files

    def own_file(self, name: str | None) -> str | None:
        """None for a file of another repository. A folder is stood for by its kustomization."""
        with suppress(KeyhaulError):
            if name is not None and "//" not in name:
                path = self._files.resolve(name)
                if (kind := self._files.kind(path)) is Kind.FOLDER:
                    return kustomization_in(self._files, path)
                return path if kind else None
        return None

    def first_line(self, file: str) -> int:
        data = self._data(file)
        match = _CONTENT.search(data)
        return line_at(data, match.start()) if match else 1

    def line_with(self, file: str, pattern: str) -> int | None:
        data = self._data(file)
        match = re.search(pattern.encode(errors="replace"), data, re.MULTILINE)
        return line_at(data, match.start()) if match else None

    def line_of(self, file: str, start: int | None, key_path: KeyPath) -> int | None:
        """As far down the path as the document that begins at `start` goes."""
        trees: list[Node] = []
        with suppress(KeyhaulError):
            trees = self._files.read(file).trees() if key_path else []
        node: Node | Comment = next(
            (tree for tree in trees if isinstance(tree, Mapping) and start in (None, tree.line)), None
        )
        line = start
        for step in key_path:
            if isinstance(node, list) and isinstance(step, int) and step < len(node):
                node = node[step]
            elif isinstance(node, Mapping) and (
                found := [each for each in node.entries() if each.key == step]
            ):
                node, line = found[0].value, found[0].line or line
            else:
                break
        return line

    def _data(self, file: str) -> bytes:
        with suppress(KeyhaulError):
            return self._files.peek(file).data
        return b""
