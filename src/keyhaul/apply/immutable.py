"""Immutable fields: which one stands in the way, and whether the object may be made anew."""

from typing import Any

from keyhaul.apply.annotations import has_argo_option, has_flux_option
from keyhaul.apply.ownership import sync_of
from keyhaul.dialects.operator.policy import SetPolicy, annotation
from keyhaul.kube.errors import ApiError
from keyhaul.model import CRD, Object, dig, policy
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target

# The server rejects these specs whole, without saying which field it minds.
_MUTABLE_SPEC = {
    "StatefulSet": {
        *("replicas", "ordinals", "template", "updateStrategy", "revisionHistoryLimit"),
        *("persistentVolumeClaimRetentionPolicy", "minReadySeconds"),
    },
    "PersistentVolumeClaim": {"resources", "volumeAttributesClassName"},
}
STORAGE = (("", "PersistentVolumeClaim"), ("", "PersistentVolume"))
BINDINGS = (
    ("rbac.authorization.k8s.io", "RoleBinding"),
    ("rbac.authorization.k8s.io", "ClusterRoleBinding"),
)


def is_immutable_error(error: ApiError) -> bool:
    """Only if that is all that is wrong: a typo must never lead to a deletion."""
    return error.status == 422 and all(cause.is_immutable for cause in error.causes)


def opts_in_to_recreation(target: Target, live: Object) -> bool:
    """Flux's and Argo CD's options are often put on everything, so for storage they are not enough."""
    if target.id.type in STORAGE:
        return str(dig(target.body, "metadata", "annotations", "keyhaul.dev/force")).lower() == "enabled"
    own = policy(target.body, "force")
    return own == "enabled" or (
        own != "disabled"
        and (
            target.policy.force
            or has_flux_option(live, "force", "enabled")
            or (
                isinstance(target.policy, SetPolicy) and any(map(_is_forced_by_operator, (target.body, live)))
            )
            or has_argo_option(target.body, "Force=true")  # Replace=true alone is an update
            or (target.id.type in BINDINGS and target.is_applied_client_side)  # as `auth reconcile` does
        )
    )


def _is_forced_by_operator(body: Object) -> bool:
    return annotation(body, "force").lower() == "enabled"


def obstacle_to_recreation(target: Target, live: Object, settings: SyncSettings) -> str | None:
    """As a hint for the user."""
    if target.id.type == CRD:
        return "undo the change; keyhaul never recreates a CRD, which would delete all of its objects"
    if not opts_in_to_recreation(target, live):
        return "undo the change, or annotate the object keyhaul.dev/force: enabled to have it made anew"
    if sync_of(live) != str(settings.name) and not settings.adopt:
        return "this sync did not make the live object, so it deletes it only with --adopt"
    return None


def immutable_fields(error: ApiError, desired: Object, live: Object) -> list[str]:
    fields = []
    for cause in error.causes:
        changed = []
        if cause.field == "spec":
            spec, mutable = desired.get("spec") or {}, _MUTABLE_SPEC.get(desired["kind"], set())
            changed = [
                key for key in spec if key not in mutable and not _within(spec[key], live["spec"].get(key))
            ]
        fields += [f"spec.{key}" for key in changed] or [cause.field]
    return list(dict.fromkeys(fields))


def _within(desired: Any, live: Any) -> bool:
    """Whether they differ only by what the server filled in."""
    if isinstance(desired, dict) and isinstance(live, dict):
        return all(_within(value, live.get(key)) for key, value in desired.items())
    if isinstance(desired, list) and isinstance(live, list):
        return len(desired) == len(live) and all(map(_within, desired, live))
    return bool(desired == live or (not desired and not live))
