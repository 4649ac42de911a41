"""The objects that a declaration takes its content from. Keys and logins are not among them."""

from collections.abc import Iterator
from typing import Any

from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.kinds import INPUT_PROVIDER
from keyhaul.model import Manifest, ObjectId, dig

_V1_HOLDERS = {"configMapKeyRef": "ConfigMap", "secretKeyRef": "Secret"}


def inputs_named_by(manifest: Manifest, namespace: str) -> Iterator[tuple[ObjectId, bool]]:
    """Each with whether it is optional."""

    def named(group: str, kind: Any, reference: Any) -> tuple[ObjectId, bool]:
        place = str(dig(reference, "namespace") or namespace), str(dig(reference, "name"))
        return ObjectId(group, str(kind), *place), bool(dig(reference, "optional"))

    spec = manifest.body.get("spec")
    if manifest.id.group == "argoproj.io":  # it has its sources and values in itself
        return
    sources = dig(spec, "sourceRef"), dig(spec, "chartRef"), dig(spec, "chart", "spec", "sourceRef")
    for each in filter(None, (*sources, *_listed(spec, "sources"))):
        yield named(SOURCE_GROUP, dig(each, "kind"), each)
    for each in _listed(spec, "include"):
        yield named(SOURCE_GROUP, "GitRepository", dig(each, "repository"))
    for each in _listed(spec, "inputsFrom"):
        yield named(*INPUT_PROVIDER, each)
    for each in _listed(spec, "valueFileSecrets"):
        yield named("", "Secret", each)
    for each in (*_listed(spec, "valuesFrom"), *_listed(spec, "postBuild", "substituteFrom")):
        if kind := dig(each, "kind"):
            yield named("", kind, each)
        yield from (named("", kind, each[key]) for key, kind in _V1_HOLDERS.items() if dig(each, key))


def _listed(spec: Any, *path: str) -> list[Any]:
    return found if isinstance(found := dig(spec, *path), list) else []
