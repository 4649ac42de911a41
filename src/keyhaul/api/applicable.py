"""Makes what `render` prints safe for kubectl: each object is as a sync would send it, or is refused."""

from dataclasses import replace

from keyhaul.build.namespaces import Scopes
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.kinds import KUSTOMIZATION
from keyhaul.model import Manifest, Object, ObjectId, Unit
from keyhaul.yamlio.objects import find_leaf

# Not a valid annotation name, so an API server rejects the object, whatever its kind.
_POISON = {"keyhaul.dev/unresolved (not for applying)": "it needs a value that only the cluster has"}


def unresolved_objects(rendered: Rendered, default_namespace: str) -> set[ObjectId]:
    heirs = _heirs(rendered.units)
    return {
        manifest.placed(unit.policy.namespace or default_namespace)
        for unit in rendered.units
        for manifest in unit.manifests
        if _is_unresolved(manifest, unit, heirs)
    }


def unresolved_releases(rendered: Rendered, default_namespace: str, unresolved: set[ObjectId]) -> set[str]:
    """The units that `--expand-charts` will make from a placeholder, which a chart can disguise."""
    from keyhaul.dialects.helm.units import release_units, releases_of

    return {
        str(release.id)
        for release in releases_of(release_units(rendered.units, default_namespace))
        if release.id in unresolved
        or any(
            ObjectId("", each.kind, each.namespace, each.name) in unresolved for each in release.values_from
        )
    }


def as_sent(rendered: Rendered, releases: set[str]) -> list[Manifest]:
    """`releases` is what `unresolved_releases` gave."""
    scopes, heirs, manifests = Scopes(rendered.manifests), _heirs(rendered.units), []
    for unit in rendered.units:
        for manifest in unit.manifests:
            added: Object = {}
            if unit.policy.namespace and not manifest.id.namespace and scopes.has_namespace(manifest):
                added["namespace"] = unit.policy.namespace
            if unit.name in releases or _is_unresolved(manifest, unit, heirs):
                added["annotations"] = (manifest.body["metadata"].get("annotations") or {}) | _POISON
            body = manifest.body | {"metadata": manifest.body["metadata"] | added}
            manifests.append(replace(manifest, body=body) if added else manifest)
    return manifests


def _heirs(units: list[Unit]) -> set[str]:
    """The units whose own declaration holds a placeholder. A parent comes before its children."""
    by_name, heirs = {unit.name: unit for unit in units}, set[str]()
    for unit in units:
        if unit.declared_by and _is_unresolved(unit.declared_by, by_name.get(unit.parent or "", unit), heirs):
            heirs.add(unit.name)
    return heirs


def _is_unresolved(manifest: Manifest, unit: Unit, heirs: set[str]) -> bool:
    if manifest.is_unresolved or unit.name not in heirs:
        return manifest.is_unresolved
    # A Kustomization's patches pass a placeholder on as it is. An Application's chart may not.
    if unit.id and unit.id.type == KUSTOMIZATION:
        return find_leaf(manifest.body, lambda value: "${" in str(value)) is not None
    return True
