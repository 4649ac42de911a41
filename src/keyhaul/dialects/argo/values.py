"""A Helm source's values, from its files, its inline values and its parameters, in that order."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from keyhaul.build.charts.chart import Chart
from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.dialects.argo.build import ApplicationBuild
from keyhaul.dialects.argo.parameters import ParameterSetting
from keyhaul.dialects.argo.paths import glob, walk
from keyhaul.dialects.argo.spec import Source
from keyhaul.dialects.helm.integers import marked
from keyhaul.dialects.helm.values import assign, merge_maps, parse_values
from keyhaul.errors import InputError, KeyPath, NotFollowedError, located
from keyhaul.masking.feed import Feed
from keyhaul.model import Manifest, Object
from keyhaul.source.snapshot import Kind
from keyhaul.source.url import GitUrl
from keyhaul.yamlio.objects import dump_values
from keyhaul.yamlio.tree import decode

# The key that an -import address names is dropped: only the operator chooses keys.
_HELM_SECRETS = re.compile(
    r"(?:secrets?|sops)://(?:sops!)?|secrets\+(?:gpg|age)-import(?:-kubernetes)?://[^?]*\?(?:sops!)?"
)
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True, repr=False)
class _Download:
    url: str

    def __str__(self) -> str:
        return str(GitUrl(self.url))


_File = Place | _Download | str
"""A string is the name of a member of the chart's archive."""


@dataclass(frozen=True, repr=False)
class Values:
    context: Context
    build: ApplicationBuild
    source: Source
    chart: Chart
    root: Place | None
    """Of the repository that holds the chart, unless it came as an archive."""
    feed: Feed

    def merged(self, parameters: list[ParameterSetting]) -> Object:
        helm, values = self.source.helm, Object()
        for file in self._values_files():
            with located(str(file)):
                values = merge_maps(values, parse_values(decode(self._read(file))))
        inline = parse_values(helm.values) if helm.values_object is None else helm.values_object
        values = merge_maps(values, inline)
        for each in helm.file_parameters:
            files, _ = self._find(each.path, is_optional=False)
            parameters = [
                *parameters,
                *(ParameterSetting(each.name, [(each.name, decode(self._read(file)))]) for file in files),
            ]
        if parameters:
            values = parse_values(dump_values(values))  # a copy, with no part shared through an alias
        values = marked(values, _substituted(self.build.manifest))
        for parameter in parameters:
            try:
                assign(values, parameter.assignments)
            except InputError as error:
                message = error.message.replace("targetPath", "name")
                raise type(error)(f"the parameter {parameter.name} cannot be used: {message}") from None
        return values

    def _values_files(self) -> Iterable[_File]:
        """Each counts once. One that is listed by name keeps that place, whatever glob matches it too."""
        helm = self.source.helm
        found = [self._find(entry, helm.ignore_missing_value_files) for entry in helm.value_files]
        named = {file for files, is_glob in found if not is_glob for file in files}
        return dict.fromkeys(
            file for files, is_glob in found for file in files if not (is_glob and file in named)
        )

    def _find(self, entry: str, is_optional: bool) -> tuple[Sequence[_File], bool]:
        """The files, and whether the entry is a glob."""
        if scheme := _HELM_SECRETS.match(entry):
            entry = entry[scheme.end() :]
            entry, is_optional = entry.removeprefix("?"), is_optional or entry.startswith("?")
        if entry.startswith(("https://", "http://")):
            return [_Download(self._expand(entry))], False
        if "://" in entry:
            raise NotFollowedError(f"a values file is read through {entry.partition('://')[0]}://")
        folder, path = self._start(entry)
        files = _in_folder(folder, path) if folder else _matching(self.chart.members, path)
        if not files and not is_optional:
            raise InputError(f"the values file {entry} does not exist")
        return files, bool(_WILDCARD.search(path))

    def _start(self, entry: str) -> tuple[Place | None, str]:
        """The folder that it starts in, or None for the chart's archive; and the path from there."""
        first, _, rest = entry.partition("/")
        if first.startswith("$") and (named := self.build.refs.get(first[1:])):
            root = self.build.repositories.git(named.repo_url, named.target_revision)
            return root, self._expand(rest).lstrip("/")
        if first.startswith("$") and not first.lstrip("${").startswith(("ARGOCD_", "$")):
            raise InputError(f"no source has the ref that the values file {entry} starts with")
        path = self._expand(entry)
        folder = self.root if path.startswith("/") else self.root and self.root.follow(self.source.path)
        return folder, path.lstrip("/")

    def _read(self, file: _File) -> bytes:
        if isinstance(file, Place):
            return file.read(self.feed)
        data = self.context.download(file.url) if isinstance(file, _Download) else self.chart.members[file]
        return self.context.plaintext_of(str(file), data, self.feed)

    def _expand(self, text: str) -> str:
        return self.build.expand(self.context, self.source, text)


def _in_folder(folder: Place, path: str) -> list[Place]:
    names = [path]
    if wildcard := _WILDCARD.search(path):
        fixed = path[: path.rfind("/", 0, wildcard.start()) + 1]
        folder = folder.follow(fixed)
        entries = walk(folder, lambda _: True) if folder.kind is Kind.FOLDER else ()
        names = _matching((name for name, _ in entries), path.removeprefix(fixed))
    return [place for place in map(folder.follow, names) if place.kind is Kind.FILE]


def _matching(paths: Iterable[str], pattern: str) -> list[str]:
    """In Argo CD's order, which decides what wins: a folder's own files, then those of its folders."""
    matches = glob(posixpath.normpath(pattern), "**", braces=True)
    return sorted(filter(matches, paths), key=lambda path: (path.split("/")[:-1], path))


def _substituted(application: Manifest) -> dict[KeyPath, int]:
    return {path[path.index("helm") + 2 :]: number for path, number in application.integers if "helm" in path}
