"""Walks a plain folder. Every entry is either a candidate manifest or has a reason why not."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from keyhaul import limits
from keyhaul.build.git_ignored import GitIgnored, bases_of_ignored, ignored
from keyhaul.build.ignore import IgnoreRules
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.errors import InputError, LimitError
from keyhaul.model import Skipped
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join

OTHER_SUFFIX = "its name does not end in .yaml, .yml or .json"
_CI_FOLDERS = (".github", ".circleci")
_MANIFEST_NAME = re.compile(r"\.(?:ya?ml|json)$", re.IGNORECASE)
_ENCRYPTED_NAME = re.compile(r"\.(?:ya?ml|json)\.(?:enc|encrypted|sops|secret|gpg|age)$", re.IGNORECASE)


@dataclass(frozen=True)
class Kustomization:
    folder: str
    file: str


Found = str | Kustomization | Skipped


class Scan:
    def __init__(self, files: Files, start: str, *, like_flux: bool = False) -> None:
        """Flux reads hidden folders, and no JSON. Unlike Git, it takes files back from an ignored folder."""
        self._files = files
        self._like_flux = like_flux
        self._start = start
        self._ignored = GitIgnored(files, start)
        self._seen: set[str] = set()

    def run(self, rules: IgnoreRules) -> Iterator[Found]:
        """Yields the resolved paths of YAML and JSON files, in order."""
        return self._folder(self._start, rules)

    def _folder(self, folder: str, rules: IgnoreRules) -> Iterator[Found]:
        if folder.count("/") > limits.NESTING:
            raise LimitError(f"folders are nested more than {limits.NESTING} deep", file=folder)
        self._seen.add(folder)
        file = kustomization_in(self._files, folder)
        if file and folder != self._start and file in self._ignored:
            # As in a commit, the folder is plain. An earlier build may have made other objects of it.
            yield Skipped(folder, f"not built, because Git ignores {file}", ignored_by_git=True)
            yield from bases_of_ignored(self._files, folder)
        elif file and not (self._like_flux and rules.reason(file, False)):
            yield Kustomization(folder, file)
            return
        listing = self._files.listing(folder)
        if "Chart.yaml" in listing:
            yield Skipped(folder or ".", "a Helm chart")
            return
        rules = rules.entering(self._files, folder)
        for name, kind in sorted(listing.items(), key=lambda entry: entry[0]):
            path = join(folder, name)
            is_entered = self._like_flux and kind is Kind.FOLDER and rules.has_exceptions
            if not is_entered and (reason := rules.reason(path, kind is Kind.FOLDER)):
                yield Skipped(path, reason)
            elif name.startswith(("._", ".#")):
                yield Skipped(path, "an editor's or the system's side file")
            elif kind is Kind.SYMLINK and path in self._ignored:
                yield from self._ignored_symlink(path)
            elif kind is Kind.SYMLINK:
                yield from self._symlink(path)
            else:
                yield from self._entry(path, path, rules)

    def _ignored_symlink(self, path: str) -> Iterator[Skipped]:
        """An object that came through it has the target as its file."""
        yield ignored(path)
        with suppress(InputError):
            target = self._files.resolve(path)
            if self._start and target and not f"{target}/".startswith(f"{self._start}/"):
                yield Skipped(target, f"Git ignores {path}, which leads to it", ignored_by_git=True)

    def _symlink(self, path: str) -> Iterator[Found]:
        try:
            target = self._files.resolve(path)
            if self._files.kind(target) is None:
                raise InputError("this symlink leads nowhere", file=path)
        except InputError as error:
            # What it stands for may be manifests, and a render without them must not count as whole.
            if _MANIFEST_NAME.search(path) or "." not in posixpath.basename(path):
                error.hint = "mend or remove the symlink, or list it in .sourceignore"
                raise
            yield Skipped(path, error.message)
        else:
            yield from self._entry(path, target, IgnoreRules.above(self._files, target))

    def _entry(self, path: str, target: str, rules: IgnoreRules) -> Iterator[Found]:
        kind = self._files.kind(target)
        name = posixpath.basename(path)
        if kind is Kind.FOLDER and (name in _CI_FOLDERS if self._like_flux else name.startswith(".")):
            yield Skipped(path, "a hidden folder")
        elif kind is Kind.FILE and self._like_flux and name.lower().endswith(".json"):
            yield Skipped(path, "Flux reads JSON only where a kustomization lists it")
        elif kind is Kind.SPECIAL:
            yield Skipped(path, "not a regular file")
        elif kind is Kind.FILE and not _MANIFEST_NAME.search(path):
            looks_meant = bool(_ENCRYPTED_NAME.search(path))
            yield Skipped(path, OTHER_SUFFIX, surprising=looks_meant)
        elif target in self._ignored:
            yield ignored(target)
            yield from bases_of_ignored(self._files, target)
        elif target in self._seen:
            yield Skipped(
                path, f"already read as {target or '.'}" if path != target else "read through a symlink"
            )
        elif kind is Kind.FOLDER:
            yield from self._folder(target, rules)
        else:
            self._seen.add(target)
            yield target
            if self._files.stored_path(target) not in (target, None) and self._files.snapshot.kind(target):
                yield Skipped(target, "the clear copy on disk gave way to the file that git-secret hid")
