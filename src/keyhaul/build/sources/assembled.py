"""The files of an artifact that is copied together from other sources. Nothing is decrypted to make it."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from keyhaul import limits
from keyhaul.build.ignore import IGNORE_FILE
from keyhaul.build.schema import Spec
from keyhaul.errors import InputError, LimitError
from keyhaul.limits import check_count
from keyhaul.secrets import git_crypt
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.git_secret import HiddenFiles
from keyhaul.secrets.merged import Part, merged, packed
from keyhaul.secrets.sops.container import parse_sops
from keyhaul.source.archive import MemorySnapshot, unpacked
from keyhaul.source.globs import has_wildcard, matcher
from keyhaul.source.repository import Repository
from keyhaul.source.snapshot import Kind, Origin, Snapshot, join

_TARGET = "@artifact/"


class Copy(Spec, frozen=True):
    source: str = msgspec.field(name="from")
    to: str
    exclude: tuple[str, ...] = ()
    strategy: Literal["", "Overwrite", "Merge", "Extract"] = ""

    @property
    def alias(self) -> str:
        return self.source.partition("/")[0].removeprefix("@")


class _Copied(NamedTuple):
    files: Files
    path: str

    @property
    def part(self) -> Part:
        if (stored := self.files.stored_path(self.path)) is None:
            raise InputError("git-secret lists this file, but its hidden form is missing", file=self.path)
        return Part(self.path, self.files.sealed(stored), stored != self.path)


_Layers = list[_Copied | Part]
"""Of one file. There are several if it is merged."""


class AssembledSnapshot(MemorySnapshot):
    def __init__(
        self, copies: Sequence[Copy], sources: Mapping[str, Files], origin: Origin, own: Repository | None
    ) -> None:
        """`sources` are by alias. `own` is the synced repository, whose clone may have git-crypt's keys."""
        super().__init__((), origin)
        self.repository = own
        self._sources = sources
        self._version = None  # a source's ignore rules may change while its version does not
        self._files: dict[str, _Layers] = {}
        self._steps = self._extracted = 0
        for each in copies:
            try:
                self._apply(each)
            except InputError as error:
                error.message = f"cannot copy {each.source} to {each.to}: {error.message}"
                raise
        for files in sources.values():
            if files.snapshot.kind(git_crypt.KEYS_FOLDER) is Kind.FOLDER:
                self._copy_folder(files, git_crypt.KEYS_FOLDER, git_crypt.KEYS_FOLDER, (), "")
        self._hide_as_git_secret()

    def content(self, path: str) -> bytes:
        if path not in self._contents:
            if copied := self._copied(path):
                return copied.files.snapshot.content(copied.path)
            parts = [each if isinstance(each, Part) else each.part for each in self._files[path]]
            self._contents[path] = parts[0].data if len(parts) == 1 else _merged(path, parts)
        return self._contents[path]

    def holder(self, path: str) -> tuple[Snapshot, str]:
        copied = self._copied(path)
        return copied.files.snapshot.holder(copied.path) if copied else (self, path)

    def is_ignored(self, path: str) -> bool:
        layers = self._files.get(path, ())
        return any(each.files.snapshot.is_ignored(each.path) for each in layers if isinstance(each, _Copied))

    def _copied(self, path: str) -> _Copied | None:
        layers = self._files.get(path, [])
        return layers[0] if len(layers) == 1 and isinstance(layers[0], _Copied) else None

    def _apply(self, copy: Copy) -> None:
        if not copy.to.startswith(_TARGET):
            raise InputError(f"`to` must start with {_TARGET}")
        files, to = self._sources[copy.alias], _inside(copy.to.removeprefix(_TARGET))
        pattern = _inside(copy.source.partition("/")[2])
        for each in copy.exclude:
            matcher(each, is_extended=True)
        if has_wildcard(pattern):
            self._copy_matches(copy, files, pattern, to)
        elif (kind := files.kind(pattern)) not in (Kind.FILE, Kind.FOLDER):
            hint = "as in Flux, a source lacks symlinks, and what its .sourceignore and spec.ignore match"
            raise InputError(f"the source has no {pattern}", hint=hint)
        elif copy.strategy == "Extract" and (kind is Kind.FOLDER or not _is_tarball(pattern)):
            raise InputError("Extract needs a .tar.gz or .tgz file")
        elif kind is Kind.FOLDER:
            self._copy_folder(files, pattern, _inside(to, posixpath.basename(pattern)), copy.exclude, pattern)
        elif _is_excluded(pattern, "", copy.exclude):
            return
        elif copy.strategy == "Extract":
            self._extract(files, pattern, to)
        else:
            is_into = copy.to.endswith("/") or to in self._listings
            self._put(join(to, posixpath.basename(pattern)) if is_into else to, _Copied(files, pattern), copy)

    def _copy_matches(self, copy: Copy, files: Files, pattern: str, to: str) -> None:
        steps = pattern.split("/")
        base = "/".join(steps[: next(at for at, each in enumerate(steps) if has_wildcard(each))])
        if copy.strategy == "Extract":
            matches = matcher(pattern, is_extended=True)
            found = [each for each in self._below(files, "" if "{" in base else base) if matches(each)]
        else:
            found = self._glob(files, steps)
        if not found:
            raise InputError("nothing matches")
        if not (found := [each for each in found if not _is_excluded(each, base, copy.exclude)]):
            raise InputError("all that matches is excluded")
        for path in found:
            # Only FOLDER/** leaves the folder out of the copy's path.
            target = join(to, path.removeprefix(pattern[:-2]) if pattern.endswith("/**") else path)
            is_folder = files.kind(path) is Kind.FOLDER
            if copy.strategy == "Extract":
                if _is_tarball(path) and not is_folder:
                    self._extract(files, path, to)
            elif is_folder:
                self._copy_folder(files, path, target, copy.exclude, base)
            else:
                self._put(target, _Copied(files, path), copy)

    def _glob(self, files: Files, steps: list[str]) -> list[str]:
        found = [""]
        for step in steps:
            matches = matcher(step, is_extended=False)
            folders = [each for each in found if files.kind(each) is Kind.FOLDER]
            found = [
                join(at, name) for at in folders for name, _ in self._entries(files, at) if matches(name)
            ]
        return found

    def _below(self, files: Files, folder: str) -> Iterator[str]:
        if files.kind(folder) is Kind.FOLDER:
            for name, _ in self._entries(files, folder):
                yield join(folder, name)
                yield from self._below(files, join(folder, name))

    def _entries(self, files: Files, folder: str) -> list[tuple[str, Kind]]:
        if folder.count("/") > limits.NESTING:
            raise LimitError(f"folders are nested more than {limits.NESTING} deep")
        entries = sorted(
            each for each in files.listing(folder).items() if each[1] in (Kind.FILE, Kind.FOLDER)
        )
        self._steps += len(entries)
        check_count(self._steps)
        return entries

    def _copy_folder(self, files: Files, folder: str, to: str, exclude: Sequence[str], base: str) -> None:
        """As in Flux, the files of a folder overwrite, whatever the strategy."""
        self._make_folder(to)
        for name, kind in self._entries(files, folder):
            if _is_excluded(path := join(folder, name), base, exclude):
                continue
            if kind is Kind.FOLDER:
                self._copy_folder(files, path, join(to, name), exclude, base)
            else:
                self._put(join(to, name), _Copied(files, path))

    def _extract(self, files: Files, path: str, to: str) -> None:
        self._make_folder(to)
        for name, data in unpacked(_Copied(files, path).part.data, path):
            self._steps += 1
            check_count(self._steps)
            self._extracted += len(data or b"")
            if self._extracted > limits.UNPACKED_BYTES:
                raise LimitError(f"the archives hold more than {limits.UNPACKED_BYTES // 2**20} MiB")
            if data is None:
                self._make_folder(join(to, name))
            else:
                self._put(join(to, name), Part(name, data, False))

    def _make_folder(self, path: str) -> None:
        if path:
            self._list(path, Kind.FOLDER)

    def _put(self, path: str, layer: _Copied | Part, copy: Copy | None = None) -> None:
        if posixpath.basename(path) == IGNORE_FILE:  # it has had its say, and must not judge other sources
            return
        self._list(path, Kind.FILE)
        earlier = self._files.get(path, []) if copy and copy.strategy == "Merge" else []
        self._files[path] = [*earlier, layer]

    def _hide_as_git_secret(self) -> None:
        """Its files were copied under their clear names, and its list names their old places."""
        hidden, listed = HiddenFiles(MemorySnapshot((), self._origin)), []
        for path in list(self._files):
            if (copied := self._copied(path)) is None:
                continue
            if (stored := copied.files.stored_path(copied.path)) != copied.path:
                folder, name = posixpath.split(path)
                del self._files[path], self._listings[folder][name]
                if stored:
                    self._put(path + hidden.extension, copied._replace(path=stored))
            if stored != copied.path or stored in copied.files.listed_secrets:
                listed.append(path)
        if listed or hidden.mapping in self._files:
            self._put(hidden.mapping, Part("", "\n".join(listed).encode(errors="surrogateescape"), False))


def _merged(path: str, parts: list[Part]) -> bytes:
    for name, data, is_pgp in parts:
        if is_pgp or data.startswith(git_crypt.MAGIC) or parse_sops(data, name):
            return packed(parts)
    return merged(path, [File(each.name, each.data) for each in parts]).data


def _inside(*parts: str) -> str:
    path = posixpath.normpath(posixpath.join(*parts))
    if path.startswith("/") or path.partition("/")[0] == "..":
        raise InputError(f"{path} leads outside")
    if path.count("/") > limits.NESTING:
        raise LimitError(f"folders are nested more than {limits.NESTING} deep")
    return "" if path == "." else path


def _is_tarball(path: str) -> bool:
    return path.lower().endswith((".tar.gz", ".tgz"))


def _is_excluded(path: str, base: str, patterns: Sequence[str]) -> bool:
    """By its path from the source's root or from `base`, or by its name."""
    for pattern in patterns:
        names = [path, path.removeprefix(f"{base}/"), *[posixpath.basename(path)] * ("/" not in pattern)]
        if any(map(matcher(pattern, is_extended=True), names)):
            return True
    return False
