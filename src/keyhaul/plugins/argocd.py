"""An Argo CD config management plugin. Argo CD starts it in the application's folder."""

import os
import posixpath
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from keyhaul.build.context import RenderSettings
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.argo.own_plugin import refuse_jsonnet, template_chart
from keyhaul.dialects.paths import render
from keyhaul.errors import InputError
from keyhaul.model import Manifest, Object, with_string_data_folded
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import clone_around
from keyhaul.yamlio.objects import dump_yaml

# Whoever can edit an Application sets these, so none may choose keys or allow commands.
_PARAMETERS = ("path", "values-files", "sops-ignore-mac", "offline")
_PASSED_THROUGH = ("Application", "ApplicationSet", "HelmRelease")
_CLUSTER_SCOPED_ENDINGS = ("Class", "WebhookConfiguration")
_CLUSTER_SCOPED = ("Namespace", "CustomResourceDefinition", "PersistentVolume", "APIService")


class _Parameter(msgspec.Struct):
    name: str
    string: str | None = None
    array: list[str] | None = None


@dataclass(frozen=True)
class PluginApplication:
    snapshot: FolderSnapshot
    folder: str
    parameters: dict[str, list[str]]

    @classmethod
    def from_environment(cls) -> "PluginApplication":
        here = Path.cwd()
        root = _repository_root(here)
        snapshot = FolderSnapshot(root)
        snapshot.repository = None  # Argo CD may have checked out any ref, so the folder stands for none
        return cls(snapshot, here.relative_to(root).as_posix(), _parameters())

    def is_on(self, parameter: str) -> bool:
        return [value.lower() for value in self.parameters.get(parameter, ())] == ["true"]

    def render(self, opener: Opener, manifest_generation: bool) -> Rendered:
        # An Application outside Argo CD's own namespace is called NAMESPACE_NAME.
        name = os.environ.get("ARGOCD_APP_NAME", "release").rpartition("_")[2].lstrip("-")
        settings = RenderSettings(
            offline=self.is_on("offline"),
            manifest_generation=manifest_generation,
            kube_version=os.environ.get("KUBE_VERSION"),
            api_versions=tuple(filter(None, os.environ.get("KUBE_API_VERSIONS", "").split(","))),
            for_argocd=True,
            template_chart=partial(
                template_chart, name, _namespace() or "default", self.parameters.get("values-files", ())
            ),
        )
        paths = [posixpath.join(self.folder, path) for path in self.parameters.get("path") or ["."]]
        rendered = render(self.snapshot, opener, paths, settings)
        for unit in rendered.units:
            refuse_jsonnet(unit)
        return rendered


def output_for(rendered: Rendered) -> bytes:
    """Nothing if any part failed: Argo CD would prune what a partial list lacks."""
    if rendered.errors:
        return b""
    bodies = (with_string_data_folded(each.id, _in_destination(each)) for each in rendered.manifests)
    return dump_yaml(bodies).encode()


def _in_destination(manifest: Manifest) -> Object:
    """Argo CD takes the namespace off again if a custom kind turns out to be cluster-scoped."""
    kind = manifest.id.kind
    is_global = (
        kind in _CLUSTER_SCOPED or re.match("Cluster.", kind) or kind.endswith(_CLUSTER_SCOPED_ENDINGS)
    )
    if manifest.id.namespace or is_global or kind in _PASSED_THROUGH or not _namespace():
        return manifest.body
    return {**manifest.body, "metadata": {**manifest.body["metadata"], "namespace": _namespace()}}


def _namespace() -> str | None:
    return os.environ.get("ARGOCD_APP_NAMESPACE")


def _repository_root(here: Path) -> Path:
    """The sidecar's copy may have no .git, but Argo CD says how deep the application lies."""
    if (written := os.environ.get("ARGOCD_APP_SOURCE_PATH")) is not None:
        steps = Path(posixpath.normpath(written.strip("/"))).parts
        if here.parts[len(here.parts) - len(steps) :] == steps:
            return Path(*here.parts[: len(here.parts) - len(steps)])
    return clone_around(here) or here


def _parameters() -> dict[str, list[str]]:
    try:
        given = msgspec.json.decode(
            os.environ.get("ARGOCD_APP_PARAMETERS") or "null", type=list[_Parameter] | None
        )
    except msgspec.DecodeError as error:
        raise InputError(f"ARGOCD_APP_PARAMETERS is not a list of parameters: {error}") from None
    for parameter in given or ():
        if parameter.name not in _PARAMETERS:
            hint = f"its parameters are {', '.join(_PARAMETERS)}"
            raise InputError(f"the plugin has no parameter {parameter.name}", hint=hint)
    return {each.name: each.array or ([each.string] if each.string else []) for each in given or ()}
