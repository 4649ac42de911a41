"""Who owns a live object, and which of its fields came from `kubectl apply`."""

from typing import Any

from keyhaul.kube.client import FIELD_MANAGER
from keyhaul.model import Object, dig
from keyhaul.sync.settings import SyncName

OWNER_ANNOTATION = "keyhaul.dev/sync"
_LAST_APPLIED = ("f:metadata", "f:annotations", "f:kubectl.kubernetes.io/last-applied-configuration")
_OTHER_TOOLS = {
    ("labels", "kustomize.toolkit.fluxcd.io/name"): "the Flux Kustomization",
    ("annotations", "argocd.argoproj.io/tracking-id"): "the Argo CD Application",
    ("annotations", "meta.helm.sh/release-name"): "the Helm release",
}


def sync_of(live: Object) -> str | None:
    owner: str | None = dig(live, "metadata", "annotations", OWNER_ANNOTATION)
    return owner


def other_owner(live: Object, desired: Object, us: SyncName) -> str | None:
    if owner := sync_of(live):
        return None if owner == str(us) else f"the keyhaul sync {owner}"
    for place, tool in _OTHER_TOOLS.items():
        mark = dig(live, "metadata", *place)
        if mark and mark != dig(desired, "metadata", *place):
            return f"{tool} {mark.partition(':')[0]}"
    return None


def was_kubectl_applied(live: Object) -> bool:
    return any(map(_is_kubectl_apply, dig(live, "metadata", "managedFields") or ()))


def managers_after_takeover(live: Object) -> list[Object]:
    """Makes kubectl apply's fields ours, so that our next apply removes those that Git does not have."""
    managers: list[Object] = live["metadata"]["managedFields"]
    merged = [each for each in managers if _is_ours(each)] + [
        each for each in managers if _is_kubectl_apply(each)
    ]
    fields: Object = {}
    for each in merged:
        owned = dict(each.get("fieldsV1") or {})
        if "f:stringData" in owned:  # which the server stored as data
            owned = _union(owned, {"f:data": owned.pop("f:stringData")})
        fields = _union(fields, owned)
    ours = {**merged[0], "manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [ours, *(each for each in managers if each not in merged)]


def _is_ours(manager: Object) -> bool:
    return (manager.get("manager"), manager.get("operation")) == (FIELD_MANAGER, "Apply")


def _is_kubectl_apply(manager: Object) -> bool:
    name = manager.get("manager")
    if manager.get("subresource"):
        return False
    if name in ("kubectl-client-side-apply", "kubectl-last-applied"):
        return True
    if name == "kubectl" and manager.get("operation") == "Apply":
        return True
    # Old clients used these names for every command; the annotation shows that it was an apply.
    return name in ("kubectl", "before-first-apply") and dig(manager, "fieldsV1", *_LAST_APPLIED) is not None


def _union(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    def both(key: str) -> Object:
        # An empty set means "this field itself", which is spelled "." once it has children.
        if left[key] and right[key]:
            return _union(left[key], right[key])
        children = left[key] or right[key]
        return {".": {}, **children} if children else {}

    return {**left, **right, **{key: both(key) for key in left.keys() & right.keys()}}
