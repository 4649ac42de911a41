"""A kustomization's `images`."""

import re
from collections.abc import Iterator
from typing import Any

from keyhaul.build.kustomize.in_process.fields import typed, with_fields
from keyhaul.build.kustomize.in_process.resources import Resource, name_in, slots
from keyhaul.model import Object
from keyhaul.yamlio.doubt import require

_NAME = re.compile(r"[\w./:-]+", re.ASCII)  # kustomize takes it for a pattern
_TAG_AND_DIGEST = r"(?::[\w.{}-]*)?(?:@sha256:[\w.{}-]*)?"
_PARTS = re.compile(r"((?:[^/]+/)?[^:@]*)(?::([^@]*))?(?:@(.*))?")
_CONTAINERS = ("containers", "initContainers")
_PLACES = {**dict.fromkeys(_CONTAINERS, ("image",)), "volumes": ("image", "reference")}


def set_image(resources: list[Resource], value: Any) -> None:
    entry = {
        key: typed(each, str)
        for key, each in with_fields(value, {"name", "newName", "newTag", "digest"}).items()
    }
    require(_NAME.fullmatch(entry.get("name", "")), "an image's pattern")
    pattern = re.compile(entry["name"] + _TAG_AND_DIGEST, re.ASCII)
    for resource in resources:
        if resource.kind == "CustomResourceDefinition":
            continue
        # Two passes, so a Pod's image is changed twice if its new name fits as well.
        for holder, key in [*_in_any_containers(resource.body), *_in_pods(resource.body)]:
            if pattern.fullmatch(typed(holder[key], str)):
                holder[key] = _changed(holder[key], entry)


def _changed(image: str, entry: dict[str, str]) -> str:
    name, tag, digest = typed(_PARTS.fullmatch(image), re.Match).groups()
    if entry.get("newTag") or entry.get("digest"):
        tag, digest = entry.get("newTag"), entry.get("digest")
    return name_in(
        (entry.get("newName") or name) + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")
    )


def _in_any_containers(value: Any) -> Iterator[tuple[Object, str]]:
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(each, dict | list):
            yield from _in_any_containers(each)
        if key in _CONTAINERS and isinstance(each, list):
            yield from ((item, "image") for item in each if "image" in typed(item, dict))


def _in_pods(body: Object) -> Iterator[tuple[Object, str]]:
    for pod in (("spec",), ("spec", "template", "spec")):
        for field, path in _PLACES.items():
            for holder, key in slots(body, (*pod, field)):
                yield from slots(typed(holder[key], list), path)  # kustomize would make [] of a null
