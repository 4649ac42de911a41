"""Which objects have a namespace, where there is no cluster to ask."""

import re
from collections.abc import Iterable

from keyhaul.model import CRD, Manifest, dig

_CLUSTER_SCOPED = re.compile(
    r"Namespace|Node|PersistentVolume|CustomResourceDefinition|APIService|CSIDriver|CSINode|VolumeAttachment"
    r"|FlowSchema|PriorityLevelConfiguration|CertificateSigningRequest|IPAddress|ServiceCIDR|ResourceSlice"
    r"|Cluster[A-Z].*|.+Class|.+WebhookConfiguration|.+AdmissionPolicy(Binding)?"
)


class Scopes:
    """A kind goes by its definition if that is among the manifests, and otherwise by its name."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        specs = (each.body.get("spec") for each in manifests if each.id.type == CRD)
        self._defined: dict[tuple[str, str], bool] = {
            (str(dig(spec, "group")), str(dig(spec, "names", "kind"))): dig(spec, "scope") == "Namespaced"
            for spec in specs
        }

    def has_namespace(self, manifest: Manifest) -> bool:
        return self.is_namespaced(manifest.id.type)

    def is_namespaced(self, kind: tuple[str, str]) -> bool:
        return self._defined.get(kind, not _CLUSTER_SCOPED.fullmatch(kind[1]))
