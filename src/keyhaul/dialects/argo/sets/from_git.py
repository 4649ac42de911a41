"""The Git generator: a set of parameters for each folder, or for each map in a file."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from keyhaul.build.git_ignored import GitIgnored, ignored
from keyhaul.build.place import Place
from keyhaul.build.schema import Spec
from keyhaul.dialects.argo.installation import PARAMETERS, config_of
from keyhaul.dialects.argo.paths import Matcher, glob, walk
from keyhaul.dialects.argo.sets.parameters import flattened, maps_in, normalized
from keyhaul.dialects.argo.sets.run import Run
from keyhaul.dialects.argo.spec import Name
from keyhaul.errors import InputError
from keyhaul.model import Object, Unit
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.tree import decode

_NEW_GLOBBING = "applicationsetcontroller.enable.new.git.file.globbing"


class _Pattern(Spec, frozen=True):
    path: Name
    exclude: bool = False


class Git(Spec, frozen=True):
    repo_url: Name = msgspec.field(name="repoURL")
    revision: str = ""
    directories: tuple[_Pattern, ...] = ()
    files: tuple[_Pattern, ...] = ()
    path_param_prefix: str = ""
    requeue_after_seconds: int = 0
    values: dict[str, str] = msgspec.field(default_factory=dict)
    template: Object = msgspec.field(default_factory=dict)


def from_git(run: Run, written: Any, where: str) -> list[Object]:
    git, repositories = run.read(written, Git, where), run.around.repositories
    if not git.directories and not git.files:
        raise InputError("it needs directories or files", key_path=(where,))
    with repositories.awaiting_credentials():
        root = run.fetch((git.repo_url, git.revision), lambda: repositories.git(git.repo_url, git.revision))
    sets = list(_folders(run, git, root) if git.directories else _files(run, git, root))
    return run.templates.with_values(sets, git.values, where)


def _folders(run: Run, git: Git, root: Place) -> Iterator[Object]:
    deepest = max(each.path.count("/") for each in git.directories)

    def enters(path: str) -> bool:
        return not _is_hidden(path) and path.count("/") < deepest and _leads_to(git.directories, path)

    folders = [path for path, kind in walk(root, enters) if kind is Kind.FOLDER and not _is_hidden(path)]
    chosen = _chosen(folders, git.directories, lambda pattern: glob(pattern, "none"))
    return (_path(run, git, path, {}) for path in _not_ignored(run, root, chosen))


def _not_ignored(run: Run, root: Place, paths: list[str]) -> list[str]:
    by_git, left_out = GitIgnored(root.files, root.path), Unit("")
    left_out.add(ignored(path) for path in paths if path in by_git)
    root.qualify(left_out)
    run.notes.skipped.extend(left_out.skipped)
    return [path for path in paths if path not in by_git]


def _files(run: Run, git: Git, root: Place) -> Iterator[Object]:
    entries = walk(root, partial(_leads_to, git.files))
    paths = sorted(path for path, kind in entries if kind is not Kind.FOLDER)
    is_new = config_of(run.around.context, PARAMETERS).get(_NEW_GLOBBING, "").lower() == "true"
    read = partial(glob, slashes="**", braces=True) if is_new else _as_git_matches
    for path in _not_ignored(run, root, _chosen(paths, git.files, read)):
        folder, name = posixpath.split(path)
        about = _path(run, git, folder or ".", {"filename": name, "filenameNormalized": normalized(name)})
        file = root.existing_file(path)
        with file.blamed():
            found = maps_in(decode(file.read(run.feed)))
        yield from ((each if run.templates.is_go else flattened(each)) | about for each in found)


def _path(run: Run, git: Git, path: str, more: Object) -> Object:
    name, prefix, steps = posixpath.basename(path), git.path_param_prefix, path.split("/")
    parts = {"basename": name, "basenameNormalized": normalized(name), **more}
    if run.templates.is_go:
        nested = {"path": {"path": path, "segments": steps, **parts}}
        return {prefix: nested} if prefix else nested
    key = f"{prefix}.path" if prefix else "path"
    indexed = {f"{key}[{index}]": step for index, step in enumerate(steps)}
    return {key: path, **indexed, **flattened({key: parts})}


def _chosen(paths: list[str], patterns: tuple[_Pattern, ...], read: Callable[[str], Matcher]) -> list[str]:
    rules = [(read(each.path.removeprefix("./")), each.exclude) for each in patterns]
    return [path for path in paths if {exclude for matches, exclude in rules if matches(path)} == {False}]


def _leads_to(patterns: tuple[_Pattern, ...], folder: str) -> bool:
    """Whether a match may lie in the folder. Any other may be a submodule that nobody has checked out."""
    starts = (
        re.split(r"[*?\[{\\]", each.path.removeprefix("./"))[0] for each in patterns if not each.exclude
    )
    return any(start.startswith(f"{folder}/") or f"{folder}/".startswith(start) for start in starts)


def _as_git_matches(pattern: str) -> Matcher:
    """As in `git ls-files`, `*` matches a slash, and a folder's name matches all that it holds."""
    matches, folder = glob(pattern, "any"), pattern.rstrip("/") + "/"
    return lambda path: matches(path) or path.startswith(folder)


def _is_hidden(path: str) -> bool:
    return posixpath.basename(path).startswith(".")
