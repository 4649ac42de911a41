"""Who owns a live object, and which of its fields keyhaul takes over."""

from collections.abc import Collection
from typing import Any, NamedTuple

from keyhaul.apply.annotations import FLUX_PREFIX, keeps_kubectl_fields
from keyhaul.apply.fluxd_marks import CHECKSUM, MARK
from keyhaul.dialects.helm.release import Marks
from keyhaul.errors import OwnershipError
from keyhaul.kube.client import FIELD_MANAGER
from keyhaul.model import Object, dig
from keyhaul.state.settings import OWNER_ANNOTATION, SyncName

HELM_MARKS = ("meta.helm.sh/release-name", "meta.helm.sh/release-namespace")
MANAGED_BY = "app.kubernetes.io/managed-by"
HELM_MANAGER = "helm"
HELM_MANAGERS = (HELM_MANAGER, "helm-controller", "helm-operator")
_LAST_APPLIED = ("f:metadata", "f:annotations", "f:kubectl.kubernetes.io/last-applied-configuration")
_RESTART = ("f:spec", "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt")

_Place = tuple[str, str]


class Controller(NamedTuple):
    title: str
    managers: tuple[str, ...]
    mark: _Place
    common_marks: tuple[_Place, ...]
    """Charts set these too, so they count only beside one of the managers."""
    other_marks: tuple[_Place, ...]
    how_to_stop: str


FLUX = Controller(
    "the Flux Kustomization",
    ("kustomize-controller",),
    ("labels", FLUX_PREFIX + "name"),
    (),
    (("labels", FLUX_PREFIX + "namespace"),),
    "suspend that Kustomization",
)
OPERATOR = Controller(
    "the ResourceSet",
    ("flux-operator",),
    ("labels", "resourceset.fluxcd.controlplane.io/name"),
    (),
    (("labels", "resourceset.fluxcd.controlplane.io/namespace"),),
    "annotate that ResourceSet fluxcd.controlplane.io/reconcile: disabled",
)
ARGO = Controller(
    "the Argo CD Application",
    ("argocd-controller", "argocd-application-controller"),
    ("annotations", "argocd.argoproj.io/tracking-id"),
    (("labels", "argocd.argoproj.io/instance"), ("labels", "app.kubernetes.io/instance")),
    (("annotations", "argocd.argoproj.io/installation-id"),),
    "turn off that Application's automated sync",
)
FLUXD = Controller(
    "a fluxd with another --git-url, --git-branch or --git-path",
    (),  # it ran kubectl
    ("labels", MARK),
    (),
    (("annotations", CHECKSUM),),
    "stop that fluxd",
)


def sync_of(live: Object) -> str | None:
    owner: str | None = dig(live, "metadata", "annotations", OWNER_ANNOTATION)
    return owner


def release_of(live: Object) -> Marks | None:
    marks = dig(live, "metadata", "annotations")
    name, namespace = (str(dig(marks, key) or "") for key in HELM_MARKS)
    return Marks(name, namespace) if name else None


def with_marks(body: Object, marks: Marks) -> Object:
    """As helm applies it."""
    metadata = body["metadata"]
    labels = {**(metadata.get("labels") or {}), MANAGED_BY: "Helm"}
    annotations = {**(metadata.get("annotations") or {}), **dict(zip(HELM_MARKS, marks, strict=True))}
    return {**body, "metadata": {**metadata, "labels": labels, "annotations": annotations}}


def claims(live: Object, desired: Object) -> dict[Controller, str]:
    """The controllers whose mark the object bears, each with the name in its mark."""
    found = {}
    others = [each for each in _managers(live) if each.get("manager") != FIELD_MANAGER]
    for controller in (FLUX, OPERATOR, ARGO, FLUXD):
        has_written = bool(others) and any(_is_written_by(each, controller) for each in others)
        for place in (controller.mark, *(controller.common_marks if has_written else ())):
            mark = dig(live, "metadata", *place)
            if mark and (has_written or not _is_from_git(place, live, desired)):
                found[controller] = mark.partition(":")[0]
                break
    return found


def refusal(
    live: Object,
    desired: Object,
    us: SyncName,
    *,
    from_our_fluxd: bool = False,
    from_our_release: bool = False,
) -> OwnershipError | None:
    """A mark is enough: nothing in the cluster proves that a controller has stopped for good."""
    sync = sync_of(live)
    hint = "once that no longer syncs it, take it over with --adopt"
    if sync and sync != str(us):
        return OwnershipError(f"it belongs to the keyhaul sync {sync}", hint=hint)
    for controller, name in claims(live, desired).items():
        if controller is FLUXD and from_our_fluxd:
            continue
        owner = controller.title if controller is FLUXD else f"{controller.title} {name}"
        return OwnershipError(
            f"{owner} has taken it back" if sync else f"it belongs to {owner}",
            hint=f"{controller.how_to_stop}, then take the object over with --adopt",
        )
    release = release_of(live)
    if release and release != release_of(desired) and not (sync or from_our_release):
        return OwnershipError(f"it belongs to the Helm release {release.name}", hint=hint)
    return None


