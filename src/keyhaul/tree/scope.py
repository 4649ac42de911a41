"""Keeps a sync to its allowed namespaces. Of the cluster-scoped kinds, only Namespace is limited."""

from collections.abc import Sequence
from dataclasses import replace

from keyhaul.dialects.helm.units import release_units, releases_of
from keyhaul.model import NAMESPACE, ObjectId, Unit, dig
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target


def why_outside(settings: SyncSettings, object_id: ObjectId, *also: str) -> str | None:
    allowed = settings.allowed_namespaces
    home = object_id.name if object_id.type == NAMESPACE else object_id.namespace
    outside = next((name for name in (home, *also) if allowed and name and name not in allowed), None)
    return outside and f"the namespace {outside} is not in --k8s-allow-namespace"


def why_entry_is_outside(settings: SyncSettings, entry: Entry) -> str | None:
    used = (entry.release.storage_namespace, entry.release.target_namespace) if entry.release else ()
    return why_outside(settings, entry.declared_id, *used)


def withhold_outsiders(
    units: Sequence[Unit], targets: Sequence[Target], settings: SyncSettings, default_namespace: str
) -> dict[ObjectId, str]:
    """Marks their manifests as not to be sent, and returns the reason for each."""
    releases = [] if settings.delegate_releases else releases_of(release_units(units, default_namespace))
    used = {each.id: (each.storage_namespace, each.target_namespace) for each in releases}
    reasons = {
        target.id: reason
        for target in targets
        if not target.manifest.unsent
        and (reason := why_outside(settings, target.id, *used.get(target.id, ())))
    }
    by_manifest = {(each.unit, id(each.manifest)): reasons.get(each.id) for each in targets}
    for unit in units:
        unit.manifests = [
            replace(each, unsent=reason) if (reason := by_manifest[unit.name, id(each)]) else each
            for each in unit.manifests
        ]
        to_create = unit.policy.namespace_to_create
        may_create = dig(to_create, "metadata", "name") in settings.allowed_namespaces
        unit.policy = replace(
            unit.policy,
            namespace_to_create=to_create if may_create else None,
            health_checks=tuple(
                each for each in unit.policy.health_checks if not why_outside(settings, each)
            ),
        )
    return reasons
