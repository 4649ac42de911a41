"""The fields of an Application that keyhaul reads."""

from typing import Annotated, Any

import msgspec

from keyhaul.build.schema import Spec
from keyhaul.model import Object

Name = Annotated[str, msgspec.Meta(min_length=1)]


class Directory(Spec, frozen=True):
    recurse: bool = False
    include: str = ""
    exclude: str = ""
    disable_extension_filter: bool = False
    jsonnet: Object = msgspec.field(default_factory=dict)


class Replicas(Spec, frozen=True):
    name: Name
    count: int | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}$")]


class Kustomize(Spec, frozen=True):
    name_prefix: str = ""
    name_suffix: str = ""
    namespace: str = ""
    images: tuple[Name, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    common_labels: dict[str, str] = msgspec.field(default_factory=dict)
    force_common_labels: bool = False
    label_without_selector: bool = False
    label_include_templates: bool = False
    common_annotations: dict[str, str] = msgspec.field(default_factory=dict)
    force_common_annotations: bool = False
    common_annotations_envsubst: bool = False
    patches: tuple[Object, ...] = ()
    components: tuple[Name, ...] = ()
    ignore_missing_components: bool = False
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()


class Parameter(Spec, frozen=True):
    name: Name
    value: str = ""
    force_string: bool = False


class FileParameter(Spec, frozen=True):
    name: Name
    path: Name


class HelmOptions(Spec, frozen=True):
    release_name: str = ""
    namespace: str = ""
    value_files: tuple[Name, ...] = ()
    ignore_missing_value_files: bool = False
    values: str = ""
    values_object: Object | None = None
    parameters: tuple[Parameter, ...] = ()
    file_parameters: tuple[FileParameter, ...] = ()
    skip_crds: bool = False
    skip_tests: bool = False
    skip_schema_validation: bool = False
    version: str = ""
    """It only makes it a chart."""
    pass_credentials: bool = False
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()


class PluginParameter(Spec, frozen=True):
    name: str
    string: str = ""
    array: tuple[str, ...] = ()
    map: dict[str, str] = msgspec.field(default_factory=dict)


class Plugin(Spec, frozen=True):
    name: str = ""
    env: tuple[Object, ...] = ()
    parameters: tuple[PluginParameter, ...] = ()


class Source(Spec, frozen=True):
    repo_url: Name = msgspec.field(name="repoURL")
    path: str = ""
    chart: str = ""
    target_revision: str = ""
    ref: str = ""
    directory: Directory = Directory()
    kustomize: Kustomize = Kustomize()
    helm: HelmOptions = HelmOptions()
    plugin: Plugin | None = None

    @property
    def is_archive(self) -> bool:
        """A chart in a chart repository or a registry. Any other source is in Git."""
        return bool(self.chart) or self.repo_url.startswith("oci://")


class Destination(Spec, frozen=True):
    server: str = ""
    name: str = ""
    namespace: str = ""


class Automated(Spec, frozen=True):
    enabled: bool = True
    prune: bool = False
    self_heal: bool = False
    allow_empty: bool = False


class ManagedMetadata(Spec, frozen=True):
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class Backoff(Spec, frozen=True):
    duration: str | int = ""
    factor: int = 2
    max_duration: str | int = ""


class Retry(Spec, frozen=True):
    limit: int = 0
    backoff: Backoff = Backoff()


class SyncPolicy(Spec, frozen=True):
    automated: Automated | None = None
    sync_options: tuple[str, ...] = ()
    retry: Retry | None = None
    managed_namespace_metadata: ManagedMetadata = ManagedMetadata()


class IgnoredDifference(Spec, frozen=True):
    group: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()
    managed_fields_managers: tuple[str, ...] = ()


class ApplicationSpec(Spec, frozen=True):
    destination: Destination
    project: str = "default"
    source: Any = None
    sources: tuple[Any, ...] = ()
    source_hydrator: Any = None
    sync_policy: SyncPolicy = SyncPolicy()
    ignore_differences: tuple[IgnoredDifference, ...] = ()


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged
