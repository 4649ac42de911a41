"""A Helm source's values, from its files, its inline values and its parameters, in that order."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from keyhaul.dialects.argo.build import Build
from keyhaul.dialects.argo.paths import glob, walk
from keyhaul.dialects.argo.spec import Parameter, Source
from keyhaul.errors import InputError, NotFollowedError, located
from keyhaul.helm.release import ValuesSource
from keyhaul.helm.values import merge_maps, merge_values, parse_values
from keyhaul.model import Object
from keyhaul.render.charts.chart import Chart
from keyhaul.render.context import Context
from keyhaul.render.place import Place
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
class Values:
    context: Context
    build: Build
    source: Source
    chart: Chart
    root: Place | None
    """Of the repository that holds the chart, unless it came as an archive."""

    def merged(self) -> Object:
        helm, values = self.source.helm, Object()
        for entry in helm.value_files:
            for name, data in self._read(entry, helm.ignore_missing_value_files):
                with located(name):
                    values = merge_maps(values, parse_values(decode(data)))
        inline = parse_values(helm.values) if helm.values_object is None else helm.values_object
        values = merge_maps(values, inline)
        assignments = [
            self._assignment(each) for each in sorted(helm.parameters, key=lambda p: p.force_string)
        ]
        for each in helm.file_parameters:
            assignments += [(_at(each.name, True), decode(data)) for _, data in self._read(each.path, False)]
        if not assignments:
            return values
        try:
            return merge_values({}, [(_at("", False), dump_values(values)), *assignments])
        except InputError as error:
            raise type(error)(
                error.message.replace("ChartFile", "the parameter").replace("targetPath", "name")
            ) from None

    def _assignment(self, parameter: Parameter) -> tuple[ValuesSource, str]:
        """As `--set` or `--set-string`, after Argo CD has escaped the commas of all but a list."""
        text = self.build.expand(self.context, self.source, parameter.value)
        if text.startswith("{") and text.endswith("}"):
            return _at(parameter.name, False), f"'{text}'" if parameter.force_string else text
        if not parameter.force_string and re.fullmatch(r"[-+]?\w+", text):
            return _at(parameter.name, False), text
        unescaped = re.sub(r"\\(.?)", r"\1", text, flags=re.DOTALL)
        if unescaped != text and self.build.trace.is_secret((), text):
            self.build.trace.add_texts([unescaped], self.context.files.redactor)
        return _at(parameter.name, True), unescaped

    def _read(self, entry: str, is_optional: bool) -> list[tuple[str, bytes]]:
        if scheme := _HELM_SECRETS.match(entry):
            entry = entry[scheme.end() :]
            entry, is_optional = entry.removeprefix("?"), is_optional or entry.startswith("?")
        if entry.startswith(("https://", "http://")):
            url = self._expand(entry)
            return [self._loose(str(GitUrl(url)), self.context.download(url))]
        if "://" in entry:
            raise NotFollowedError(f"a values file is read through {entry.partition('://')[0]}://")
        found = list(self._find(entry))
        if not found and not is_optional:
            raise InputError(f"the values file {entry} does not exist")
        return found

    def _find(self, entry: str) -> Iterator[tuple[str, bytes]]:
        first, _, rest = entry.partition("/")
        if first.startswith("$") and (named := self.build.refs.get(first[1:])):
            root = self.build.repositories.git(named.repo_url, named.target_revision)
            yield from self._in_folder(root, self._expand(rest).lstrip("/"))
        elif first.startswith("$") and not first.lstrip("${").startswith(("ARGOCD_", "$")):
            raise InputError(f"no source has the ref that the values file {entry} starts with")
        elif self.root:
            path = self._expand(entry)
            folder = self.root if path.startswith("/") else self.root.follow(self.source.path)
            yield from self._in_folder(folder, path.lstrip("/"))
        else:
            matches = glob(posixpath.normpath(self._expand(entry)).lstrip("/"), "**")
            yield from (self._loose(*each) for each in sorted(self.chart.members.items()) if matches(each[0]))

    def _in_folder(self, folder: Place, path: str) -> Iterator[tuple[str, bytes]]:
        names = [path]
        if wildcard := _WILDCARD.search(path):
            fixed = path[: path.rfind("/", 0, wildcard.start()) + 1]
            folder, matches = folder.follow(fixed), glob(path.removeprefix(fixed), "**", braces=True)
            entries = walk(folder, lambda _: True) if folder.kind is Kind.FOLDER else ()
            # A file that is also listed by name keeps that place in the order.
            listed = self.source.helm.value_files
            names = [name for name, _ in entries if matches(name) and fixed + name not in listed]
        for place in map(folder.follow, names):
            if place.kind is Kind.FILE:
                yield str(place), place.read(self.build.trace)

    def _loose(self, name: str, data: bytes) -> tuple[str, bytes]:
        stored = self.context.files.opener.peel(name, data, is_pgp=False)
        return name, self.build.trace.add(self.context.open_loose(stored)).data

    def _expand(self, text: str) -> str:
        return self.build.expand(self.context, self.source, text)


def _at(path: str, is_literal: bool) -> ValuesSource:
    return ValuesSource("ChartFile", path, target_path=path, literal=is_literal)
