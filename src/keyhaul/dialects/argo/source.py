"""Renders one source of an Application with the tool that Argo CD would choose."""

import re
from functools import partial
from typing import Any

from msgspec.structs import replace

from keyhaul.build.context import Context
from keyhaul.build.kustomize.build import build_kustomization
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.kustomize.stager import Overlay
from keyhaul.build.place import Place
from keyhaul.build.plain import render_folder
from keyhaul.build.schema import read_spec
from keyhaul.build.sources.local import local_by_url
from keyhaul.build.spelling import respelled, respelled_mask
from keyhaul.dialects.argo.artifact import content_root, fetch_content, is_whole
from keyhaul.dialects.argo.build import ApplicationBuild, FedSource
from keyhaul.dialects.argo.chart import template_archive, template_folder
from keyhaul.dialects.argo.directory import render_directory
from keyhaul.dialects.argo.installation import argo_settings, namespace_of
from keyhaul.dialects.argo.kustomize import amend
from keyhaul.dialects.argo.own_plugin import refuse_jsonnet, template_chart
from keyhaul.dialects.argo.parameters import settings_of
from keyhaul.dialects.argo.plugins.choice import plugin_for
from keyhaul.dialects.argo.spec import (
    Directory,
    HelmOptions,
    Kustomize,
    Plugin,
    Source,
    merge_patch,
)
from keyhaul.dialects.helm.values import parse_values
from keyhaul.errors import InputError, KeyhaulError, NotFollowedError
from keyhaul.masking.decoys import at
from keyhaul.masking.feed import Feed
from keyhaul.model import Mask, Object, Skipped, Unit, dig
from keyhaul.redact import MASK
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.tree import decode

_NO_OPTIONS = {"directory": Directory(), "kustomize": Kustomize(), "helm": HelmOptions(), "plugin": None}
_FIXED = ("repoURL", "path", "chart", "targetRevision")
# Plugins with such names exist only to give `kustomize build` its flags, or KSOPS.
_KUSTOMIZE_WORDS = {"kustomize", "ksops", "sops", "build", "with", "enable", "helm", "plugin", "cmp"}
_GIVEN_TO_PROGRAMS = at(
    *("repoURL", "helm.values", "helm.valuesObject", "helm.parameters.*.value", "kustomize.images"),
    *("kustomize.replicas.*.count", "kustomize.commonLabels", "kustomize.commonAnnotations"),
    *("kustomize.patches.*.patch", "directory.jsonnet.extVars.*.value", "directory.jsonnet.tlas.*.value"),
    *("plugin.env.*.value", "plugin.parameters.*.string", "plugin.parameters.*.array"),
    "plugin.parameters.*.map",
)


def read_source(written: Any, where: str) -> tuple[Source, list[str]]:
    source, unknown = read_spec(written, Source, "Application", where)
    values = dig(respelled(written, Source), "helm", "valuesObject")  # with its nulls, which remove defaults
    return replace(source, helm=replace(source.helm, values_object=values)), unknown


def render_source(context: Context, build: ApplicationBuild, written: Object, where: str, mask: Mask) -> Unit:
    written, mask = respelled(written, Source), respelled_mask(mask, Source)
    source, unknown = read_source(written, where)
    unit = Unit(where)

    def fed(folder: Place | None, feed: Feed) -> Source:
        given = feed.fields(written, mask, _GIVEN_TO_PROGRAMS)
        return read_source(_with_overrides(context, build, folder, given, feed) if folder else given, where)[
            0
        ]

    root = None
    if source.is_archive:
        root = _from_archive(context, build, source, partial(fed, None), unit)
    elif source.path:
        root = build.repositories.git(source.repo_url, source.target_revision)
    elif not source.ref:
        hint = "write `path: .` for the root of the repository"
        raise InputError("a source needs a path or a chart", key_path=(where,), hint=hint)
    if root:
        if source.is_archive:
            written = written | {"path": "." if is_whole(source) else source.path}
            source, _ = read_source(written, where)
        if root.remote and mask.hides(("repoURL",)):
            root = Place(root.files, root.path, MASK)  # it goes into the names of files
        folder, unit.source = root.follow(source.path), context.source_of(root.files)
        if folder.kind is not Kind.FOLDER:
            raise InputError(f"{folder} is not a folder of the repository", key_path=(where, "path"))
        source, unknown = read_source(_with_overrides(context, build, folder, written, Feed()), where)
        try:
            _render_folder(context.reading(root.files), build, source, partial(fed, folder), root, unit)
        except KeyhaulError as error:
            if root.remote and error.file and "//" not in error.file:
                error.file = f"{root.remote}//{error.file}"
            raise
        root.qualify(unit)
    build.not_honoured.extend(unknown)
    return unit


def _named_tools(source: Source) -> list[str]:
    return [tool for tool, default in _NO_OPTIONS.items() if getattr(source, tool) != default]


def _from_archive(
    context: Context, build: ApplicationBuild, source: Source, fed: FedSource, unit: Unit
) -> Place | None:
    """Templates it if it is a chart for helm. Otherwise its files are to be rendered as a repository's."""
    other = next((tool for tool in _named_tools(source) if tool != "helm"), None)
    if source.chart and other not in (None, "plugin"):
        raise InputError(f"a source cannot have both chart and {other}", key_path=(unit.name,))
    if not source.chart and (local := local_by_url(context, source.repo_url)):
        return local
    if is_whole(source) and not other:
        argo_settings(context).tools.check_chart(source)
    settings_of(context, build, fed, Feed())  # so that `check` finds their faults with no network
    content = fetch_content(context, build, source)
    if content.is_chart and is_whole(source) and not other:
        unit.add(template_archive(context, build, source, fed, content.archive))
        return None
    return content_root(context, build, source)


