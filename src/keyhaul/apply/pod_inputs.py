"""The Secrets and ConfigMaps that a pod template uses."""

from collections.abc import Iterator
from typing import Any

from keyhaul.model import Object, ObjectId, dig

Inputs = dict[ObjectId, list[str] | None]
"""The keys that are used of each, or None for all."""

SOURCES = (("", "Secret"), ("", "ConfigMap"))
_KINDS = {"secret": "Secret", "configMap": "ConfigMap"}


def inputs_of(workload: Object) -> Inputs:
    """For a live object, whose shape the API server has checked."""
    inputs: Inputs = {}
    for kind, name, keys in _references(dig(workload, "spec", "template", "spec")):
        if name:
            source = ObjectId("", kind, workload["metadata"]["namespace"], name)
            known = inputs.get(source, [])
            inputs[source] = sorted({*known, *keys}) if keys and known is not None else None
    return inputs


def used_data(source: Object, keys: list[str] | None) -> Object:
    data = {**(source.get("data") or {}), **(source.get("binaryData") or {})}
    return data if keys is None else {key: data[key] for key in keys if key in data}


def _references(pod: Object) -> Iterator[tuple[str, str | None, list[str]]]:
    volumes = _items(pod, "volumes")
    projections = [each for volume in volumes for each in _items(volume, "projected", "sources")]
    for field, kind in _KINDS.items():
        for container in (*_items(pod, "initContainers"), *_items(pod, "containers")):
            for variable in _items(container, "env"):
                if reference := dig(variable, "valueFrom", f"{field}KeyRef"):
                    yield kind, reference.get("name"), [reference["key"]]
            for each in _items(container, "envFrom"):
                yield kind, dig(each, f"{field}Ref", "name"), []
        for each in (*volumes, *projections):
            name = dig(each, field, "secretName") or dig(each, field, "name")
            yield kind, name, [item["key"] for item in _items(each, field, "items")]


def _items(value: Object, *path: str) -> list[Any]:
    return dig(value, *path) or []
