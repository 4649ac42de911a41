"""The keys that pods take from a Secret or a ConfigMap which the tree declares without them."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.model import SECRET, Manifest, ObjectId, Unit, dig
from keyhaul.review.check.findings import Code
from keyhaul.review.check.renders.schemas.faults import Fault, closest, is_unknown
from keyhaul.review.check.renders.schemas.kinds import items
from keyhaul.review.check.renders.schemas.partial import POD_SPECS, may_be_partial

_DATA = ("data", "stringData", "binaryData")
# The annotations and labels that ask a controller to add keys.
_FILLED = re.compile(
    r"kubernetes\.io/service-account\.name|inject-|autogenerate|replicate-from|/reflects$"
    r"|^sealedsecrets\.bitnami\.com/(?:managed|patch)|^cert-manager\.io/"
)
_MOST_COMPARED = 200


class DeclaredKeys:
    def __init__(self, units: Sequence[Unit], namespace: str, *, has_opaque_files: bool) -> None:
        self._units, self._namespace, self._has_opaque_files = units, namespace, has_opaque_files
        self._known: dict[ObjectId, dict[str, bool] | None] = {}

    def faults(self, unit: Unit, manifest: Manifest) -> Iterator[Fault]:
        if (start := POD_SPECS.get(manifest.id.type)) is None:
            return
        namespace = manifest.placed(unit.policy.namespace or self._namespace).namespace
        for kind, name, key, path in _uses(dig(manifest.body, *start), start):
            if not (isinstance(name, str) and isinstance(key, str)):
                continue
            keys = self._keys(holder := ObjectId("", kind, namespace, name))
            if keys is None or key in keys or is_unknown(key) or is_unknown(name):
                continue
            mask, ref = manifest.mask, path[:-3] if path[-3] == "items" else path[:-1]
            is_name_secret = mask.hides((*ref, "name")) or mask.hides((*ref, "secretName"))
            lacking = f"its {kind}" if is_name_secret else str(holder)
            named = "this key" if mask.hides(path) else f"the key {key}"
            public = [each for each in keys if keys[each]] if len(keys) <= _MOST_COMPARED else []
            guess = f"did you mean {near}?" if (near := closest(key, public)) else ""
            fix = f"add the key to the {kind}, or set `optional: true`"
            yield Fault(Code.MISSING_KEY, path, f"{lacking} lacks {named}", fix, guess)

    def _keys(self, holder: ObjectId) -> dict[str, bool] | None:
        """Each with whether it may be shown. None if the cluster may have more."""
        if holder not in self._known:
            declared = self._declared.get(holder, [])
            keys = {
                key: manifest.mask.shown((field, key)) == (field, key)
                for _, manifest in declared
                for field in _DATA
                if isinstance(entries := manifest.body.get(field), dict)
                for key in entries
            }
            is_whole = (
                keys
                and not any(map(is_unknown, keys))
                and not any(self._may_have_more(*each) for each in declared)
                and not (holder.type == SECRET and holder.name in self._written_by_controllers)
            )
            self._known[holder] = keys if is_whole else None
        return self._known[holder]

    def _may_have_more(self, unit: Unit, manifest: Manifest) -> bool:
        marks = (dig(manifest.body, "metadata", each) for each in ("annotations", "labels"))
        return bool(
            manifest.unsent
            or may_be_partial(unit, manifest)
            or (self._has_opaque_files and manifest.built_by)  # one may be a generator's env file
            or any(_FILLED.search(name) for each in marks if isinstance(each, dict) for name in each)
            or any(
                each.kind == manifest.id.kind and each.name in ("", manifest.id.name)
                for each in unit.policy.ignored_fields
            )
        )

    @cached_property
    def _declared(self) -> dict[ObjectId, list[tuple[Unit, Manifest]]]:
        declared: dict[ObjectId, list[tuple[Unit, Manifest]]] = {}
        for unit in self._units:
            for each in unit.manifests:
                if each.id.type in (SECRET, ("", "ConfigMap")):
                    declared.setdefault(each.placed(unit.policy.namespace or self._namespace), []).append(
                        (unit, each)
                    )
        return declared

    @cached_property
    def _written_by_controllers(self) -> set[str]:
        names = set()
        for each in (each for unit in self._units for each in unit.manifests):
            if each.id.kind in ("ExternalSecret", "SealedSecret", "Certificate"):
                spec = each.body.get("spec")
                names.add(str(dig(spec, "target", "name") or dig(spec, "secretName") or each.id.name))
        return names


def _uses(pod: Any, start: KeyPath) -> Iterator[tuple[str, Any, Any, KeyPath]]:
    """The kind and name of each holder, a key that it must have, and where that is written."""
    for field in ("initContainers", "containers"):
        for index, container in enumerate(items(pod, field)):
            for number, variable in enumerate(items(container, "env")):
                for kind, name in (("Secret", "secretKeyRef"), ("ConfigMap", "configMapKeyRef")):
                    if (ref := dig(variable, "valueFrom", name)) and not dig(ref, "optional"):
                        path = (*start, field, index, "env", number, "valueFrom", name, "key")
                        yield kind, dig(ref, "name"), dig(ref, "key"), path
    for index, volume in enumerate(items(pod, "volumes")):
        yield from _mounted(volume, (*start, "volumes", index), "secretName")
        for number, source in enumerate(items(volume, "projected", "sources")):
            yield from _mounted(source, (*start, "volumes", index, "projected", "sources", number), "name")


def _mounted(source: Any, path: KeyPath, secret_name: str) -> Iterator[tuple[str, Any, Any, KeyPath]]:
    for kind, field, name in (("Secret", "secret", secret_name), ("ConfigMap", "configMap", "name")):
        if not dig(source, field, "optional"):
            for index, item in enumerate(items(source, field, "items")):
                yield kind, dig(source, field, name), dig(item, "key"), (*path, field, "items", index, "key")