def marks_to_remove(live: Object, desired: Object, controllers: Collection[Controller]) -> Object:
    """As a merge patch of the metadata. With these gone, the old owner cannot prune the object."""
    patch: Object = {}
    for each in controllers:
        # Beside a tracking-id, an instance label is the chart's.
        is_by_label = not dig(live, "metadata", *each.mark)
        for section, key in (each.mark, *each.other_marks, *(each.common_marks if is_by_label else ())):
            if dig(live, "metadata", section, key) and dig(desired, "metadata", section, key) is None:
                patch.setdefault(section, {})[key] = None
    return patch


def managers_to_absorb(live: Object, desired: Object, spared: Collection[str]) -> list[Object]:
    controllers, takes_kubectl = claims(live, desired), not keeps_kubectl_fields(desired, live)
    return [
        each
        for each in _managers(live)
        if each.get("manager") not in spared
        and (
            (takes_kubectl and _is_kubectl_apply(each))
            or _is_one_of(each, HELM_MANAGERS)
            or any(_is_written_by(each, controller) for controller in controllers)
        )
    ]


def managers_for_helm(live: Object, desired: Object, *, is_shared: bool) -> list[Object]:
    """Those whose fields a chart takes. `is_shared` says that a manifest declares the object too."""
    controllers = claims(live, desired)
    names = [*HELM_MANAGERS, *(name for controller in controllers for name in controller.managers)]
    if not is_shared:
        names.append(FIELD_MANAGER)
    return [
        each
        for each in _managers(live)
        if _is_one_of(each, names) or (FLUXD in controllers and _is_kubectl_apply(each))
    ]


def managers_after_takeover(live: Object, absorbed: list[Object], heir: str = FIELD_MANAGER) -> list[Object]:
    """Makes their fields the heir's, so that its next apply removes those that Git does not have."""
    merged = [*(each for each in _managers(live) if is_apply_by(each, heir)), *absorbed]
    others = [each for each in _managers(live) if each not in merged]
    fields: Object = {}
    for each in merged:
        owned = _declared_fields(each)
        # `rollout pause` and `undo` share a manager with `restart`, and to lose its mark restarts the pods.
        is_restart = each.get("manager") == "kubectl-rollout" and dig(owned, *_RESTART) is not None
        if is_restart and (rest := _without(owned, _RESTART)):
            owned = rest
            others.append({**each, "fieldsV1": _only(_RESTART)})
        if "f:stringData" in owned:  # which the server stored as data
            owned = _union(owned, {"f:data": owned.pop("f:stringData")})
        fields = _union(fields, owned)
    inherited = {**merged[0], "manager": heir, "operation": "Apply", "fieldsV1": fields}
    return [inherited, *others]


def is_apply_by(manager: Object, name: str) -> bool:
    return (manager.get("manager"), manager.get("operation")) == (name, "Apply")


def _managers(live: Object) -> list[Object]:
    return dig(live, "metadata", "managedFields") or []


def _is_from_git(place: _Place, live: Object, desired: Object) -> bool:
    """A file that was exported from a cluster has the mark in it, or had until this commit."""
    path = ("fieldsV1", "f:metadata", *(f"f:{key}" for key in place))
    was_ours = sync_of(live) and any(
        dig(each, *path) is not None for each in filter(_is_ours, _managers(live))
    )
    return bool(was_ours or dig(live, "metadata", *place) == dig(desired, "metadata", *place))


def _is_written_by(manager: Object, controller: Controller) -> bool:
    return _is_one_of(manager, controller.managers)


def _is_one_of(manager: Object, names: Collection[str]) -> bool:
    is_theirs = manager.get("manager") in names and not manager.get("subresource")
    return is_theirs and bool(_declared_fields(manager))


def _declared_fields(manager: Object) -> Object:
    """Flux and Argo CD also run objects of their own kinds, under the same names. That part stays."""
    fields = dict(manager.get("fieldsV1") or {})
    if manager.get("operation") == "Update" and manager.get("manager") in (
        *FLUX.managers,
        *ARGO.managers,
        *HELM_MANAGERS[1:],
    ):
        metadata = {
            key: value for key, value in fields.get("f:metadata", {}).items() if key != "f:finalizers"
        }
        fields = {key: fields[key] for key in fields.keys() - {"f:status", "f:operation", "f:metadata"}}
        fields |= {"f:metadata": metadata} if metadata else {}
    return fields


def _is_ours(manager: Object) -> bool:
    return is_apply_by(manager, FIELD_MANAGER)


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


def _only(path: tuple[str, ...]) -> Object:
    return {path[0]: _only(path[1:])} if path else {}


def _without(fields: Object, path: tuple[str, ...]) -> Object:
    """Also less the maps that held nothing else."""
    left = {key: value for key, value in fields.items() if key != path[0]}
    if path[1:] and (below := _without(fields[path[0]], path[1:])):
        left[path[0]] = below
    return left if left.keys() - {"."} else {}


def _union(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    def both(key: str) -> Object:
        # An empty set means "this field itself", which is spelled "." once it has children.
        if left[key] and right[key]:
            return _union(left[key], right[key])
        children = left[key] or right[key]
        return {".": {}, **children} if children else {}

    return {**left, **right, **{key: both(key) for key in left.keys() & right.keys()}}
