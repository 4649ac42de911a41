"""The list and Git generators of an ApplicationSet: each gives sets of parameters."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import msgspec

from keyhaul.build.git_ignored import GitIgnored, ignored
from keyhaul.build.place import Place
from keyhaul.build.schema import Spec, read_spec
from keyhaul.dialects.argo.paths import Matcher, glob, walk
from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.dialects.argo.spec import Name
from keyhaul.dialects.argo.templating import Templates
from keyhaul.errors import InputError, NotFollowedError
from keyhaul.masking.feed import Feed
from keyhaul.model import Object, Skipped, Unit
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.objects import leaves, scalar_text, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.tree import decode


class _List(Spec, frozen=True):
    elements: tuple[Object, ...] = ()
    elements_yaml: str = ""
    template: Object = msgspec.field(default_factory=dict)


class _Pattern(Spec, frozen=True):
    path: Name
    exclude: bool = False


class _Git(Spec, frozen=True):
    repo_url: Name = msgspec.field(name="repoURL")
    revision: str = ""
    directories: tuple[_Pattern, ...] = ()
    files: tuple[_Pattern, ...] = ()
    path_param_prefix: str = ""
    values: dict[str, str] = msgspec.field(default_factory=dict)
    template: Object = msgspec.field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Generators:
    repositories: Repositories
    templates: Templates
    feed: Feed
    not_honoured: list[str]
    skipped: list[Skipped]

    def run(self, generator: Object, where: str) -> tuple[list[Object], Object]:
        """The parameters, and the generator's own part of the template."""
        kinds = [kind for kind, value in generator.items() if value is not None]
        if others := [kind for kind in kinds if kind not in ("list", "git")]:
            raise NotFollowedError(
                "keyhaul has only the list and Git generators", key_path=(where, others[0])
            )
        if len(kinds) != 1:
            raise InputError("it needs either list or git", key_path=(where,))
        if kinds == ["list"]:
            listed, unknown = read_spec(generator["list"], _List, "ApplicationSet", f"{where}.list")
            self.not_honoured.extend(unknown)
            elements = [*listed.elements, *(_maps(listed.elements_yaml) if listed.elements_yaml else ())]
            return [self._shaped(each) for each in elements], listed.template
        git, unknown = read_spec(generator["git"], _Git, "ApplicationSet", f"{where}.git")
        self.not_honoured.extend(unknown)
        if not git.directories and not git.files:
            raise InputError("it needs directories or files", key_path=(where, "git"))
        root = self.repositories.git(git.repo_url, git.revision)
        sets = list(self._folders(git, root) if git.directories else self._files(git, root))
        values = self.templates.fill({"values": git.values} if git.values else {}, sets)
        return [each | self._shaped(more) for each, more in zip(sets, values, strict=True)], git.template

    def _folders(self, git: _Git, root: Place) -> Iterator[Object]:
        deepest = max(each.path.count("/") for each in git.directories)

        def enters(path: str) -> bool:
            return not _is_hidden(path) and path.count("/") < deepest and _leads_to(git.directories, path)

        entries = walk(root, enters)
        folders = [path for path, kind in entries if kind is Kind.FOLDER and not _is_hidden(path)]
        chosen = _chosen(folders, git.directories, lambda pattern: glob(pattern, "none"))
        return (self._path(git, path, {}) for path in self._not_ignored(root, chosen))

    def _not_ignored(self, root: Place, paths: list[str]) -> list[str]:
        by_git, left_out = GitIgnored(root.files, root.path), Unit("")
        left_out.add(ignored(path) for path in paths if path in by_git)
        root.qualify(left_out)
        self.skipped.extend(left_out.skipped)
        return [path for path in paths if path not in by_git]

    def _files(self, git: _Git, root: Place) -> Iterator[Object]:
        entries = walk(root, partial(_leads_to, git.files))
        paths = sorted(path for path, kind in entries if kind is not Kind.FOLDER)
        for path in self._not_ignored(root, _chosen(paths, git.files, _as_git_matches)):
            folder, name = posixpath.split(path)
            about = self._path(
                git, folder or ".", {"filename": name, "filenameNormalized": _normalized(name)}
            )
            file = root.existing_file(path)
            with file.blamed():
                found = _maps(decode(file.read(self.feed)))
            yield from (self._shaped(each) | about for each in found)

    def _path(self, git: _Git, path: str, more: Object) -> Object:
        name, prefix, steps = posixpath.basename(path), git.path_param_prefix, path.split("/")
        parts = {"basename": name, "basenameNormalized": _normalized(name), **more}
        if self.templates.is_go:
            nested = {"path": {"path": path, "segments": steps, **parts}}
            return {prefix: nested} if prefix else nested
        key = f"{prefix}.path" if prefix else "path"
        indexed = {f"{key}[{index}]": step for index, step in enumerate(steps)}
        return {key: path, **indexed, **self._shaped({key: parts})}

    def _shaped(self, parameters: Object) -> Object:
        """Without goTemplate, parameters are flat text."""
        if self.templates.is_go:
            return parameters
        return {
            ".".join(map(str, path)): "<nil>" if value is None else scalar_text(value)
            for path, value in leaves(parameters)
        }


def _chosen(paths: list[str], patterns: tuple[_Pattern, ...], read: Callable[[str], Matcher]) -> list[str]:
    rules = [(read(each.path.removeprefix("./")), each.exclude) for each in patterns]
    return [path for path in paths if {exclude for matches, exclude in rules if matches(path)} == {False}]


def _leads_to(patterns: tuple[_Pattern, ...], folder: str) -> bool:
    """Whether a match may lie in the folder. Any other may be a submodule that nobody has checked out."""
    starts = (re.split(r"[*?\[\\]", each.path.removeprefix("./"))[0] for each in patterns if not each.exclude)
    return any(start.startswith(f"{folder}/") or f"{folder}/".startswith(start) for start in starts)


def _as_git_matches(pattern: str) -> Matcher:
    """As in `git ls-files`, `*` matches a slash, and a folder's name matches all that it holds."""
    matches, folder = glob(pattern, "any"), pattern.rstrip("/") + "/"
    return lambda path: matches(path) or path.startswith(folder)


def _maps(text: str) -> list[Object]:
    found = to_object(next(iter(parse_yaml(text, kubectl_dialect)), None))
    maps = found if isinstance(found, list) else [{} if found is None else found]
    if not all(isinstance(each, dict) for each in maps):
        raise InputError("a generator's parameters must be a map or a list of maps")
    return maps


def _is_hidden(path: str) -> bool:
    return posixpath.basename(path).startswith(".")


def _normalized(name: str) -> str:
    return re.sub(r"[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")
