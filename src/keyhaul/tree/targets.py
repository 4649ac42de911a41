"""Turns manifests into exactly what will be sent to this cluster."""

import base64
import hmac
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from keyhaul.build.duplicates import fail_duplicates
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.autoscalers import scaled_by
from keyhaul.kube.discovery import Discovery
from keyhaul.model import CRD, SECRET, Manifest, Object, ObjectId, Unit, UnitPolicy, dig
from keyhaul.problems import storable
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import OWNER_ANNOTATION, SyncName

# Left in files that were exported from a cluster. The first three would make an apply fail.
_REFUSED_METADATA = ("uid", "resourceVersion", "managedFields")
_SERVER_METADATA = {*_REFUSED_METADATA, "creationTimestamp", "generation", "selfLink", "namespace"}


@dataclass(frozen=True, repr=False)
class Target:
    id: ObjectId
    unit: str
    manifest: Manifest
    body: Object
    digest: str
    policy: UnitPolicy
    is_autoscaled: bool = False
    """The repository declares an autoscaler for it."""
    leaves_release: bool = False
    """The live object has the marks of a Helm release that is to have no more part in it."""

    def entry(self, applied: Object | None = None) -> Entry:
        """With no applied object, the record of an intent."""
        return Entry(
            api_version=self.body["apiVersion"],
            kind=self.id.kind,
            namespace=self.id.namespace,
            name=self.id.name,
            unit=storable(self.unit),
            file=storable(self.manifest.file),
            uid=dig(applied, "metadata", "uid") or "",
            resource_version=dig(applied, "metadata", "resourceVersion") or "",
            digest=self.digest if applied else "",
            defines=defined_type(self.body)[1] if self.id.type == CRD else "",
        )

    def blame(self, error: KeyhaulError) -> KeyhaulError:
        return error.at(self.manifest.file, self.manifest.line, str(self.id))

    def warnings(self) -> Iterator[KeyhaulError]:
        if ignored := [
            f"metadata.{name}" for name in _REFUSED_METADATA if self.manifest.body["metadata"].get(name)
        ]:
            yield self.blame(InputError(f"not sent, because the server sets it: {', '.join(ignored)}"))


def make_targets(
    units: Sequence[Unit], discovery: Discovery, default_namespace: str, owner: SyncName, digest_key: bytes
) -> list[Target]:
    """Fails the units whose objects turn out to be the same once namespaces are filled in."""
    declared = {
        defined_type(manifest.body): dig(manifest.body, "spec", "scope") == "Namespaced"
        for unit in units
        for manifest in unit.manifests
        if manifest.id.type == CRD
    }

    def identify(unit: Unit, manifest: Manifest) -> ObjectId:
        written = manifest.id
        served = discovery.versions(*written.type)
        namespaced = served[0].namespaced if served else declared.get(written.type, True)
        return written._replace(
            namespace=(written.namespace or unit.policy.namespace or default_namespace) if namespaced else ""
        )

    fail_duplicates(units, identify)
    sent = [(identify(unit, each), each) for unit in units for each in unit.manifests if not each.unsent]
    autoscaled = {scaled_by(object_id, manifest.body) for object_id, manifest in sent}
    named = {object_id for object_id, manifest in sent if manifest.body["metadata"].get("name")}
    targets = []
    for unit in units:
        for manifest in unit.manifests:
            object_id = identify(unit, manifest)
            if object_id in named and not manifest.body["metadata"].get("name"):
                object_id = object_id._replace(name=f"{object_id.name}*")  # a generateName is only a prefix
            body = _request_body(manifest, object_id, owner)
            digest = hmac.digest(digest_key, msgspec.json.encode(body, order="sorted"), "sha256")[:16].hex()
            is_autoscaled = object_id in autoscaled
            targets.append(Target(object_id, unit.name, manifest, body, digest, unit.policy, is_autoscaled))
    return targets


def defined_type(crd: Object) -> tuple[str, str]:
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def _request_body(manifest: Manifest, object_id: ObjectId, owner: SyncName) -> Object:
    metadata = {key: value for key, value in manifest.body["metadata"].items() if key not in _SERVER_METADATA}
    metadata["annotations"] = {**(metadata.get("annotations") or {}), OWNER_ANNOTATION: str(owner)}
    if object_id.namespace:
        metadata["namespace"] = object_id.namespace
    return with_string_data_folded(object_id, {**manifest.body, "metadata": metadata})


def with_string_data_folded(object_id: ObjectId, body: Object) -> Object:
    """The server tracks ownership of `data` only, so a key removed from stringData would stay."""
    if object_id.type != SECRET or "stringData" not in body:
        return body
    strings = (body["stringData"] or {}).items()
    encoded = {
        key: base64.b64encode(str(text).encode(errors="surrogateescape")).decode() for key, text in strings
    }
    rest = {key: value for key, value in body.items() if key != "stringData"}
    return {**rest, "data": {**(body.get("data") or {}), **encoded}}
