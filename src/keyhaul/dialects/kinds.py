"""Which Flux and Argo CD objects keyhaul follows, and which it keeps from the cluster."""

from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.dialects.argo_itself import ITSELF, is_wanted, own_parts
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import V2_GROUP, is_release
from keyhaul.model import Manifest, ObjectId, dig

KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")
APPLICATION = ("argoproj.io", "Application")
APPLICATION_SET = ("argoproj.io", "ApplicationSet")
APP_PROJECT = ("argoproj.io", "AppProject")
RESOURCE_SET = ("fluxcd.controlplane.io", "ResourceSet")
INPUT_PROVIDER = ("fluxcd.controlplane.io", "ResourceSetInputProvider")
ARTIFACT_GENERATOR = ("source.extensions.fluxcd.io", "ArtifactGenerator")
NOTIFICATION_GROUP = "notification.toolkit.fluxcd.io"
IMAGE_GROUP = "image.toolkit.fluxcd.io"

READERS = {
    KUSTOMIZATION: "keyhaul.dialects.flux.kustomization:FluxKustomization",
    APPLICATION: "keyhaul.dialects.argo.application:Application",
    APPLICATION_SET: "keyhaul.dialects.argo.application_set:ApplicationSet",
    RESOURCE_SET: "keyhaul.dialects.operator.resource_set:ResourceSet",
}
"""By name, so that a command loads only the dialects that it meets."""
CONTROLLER_ACCOUNTS = tuple(
    ("flux-system", name) for name in ("kustomize-controller", "helm-controller", "flux-operator")
)
"""They belong to the bootstrap, which is not applied, and have the rights that keyhaul now has."""

THIS_CLUSTER = ("kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")

FOLLOWED = "keyhaul follows it"
_ENFORCED = "keyhaul enforces it"
_BOOTSTRAP = "a part of Flux itself, whose place keyhaul takes"
_FLUX_CHARTS = ("flux2", "flux2-sync", "flux-operator", "flux-instance")
_ACTED_ON = "the agent acts on it"
_READ = {
    **dict.fromkeys(
        (INPUT_PROVIDER, ARTIFACT_GENERATOR, (SOURCE_GROUP, "Bucket"), (SOURCE_GROUP, "ExternalArtifact")),
        "a source, which keyhaul reads",
    ),
    **dict.fromkeys(((NOTIFICATION_GROUP, kind) for kind in ("Alert", "Provider", "Receiver")), _ACTED_ON),
}


def is_followed(manifest: Manifest) -> bool:
    return manifest.id.type in READERS or (manifest.unsent == FOLLOWED and manifest.id.group == V2_GROUP)


def is_unit_kind(group: str, kind: str) -> bool:
    return (group, kind) in READERS or is_release(ObjectId(group, kind, "", ""))


def is_this_cluster(server: str) -> bool:
    return server.rpartition("://")[2].rstrip("/").removesuffix(":443") in THIS_CLUSTER


def is_for_another_cluster(manifest: Manifest) -> bool:
    """A destination's name does not show that: a Secret that only the cluster has may give it to this one."""
    spec = manifest.body.get("spec")
    if manifest.id.type == APPLICATION and (server := dig(spec, "destination", "server")):
        return not is_this_cluster(str(server))
    return manifest.id.group in (KUSTOMIZATION[0], V2_GROUP) and bool(dig(spec, "kubeConfig"))


def all_marked(context: Context, manifests: list[Manifest], by: Manifest | None = None) -> list[Manifest]:
    """The objects of one unit, which `by` declares. Some belong to Argo CD only by what they serve."""
    own = set() if is_wanted(by) else set(map(id, own_parts(manifests)))
    return [
        replace(each, unsent=ITSELF) if id(each) in own and not each.unsent else marked(context, each)
        for each in manifests
    ]


def marked(context: Context, manifest: Manifest) -> Manifest:
    """With its reason, if it is not to be sent."""
    if manifest.unsent:
        return manifest
    if is_followed(manifest):
        return replace(manifest, unsent=FOLLOWED)
    if manifest.id.type == APP_PROJECT:
        return replace(manifest, unsent=_ENFORCED)
    if is_bootstrap(manifest):
        return replace(manifest, unsent=_BOOTSTRAP)
    if (
        is_release(manifest.id)
        and is_for_another_cluster(manifest)
        and not context.settings.delegates_releases
    ):
        return replace(manifest, unsent=FOLLOWED)
    if reason := _READ.get(manifest.id.type):
        return replace(manifest, unsent=reason)
    if manifest.id.group == IMAGE_GROUP:
        return replace(manifest, unsent=_ACTED_ON)
    return manifest


def is_bootstrap(manifest: Manifest) -> bool:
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
