"""An object on its way through a build, and what kustomize knows of kinds."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from keyhaul.build.kustomize.in_process.fields import typed
from keyhaul.model import Object
from keyhaul.yamlio.doubt import DoubtError, require
from keyhaul.yamlio.kyaml import BLANK, check_foldable, check_key, is_bare_text

NO_NAMESPACE = "_non_namespaceable_"

# kustomize takes every other kind for a namespaced one, whatever a cluster or a CRD says.
_CLUSTER_SCOPED = {
    (f"{group}/{version}".lstrip("/"), kind)
    for group, versions, kinds in (
        ("", "v1", "ComponentStatus Namespace Node NodeProxyOptions PersistentVolume"),
        ("admissionregistration.k8s.io", "v1 v1beta1", "MutatingWebhookConfiguration"),
        ("admissionregistration.k8s.io", "v1 v1beta1", "ValidatingWebhookConfiguration"),
        ("apiextensions.k8s.io", "v1 v1beta1", "CustomResourceDefinition"),
        ("apiregistration.k8s.io", "v1 v1beta1", "APIService"),
        ("certificates.k8s.io", "v1 v1beta1", "CertificateSigningRequest"),
        ("flowcontrol.apiserver.k8s.io", "v1beta1", "FlowSchema PriorityLevelConfiguration"),
        ("networking.k8s.io", "v1 v1beta1", "IngressClass"),
        ("node.k8s.io", "v1 v1beta1", "RuntimeClass"),
        ("policy", "v1beta1", "PodSecurityPolicy"),
        ("rbac.authorization.k8s.io", "v1 v1beta1", "ClusterRole ClusterRoleBinding"),
        ("scheduling.k8s.io", "v1 v1beta1", "PriorityClass"),
        ("storage.k8s.io", "v1 v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment"),
    )
    for version in versions.split()
    for kind in kinds.split()
}
_TYPE = re.compile(r"(?:[a-z][a-z0-9.-]*/)?v[a-z0-9]+ [A-Z][A-Za-z0-9]*(?<!List)")
_NAME = re.compile(r"[\w${][\w${}.:=@/-]{0,511}", re.ASCII)
_DIRECTS_KUSTOMIZE = re.compile(r"config\.(?:kubernetes|k8s)\.io")


class Id(NamedTuple):
    """Within one type. No namespace counts as `default`."""

    namespace: str
    name: str


class Resource:
    def __init__(self, body: Object) -> None:
        self.body = body
        self.api_version, self.kind = typed(body.get("apiVersion"), str), typed(body.get("kind"), str)
        require(_TYPE.fullmatch(f"{self.api_version} {self.kind}"), "a List, or an unusual type")
        require(is_bare_text(self.kind), "a List, or an unusual type")
        require(self.kind != "Namespace" or self.api_version == "v1", "another kind of Namespace")
        self.group, _, self.version = self.api_version.rpartition("/")
        self.type = self.api_version, self.kind
        self.is_cluster_scoped = self.type in _CLUSTER_SCOPED
        self.metadata: Object = typed(body.get("metadata"), dict)
        name_in(self.metadata.get("name"))
        name_in(self.metadata.get("namespace", "default"))
        self.earlier_ids: list[Id] = []
        self.needs_hash = False
        self.shares_values = False
        """kustomize has put one node in several places, so that a patch of one would change all."""
        self.tidy_annotations()

    @property
    def id(self) -> Id:
        namespace = NO_NAMESPACE if self.is_cluster_scoped else self.metadata.get("namespace", "default")
        return Id(namespace, self.metadata["name"])

    @property
    def first_id(self) -> Id:
        return self.earlier_ids[0] if self.earlier_ids else self.id

    def has_had(self, other: "Resource") -> bool:
        return self.type == other.type and other.id in (self.id, *self.earlier_ids)

    def tidy_annotations(self) -> None:
        """kustomize keeps its own notes there, and writes the map anew."""
        annotations = self.metadata.get("annotations")
        if annotations in (None, BLANK, {}):
            self.metadata.pop("annotations", None)
            return
        for key, value in typed(annotations, dict).items():
            require(type(value) is str, "an annotation that is no text")
            require(not _DIRECTS_KUSTOMIZE.search(key), "an annotation for kustomize")


def name_in(value: Any) -> str:
    is_usual = type(value) is str and _NAME.fullmatch(value) and is_bare_text(value)
    require(is_usual and value != NO_NAMESPACE, "an unusual name")
    return str(value)


def pairs_in(value: Any) -> dict[str, str]:
    """Labels or annotations that are to be set."""
    pairs: dict[str, str] = {} if value is None else typed(value, dict)
    for key, text in pairs.items():
        check_key(key)
        check_foldable(typed(text, str))  # it takes the style of the value that it replaces
    return pairs


def check_unique(resources: list[Resource]) -> None:
    require(len({(each.type, each.id) for each in resources}) == len(resources), "an object given twice")


def slots(value: Any, path: tuple[str, ...]) -> Iterator[tuple[Object, str]]:
    """Each map that has the path's last key. A path leads through lists."""
    if isinstance(value, list):
        for item in value:
            yield from slots(item, path)
    elif isinstance(value, dict):
        if path[0] in value:
            yield from slots(value[path[0]], path[1:]) if path[1:] else [(value, path[0])]
    elif value is not None and value is not BLANK:
        raise DoubtError("a scalar in place of a map")


def map_at(body: Object, path: str) -> Object:
    """Makes what is missing."""
    for step in path.split("/"):
        body = typed(body.setdefault(step, {}), dict)
    return body
