"""Where each unit starts to read the source, and what it finds there."""

import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from keyhaul.build.ignore import IgnoreRules
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.rendered import Rendered
from keyhaul.build.scan import Scan
from keyhaul.build.schema import read_spec
from keyhaul.build.sources.flux import open_source
from keyhaul.build.sources.git import root_at_hand
from keyhaul.build.sources.spec import SourceObject
from keyhaul.dialects.argo.build import ApplicationBuild
from keyhaul.dialects.argo.directory import render_directory
from keyhaul.dialects.argo.jsonnet import jsonnet_options
from keyhaul.dialects.argo.paths import glob, walk
from keyhaul.dialects.argo.repositories import Repositories, revision_of
from keyhaul.dialects.argo.source import read_source
from keyhaul.dialects.argo.spec import Directory, Source
from keyhaul.dialects.flux.spec import KustomizationSpec
from keyhaul.dialects.fluxv1.config import find_config
from keyhaul.dialects.helm.chart_source import ChartSource, ChartSpec
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.units import release_units
from keyhaul.dialects.kinds import APPLICATION, KUSTOMIZATION
from keyhaul.dialects.path_programs import (
    chosen_jsonnet,
    jsonnet_among,
    path_jsonnet_options,
    values_files,
    without_jsonnet,
)
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId, Skipped, Unit, dig
from keyhaul.review.explain.links import Link, chart_links, is_chart, is_component, jsonnet_links, link_to
from keyhaul.review.explain.result import FileUse
from keyhaul.source.snapshot import Kind, join

_VALUES_SCHEME = re.compile(r"^(?:(?:secrets?|sops)://|secrets\+[-a-z]+://[^?]*\?)(?:sops!)?\??")


@dataclass
class Start:
    unit: Unit
    folder: str
    links: list[Link] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    release: Release | None = None
    """The HelmRelease in that unit which reads the folder."""
    commands_in: str | None = None


