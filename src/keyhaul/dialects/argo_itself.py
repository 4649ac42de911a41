"""Tells the parts of Argo CD and its Image Updater from what lies beside them. Every build loads it.

Its ConfigMaps and Secrets are no such part: they are the tree's configuration, and are applied.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keyhaul.dialects.helm.release import is_release
from keyhaul.model import CRD, Manifest, Object, dig

ITSELF = "a part of Argo CD itself, whose place keyhaul takes"
INSTALL = "keyhaul.dev/install"
INSTANCE = ("argoproj.io", "ArgoCD")
IMAGE_UPDATER = ("argocd-image-updater.argoproj.io", "ImageUpdater")
IMAGE_UPDATER_NAME = "argocd-image-updater"

_LABEL = "app.kubernetes.io/"
_WORKLOADS = {"Deployment", "StatefulSet", "Job"}
_RBAC = {"ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
_ROUTES = {"HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute"}
_SCALERS = {"HorizontalPodAutoscaler", "VerticalPodAutoscaler", "ScaledObject"}
_LABELLED = {
    *(*_WORKLOADS, *_RBAC, *_ROUTES, *_SCALERS),
    *("Service", "Ingress", "Route", "ListenerSet", "BackendTLSPolicy", "BackendConfig", "FrontendConfig"),
    *("Certificate", "ManagedCertificate", "NetworkPolicy", "PodDisruptionBudget"),
    *("ServiceMonitor", "PodMonitor", "PrometheusRule"),
}
_OPERATORS_KINDS = {
    *(("argoproj.io", kind) for kind in ("ArgoCD", "ArgoCDExport", "NotificationsConfiguration")),
    ("argoproj.io", "NamespaceManagement"),
    ("pipelines.openshift.io", "GitopsService"),
}
_DEFINED = {
    *(("argoproj.io", kind) for kind in ("Application", "ApplicationSet", "AppProject")),
    *_OPERATORS_KINDS,
    IMAGE_UPDATER,
}
_PACKAGES = ("argocd-operator", "openshift-gitops-operator")
_CHARTS = ("argo-cd", "argocd-operator", IMAGE_UPDATER_NAME)
_COMPONENT = (
    "(?:application-controller|applicationset-controller|notifications-controller|(?:repo|commit|dex)-server"
    "|server|metrics|redis(?:-ha|-ha-haproxy|-secret-init)?)(?:-metrics)?"
)
_PROGRAM = (
    r"(?:\.?/\S*/|/)?argocd-(?:application-controller|applicationset-controller|(?:repo-|commit-)?server"
    r"|notifications|dex)"
)
# Other projects have an image called gitops-operator too.
_OPERATOR_IMAGE = (
    r"(?:.*/)?(?:argocd|openshift-gitops|(?:openshift-)?gitops-rhel\d+|redhat-developer/gitops)-operator"
    r"(?:[:@].*)?"
)
_UPDATER_IMAGE = rf"(?:.*/)?{IMAGE_UPDATER_NAME}(?:[:@].*)?"
_LAUNCHERS = {"entrypoint.sh", "uid_entrypoint.sh", "tini", "dumb-init", "--", "exec"}


def is_wanted(manifest: Manifest | None) -> bool:
    """Whether the repository asks for this Argo CD, as for one that serves other people."""
    return str(dig(manifest and manifest.body, "metadata", "annotations", INSTALL)).lower() == "enabled"


def own_parts(manifests: Sequence[Manifest]) -> list[Manifest]:
    """Of the objects of one unit."""
    if not (found := [each for each in manifests if _is_own(each, manifests) and not is_wanted(each)]):
        return []
    own = set(map(id, found))
    releases = {_labels(each).get(_LABEL + "instance") for each in found if each.id.kind in _WORKLOADS}
    found += [each for each in manifests if id(each) not in own and _is_redis_of(each, releases - {None})]
    own = set(map(id, found))
    others = [each for each in manifests if id(each) not in own]
    found += [each for each in others if _serves_only(each, found, others) and not is_wanted(each)]
    lent = set(map(id, _lent_to(others, found)))
    return [each for each in found if id(each) not in lent]


def runs_argo_cd(body: Object) -> bool:
    """Whether it is one of the workloads."""
    return body.get("kind") in _WORKLOADS and (_has_own_labels(body) or _runs_own_program(body))


def chart_name(release: Manifest, beside: Iterable[Manifest]) -> str:
    """Empty for a folder of a repository, whose name says nothing of what it holds."""
    spec = release.body.get("spec")
    chart = dig(spec, "chart", "spec") or {"chart": dig(spec, "chart", "name")}
    if reference := dig(spec, "chartRef"):
        named = dig(reference, "kind"), dig(reference, "name")
        source = next((each.body.get("spec") for each in beside if each.id[1::2] == named), None)
        if not dig(source, "chart"):
            return str(dig(source, "url") or named[1]).rstrip("/").rpartition("/")[2]
        chart = source
    is_folder = dig(chart, "sourceRef", "kind") in ("GitRepository", "Bucket")
    return "" if is_folder else str(dig(chart, "chart") or "").rpartition("/")[2]


def _is_own(manifest: Manifest, beside: Sequence[Manifest]) -> bool:
    body, kind = manifest.body, manifest.id.type
    if kind[1] in _LABELLED:
        if _is_image_updaters(body):
            return True
        return _has_own_labels(body) or (kind[1] in _WORKLOADS and _runs_own_program(body))
    if kind == CRD:
        return (str(dig(body, "spec", "group")), str(dig(body, "spec", "names", "kind"))) in _DEFINED
    if kind == ("operators.coreos.com", "Subscription"):
        return dig(body, "spec", "name") in _PACKAGES
    if kind == ("olm.operatorframework.io", "ClusterExtension"):
        return dig(body, "spec", "source", "catalog", "packageName") in _PACKAGES
    if is_release(manifest.id):
        # Its extra objects would be lost in silence. Such a release is refused when it is planned.
        return chart_name(manifest, beside) in _CHARTS and not dig(body, "spec", "values", "extraObjects")
    return kind in _OPERATORS_KINDS or kind == IMAGE_UPDATER


def _is_image_updaters(body: Object) -> bool:
    """A Job that runs its image, such as for `argocd-image-updater test`, is the user's own."""
    name = dig(body, "metadata", "labels", _LABEL + "name")
    if name in (IMAGE_UPDATER_NAME, f"{IMAGE_UPDATER_NAME}-controller"):
        return True
    containers = _listed(dig(_pod(body), "containers")) if body.get("kind") == "Deployment" else []
    return any(re.fullmatch(_UPDATER_IMAGE, str(dig(each, "image"))) for each in containers)


