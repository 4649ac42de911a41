"""A path in some repository, from which references can be followed."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.masking.feed import Feed
from keyhaul.model import Unit
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, OutsideError, join


@dataclass(frozen=True)
class Place:
    """A resolved path in the repository or, with a `remote`, in another that it names."""

    files: Files
    path: str
    remote: str = ""

    def __str__(self) -> str:
        return f"{self.remote}//{self.path}" if self.remote else self.path or "."

    @property
    def kind(self) -> Kind | None:
        return self.files.kind(self.path)

    def follow(self, reference: str) -> "Place":
        """From this folder. As in kustomize and helm, `..` is taken out before symlinks are followed."""
        reference = posixpath.normpath(reference)
        try:
            target = self.files.resolve(
                reference if reference.startswith("/") else join(self.path, reference)
            )
        except OutsideError as error:
            raise InputError(f"{reference} leads outside the repository", hint=error.hint) from None
        return Place(self.files, target, self.remote)

    def existing_file(self, reference: str) -> "Place":
        target = self.follow(reference)
        if target.kind is not Kind.FILE:
            raise InputError(f"{reference} {'is not a file' if target.kind else 'does not exist'}")
        return target

    def read(self, feed: Feed) -> bytes:
        with self.blamed():
            return feed.file(self.files.read(self.path)).data

    def qualify(self, unit: Unit) -> None:
        """Names this repository in the file names of a unit that was rendered from it."""
        if self.remote:
            unit.manifests = [replace(each, file=f"{self.remote}//{each.file}") for each in unit.manifests]
            unit.skipped = [replace(each, file=f"{self.remote}//{each.file}") for each in unit.skipped]
            for error in unit.errors:
                error.file = error.file and f"{self.remote}//{error.file}"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except KeyhaulError as error:
            placed = error.at(self.path)
            placed.file = str(self) if placed.file == self.path else placed.file
            raise placed from None
