"""Applies kustomize patches to one custom object that only Flux's installer would make."""

import copy
import re
from typing import Any

from keyhaul.dialects.argo.spec import merge_patch
from keyhaul.dialects.flux.arguments import listed
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.label_selectors import selects
from keyhaul.model import Object, dig
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.yamlio.objects import load_yaml


def patched(body: Object, patches: Any) -> Object:
    """Raises if one that is meant for it cannot be applied."""
    for each in listed(patches):
        written, target = dig(each, "patch"), dig(each, "target")
        if (target and not _is_target(body, target)) or holds_stand_in(written):
            continue
        try:
            is_text = isinstance(written, str)
            for document in load_yaml(written.encode(errors="replace")) if is_text else [written]:
                if document is not None and (target or _is_named(body, document)):
                    body = _applied(body, document)
        except (KeyhaulError, LookupError, TypeError, ValueError):  # their words may quote a secret
            raise InputError(
                f"a patch cannot be applied to the {body['kind']} that it generates",
                hint="write it as a merge patch, or with add, replace and remove on paths that exist",
            ) from None
    return body


def _is_target(body: Object, target: Any) -> bool:
    (group, _, version), metadata = body["apiVersion"].partition("/"), body["metadata"]
    own = {"group": group, "version": version, "kind": body["kind"]}
    own |= {key: metadata[key] for key in ("name", "namespace")}
    try:
        is_named = all(re.fullmatch(str(dig(target, key) or ".*"), value) for key, value in own.items())
    except re.error:  # Go may read it
        is_named = True
    return is_named and all(
        selects(str(dig(target, f"{key}Selector") or ""), metadata.get(f"{key}s"))
        for key in ("label", "annotation")
    )


def _is_named(body: Object, document: Any) -> bool:
    return all(dig(document, *path) == dig(body, *path) for path in (("kind",), ("metadata", "name")))


def _applied(body: Object, patch: Any) -> Object:
    result = copy.deepcopy(body)
    if isinstance(patch, list):
        for step in patch:
            _apply_step(result, step)
    elif not isinstance(patch, dict) or "$patch" in patch or "$patch" in (patch.get("spec") or {}):
        raise ValueError
    else:
        marks = {key: dig(patch, "metadata", key) or {} for key in ("labels", "annotations")}
        result = merge_patch(result, {"metadata": marks, "spec": patch.get("spec") or {}})
    if not isinstance(result["spec"], dict) or not _is_named(body, result):
        raise ValueError
    return result


def _apply_step(body: Object, step: Any) -> None:
    """kustomize lets `replace` add a key."""
    _, *steps, last = (each.replace("~1", "/").replace("~0", "~") for each in str(step["path"]).split("/"))
    holder: Any = body
    for each in steps:
        holder = holder[int(each) if isinstance(holder, list) else each]
    key = last if isinstance(holder, dict) else len(holder) if last == "-" else int(last)
    if step["op"] == "remove":
        del holder[key]
    elif step["op"] == "add" and isinstance(holder, list):
        holder.insert(int(key), copy.deepcopy(step["value"]))
    elif step["op"] in ("add", "replace"):
        holder[key] = copy.deepcopy(step["value"])
    elif step["op"] != "test":
        raise ValueError
