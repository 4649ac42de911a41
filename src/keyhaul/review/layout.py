"""What refers to what in a whole repository, read without rendering. Broken files are passed over."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from keyhaul import limits
from keyhaul.build import ksops
from keyhaul.build.git_ignored import GitIgnored
from keyhaul.build.ignore import IgnoreRules
from keyhaul.build.kustomize.references import (
    BUILT_IN_FIELDS,
    KUSTOMIZATION_FIELDS,
    Role,
    kustomization_in,
    references,
)
from keyhaul.build.place import Place
from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET, KUSTOMIZATION, RESOURCE_SET
from keyhaul.errors import KeyhaulError
from keyhaul.model import Object, dig
from keyhaul.review.paths import folders_above, is_within
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.objects import leaves, load_yaml

MANIFEST_NAME = re.compile(r"\.(?:ya?ml|json)$", re.IGNORECASE)
_FIELDS = [
    re.compile(rb'(?m)^(?:\xef\xbb\xbf)?%b:|"%b"\s*:' % (name, name))
    for name in (b"apiVersion", b"kind", b"metadata")
]
_DECLARES = re.compile(
    rb"""apiVersion"?: *["']?(?:kustomize\.toolkit\.fluxcd\.io|argoproj\.io)/|ResourceSet"""
)
_TEMPLATED_PATH = re.compile(r"""(?m)^  path: *["']?(.*?)["']? *$""")
_PLACEHOLDER = re.compile(r"\{\{[^{}]*+\}\}|\$\{[^{}]*+\}|<<[^<>]*+>>")


class LayoutUse(NamedTuple):
    path: str
    role: Role


class LayoutTarget(NamedTuple):
    """A folder that a Flux or Argo CD object names."""

    folder: str
    file: str
    is_recursive: bool = True


@dataclass(frozen=True, repr=False)
class LayoutOverlay:
    file: str
    document: Object
    uses: list[LayoutUse]
    generators: list[tuple[str, Object]]
    """KSOPS configurations, each with its file."""

    @property
    def is_component(self) -> bool:
        return self.document.get("kind") == "Component"


