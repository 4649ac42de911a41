"""Whose fields an apply makes its own, and so removes if Git lacks them. It depends on the unit's tool."""

from keyhaul.apply.annotations import keeps_kubectl_fields
from keyhaul.apply.filled_fields import is_aggregated
from keyhaul.apply.ignored_fields import spared_managers
from keyhaul.apply.immutable import STORAGE
from keyhaul.apply.ownership import managers_to_absorb
from keyhaul.dialects.flux.spec import KustomizationPolicy
from keyhaul.kube.client import FIELD_MANAGER
from keyhaul.model import Object, dig
from keyhaul.tree.targets import Target

_RESTART: Object = {
    "f:spec": {"f:template": {"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}}}
}
# People set these on a live object to protect it, or to confirm its deletion.
_INSTRUCTIONS = (
    *("f:keyhaul.dev/", "f:kustomize.toolkit.fluxcd.io/", "f:fluxcd.io/ignore", "f:flux.weave.works/ignore"),
    *("f:helm.sh/resource-policy", "f:argocd.argoproj.io/sync-options", "f:fluxcd.controlplane.io/"),
)


def absorbed_by(target: Target, live: Object, *, is_changed: bool = False) -> list[Object]:
    """`is_changed` says that the object has drifted or changed in Git, which is when Replace=true acts."""
    spared = spared_managers(target)
    absorbed = managers_to_absorb(live, target.body, spared)
    if isinstance(target.policy, KustomizationPolicy):
        goes = _is_hand_edit
    elif is_changed and target.has_sync_option("Replace=true", live):
        goes = _is_replaced
    else:
        return absorbed
    more = [
        each
        for each in dig(live, "metadata", "managedFields") or ()
        if goes(each) and each not in absorbed and each["manager"] not in spared and not _must_stay(each)
    ]
    # A volume's binding and reclaim policy are often set by hand, and its data hangs on them.
    if not more or target.id.type in STORAGE or keeps_kubectl_fields(target.body, live):
        return absorbed
    if is_aggregated(target.id.type, target.body):
        more = [each for each in more if "f:rules" not in each["fieldsV1"]]
    return absorbed + more


def _is_hand_edit(manager: Object) -> bool:
    """To undo `kubectl rollout restart` would restart the pods once more."""
    name = str(manager.get("manager"))
    is_kubectl = name.startswith("kubectl") or name == "before-first-apply"
    return is_kubectl and not _is_within(manager.get("fieldsV1") or {}, _RESTART)


def _is_replaced(manager: Object) -> bool:
    fields = manager.get("fieldsV1") or {}
    is_controllers = "f:status" in fields or "f:caBundle" in str(fields)
    ties = {"f:finalizers", "f:ownerReferences"} & fields.get("f:metadata", {}).keys()
    return not (
        str(manager.get("manager") or FIELD_MANAGER).startswith(FIELD_MANAGER) or is_controllers or ties
    )


def _must_stay(manager: Object) -> bool:
    metadata = dig(manager, "fieldsV1", "f:metadata")
    marks = [key for place in ("f:annotations", "f:labels") for key in dig(metadata, place) or ()]
    is_instruction = any(key.startswith(_INSTRUCTIONS) for key in marks)
    return is_instruction or bool(manager.get("subresource")) or not manager.get("fieldsV1")


def _is_within(fields: Object, others: Object) -> bool:
    return all(key == "." or (key in others and _is_within(fields[key], others[key])) for key in fields)