def _has_own_labels(body: Object) -> bool:
    """A kustomization may replace `part-of`, or give it to every object, so that alone decides nothing."""
    if not isinstance(labels := dig(body, "metadata", "labels"), dict):
        return False
    name = str(labels.get(_LABEL + "name") or dig(body, "metadata", "name"))
    is_part = labels.get(_LABEL + "part-of") == "argocd"
    if not is_part and not name.startswith("argocd-"):
        return False
    if _LABEL + "name" in labels and re.fullmatch(f"argocd-{_COMPONENT}", name):
        return True
    component = str(labels.get(_LABEL + "component"))
    if not is_part or not re.fullmatch(_COMPONENT, component):
        return False
    is_of_chart = re.match(r"argo-?cd-\d", str(labels.get("helm.sh/chart")))
    is_common_word = component in ("server", "metrics", "redis")
    return bool(not is_common_word or is_of_chart or re.search(f"argo-?cd-{_COMPONENT}$", name))


def _runs_own_program(body: Object) -> bool:
    pod = _pod(body)
    for container in (*_listed(dig(pod, "containers")), *_listed(dig(pod, "initContainers"))):
        words = [str(each) for part in ("command", "args") for each in _listed(dig(container, part))]
        if words[1:2] == ["-c"] and words[0].rpartition("/")[2] in ("sh", "bash"):
            words = "".join(words[2:3]).split()
        while words and words[0].rpartition("/")[2] in _LAUNCHERS:
            del words[0]
        if words and "argocd" in words[0]:
            if re.fullmatch(_PROGRAM, words[0]) or words[1:3] == ["admin", "redis-initial-password"]:
                return True
        elif "-operator" in (image := str(dig(container, "image"))) and re.fullmatch(_OPERATOR_IMAGE, image):
            return True
    return False


def _is_redis_of(manifest: Manifest, releases: set[str | None]) -> bool:
    """The chart's dependency has none of Argo CD's labels."""
    labels = _labels(manifest)
    is_redis = labels.get("chart", "").startswith("redis-ha-") and labels.get("release") in releases
    return is_redis and manifest.id.kind in _LABELLED


def _serves_only(manifest: Manifest, own: list[Manifest], others: list[Manifest]) -> bool:
    """Without what it names, such an object would never be healthy."""
    spec, kind = manifest.body.get("spec"), manifest.id.kind

    def is_own(kind: Any, reference: Any) -> bool:
        namespace = dig(reference, "namespace") or manifest.id.namespace
        return any(
            (each.id.kind, each.id.name) == (kind, dig(reference, "name"))
            and (each.id.namespace == namespace or not (each.id.namespace and namespace))
            for each in own
        )

    if kind in _SCALERS:
        target = dig(spec, "scaleTargetRef") or dig(spec, "targetRef")
        return is_own(dig(target, "kind") or "Deployment", target)
    if kind in _ROUTES:
        backends = [
            each for rule in _listed(dig(spec, "rules")) for each in _listed(dig(rule, "backendRefs"))
        ]
        return bool(backends) and all(is_own(dig(each, "kind") or "Service", each) for each in backends)
    if kind == "PersistentVolumeClaim":
        return manifest.id.name in _claims(own) and manifest.id.name not in _claims(others)
    return False


def _lent_to(others: list[Manifest], own: list[Manifest]) -> Iterator[Manifest]:
    """The accounts that other pods run as, with their rights."""
    used = [name for each in others if (name := dig(_pod(each.body), "serviceAccountName"))]
    roles = []
    for each in own:
        if each.id.kind == "ServiceAccount" and each.id.name in used:
            yield each
        elif any(dig(subject, "name") in used for subject in _listed(each.body.get("subjects"))):
            roles.append((dig(each.body, "roleRef", "kind"), dig(each.body, "roleRef", "name")))
            yield each
    yield from (each for each in own if (each.id.kind, each.id.name) in roles)


def _claims(manifests: list[Manifest]) -> list[Any]:
    volumes = (volume for each in manifests for volume in _listed(dig(_pod(each.body), "volumes")))
    return [dig(each, "persistentVolumeClaim", "claimName") for each in volumes]


def _pod(body: Object) -> Any:
    spec = dig(body, "spec", "jobTemplate", "spec") or body.get("spec")
    return spec if body.get("kind") == "Pod" else dig(spec, "template", "spec")


def _labels(manifest: Manifest) -> dict[str, str]:
    labels = dig(manifest.body, "metadata", "labels")
    return {key: str(each) for key, each in labels.items()} if isinstance(labels, dict) else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