class Starts:
    def __init__(self, rendered: Rendered, namespace: str) -> None:
        self._context, self._files = rendered.context, rendered.context.synced
        self._rendered, self._units, self._namespace = rendered, rendered.units, namespace
        self._lookup = Lookup(rendered.manifests, namespace, rendered.redactor)

    def all(self) -> list[Start]:
        starts: list[Start] = []
        for unit in (
            each for each in self._units if not each.runs_on or (each.errors and not self._rendered.visit)
        ):
            with suppress(KeyhaulError):  # a unit with no readable source has that error already
                starts.extend(self._where_declared(unit.name)._of_unit(unit))
        by_name = {unit.name: unit for unit in self._units}
        for each in release_units(self._units, self._namespace):
            if release := each.release:
                with suppress(KeyhaulError):
                    starts.extend(
                        self._where_declared(each.name)._of_release(
                            by_name[each.parent], release, release.chart
                        )
                    )
        # A bootstrap takes the place of the path that it lies in.
        taken = {(each.unit.parent, each.folder) for each in starts if not each.release}
        return [
            each
            for each in starts
            if each.unit.id or each.unit.manifests or (each.unit.name, each.folder) not in taken
        ]

    def _where_declared(self, unit: str) -> "Starts":
        other = copy.copy(self)
        other._context, other._lookup = self._rendered.surroundings(unit, self._lookup)
        return other

    def _of_unit(self, unit: Unit) -> Iterator[Start]:
        if unit.id is None or unit.declared_by is None:
            yield self._of_path(unit, self._files.resolve(unit.name))
        elif unit.id.type == KUSTOMIZATION:
            spec, _ = read_spec(unit.declared_by.body.get("spec"), KustomizationSpec)
            source = open_source(self._context, self._lookup, spec.source_id(unit.id.namespace))
            if self._is_ours(source.root):
                folder = source.root.follow(spec.folder)
                rules = IgnoreRules.above(self._files, folder.path).overridden_by(source.ignore)
                start = self._scanned(unit, folder.path, rules, like_flux=True)
                for each in spec.components:
                    start.links += link_to(folder, each, FileUse.COMPONENT)
                yield start
        elif unit.id.type == APPLICATION:
            yield from self._of_application(unit, unit.declared_by)

    def _is_ours(self, root: Place) -> bool:
        return root.files.snapshot is self._files.snapshot

    def _of_path(self, unit: Unit, path: str) -> Start:
        if config := find_config(self._files, path):
            if config.commands is not None:
                links = link_to(Place(self._files, config.folder), config.patch_file or "/", FileUse.PATCH)
                links.append(Link(config.file, FileUse.CONFIGURATION))
                return Start(unit, config.folder, links, commands_in=config.file)
            path = config.folder
        context, folder = self._context, Place(self._files, path)
        if is_chart(folder) and not kustomization_in(self._files, path):
            named = [link for each in values_files(context, path) for link in _values_links(folder, each)]
            return Start(
                unit, path, list({each.path: each for each in (*chart_links(folder), *named)}.values())
            )
        if folder.kind is Kind.FILE and not path.endswith(".jsonnet"):
            return Start(unit, path, [Link(path, FileUse.RESOURCE)])
        start = self._scanned(unit, path, IgnoreRules.above(self._files, path))
        if found := [path] if folder.kind is Kind.FILE else jsonnet_among(start.skipped):
            chosen = chosen_jsonnet(context, path, found)
            start.skipped = without_jsonnet(start.skipped, found, chosen)
            start.links += jsonnet_links(context, chosen, path_jsonnet_options(context, path))
        return start

    def _scanned(self, unit: Unit, folder: str, rules: IgnoreRules, *, like_flux: bool = False) -> Start:
        start = Start(unit, folder)
        if self._files.kind(folder) is not Kind.FOLDER:
            return start
        if kustomization_in(self._files, folder):
            return Start(unit, folder, [Link(folder, FileUse.RESOURCE)])
        with suppress(KeyhaulError):
            for found in Scan(self._files, folder, like_flux=like_flux).run(rules):
                if isinstance(found, Skipped):
                    start.skipped.append(found)
                elif isinstance(found, str):
                    start.links.append(Link(found, FileUse.RESOURCE))
                elif not is_component(self._context, found.file):
                    start.links.append(Link(found.folder, FileUse.RESOURCE))
        return start

    def _root(self, source: Source) -> Place | None:
        url, revision = source.repo_url, revision_of(source.target_revision)
        root = None if url.startswith("oci://") else root_at_hand(self._context, url, revision)
        return root if root and self._is_ours(root) else None

    def _of_application(self, unit: Unit, manifest: Manifest) -> Iterator[Start]:
        spec = manifest.body.get("spec")
        written = dig(spec, "sources") or [dig(spec, "source")]
        sources = [read_source(each, "spec")[0] for each in written] if isinstance(written, list) else []
        refs = {f"${each.ref}": self._root(each) for each in sources if each.ref}
        for source in sources:
            root = None if source.chart or (source.ref and not source.path) else self._root(source)
            if root:
                yield self._of_source(unit, source, root.follow(source.path))
            for entry in (*source.helm.value_files, *(each.path for each in source.helm.file_parameters)):
                first, _, rest = (entry := _VALUES_SCHEME.sub("", entry)).partition("/")
                if first.startswith("$") or not first:
                    folder, entry = refs.get(first) if first else root, rest
                else:
                    folder = root and root.follow(source.path)
                for link in _values_links(folder, entry) if folder else ():
                    yield Start(unit, link.path, [link])

    def _of_source(self, unit: Unit, source: Source, folder: Place) -> Start:
        start, is_directory = Start(unit, folder.path), source.directory != Directory()
        if folder.kind is not Kind.FOLDER:
            return start
        if kustomization_in(self._files, folder.path) and not is_directory:
            start.links.append(Link(folder.path, FileUse.RESOURCE))
            for each in source.kustomize.components:
                start.links += link_to(folder, each, FileUse.COMPONENT)
        elif is_chart(folder) and not is_directory:
            start.links += chart_links(folder)
        elif source.plugin:
            return self._scanned(unit, folder.path, IgnoreRules.above(self._files, folder.path))
        else:
            read, imports = Unit(unit.name), list[Link]()
            with suppress(KeyhaulError):
                if jsonnet := render_directory(self._context, folder, source.directory, read):
                    imports += self._of_jsonnet(unit, source, folder, jsonnet)
            files = {*(each.file for each in read.manifests), *(each.file for each in read.errors)}
            start.links, start.skipped = (
                [Link(each, FileUse.RESOURCE) for each in files if each] + imports,
                read.skipped,
            )
        return start

    def _of_jsonnet(self, unit: Unit, source: Source, folder: Place, paths: list[str]) -> Iterator[Link]:
        assert unit.declared_by
        context, project = self._context, str(dig(unit.declared_by.body, "spec", "project") or "default")
        repositories = Repositories(context, self._lookup)
        build = ApplicationBuild(unit.declared_by, unit.policy.namespace, project, {}, repositories, [])
        return jsonnet_links(
            context, paths, jsonnet_options(context, build, lambda _: source, folder, "spec")
        )

    def _of_release(self, unit: Unit, release: Release, chart: ChartSource) -> Iterator[Start]:
        source, root = chart.source, None
        if not isinstance(source, ObjectId):
            if source.get("kind") == "GitRepository":
                git = SourceObject.read(source, "").spec
                root = root_at_hand(self._context, git.url, git.ref.revision)
        elif source.kind == "GitRepository":
            root = open_source(self._context, self._lookup, source).root
        elif source.kind == "HelmChart":
            spec, _ = read_spec(dig(self._lookup.find(source), "spec"), ChartSpec)
            if spec.source_ref.kind == "GitRepository":
                yield from self._of_release(unit, release, spec.source(source.namespace))
        if root and self._is_ours(root):
            folder = root.follow(chart.chart)
            named = [join(folder.path, each.name) for each in release.values_from if each.kind == "ChartFile"]
            values = map(partial(link_to, root, use=FileUse.VALUES_FILE), (*chart.values_files, *named))
            links = {link.path: link for each in (chart_links(folder), *values) for link in each}
            yield Start(unit, folder.path, list(links.values()), release=release)


def _values_links(folder: Place, entry: str) -> list[Link]:
    if not (wildcard := re.search(r"[*?\[]", entry)):
        return link_to(folder, entry, FileUse.VALUES_FILE)
    fixed = entry[: entry.rfind("/", 0, wildcard.start()) + 1]
    folder, matches = folder.follow(fixed), glob(entry.removeprefix(fixed), "**", braces=True)
    names = (name for name, _ in walk(folder, lambda _: True)) if folder.kind is Kind.FOLDER else ()
    return [link for name in names if matches(name) for link in link_to(folder, name, FileUse.VALUES_FILE)]
