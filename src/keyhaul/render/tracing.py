"""Finds secrets again in a program's output, where only their values are left to go by."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from keyhaul.errors import InputError, KeyPath
from keyhaul.model import Manifest, is_identity
from keyhaul.redact import Redactor
from keyhaul.secrets.file import File
from keyhaul.yamlio.objects import leaves, load_yaml, scalar_text


class Trace:
    """The secrets that went into one build. Those of other builds would only hide more than is needed."""

    def __init__(self) -> None:
        self._redactor = Redactor()
        self.has_secrets = False

    def add(self, file: File) -> File:
        if file.decryptions:
            self.has_secrets = True
            self._redactor.learn(file.secret_values)
        return file

    def add_with_parts(self, file: File, everywhere: Redactor) -> File:
        """For a file whose values a program takes apart: inline patches, and literals such as `key=value`."""
        if file.decryptions:
            for redactor in (self._redactor, everywhere):
                redactor.learn(lambda: _parts(file.secret_values()))
        return self.add(file)

    def add_manifest(self, manifest: Manifest) -> None:
        def values() -> Iterator[str]:
            found = [
                (path, value) for path, value in leaves(manifest.body) if not is_identity(manifest.body, path)
            ]
            texts = [scalar_text(value) for path, value in found if manifest.is_secret(path, value)]
            return chain(texts, _parts(texts))

        self._redactor.learn(values)

    def add_texts(self, texts: list[str], everywhere: Redactor) -> None:
        """For a Secret's entries, which may be whole values files."""
        for redactor in (self._redactor, everywhere):
            redactor.learn(lambda: chain(texts, _parts(texts)))

    def is_secret(self, _: KeyPath, value: Any) -> bool:
        if self._redactor.is_empty:
            return False
        text = scalar_text(value)
        return self._redactor.finds(text) or self._redactor.is_piece(text)


def _parts(values: Iterable[str]) -> Iterator[str]:
    for value in values:
        yield value.partition("=")[2].strip("\"'")
        with suppress(InputError):
            documents = load_yaml(value.encode(errors="replace"))
            yield from (scalar_text(leaf) for _, leaf in leaves(documents) if leaf is not None)
