"""The types that an API server serves, and their addresses."""

from dataclasses import dataclass
from urllib.parse import quote


@dataclass(frozen=True)
class Resource:
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, namespace: str = "", name: str = "") -> str:
        steps = ["apis", self.group] if self.group else ["api"]
        steps += [self.version, *(["namespaces", namespace] if self.namespaced and namespace else [])]
        steps += [self.plural, *([name] if name else [])]
        return "".join("/" + quote(step, safe="") for step in steps)


SECRETS = Resource("", "v1", "Secret", "secrets", namespaced=True)
NAMESPACES = Resource("", "v1", "Namespace", "namespaces", namespaced=False)
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False
)
LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases", namespaced=True)
