"""fluxd's flags for image automation, with its defaults."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FluxdImages:
    is_in_charge: bool = True
    """Otherwise the annotations may be left over from a fluxd that is gone, so they are only listed."""
    namespaces: frozenset[str] = frozenset()
    """If there are any, workloads elsewhere are left alone."""
    seconds: float = 300
    message_suffix: str = ""
    excluded: tuple[str, ...] = ("k8s.gcr.io/*",)
    """Globs of canonical names, like the next two."""
    included: tuple[str, ...] = ()
    dated_by_labels: tuple[str, ...] = ("index.docker.io/weaveworks/*", "index.docker.io/fluxcd/*")
    insecure_hosts: tuple[str, ...] = ()
    docker_config: Path | None = None
    ecr_regions: tuple[str, ...] = ()
    ecr_accounts: tuple[str, ...] = ()
    ecr_excluded_accounts: tuple[str, ...] = ("602401143452", "918309763551")
    """By default, those of EKS itself."""
