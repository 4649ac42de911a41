"""Finds what fluxd applied and the repository no longer declares. fluxd kept no list, only its marks."""

from collections.abc import Sequence

from keyhaul.apply.fluxd_marks import MARK, is_excluded, is_marked_by
from keyhaul.apply.ownership import sync_of
from keyhaul.apply.recorder import Recorder
from keyhaul.errors import UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.kube.pool import for_each
from keyhaul.kube.resources import Resource
from keyhaul.model import ObjectId, Unit
from keyhaul.problems import storable
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.scope import why_outside
from keyhaul.tree.targets import Target

_NEVER_COLLECTED = (("", "Endpoints"), ("", "ComponentStatus"))
_CANNOT_BE_LISTED = (403, 404, 405)


async def record_leftovers(
    client: Client,
    discovery: Discovery,
    units: Sequence[Unit],
    targets: Sequence[Target],
    settings: SyncSettings,
    recorder: Recorder,
) -> None:
    # Nobody knows which path they came from. If one is empty or broken, its guards should hold for them.
    unit = min((each for each in units if each.id is None), key=lambda each: bool(each.manifests))
    declared = {each.id._replace(group="") for each in targets}  # fluxd's names have no group
    found: dict[str, Entry] = {}

    async def search(place: tuple[Resource, str]) -> None:
        resource, namespace = place
        try:
            async for item in client.list(resource, namespace, labels=MARK, metadata_only=True):
                metadata = item["metadata"]
                its_id = ObjectId(
                    resource.group, resource.kind, metadata.get("namespace", ""), metadata["name"]
                )
                if (
                    is_marked_by(settings.fluxd, its_id, item)
                    and its_id._replace(group="") not in declared
                    and not (
                        metadata.get("ownerReferences") or sync_of(item) or why_outside(settings, its_id)
                    )
                ):
                    found[metadata["uid"]] = Entry(
                        api_version=resource.api_version,
                        kind=resource.kind,
                        namespace=its_id.namespace,
                        name=its_id.name,
                        unit=storable(unit.name),
                        file="",
                        uid=metadata["uid"],
                        defines=_kind_defined_by(its_id, discovery),
                    )
        except ApiError as error:
            if error.status not in _CANNOT_BE_LISTED:
                recorder.warn(_not_searched(f"the kind {resource.kind}"))

    places = [
        (resource, namespace)
        for type_, versions in discovery.served.items()
        for resource in versions[:1]
        if type_ not in _NEVER_COLLECTED
        and not is_excluded(settings.fluxd, resource.api_version, resource.kind)
        for namespace in (resource.namespaced and sorted(settings.allowed_namespaces)) or [""]
    ]
    await for_each("looking for fluxd's objects", places, search)
    for group in sorted(discovery.unavailable_groups):
        if not is_excluded(settings.fluxd, f"{group}/v1", ""):
            recorder.warn(_not_searched(f"the API group {group}"))
    recorder.entries.update({entry.id: entry for entry in found.values()})


def _kind_defined_by(object_id: ObjectId, discovery: Discovery) -> str:
    if object_id.kind != "CustomResourceDefinition":
        return ""
    served = (each for versions in discovery.served.values() for each in versions)
    return next((each.kind for each in served if f"{each.plural}.{each.group}" == object_id.name), "")


def _not_searched(what: str) -> UnavailableError:
    return UnavailableError(
        f"{what} could not be listed, so what fluxd left of it will not be pruned",
        hint=f"look for it by the label {MARK}",
    )
