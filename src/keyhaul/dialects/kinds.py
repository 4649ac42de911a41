"""Which Flux and Argo CD objects keyhaul follows, and which it keeps from the cluster."""

from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import CHART_SOURCES, V2_GROUP, is_release
from keyhaul.errors import NotFollowedError
from keyhaul.model import Manifest, ObjectId, dig

KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")
APPLICATION = ("argoproj.io", "Application")
APPLICATION_SET = ("argoproj.io", "ApplicationSet")
APP_PROJECT = ("argoproj.io", "AppProject")

READERS = {
    KUSTOMIZATION: "keyhaul.dialects.flux.kustomization:FluxKustomization",
    APPLICATION: "keyhaul.dialects.argo.application:Application",
    APPLICATION_SET: "keyhaul.dialects.argo.application_set:ApplicationSet",
}
"""By name, so that a command loads only the dialects that it meets."""
CONTROLLER_ACCOUNTS = (("flux-system", "kustomize-controller"), ("flux-system", "helm-controller"))
"""They belong to the bootstrap, which is not applied, and have the rights that keyhaul now has."""

THIS_CLUSTER = ("kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")

FOLLOWED = "keyhaul follows it"
_ENFORCED = "keyhaul enforces it"
_BOOTSTRAP = "a part of Flux itself, whose place keyhaul takes"
_FLUX_CHARTS = ("flux2", "flux2-sync", "flux-operator", "flux-instance")
_NOT_FOLLOWED_GROUPS = {
    "notification.toolkit.fluxcd.io": "Flux's alerts and receivers are not followed",
    "image.toolkit.fluxcd.io": "image automation is not followed",
    "source.extensions.fluxcd.io": "composed artifacts are not followed",
    "fluxcd.controlplane.io": "the Flux Operator's objects are not followed",
}


def is_followed(manifest: Manifest) -> bool:
    return manifest.id.type in READERS


def is_this_cluster(server: str) -> bool:
    return server.rpartition("://")[2].rstrip("/").removesuffix(":443") in THIS_CLUSTER


def is_for_another_cluster(manifest: Manifest) -> bool:
    """A destination's name does not show that: a Secret that only the cluster has may give it to this one."""
    spec = manifest.body.get("spec")
    if manifest.id.type == APPLICATION and (server := dig(spec, "destination", "server")):
        return not is_this_cluster(str(server))
    return manifest.id.group in (KUSTOMIZATION[0], V2_GROUP) and bool(dig(spec, "kubeConfig"))


def marked(context: Context, manifest: Manifest) -> Manifest:
    """With its reason, if it is not to be sent."""
    if manifest.unsent:
        return manifest
    if is_followed(manifest):
        return replace(manifest, unsent=FOLLOWED)
    if manifest.id.type == APP_PROJECT:
        return replace(manifest, unsent=_ENFORCED)
    if _is_bootstrap(manifest):
        return replace(manifest, unsent=_BOOTSTRAP)
    if reason := _not_followed(manifest.id):
        warning = NotFollowedError(f"not applied: {reason}", key_path=("kind",))
        context.warnings.append(warning.at(manifest.file, manifest.line, str(manifest.id)))
        return replace(manifest, unsent=reason)
    return manifest


def _not_followed(object_id: ObjectId) -> str | None:
    if object_id.group == SOURCE_GROUP and object_id.kind not in CHART_SOURCES:
        return "only Git, OCI and Helm repositories are followed"
    return _NOT_FOLLOWED_GROUPS.get(object_id.group)


def _is_bootstrap(manifest: Manifest) -> bool:
    body = manifest.body
    if is_release(manifest.id):
        return (
            dig(body, "spec", "chart", "spec", "chart") or dig(body, "spec", "chartRef", "name")
        ) in _FLUX_CHARTS
    labels = dig(body, "metadata", "labels")
    is_installed = (
        dig(labels, "app.kubernetes.io/part-of") == "flux" and "app.kubernetes.io/instance" in labels
    )
    return is_installed or manifest.id.type == ("fluxcd.controlplane.io", "FluxInstance")
