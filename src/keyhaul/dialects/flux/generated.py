"""The source and root Kustomization of a FluxInstance, or of a release of flux-instance or flux2-sync."""

from dataclasses import dataclass, replace
from typing import Any

from keyhaul.build.lookup import Lookup
from keyhaul.dialects.flux.arguments import listed
from keyhaul.dialects.flux.installation import chart_of, values_of
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import KUSTOMIZATION, is_for_another_cluster
from keyhaul.model import Manifest, Object, dig

_OPERATOR = "fluxcd.controlplane.io"
_INSTANCE = "FluxInstance"


@dataclass(frozen=True, repr=False)
class SyncObjects:
    """Each has the file and line of what generates it."""

    source: Manifest
    roots: list[Manifest]
    paths: list[Any]
    """Those of `roots`, before any patch."""
    is_of_instance: bool = False
    """The Flux Operator would make them. Otherwise a chart emits them."""


def sync_objects(manifest: Manifest, namespace: str, lookup: Lookup) -> SyncObjects | None:
    """`lookup` has a release's source and values. Raises if those, or a patch, cannot be read."""
    namespace = manifest.placed(namespace).namespace
    if manifest.id.type == (_OPERATOR, _INSTANCE):
        return _of_instance(manifest, manifest.body.get("spec"), namespace)
    if not is_release(manifest.id) or is_for_another_cluster(manifest):
        return None
    if (chart := chart_of(manifest, namespace, lookup)) not in ("flux-instance", "flux2-sync"):
        return None
    from keyhaul.dialects.flux.patching import patched

    values, spec = values_of(manifest, namespace, lookup), manifest.body.get("spec")
    target = dig(spec, "targetNamespace")
    name = str(dig(spec, "releaseName") or (f"{target}-" if target else "") + manifest.id.name)
    namespace = str(target or namespace)
    renderers = listed(dig(spec, "postRenderers"))
    patches = [each for renderer in renderers for each in listed(dig(renderer, "kustomize", "patches"))]
    if chart == "flux2-sync":
        return _of_sync_chart(manifest, values, name, namespace, patches)
    name = str(values.get("fullnameOverride") or "flux")
    instance = _object(_OPERATOR, _INSTANCE, name, namespace, _set_fields(values.get("instance")))
    return _of_instance(manifest, patched(instance, patches)["spec"], namespace)


def _of_instance(manifest: Manifest, spec: Any, namespace: str) -> SyncObjects | None:
    if not (sync := _set_fields(dig(spec, "sync"))).get("url"):
        return None
    kind, name = str(sync.get("kind", "GitRepository")), str(sync.get("name", namespace))
    ref = {"name" if kind == "GitRepository" else "tag": sync.get("ref", "refs/heads/main")}
    of_source = {"url": sync["url"], "ref": ref, "interval": sync.get("interval", "1m")}
    of_source |= {"secretRef": {"name": sync["pullSecret"]}} if "pullSecret" in sync else {}
    of_source |= {"provider": sync["provider"]} if "provider" in sync else {}
    of_root = {"path": sync.get("path"), "interval": "10m", "prune": True}
    source = _object(SOURCE_GROUP, kind, name, namespace, of_source)
    objects = _finished(manifest, source, [of_root], dig(spec, "kustomize", "patches"))
    return replace(objects, is_of_instance=True)


def _of_sync_chart(
    manifest: Manifest, values: Object, name: str, namespace: str, patches: Any
) -> SyncObjects:
    of_source = _set_fields(dig(values, "gitRepository", "spec"))
    roots = [values.get("kustomization"), *listed(values.get("kustomizationlist"))]
    source = _object(SOURCE_GROUP, "GitRepository", name, namespace, of_source)
    # The operator adds its labels after the patches, and the chart before.
    source["metadata"]["labels"] = {
        "app.kubernetes.io/instance": namespace,
        "app.kubernetes.io/part-of": "flux",
    }
    return _finished(manifest, source, [_set_fields(dig(each, "spec")) for each in roots], patches)


def _finished(manifest: Manifest, source: Object, of_roots: list[Object], patches: Any) -> SyncObjects:
    from keyhaul.dialects.flux.patching import patched

    name, namespace = source["metadata"]["name"], source["metadata"]["namespace"]
    reference = {"sourceRef": {"kind": source["kind"], "name": name}}
    roots = [_object(*KUSTOMIZATION, name, namespace, each | reference) for each in of_roots]
    for each in roots:
        each["metadata"]["labels"] = source["metadata"]["labels"]
    first, *others = (replace(manifest, body=patched(each, patches)) for each in (source, *roots))
    return SyncObjects(first, others, [each.get("path") for each in of_roots])


def _object(group: str, kind: str, name: str, namespace: str, spec: Object) -> Object:
    metadata = {"name": name, "namespace": namespace, "labels": {}, "annotations": {}}
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _set_fields(values: Any) -> Object:
    """The charts leave out what is empty."""
    return {key: each for key, each in values.items() if each} if isinstance(values, dict) else {}
