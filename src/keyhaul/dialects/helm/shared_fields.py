"""Fields that a Kustomization and a HelmRelease have in common."""

from keyhaul.build.schema import NamedObject, Spec
from keyhaul.model import HealthRule


class Dependency(NamedObject, frozen=True):
    ready_expr: str = ""
    """The graph reads it, along with the rest of the entry."""


class HealthExpressions(Spec, frozen=True):
    api_version: str
    current: str
    kind: str = ""
    in_progress: str = ""
    failed: str = ""

    @property
    def rule(self) -> HealthRule:
        group = self.api_version.rpartition("/")[0]
        return HealthRule(group, self.kind, self.current, self.in_progress, self.failed)
