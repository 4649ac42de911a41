"""A source without the files that Flux would leave out of its artifact."""

import posixpath
from abc import abstractmethod
from collections.abc import Mapping, Set
from typing import Any

from keyhaul.build.context import Context
from keyhaul.build.ignore import IGNORE_FILE, IgnoreRules
from keyhaul.build.place import Place
from keyhaul.errors import InputError, SourceError
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Kind, Origin, Snapshot, join

# They say how the files that remain are decrypted.
_KEPT_FOLDERS = (".gitsecret", ".git-crypt")
_KEPT_FILE = ".gitattributes"


def sparse(context: Context, root: Place, folders: tuple[str, ...]) -> Place:
    """With only these folders, as in a GitRepository's sparseCheckout."""
    paths = tuple(posixpath.normpath(each).strip("/") for each in folders)
    for path in paths:
        if path != "." and root.files.snapshot.kind(path) is None:
            raise InputError(
                f"sparseCheckout of its GitRepository names {path}, which the repository lacks",
                hint="correct it, or take it out of the list",
            )
    if "." in paths:
        return root
    return Place(context.open(_sparse, context.source_of(root.files), paths), "", root.remote)


def without_ignored(context: Context, root: Place, ignore: str | None) -> Place:
    """Without what its .sourceignore files and its spec.ignore match."""
    return Place(context.open(_without_ignored, context.source_of(root.files), ignore), "", root.remote)


def _sparse(context: Context, source: Any, paths: tuple[str, ...]) -> Snapshot:
    return _Sparse(context.snapshot_of(source), paths)


def _without_ignored(context: Context, source: Any, ignore: str | None) -> Snapshot:
    snapshot, synced = context.snapshot_of(source), context.synced
    if snapshot.origin.repository == synced.snapshot.origin.repository:
        return _WithoutIgnored(context.files_of(snapshot, synced.opener), ignore)
    # It may be a tenant's, who could learn a secret from which files it matches as a .sourceignore.
    return _WithoutIgnored(Files(snapshot, Opener(Keyring.empty()), synced.redactor), ignore)


class _Filtered(Snapshot):
    def __init__(self, whole: Snapshot) -> None:
        self._whole = whole
        self._listings: dict[str, Mapping[str, Kind]] = {}

    @abstractmethod
    def _keeps(self, path: str, kind: Kind) -> bool: ...

    @property
    def origin(self) -> Origin:
        return self._whole.origin

    @property
    def version(self) -> str | None:
        return self._whole.version

    def changed_since(self, version: str) -> Set[str] | None:
        changed = self._whole.changed_since(version)
        return None if changed and any(each.endswith(IGNORE_FILE) for each in changed) else changed

    def listing(self, folder: str) -> Mapping[str, Kind]:
        if folder not in self._listings:
            self._listings[folder] = {
                name: kind
                for name, kind in self._whole.listing(folder).items()
                if name == _KEPT_FILE
                or (path := join(folder, name)).partition("/")[0] in _KEPT_FOLDERS
                or self._keeps(path, kind)
            }
        return self._listings[folder]

    def content(self, path: str) -> bytes:
        if self.kind(path) is None:
            raise InputError("there is no such file", file=path)
        return self._whole.content(path)

    def is_ignored(self, path: str) -> bool:
        return self._whole.is_ignored(path)

    def holder(self, path: str) -> tuple[Snapshot, str]:
        return self._whole.holder(path)


class _Sparse(_Filtered):
    def __init__(self, whole: Snapshot, paths: tuple[str, ...]) -> None:
        super().__init__(whole)
        self._prefixes = tuple(f"{each}/" for each in paths)

    def _keeps(self, path: str, kind: Kind) -> bool:
        prefix = f"{path}/"
        return prefix.startswith(self._prefixes) or any(each.startswith(prefix) for each in self._prefixes)


class _WithoutIgnored(_Filtered):
    def __init__(self, files: Files, ignore: str | None) -> None:
        super().__init__(files.snapshot)
        self._files, self._outermost = files, IgnoreRules().overridden_by(ignore)
        self._rules: dict[str, IgnoreRules] = {}

    def _rules_in(self, folder: str) -> IgnoreRules:
        if folder not in self._rules:
            above = self._rules_in(posixpath.dirname(folder)) if folder else self._outermost
            self._rules[folder] = above.entering(self._files, folder)
        return self._rules[folder]

    def _keeps(self, path: str, kind: Kind) -> bool:
        rules = self._rules_in(posixpath.dirname(path))
        is_matched = rules.reason(path, kind is Kind.FOLDER) is not None
        if kind is not Kind.FOLDER or not (rules.specs or rules.last):
            return not is_matched
        if is_matched and not rules.has_exceptions:
            return False
        # An artifact has no empty folder. To call one empty would prune all that it held.
        try:
            return any(
                self._keeps(join(path, name), each) for name, each in self._whole.listing(path).items()
            )
        except SourceError:  # a submodule that is not at hand fails only those who read it
            return not is_matched
