"""Finds the images of a workload or a HelmRelease where fluxd finds them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from keyhaul.errors import KeyPath
from keyhaul.images.model import Image
from keyhaul.model import Manifest, Object, dig

_POD = ("spec", "template", "spec")
_PODS = {
    **dict.fromkeys(("Deployment", "DaemonSet", "StatefulSet"), _POD),
    "CronJob": ("spec", "jobTemplate", *_POD),
}
_WORKLOAD_GROUPS = ("apps", "batch", "extensions")
_RELEASE_GROUPS = ("helm.fluxcd.io", "flux.weave.works")
_VALUES = ("spec", "values")


class Container(NamedTuple):
    name: str
    image: Image
    paths: tuple[KeyPath, ...]
    """Of the values that make up the image. The last holds the tag."""
    has_own_tag: bool = False
    """That value is the tag alone."""
    flaw: str = ""
    """Why no tag can be written there."""

    def value_for(self, body: Any, tag: str) -> str:
        """What the last of `paths` is to hold."""
        return tag if self.has_own_tag else retagged(value_at(body, self.paths[-1]), tag)


def retagged(reference: str, tag: str) -> str:
    return str(Image.parse(reference)._replace(tag=tag))


def value_at(value: Any, path: KeyPath) -> Any:
    for step in path:
        if isinstance(step, int) and isinstance(value, list):
            value = value[step] if step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def annotations_of(body: Object) -> dict[str, str]:
    found = dig(body, "metadata", "annotations")
    items = found.items() if isinstance(found, dict) else ()
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in items}


def pod_of(manifest: Manifest) -> Any:
    """Its spec. None for what has no pods."""
    path = _PODS.get(manifest.id.kind) if manifest.id.group in _WORKLOAD_GROUPS else None
    return path and dig(manifest.body, *path)


def is_release(manifest: Manifest) -> bool:
    return manifest.id.kind == "HelmRelease" and manifest.id.group in _RELEASE_GROUPS


def containers_of(manifest: Manifest) -> list[Container]:
    if is_release(manifest):
        return list({each.name: each for each in _in_values(manifest.body)}.values())
    pod = pod_of(manifest)
    return [
        Container(
            str(each.get("name")),
            Image.parse(each["image"]),
            ((*_PODS[manifest.id.kind], field, index, "image"),),
        )
        for field in ("containers", "initContainers")
        if isinstance(dig(pod, field), list)
        for index, each in enumerate(pod[field])
        if isinstance(dig(each, "image"), str) and each["image"]
    ]


def mapped_names(body: Object) -> list[str]:
    """The containers that a HelmRelease's annotations say where to find."""
    keys = (key.partition("/") for key in annotations_of(body))
    return [name for prefix, _, name in keys if prefix == "repository.fluxcd.io"]


def _in_values(body: Object) -> Iterator[Container]:
    """Of two with one name, the later counts."""
    values = dig(body, *_VALUES)
    if not isinstance(values, dict):
        return
    holders: list[tuple[str, KeyPath]] = [
        ("chart-image", _VALUES),
        *((key, (*_VALUES, key)) for key in values),
    ]
    for name, holder in holders:
        is_table = isinstance(value_at(body, (*holder, "image")), dict)
        at, key = ((*holder, "image"), "repository") if is_table else (holder, "image")
        registry, tag = ((*at, each) if value_at(body, (*at, each)) else None for each in ("registry", "tag"))
        yield from _assembled(body, name, registry, (*at, key), tag)
    annotations = annotations_of(body)
    for name in mapped_names(body):
        registry, repository, tag = (
            (*_VALUES, *dotted.split("."))
            if (dotted := annotations.get(f"{part}.fluxcd.io/{name}"))
            else None
            for part in ("registry", "repository", "tag")
        )
        if repository:
            yield from _assembled(body, name, registry, repository, tag)


def _assembled(
    body: Object, name: str, registry: KeyPath | None, repository: KeyPath, tag: KeyPath | None
) -> Iterator[Container]:
    name_paths = (registry, repository) if registry else (repository,)
    parts = [value_at(body, path) for path in name_paths]
    if not all(isinstance(part, str) and part for part in parts):
        return
    reference = "/".join(parts)
    if tag is None:
        yield Container(name, Image.parse(reference), name_paths)
    elif (text := value_at(body, tag)) is not None:
        flaw = "" if isinstance(text, str) else "its tag is not text; put it in quotes"
        if Image.parse(reference).tag:
            flaw = "it has a tag in two values"
        image = Image.parse(f"{Image.parse(reference).name}:{text}")
        image = image._replace(digest=image.digest or Image.parse(reference).digest)
        yield Container(name, image, (*name_paths, tag), has_own_tag=True, flaw=flaw)


def is_secret(manifest: Manifest, container: Container) -> bool:
    return any(map(manifest.mask.hides, container.paths))
