"""The changes that Argo CD makes with `kustomize edit` before it builds."""

import re
from collections.abc import Callable
from typing import Any

from keyhaul.build.kustomize.references import spellings
from keyhaul.build.place import Place
from keyhaul.dialects.argo.spec import Kustomize
from keyhaul.errors import InputError
from keyhaul.model import Object, dig

_IMAGE = re.compile(r"(?:([^=]+)=)?([^=@]+?)(?::([^:/@]*))?(?:@(.*))?", re.DOTALL)


def amend(folder: Place, options: Kustomize, expand: Callable[[str], str], document: Object) -> None:
    texts = {
        "namePrefix": options.name_prefix,
        "nameSuffix": options.name_suffix,
        "namespace": options.namespace,
    }
    for name, text in texts.items():
        if text:
            _field(document, name, str)
            document[name] = text
    for image in options.images:
        _set_named(document, "images", _image(expand(image), _field(document, "images", list)))
    for each in options.replicas:
        _set_named(document, "replicas", {"name": each.name, "count": int(each.count)})
    if labels := {name: expand(value) for name, value in options.common_labels.items()}:
        _add_labels(document, options, labels)
    if annotations := options.common_annotations:
        if options.common_annotations_envsubst:
            annotations = {name: expand(value) for name, value in annotations.items()}
        _add(_field(document, "commonAnnotations", dict), annotations, options.force_common_annotations)
    for patch in options.patches:
        _field(document, "patches", list).append(dict(patch))
    for component in options.components:
        is_wanted = not options.ignore_missing_components or folder.follow(component).kind
        if is_wanted and component not in (components := _field(document, "components", list)):
            components.append(component)


def _field(document: Object, name: str, shape: type) -> Any:
    """Made if it is missing, and from here on under this spelling."""
    written = [document.pop(key) for key in spellings(document, name)]
    value = document[name] = written[-1] if written and written[-1] is not None else shape()
    if not isinstance(value, shape):
        raise InputError("this field has the wrong type", key_path=(name,))
    return value


def _set_named(document: Object, name: str, entry: Object) -> None:
    others = [each for each in _field(document, name, list) if dig(each, "name") != entry["name"]]
    document[name] = sorted([*others, entry], key=lambda each: str(dig(each, "name")))


def _image(text: str, existing: list[Any]) -> Object:
    """A `*` keeps what the kustomization has."""
    match = _IMAGE.fullmatch(text)
    if not match or not (match[1] or match[3] or match[4]):
        raise InputError("an entry of kustomize.images is not NAME=IMAGE, NAME:TAG or NAME@DIGEST")
    name = match[1] or match[2]
    old: Object = next((each for each in existing if dig(each, "name") == name), {})
    new = {"name": name, "newName": match[1] and match[2], "newTag": match[3], "digest": match[4]}
    kept = {key: old.get(key) if value == "*" else value for key, value in new.items()}
    return {key: value for key, value in kept.items() if value}


def _add_labels(document: Object, options: Kustomize, labels: dict[str, str]) -> None:
    if options.label_without_selector:
        entry = {"pairs": labels, "includeTemplates": options.label_include_templates}
        _field(document, "labels", list).append(entry)
    else:
        _add(_field(document, "commonLabels", dict), labels, options.force_common_labels)


def _add(existing: Object, added: dict[str, str], force: bool) -> None:
    if not force and (both := sorted(existing.keys() & added.keys())):
        raise InputError(
            f"both the kustomization and the Application set {both[0]}",
            hint="set forceCommonLabels or forceCommonAnnotations",
        )
    existing.update(added)
