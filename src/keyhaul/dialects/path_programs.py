"""A path that is a chart or Jsonnet, rendered as Argo CD would render a root Application for it.

Neither is taken up unasked beside other manifests, where it may only be what those were made from.
"""

import posixpath
import re
from typing import TYPE_CHECKING

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.build.scan import OTHER_SUFFIX
from keyhaul.dialects.kinds import APPLICATION, KUSTOMIZATION
from keyhaul.errors import InputError, located
from keyhaul.model import Manifest, Skipped, Unit, dig
from keyhaul.source.snapshot import Kind, join

if TYPE_CHECKING:
    from keyhaul.build.jsonnet.render import JsonnetOptions


def render_chart(context: Context, path: str, unit: Unit, *, is_alone: bool) -> None:
    from keyhaul.dialects.argo.hooks import scheduled
    from keyhaul.dialects.argo.own_plugin import template_chart
    from keyhaul.dialects.helm.values import parse_set

    options, file = context.settings.path_options, join(path, "Chart.yaml")
    if not (is_alone or options.asks_for_chart):
        raise InputError(
            "it is a chart, and beside other paths one is templated only if you ask for that",
            file=file,
            hint="give --release-name, --values or --set; or take this --path away",
        )
    with located(file):
        name = _release_name(context, path)
        assignments = []
        for each in options.chart_settings:
            if (parsed := parse_set(each.name, each.value, as_strings=each.is_string)) is None:
                raise InputError(f"--set {each.name} is not valid", hint="write a comma in a value as \\,")
            assignments += parsed
    own, hint = (
        context.with_settings(for_argocd=True),
        "name the chart's encrypted values files with --values",
    )
    files = values_files(context, path)
    found = template_chart(name, options.namespace, files, own, path, assignments, "--skip-tests", hint=hint)
    unit.add(
        map(scheduled, found) if found else [Skipped(file, "the chart gives no object", surprising=True)]
    )


def _release_name(context: Context, path: str) -> str:
    from keyhaul.dialects.helm.values import parse_values
    from keyhaul.yamlio.tree import decode

    if not (name := context.settings.path_options.release_name):
        file = Place(context.files, path).existing_file("Chart.yaml")
        name = str(parse_values(decode(context.files.read(file.path).data)).get("name") or "")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.]*", name):
        hint = "give another with --release-name"
        raise InputError("the release's name may hold only lower-case letters, digits, - and .", hint=hint)
    return name


def values_files(context: Context, path: str) -> list[str]:
    """From the chart's folder."""
    return [
        posixpath.relpath(each, f"/{path}") if each.startswith("/") else each
        for each in context.settings.path_options.values_files
    ]


def jsonnet_among(skipped: list[Skipped]) -> list[str]:
    """A hidden file is another tool's, such as .drone.jsonnet."""
    return [
        each.file
        for each in skipped
        if each.reason == OTHER_SUFFIX and each.file.endswith(".jsonnet")
        if not posixpath.basename(each.file).startswith(".")
    ]


def chosen_jsonnet(context: Context, path: str, found: list[str]) -> list[str]:
    recurses = context.settings.path_options.jsonnet_recurse
    return [each for each in found if recurses or path in (each, posixpath.dirname(each))]


def add_jsonnet(context: Context, path: str, found: list[str], unit: Unit, *, is_alone: bool) -> None:
    """The unit has the other manifests of the path."""
    from keyhaul.build.jsonnet.render import render_jsonnet

    options, chosen = context.settings.path_options, chosen_jsonnet(context, path, found)
    if not options.asks_for_jsonnet and any(_takes_over(each, path) for each in unit.manifests):
        return
    if not (chosen or unit.manifests):
        hint = "pass --jsonnet-recurse, or list it in .sourceignore"
        raise InputError("the path holds nothing but Jsonnet in folders below it", file=found[0], hint=hint)
    if chosen and not options.asks_for_jsonnet and (unit.manifests or not is_alone):
        raise InputError(
            "it is Jsonnet, and beside other manifests or paths that is evaluated only if you ask for it",
            file=chosen[0],
            hint="pass --jsonnet, or list the file in .sourceignore",
        )
    unit.skipped = without_jsonnet(unit.skipped, found, chosen)
    render_jsonnet(context, chosen, path_jsonnet_options(context, path), unit)


def _takes_over(manifest: Manifest, path: str) -> bool:
    """Flux reads no Jsonnet, and an Application for the path has options of its own."""
    spec = manifest.body.get("spec")
    sources = [dig(spec, "source"), *(listed if isinstance(listed := dig(spec, "sources"), list) else ())]
    paths = [posixpath.normpath(str(written)) for each in sources if (written := dig(each, "path"))]
    return manifest.id.type == KUSTOMIZATION or (manifest.id.type == APPLICATION and (path or ".") in paths)


def without_jsonnet(skipped: list[Skipped], found: list[str], chosen: list[str]) -> list[Skipped]:
    left = [Skipped(each, "--jsonnet-recurse is not given") for each in found if each not in chosen]
    return [each for each in skipped if each.file not in found] + left


def path_jsonnet_options(context: Context, path: str) -> "JsonnetOptions":
    from keyhaul.build.jsonnet.render import JsonnetOptions

    options, root = context.settings.path_options, Place(context.files, "")
    folder = posixpath.dirname(path) if context.files.kind(path) is Kind.FILE else path
    libraries = [root.follow(each.lstrip("/")).path for each in options.libraries]
    return JsonnetOptions([folder, *libraries], lambda _: options.variables)
