"""The kinds that one cluster would serve: Kubernetes' own, and those of the CRDs in its tree."""

from collections.abc import Iterator, Sequence
from typing import Any

from keyhaul.model import CRD, Manifest, dig
from keyhaul.review.check.findings import Code
from keyhaul.review.check.renders.schemas.built_in import built_in
from keyhaul.review.check.renders.schemas.faults import Fault, closest, faults_of, is_unknown
from keyhaul.review.check.renders.schemas.releases import NEWER_KINDS, NEWEST, REMOVED

_MUTATOR = ("admissionregistration.k8s.io", "MutatingWebhookConfiguration")
_API_VERSION = ("apiVersion",)


def items(value: Any, *path: str) -> list[Any]:
    return found if isinstance(found := dig(value, *path), list) else []


class Kinds:
    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._definitions = {
            (str(dig(each.body, "spec", "group")), str(dig(each.body, "spec", "names", "kind"))): each
            for each in manifests
            if each.id.type == CRD and each.body["apiVersion"] == f"{CRD[0]}/v1"
        }
        self._mutated_groups = {
            str(group)
            for each in manifests
            if each.id.type == _MUTATOR
            for webhook in items(each.body, "webhooks")
            for rule in items(webhook, "rules")
            for group in items(rule, "apiGroups")
        }

    def faults(self, manifest: Manifest) -> Iterator[Fault]:
        """A kind that nothing here defines has none."""
        api_version, kind = manifest.body["apiVersion"], manifest.id.kind
        if schema := built_in().kinds.get((api_version, kind)):
            for each in faults_of(manifest.body, schema, is_custom=False):
                yield _told(each, f"Kubernetes {NEWEST}'s {kind}")
        elif definition := self._definitions.get(manifest.id.type):
            yield from self._of_custom(manifest, definition)
        elif release := REMOVED.get((api_version, kind)):
            message = f"Kubernetes has not served {kind} as {api_version} since {release}"
            fix = f"move to {homes[-1]}" if (homes := _homes(kind)) else "remove it: no later version has it"
            yield Fault(Code.REMOVED_API, _API_VERSION, message, fix)
        else:
            yield from _of_unknown_kind(manifest)

    def _of_custom(self, manifest: Manifest, definition: Manifest) -> Iterator[Fault]:
        spec, kind = definition.body["spec"], manifest.id.kind
        served = {str(dig(each, "name")): each for each in items(spec, "versions") if dig(each, "served")}
        version = served.get(written := manifest.body["apiVersion"].rpartition("/")[2])
        is_secret = any(path[:1] in ((), ("spec",)) for path in definition.mask.values | definition.mask.keys)
        if is_secret or any(map(is_unknown, (written, *served))):
            return  # findings would quote the CRD
        if version is None and served:
            message = f"the CRD of {kind} does not serve {written}"
            yield Fault(Code.REMOVED_API, _API_VERSION, message, f"move to {' or '.join(served)}")
        elif isinstance(schema := dig(version, "schema", "openAPIV3Schema"), dict):
            for each in faults_of(manifest.body, schema, is_custom=True):
                is_kept = each.code == Code.UNKNOWN_FIELD and spec.get("preserveUnknownFields")
                may_be_added = each.code == Code.MISSING_FIELD and manifest.id.group in self._mutated_groups
                if not (is_kept or may_be_added):
                    yield _told(each, f"the CRD of {kind}")


def _told(fault: Fault, authority: str) -> Fault:
    is_stray = fault.code == Code.UNKNOWN_FIELD
    return fault._replace(message=f"{authority} {fault.message}") if is_stray else fault


def _homes(kind: str) -> list[str]:
    return sorted(api_version for api_version, each in built_in().kinds if each == kind)


def _of_unknown_kind(manifest: Manifest) -> Iterator[Fault]:
    """Only a near miss, since a later release may add any kind."""
    api_version, kind = manifest.body["apiVersion"], manifest.id.kind
    siblings = [each for version, each in built_in().kinds if version == api_version]
    # The group of a CRD has a dot, so none can supply the likes of app/v1 or rbac/v1.
    if (not siblings and "." in manifest.id.group) or kind in NEWER_KINDS or is_unknown(api_version):
        return
    message = f"{api_version} has no kind {kind}"
    if homes := _homes(kind):
        yield Fault(Code.UNKNOWN_KIND, _API_VERSION, message, f"did you mean {homes[-1]}?")
    elif near := closest(kind, siblings, 0.85):
        yield Fault(Code.UNKNOWN_KIND, ("kind",), message, f"did you mean {near}?")