def _with_overrides(
    context: Context, build: ApplicationBuild, folder: Place, written: Object, feed: Feed
) -> Object:
    own = build.manifest.id
    names = [".argocd-source.yaml", f".argocd-source-{own.name}.yaml"]
    # So Argo CD calls the file of an Application that is outside its own namespace.
    qualified = f".argocd-source-{own.namespace}_{own.name}.yaml"
    if own.namespace and folder.follow(qualified).kind and own.namespace != namespace_of(context):
        names.append(qualified)
    for name in names:
        if (file := folder.follow(name)).kind is Kind.FILE:
            with file.blamed():
                patch = parse_values(decode(file.read(feed)))
            patch = {key: patch[key] for key in patch if str(key).lower() not in map(str.lower, _FIXED)}
            written = respelled(merge_patch(written, patch), Source)
    return written


def _render_folder(
    context: Context, build: ApplicationBuild, source: Source, fed: FedSource, root: Place, unit: Unit
) -> None:
    folder = root.follow(source.path)
    chosen = _named_tools(source)
    if chosen[1:]:
        raise InputError(f"a source cannot have both {chosen[0]} and {chosen[1]}", key_path=(unit.name,))
    tool = chosen[0] if chosen else _detect(folder)
    named = source.plugin or Plugin()
    is_own = bool(re.fullmatch(r"keyhaul(-v?[0-9.]+)?", named.name))
    may_have_plugin = (source.plugin or not chosen) and not is_own
    defined = plugin_for(context, build, source, fed, folder) if may_have_plugin else None
    if not (source.plugin or defined):
        tool = argo_settings(context).tools.for_folder(tool, source)
    if is_own or (defined and defined.is_keyhaul):
        _as_own_plugin(context, build, named, folder, unit)
    elif defined and not defined.only_builds:
        from keyhaul.dialects.argo.plugins.commands import Commands

        unit.add(Commands(context, build, defined, fed, folder).generate())
    elif source.plugin and not defined and not _only_builds(source.plugin, folder):
        raise NotFollowedError(
            "it uses a config management plugin that the repository does not define",
            key_path=(unit.name, "plugin"),
            hint="declare its ConfigManagementPlugin in a ConfigMap of Argo CD's namespace",
        )
    elif tool == "helm":
        unit.add(template_folder(context, build, source, fed, root))
    elif tool == "directory":
        if jsonnet := render_directory(context, folder, source.directory, unit):
            _add_jsonnet(context, build, fed, folder, jsonnet, unit)
        if root.files is context.synced:
            build.plain_sources.add(unit.name)
    else:
        if source.plugin and not defined:
            build.remarks.append(f"the plugin {source.plugin.name} is taken to be kustomize build")

        def amend_with(feed: Feed, document: Object) -> None:
            given = fed(feed)
            amend(folder, given.kustomize, partial(build.expand, context, given), document)

        own = context.with_settings(
            kube_version=source.kustomize.kube_version or context.settings.kube_version,
            api_versions=source.kustomize.api_versions or context.settings.api_versions,
        )
        unit.add(build_kustomization(own, folder.path, Overlay(amend_with)))


def _add_jsonnet(
    context: Context, build: ApplicationBuild, fed: FedSource, folder: Place, paths: list[str], unit: Unit
) -> None:
    from keyhaul.build.jsonnet.render import render_jsonnet
    from keyhaul.dialects.argo.jsonnet import jsonnet_options

    if "jsonnet" in argo_settings(context).tools.disabled:
        unit.add(Skipped(each, "jsonnet.enable in argocd-cm switches Jsonnet off") for each in paths)
    else:
        render_jsonnet(context, paths, jsonnet_options(context, build, fed, folder, unit.name), unit)


def _detect(folder: Place) -> str:
    if kustomization_in(folder.files, folder.path):
        return "kustomize"
    return "helm" if folder.follow("Chart.yaml").kind else "directory"


def _only_builds(plugin: Plugin, folder: Place) -> bool:
    is_plain = not plugin.env and not plugin.parameters and not folder.follow("Chart.yaml").kind
    return is_plain and set(plugin.name.split("-")) <= _KUSTOMIZE_WORDS and _detect(folder) == "kustomize"


def _as_own_plugin(
    context: Context, build: ApplicationBuild, plugin: Plugin, folder: Place, unit: Unit
) -> None:
    given = {each.name: each.array or (each.string,) * bool(each.string) for each in plugin.parameters}
    name, namespace = build.manifest.id.name, build.namespace or "default"
    values_files = given.pop("values-files", ())
    for place in map(folder.follow, given.pop("path", ()) or (".",)):
        if place.kind is None:
            raise InputError(f"{place} does not exist", key_path=(unit.name, "plugin"))
        if place.kind is Kind.FOLDER and _detect(place) == "helm":
            unit.add(template_chart(name, namespace, values_files, context, place.path))
        else:
            render_folder(context, place.path, unit)
    refuse_jsonnet(unit)
    build.not_honoured.extend(f"the plugin parameter {name}" for name in given)
