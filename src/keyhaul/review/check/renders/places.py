"""Finds a file of the repository, and a line in it, for something that a render produced."""

import re
from contextlib import suppress

from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.errors import KeyhaulError, KeyPath
from keyhaul.review.check.lines import line_at
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node

_CONTENT = re.compile(rb"(?m)^(?!---)[^\s#]")


class Places:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._documents: dict[str, dict[int | None, Mapping]] = {}
        self._entries: dict[int, dict[str, MapEntry]] = {}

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

    def lines_of_settings(self, file: str) -> dict[str, int]:
        """Where each NAME= of an env file first stands."""
        numbered = reversed(list(enumerate(self._data(file).decode("utf-8-sig", "replace").split("\n"), 1)))
        return {line.partition("=")[0].lstrip(" \t"): number for number, line in numbered if "=" in line}

    def line_of(self, file: str, start: int | None, key_path: KeyPath) -> int | None:
        """As far down the path as the document that begins at `start` goes."""
        node: Node | Comment = self._documents_of(file).get(start) if key_path else None
        line = start
        for step in key_path:
            if isinstance(node, list) and isinstance(step, int) and step < len(node):
                node = node[step]
            elif isinstance(node, Mapping) and (found := self._entries_of(node).get(str(step))):
                node, line = found.value, found.line or line
            else:
                break
        return line

    def _documents_of(self, file: str) -> dict[int | None, Mapping]:
        """By their first line. A file is parsed once, however many findings it has."""
        if file not in self._documents:
            documents: dict[int | None, Mapping] = {}
            with suppress(KeyhaulError):
                for tree in reversed(self._files.read(file).trees()):
                    if isinstance(tree, Mapping):
                        documents[None] = documents[tree.line] = tree
            self._documents.setdefault(file, documents)
        return self._documents[file]

    def _entries_of(self, node: Mapping) -> dict[str, MapEntry]:
        """`_documents` keeps the node alive, so its id stays its own."""
        if id(node) not in self._entries:
            self._entries[id(node)] = {str(each.key): each for each in reversed(node.entries())}
        return self._entries[id(node)]

    def _data(self, file: str) -> bytes:
        with suppress(KeyhaulError):
            return self._files.peek(file).data
        return b""
