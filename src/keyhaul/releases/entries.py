"""Releases in the inventory, and the objects that their charts have dropped."""

from keyhaul.dialects.helm.release import Marks, Release
from keyhaul.model import CRD, Object, ObjectId, dig, flux_v1_ignore, policy
from keyhaul.problems import storable
from keyhaul.state.inventory import Dropped, Entry, ReleaseRecord
from keyhaul.tree.targets import defined_type


def entry_of(unit: str, release: Release, uid: str = "", revision: int = 0) -> Entry:
    body = release.manifest.body
    is_spared = (
        release.is_paused
        or policy(body, "prune") == "disabled"
        or flux_v1_ignore(body) in ("true", "sync_only")
    )
    return Entry(
        api_version=body["apiVersion"],
        kind=release.id.kind,
        namespace=release.id.namespace,
        name=release.id.name,
        unit=storable(unit),
        file=storable(release.manifest.file),
        uid=uid,
        resource_version=str(revision or ""),
        release=ReleaseRecord(
            name=release.name,
            storage_namespace=release.storage_namespace,
            target_namespace=release.target_namespace,
            service_account=release.service_account,
            prune="disabled"
            if is_spared
            else dig(body, "metadata", "annotations", "keyhaul.dev/prune") or "",
            uninstall=release.uninstall,
        ),
    )


def dropped_entry(
    unit: str,
    file: str,
    marks: Marks,
    object_id: ObjectId,
    body: Object,
    live: Object,
    was_deployed: bool = True,
) -> Entry:
    """For an object that a release has no longer, and that is still in the cluster."""
    return Entry(
        api_version=str(body["apiVersion"]),
        kind=object_id.kind,
        namespace=object_id.namespace,
        name=object_id.name,
        unit=storable(unit),
        file=storable(file),
        uid=live["metadata"]["uid"],
        defines=defined_type(body)[1] if object_id.type == CRD else "",
        lost_from=1,
        dropped=Dropped(release=marks.name, target_namespace=marks.namespace, was_deployed=was_deployed),
    )
