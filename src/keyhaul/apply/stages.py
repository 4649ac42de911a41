"""The order of applying. Pruning goes through it backwards."""

from enum import IntEnum

from keyhaul.model import CRD, NAMESPACE, ObjectId


class Stage(IntEnum):
    DEFINITIONS = 0
    PREREQUISITES = 1
    """What admission or a starting pod looks up."""
    BINDINGS = 2
    """Granting a role needs the role to exist; a token Secret needs its ServiceAccount."""
    RELEASES = 3
    """Only for pruning: custom objects go while the operator that finalizes them still runs."""
    WORKLOADS = 4
    WEBHOOKS = 5
    """They can block everything else, their own backend included."""


_PREREQUISITES = {"ServiceAccount", "Role", "ClusterRole", "ResourceQuota", "LimitRange", "PersistentVolume"}
_BINDINGS = {"RoleBinding", "ClusterRoleBinding", "Secret", "ConfigMap", "Service", "PersistentVolumeClaim"}


def stage_of(object_id: ObjectId) -> Stage:
    if object_id.type in (NAMESPACE, CRD):
        return Stage.DEFINITIONS
    if object_id.group == "helm.sh":
        return Stage.RELEASES
    if object_id.group in ("admissionregistration.k8s.io", "apiregistration.k8s.io"):
        return Stage.WEBHOOKS
    is_built_in = object_id.group in ("", "rbac.authorization.k8s.io")
    if object_id.kind.endswith("Class") or (is_built_in and object_id.kind in _PREREQUISITES):
        return Stage.PREREQUISITES
    return Stage.BINDINGS if is_built_in and object_id.kind in _BINDINGS else Stage.WORKLOADS
