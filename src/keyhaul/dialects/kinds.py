"""Which Flux and Argo CD objects keyhaul follows, and which it keeps from the cluster."""

from dataclasses import replace

from keyhaul.dialects.declaration import Declaration
from keyhaul.errors import NotFollowedError
from keyhaul.helm.release import CHART_SOURCES, SOURCE_GROUP, V2_GROUP, is_release
from keyhaul.model import Manifest, ObjectId, dig
from keyhaul.render.context import Context
from keyhaul.render.lookup import Lookup

KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")
APPLICATION = ("argoproj.io", "Application")
APPLICATION_SET = ("argoproj.io", "ApplicationSet")

CONTROLLER_ACCOUNTS = (("flux-system", "kustomize-controller"), ("flux-system", "helm-controller"))
"""They belong to the bootstrap, which is not applied, and have the rights that keyhaul now has."""

THIS_CLUSTER = ("kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")

_FOLLOWED = "keyhaul follows it"
_BOOTSTRAP = "a part of Flux itself, whose place keyhaul takes"
_FLUX_CHARTS = ("flux2", "flux2-sync", "flux-operator", "flux-instance")
_NOT_FOLLOWED_GROUPS = {
    "notification.toolkit.fluxcd.io": "Flux's alerts and receivers are not followed",
    "image.toolkit.fluxcd.io": "image automation is not followed",
    "source.extensions.fluxcd.io": "composed artifacts are not followed",
    "fluxcd.controlplane.io": "the Flux Operator's objects are not followed",
}


def is_followed(manifest: Manifest) -> bool:
    return manifest.id.type in (KUSTOMIZATION, APPLICATION, APPLICATION_SET)


def is_this_cluster(server: str) -> bool:
    return server.rpartition("://")[2].rstrip("/").removesuffix(":443") in THIS_CLUSTER


def is_for_another_cluster(manifest: Manifest) -> bool:
    """A destination's name does not show that: a Secret that only the cluster has may give it to this one."""
    spec = manifest.body.get("spec")
    if manifest.id.type == APPLICATION and (server := dig(spec, "destination", "server")):
        return not is_this_cluster(str(server))
    return manifest.id.group in (KUSTOMIZATION[0], V2_GROUP) and bool(dig(spec, "kubeConfig"))


class _NeverCreated(Declaration):
    """Its own unit would not send it, so no controller would ever see it."""

    def render(self, context: Context, lookup: Lookup) -> None:
        raise NotFollowedError(f"it is {self.manifest.unsent}")


def declaration_of(manifest: Manifest, object_id: ObjectId) -> Declaration:
    if manifest.unsent not in (None, _FOLLOWED):
        return _NeverCreated(manifest, object_id)
    if object_id.type == KUSTOMIZATION:
        from keyhaul.dialects.flux.kustomization import FluxKustomization

        return FluxKustomization(manifest, object_id)
    if object_id.type == APPLICATION:
        from keyhaul.dialects.argo.application import Application

        return Application(manifest, object_id)
    from keyhaul.dialects.argo.application_set import ApplicationSet

    return ApplicationSet(manifest, object_id)


def marked(context: Context, manifest: Manifest) -> Manifest:
    """With its reason, if it is not to be sent."""
    if manifest.unsent:
        return manifest
    if is_followed(manifest):
        return replace(manifest, unsent=_FOLLOWED)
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
    if object_id.type == ("argoproj.io", "AppProject"):
        return "a project's rules are not enforced"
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
