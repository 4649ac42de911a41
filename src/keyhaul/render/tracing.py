"""Finds secrets again in a program's output, where only their values are left to go by."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keyhaul.errors import InputError, KeyPath
from keyhaul.redact import Redactor
from keyhaul.secrets.file import File
from keyhaul.yamlio.objects import leaves, load_yaml, scalar_text


class Trace:
    """The secrets that went into one build. Those of other builds would only hide more than is needed."""

    def __init__(self) -> None:
        self._redactor = Redactor()

    def add(self, file: File) -> File:
        if file.decryptions:
            self._redactor.learn(file.secret_values)
        return file

    def add_with_parts(self, file: File, everywhere: Redactor) -> File:
        """For a file whose values a program takes apart: inline patches, and literals such as `key=value`."""
        if file.decryptions:
            for redactor in (self._redactor, everywhere):
                redactor.learn(lambda: _parts(file))
        return self.add(file)

    def is_secret(self, _: KeyPath, value: Any) -> bool:
        return self._redactor.finds(scalar_text(value))


def _parts(file: File) -> Iterator[str]:
    for value in file.secret_values():
        yield value.partition("=")[2].strip("\"'")
        with suppress(InputError):
            documents = load_yaml(value.encode(errors="replace"))
            yield from (scalar_text(leaf) for _, leaf in leaves(documents) if leaf is not None)
