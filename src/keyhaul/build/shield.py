"""Hides others' secrets from what a tenant's repository declares, where no cluster can say its rights."""

import copy
from collections.abc import Iterator, Mapping

from keyhaul.build.lockdown import Standing
from keyhaul.build.lookup import Lookup
from keyhaul.model import SECRET, Manifest, ObjectId


def shielded(lookup: Lookup, standing: Standing, owners: Mapping[ObjectId, str]) -> Lookup:
    """`owners` has the tenant's namespace for each object that a tenant's repository declares."""
    if standing.past:
        lookup = standing.past.over(lookup)
    if lookup.cluster or not (standing.is_from_tenant and standing.withholding):
        return lookup
    other = copy.copy(lookup)
    other.rendered = _Shielded(lookup.rendered, standing.home, standing.withholding.namespace, owners)
    return other


class _Shielded(Mapping[ObjectId, Manifest]):
    def __init__(
        self, objects: Mapping[ObjectId, Manifest], home: str, tenant: str, owners: Mapping[ObjectId, str]
    ) -> None:
        self._objects, self._home, self._tenant, self._owners = objects, home, tenant, owners

    def __getitem__(self, object_id: ObjectId) -> Manifest:
        manifest = self._objects[object_id]
        is_secret = object_id.type == SECRET or (object_id.kind == "ConfigMap" and manifest.mask)
        if is_secret and object_id.namespace != self._home and self._owners.get(object_id) != self._tenant:
            raise KeyError(object_id)
        return manifest

    def __iter__(self) -> Iterator[ObjectId]:
        return (each for each in list(self._objects) if each in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