def maps_in(value: object) -> list[Object]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class Layout:
    """Hidden folders, charts and ignored files are no part of it."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.folders: list[str] = []
        self.manifests: list[str] = []
        self.kustomizations: dict[str, LayoutOverlay] = {}
        self.targets: list[LayoutTarget] = []
        self.astray: list[str] = []
        """Files whose unit names a missing folder, below a top-level folder that exists."""
        self._ignored = GitIgnored(files, "")
        self._walk("", IgnoreRules())
        self._files_found, folders = set(self.manifests), set(self.folders)
        self._matched: dict[str, list[str]] = {}
        declaring = [path for path in self.manifests if _DECLARES.search(files.peek(path).data)]
        for path in declaring:
            for body in self.documents(path):
                self.targets += (found := list(self.targets_of(body, path)))
                named = dig(body, "spec", "path") or dig(body, "spec", "source", "path")
                if named and not found and posixpath.normpath(str(named)).split("/")[0] in folders:
                    self.astray.append(path)
        self.used = {use.path for each in self.kustomizations.values() for use in each.uses}

    def documents(self, path: str) -> list[Object]:
        with suppress(KeyhaulError):
            file = self.files.read(path)
            return [body for tree in file.trees() if isinstance(body := file.convert(tree)[0], dict)]
        return []

    def leave_out(self, folder: str) -> None:
        self.manifests = [each for each in self.manifests if not is_within(each, folder)]
        self._files_found = set(self.manifests)
        self.targets = [each for each in self.targets if not is_within(each.file, folder)]
        self.kustomizations = {
            path: each for path, each in self.kustomizations.items() if not is_within(path, folder)
        }

    def enclosing(self, path: str) -> str | None:
        """The nearest folder above it that has a kustomization."""
        return next((each for each in folders_above(path) if each in self.kustomizations), None)

    def is_scanned(self, path: str, target: LayoutTarget) -> bool:
        """Whether a unit for the target comes upon this file, or this folder with a kustomization."""
        if not is_within(path, target.folder) or path == target.folder:
            return path == target.folder
        enclosing = self.enclosing(path)
        is_near = target.is_recursive or (
            posixpath.dirname(path) == target.folder and path in self._files_found
        )
        return is_near and (enclosing is None or not is_within(enclosing, target.folder))

    def inputs(self, folders: Iterable[str]) -> set[LayoutUse]:
        """Of the kustomizations in these folders, and of those that they use."""
        waiting, found = list(folders), set[LayoutUse]()
        while waiting:
            if each := self.kustomizations.get(waiting.pop()):
                new = {LayoutUse(each.file, Role.PLUGINS), *each.uses} - found
                found |= new
                waiting += [use.path for use in new]
        return found

    def targets_of(self, body: Object, file: str) -> Iterator[LayoutTarget]:
        type_ = str(body.get("apiVersion")).rpartition("/")[0], body.get("kind")
        spec = body.get("spec")
        if type_ == KUSTOMIZATION:
            path, components = str(dig(spec, "path") or ".").lstrip("/"), dig(spec, "components")
            for each in (".", *(components if isinstance(components, list) else ())):
                yield from (LayoutTarget(folder, file) for folder in self._matching(join(path, str(each))))
        if type_ == RESOURCE_SET:
            yield from self._targets_of_set(spec, file)
        if type_ == APPLICATION_SET:
            for where, value in leaves(dig(spec, "generators")):
                if where[-3:-2] == ("directories",) and where[-1] == "path":
                    yield from (LayoutTarget(folder, file) for folder in self._matching(str(value)))
            spec = dig(spec, "template", "spec")
        if type_ in (APPLICATION, APPLICATION_SET):
            listed = dig(spec, "sources")
            for source in listed if isinstance(listed, list) else [dig(spec, "source")]:
                chooses = any(dig(source, "directory", name) for name in ("recurse", "include", "exclude"))
                if path := dig(source, "path"):
                    yield from (LayoutTarget(folder, file, chooses) for folder in self._matching(str(path)))

    def _targets_of_set(self, spec: object, file: str) -> Iterator[LayoutTarget]:
        for step in maps_in([spec]) + maps_in(dig(spec, "steps")):
            for resource in maps_in(step.get("resources")):
                yield from self.targets_of(resource, file)
            for path in _TEMPLATED_PATH.findall(str(step.get("resourcesTemplate"))):
                yield from (LayoutTarget(folder, file) for folder in self._matching(path.lstrip("/")))

    def _matching(self, written: str) -> list[str]:
        pattern = posixpath.normpath(_PLACEHOLDER.sub("*", written))
        if "*" not in pattern:
            return self._resolved("", pattern)
        if written != "*" and pattern == "*":
            return []  # a generator's whole path, which says nothing
        if pattern not in self._matched:
            depth, start = pattern.count("/"), re.split(r"[*?[]", pattern)[0]
            near = (each for each in self.folders if each.startswith(start) and each.count("/") == depth)
            self._matched[pattern] = [each for each in near if each and fnmatchcase(each, pattern)]
        return self._matched[pattern]

    def _resolved(self, folder: str, reference: str) -> list[str]:
        with suppress(KeyhaulError):
            place = Place(self.files, folder).follow(reference)
            return [place.path] if place.kind else []
        return []

    def _walk(self, folder: str, rules: IgnoreRules) -> None:
        with suppress(KeyhaulError):
            listing, own = self.files.listing(folder), kustomization_in(self.files, folder)
            if folder.count("/") > limits.NESTING or ("Chart.yaml" in listing and not own):
                return
            self.folders.append(folder)
            rules = rules.entering(self.files, folder)
            if own:
                self.kustomizations[folder] = self._read_kustomization(folder, own)
            for name, kind in sorted(listing.items(), key=lambda entry: entry[0]):
                path = join(folder, name)
                if name.startswith(".") or path == own or rules.reason(path, kind is Kind.FOLDER):
                    continue
                if path in self._ignored:
                    continue
                if kind is Kind.FOLDER:
                    self._walk(path, rules)
                elif kind is Kind.FILE and MANIFEST_NAME.search(name) and self._looks_like_manifest(path):
                    self.manifests.append(path)

    def _looks_like_manifest(self, path: str) -> bool:
        with suppress(KeyhaulError):
            data = self.files.peek(path).data
            return all(field.search(data) for field in _FIELDS)
        return False

    def _read_kustomization(self, folder: str, file: str) -> LayoutOverlay:
        documents = [body for path in self._resolved("", file) for body in self.documents(path)]
        overlay = LayoutOverlay(file, documents[0] if documents else {}, [], [])
        self._note_uses(folder, overlay, overlay.document, KUSTOMIZATION_FIELDS)
        return overlay

    def _note_uses(
        self, folder: str, overlay: LayoutOverlay, document: Object, fields: dict[str, Role]
    ) -> None:
        for reference in references(document, fields):
            text = (
                reference.text.rpartition("=")[2] if reference.role is Role.GENERATOR_FILE else reference.text
            )
            paths = [] if reference.is_inline else self._resolved(folder, text)
            overlay.uses.extend(LayoutUse(path, reference.role) for path in paths)
            if reference.role is Role.PLUGINS:
                with suppress(KeyhaulError):
                    inline = load_yaml(text.encode(errors="replace")) if reference.is_inline else []
                    for config in [*inline, *(body for path in paths for body in self.documents(path))]:
                        self._note_plugin(folder, overlay, paths[0] if paths else overlay.file, config)

    def _note_plugin(self, folder: str, overlay: LayoutOverlay, file: str, config: Any) -> None:
        if not isinstance(config, dict):
            return
        if ksops.is_ksops(config):
            paths = [
                path for each in ksops.Generator(config).paths() for path in self._resolved(folder, each)
            ]
            overlay.uses.extend(LayoutUse(path, Role.RESOURCE) for path in paths)
            overlay.generators.append((file, config))
        self._note_uses(folder, overlay, config, BUILT_IN_FIELDS.get(str(config.get("kind")), {}))
