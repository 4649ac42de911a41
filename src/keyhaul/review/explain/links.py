"""What a kustomization or a chart refers to. Read without building, so it also serves where a build fails."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from keyhaul.build import ksops
from keyhaul.build.charts.chart import dependencies
from keyhaul.build.charts.folder import read_members
from keyhaul.build.context import Context
from keyhaul.build.jsonnet.render import JsonnetOptions, imported_by
from keyhaul.build.kustomize import build
from keyhaul.build.kustomize.references import (
    BUILT_IN_FIELDS,
    CHART_PLUGIN,
    KUSTOMIZATION_FIELDS,
    Reference,
    Role,
    kustomization_in,
    references,
    spellings,
)
from keyhaul.build.kustomize.stager import read_kustomization
from keyhaul.build.place import Place
from keyhaul.errors import KeyhaulError
from keyhaul.masking.feed import Feed
from keyhaul.model import Object, dig
from keyhaul.review.explain.result import FileUse
from keyhaul.review.layout import maps_in
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.objects import load_yaml

_USES = {
    Role.FILE: FileUse.CONFIGURATION,
    Role.PATCH: FileUse.PATCH,
    Role.PLUGINS: FileUse.CONFIGURATION,
    Role.VALUES: FileUse.VALUES_FILE,
    Role.GENERATOR_FILE: FileUse.GENERATOR_INPUT,
    Role.GENERATOR_ENV: FileUse.GENERATOR_INPUT,
    Role.RESOURCE: FileUse.RESOURCE,
}


class Link(NamedTuple):
    path: str
    """A file, or a folder that has a kustomization."""
    use: FileUse
    through: str | None = None
    """The plugin's configuration that names it, or the Jsonnet that imports it."""
    generates: tuple[str, str] | None = None
    """A kind and a name, as written."""


def kustomization_links(folder: Place) -> list[Link]:
    with suppress(KeyhaulError):  # the unit's own error names what is wrong
        if file := kustomization_in(folder.files, folder.path):
            document = read_kustomization(folder.files.read(folder.files.resolve(file)))
            charts = [each for key in spellings(document, "helmCharts") for each in maps_in(document[key])]
            home = dig(document, "helmGlobals", "chartHome")
            return [
                *_field_links(folder, document, KUSTOMIZATION_FIELDS),
                *(link for chart in charts for link in _inflated(folder, chart, home)),
            ]
    return []


def chart_links(chart: Place, above: tuple[Place, ...] = ()) -> Iterator[Link]:
    with suppress(KeyhaulError):
        members = read_members(chart, Feed())
        for name in members:
            yield Link(
                chart.follow(name).path, FileUse.VALUES_FILE if name == "values.yaml" else FileUse.CHART_FILE
            )
        for each in dependencies(members, "Chart.yaml", "requirements.yaml"):
            if (address := str(each.get("repository"))).startswith("file://"):
                other = chart.follow(address.removeprefix("file://"))
                yield from () if other in above else chart_links(other, (*above, chart))


def jsonnet_links(context: Context, paths: list[str], options: JsonnetOptions) -> Iterator[Link]:
    for path in paths:
        yield Link(path, FileUse.RESOURCE)
        imported = imported_by(context, path, options)
        yield from (Link(each, FileUse.IMPORT, through=path) for each in imported if each != path)


def link_to(folder: Place, text: str, use: FileUse, generates: tuple[str, str] | None = None) -> list[Link]:
    with suppress(KeyhaulError):
        if (target := folder.follow(text)).kind:
            return [Link(target.path, use, generates=generates)]
    return []


def _field_links(folder: Place, document: Object, fields: dict[str, Role]) -> Iterator[Link]:
    for field, role in fields.items():
        use = FileUse.COMPONENT if field == "components.*" else _USES[role]
        if field.startswith("patches") or str(document.get("kind")).startswith("Patch"):
            use = FileUse.PATCH
        for reference in references(document, {field: role}):
            text, generates = reference.text, None
            if use is FileUse.GENERATOR_INPUT:
                is_secret = field.startswith("secret") or document.get("kind") == "SecretGenerator"
                name = reference.owner.get("name") or dig(reference.owner, "metadata", "name")
                text, generates = text.rpartition("=")[2], ("Secret" if is_secret else "ConfigMap", str(name))
            yield from () if reference.is_inline else link_to(folder, text, use, generates)
            if role is Role.PLUGINS:
                yield from _plugin_links(folder, reference)


def _plugin_links(folder: Place, reference: Reference) -> Iterator[Link]:
    with suppress(KeyhaulError):
        file = None if reference.is_inline else folder.existing_file(reference.text).path
        data = folder.files.read(file).data if file else reference.text.encode(errors="replace")
        for document in maps_in(load_yaml(data)):
            for config in maps_in(document.get("items")) if document.get("kind") == "List" else [document]:
                yield from (link._replace(through=file) for link in _config_links(folder, config))


def _config_links(folder: Place, config: Object) -> Iterator[Link]:
    if not ksops.is_ksops(config):
        yield from _field_links(folder, config, BUILT_IN_FIELDS.get(str(config.get("kind")), {}))
        if config.get("kind") == CHART_PLUGIN:
            yield from _inflated(folder, config, config.get("chartHome"))
        return
    for path in ksops.Generator({"files": config.get("files") or []}).paths():
        yield from link_to(folder, path, FileUse.KSOPS_FILE)
    for secret in maps_in(config.get("secretFrom")):
        for path in ksops.Generator({"secretFrom": [secret]}).paths():
            yield from link_to(
                folder, path, FileUse.KSOPS_FILE, ("Secret", str(dig(secret, "metadata", "name")))
            )


def _inflated(folder: Place, chart: Object, home: object) -> Iterator[Link]:
    name, version = chart.get("name"), chart.get("version")
    parent = f"{name}-{version}/" if version and chart.get("repo") else ""
    with suppress(KeyhaulError):
        yield from chart_links(folder.follow(f"{home or 'charts'}/{parent}{name}"))


def is_component(context: Context, file: str) -> bool:
    with suppress(KeyhaulError):  # the unit's own error names what is wrong
        return build.is_component(context, file)
    return False


def is_chart(folder: Place) -> bool:
    return folder.kind is Kind.FOLDER and "Chart.yaml" in folder.files.listing(folder.path)
