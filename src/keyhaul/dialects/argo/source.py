"""Renders one source of an Application with the tool that Argo CD would choose."""

import re
from functools import partial
from typing import Any

from msgspec.structs import replace

from keyhaul.dialects.argo.build import Build
from keyhaul.dialects.argo.chart import template_archive, template_folder
from keyhaul.dialects.argo.directory import render_directory
from keyhaul.dialects.argo.kustomize import amend
from keyhaul.dialects.argo.own_plugin import refuse_jsonnet, template_chart
from keyhaul.dialects.argo.spec import Directory, Helm, Kustomize, Plugin, Source, merge_patch, read_part
from keyhaul.errors import InputError, KeyhaulError, NotFollowedError
from keyhaul.helm.values import parse_values
from keyhaul.model import Object, Unit, dig
from keyhaul.redact import MASK
from keyhaul.render.context import Context
from keyhaul.render.kustomize.build import build_kustomization
from keyhaul.render.kustomize.references import kustomization_in
from keyhaul.render.kustomize.stager import Overlay
from keyhaul.render.place import Place
from keyhaul.render.plain import render_folder
from keyhaul.render.sources.git import may_be_other_revision, root_at_hand
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.tree import decode

_NO_OPTIONS = {"directory": Directory(), "kustomize": Kustomize(), "helm": Helm(), "plugin": None}
_FIXED = ("repoURL", "path", "chart", "targetRevision")
# Plugins with such names exist only to give `kustomize build` its flags, or KSOPS.
_KUSTOMIZE_WORDS = {"kustomize", "ksops", "sops", "build", "with", "enable", "helm", "plugin", "cmp"}


def read_source(written: Any, where: str) -> tuple[Source, list[str]]:
    source, unknown = read_part(written, Source, where)
    values = dig(written, "helm", "valuesObject")  # with its nulls, each of which removes a default
    return replace(source, helm=replace(source.helm, values_object=values)), unknown


def render_source(context: Context, build: Build, written: Object, where: str) -> Unit:
    source, unknown = read_source(written, where)
    unit = Unit(where)
    if source.is_archive:
        _require_chart(source, where)
        unit.add(template_archive(context, build, source))
    elif source.path:
        root = build.repositories.git(source.repo_url, source.target_revision)
        if root.remote and build.trace.is_secret((), source.repo_url):
            root = Place(root.files, root.path, MASK)  # it goes into the names of files
        folder = root.follow(source.path)
        if folder.kind is not Kind.FOLDER:
            raise InputError(f"{folder} is not a folder of the repository", key_path=(where, "path"))
        source, unknown = read_source(_with_overrides(build, folder, written), where)
        try:
            _render_folder(context.reading(root.files), build, source, root, unit)
        except KeyhaulError as error:
            if root.remote and error.file and "//" not in error.file:
                error.file = f"{root.remote}//{error.file}"
            raise
        root.qualify(unit)
    elif not source.ref:
        hint = "write `path: .` for the root of the repository"
        raise InputError("a source needs a path or a chart", key_path=(where,), hint=hint)
    build.not_honoured.extend(unknown)
    if _asks_for_other_revision(context, source):
        build.not_honoured.append(f"{where}.targetRevision (the revision being synced is read)")
    return unit


def _asks_for_other_revision(context: Context, source: Source) -> bool:
    if source.is_archive or not may_be_other_revision(context, source.target_revision):
        return False
    root = root_at_hand(context, source.repo_url)
    return root is not None and root.files is context.synced


def _named_tools(source: Source) -> list[str]:
    return [tool for tool, default in _NO_OPTIONS.items() if getattr(source, tool) != default]


def _require_chart(source: Source, where: str) -> None:
    other = next((tool for tool in _named_tools(source) if tool != "helm"), None)
    if other == "plugin":
        raise NotFollowedError("it uses a config management plugin", key_path=(where, "plugin"))
    if other and source.chart:
        raise InputError(f"a source cannot have both chart and {other}", key_path=(where,))
    if other or (source.repo_url.startswith("oci://") and source.path not in ("", ".", "./")):
        raise NotFollowedError("an OCI source is followed only where it is a chart")


def _with_overrides(build: Build, folder: Place, written: Object) -> Object:
    for name in (".argocd-source.yaml", f".argocd-source-{build.manifest.id.name}.yaml"):
        if (file := folder.follow(name)).kind is Kind.FILE:
            with file.blamed():
                read = build.trace.add_with_parts(file.files.read(file.path), file.files.redactor)
                patch = parse_values(decode(read.data))
            written = merge_patch(written, {key: patch[key] for key in patch if key not in _FIXED})
    return written


def _render_folder(context: Context, build: Build, source: Source, root: Place, unit: Unit) -> None:
    folder = root.follow(source.path)
    chosen = _named_tools(source)
    if chosen[1:]:
        raise InputError(f"a source cannot have both {chosen[0]} and {chosen[1]}", key_path=(unit.name,))
    tool = chosen[0] if chosen else _detect(folder)
    if source.plugin and re.fullmatch(r"keyhaul(-v?[0-9.]+)?", source.plugin.name):
        _as_own_plugin(context, build, source.plugin, folder, unit)
    elif source.plugin and not _only_builds(source.plugin, folder):
        raise NotFollowedError("it uses a config management plugin", key_path=(unit.name, "plugin"))
    elif tool == "helm":
        unit.add(template_folder(context, build, source, root))
    elif tool == "directory":
        render_directory(context, folder, source.directory, unit)
    else:
        if source.plugin:
            build.remarks.append(f"the plugin {source.plugin.name} is taken to be kustomize build")
        overlay = Overlay(partial(amend, folder, source.kustomize, partial(build.expand, context, source)))
        unit.add(build_kustomization(context, folder.path, overlay, build.trace))


def _detect(folder: Place) -> str:
    if kustomization_in(folder.files, folder.path):
        return "kustomize"
    return "helm" if folder.follow("Chart.yaml").kind else "directory"


def _only_builds(plugin: Plugin, folder: Place) -> bool:
    is_plain = not plugin.env and not plugin.parameters and not folder.follow("Chart.yaml").kind
    return is_plain and set(plugin.name.split("-")) <= _KUSTOMIZE_WORDS and _detect(folder) == "kustomize"


def _as_own_plugin(context: Context, build: Build, plugin: Plugin, folder: Place, unit: Unit) -> None:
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
