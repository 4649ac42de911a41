"""JSON patches that add, replace and remove, and leave an object's identity alone."""

import re
from typing import Any

from keyhaul.build.kustomize.in_process.fields import typed, with_fields
from keyhaul.build.kustomize.in_process.resources import Resource
from keyhaul.yamlio.doubt import require
from keyhaul.yamlio.kyaml import BLANK, check_key, copied

_IDENTITY = re.compile(r"/(?:apiVersion|kind|metadata/name|metadata/namespace)(?:/|\Z)|/metadata\Z")
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


def apply_operations(resource: Resource, operations: list[Any]) -> None:
    resource.earlier_ids.append(resource.id)
    resource.metadata.setdefault("annotations", {})  # kustomize has just made a note there
    _spell_out_nulls(resource.body)
    for each in operations:
        operation = with_fields(each, {"op", "path", "value"})
        verb, path = operation.get("op"), typed(operation.get("path"), str)
        require(
            verb == "remove" or (verb in ("add", "replace") and "value" in operation), "another operation"
        )
        require(path.startswith("/") and not _IDENTITY.match(path), "a patch of an object's identity")
        *steps, last = (step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:])
        holder: Any = resource.body
        for step in steps:
            holder = holder[_existing(holder, step)]
        value = copied(operation.get("value"))
        if verb == "remove":
            del holder[_existing(holder, last)]
        elif verb == "replace":
            holder[_existing(holder, last)] = value
        elif isinstance(holder, list):
            holder.insert(
                len(holder) if last in ("-", str(len(holder))) else int(_existing(holder, last)), value
            )
        else:
            check_key(last)
            typed(holder, dict)[last] = value
        require(len(steps) < 60, "deep nesting")
    resource.tidy_annotations()


def _existing(holder: Any, step: str) -> str | int:
    if isinstance(holder, list):
        require(_INDEX.fullmatch(step) and int(step) < len(holder), "a path that is not there")
        return int(step)
    require(step in typed(holder, dict), "a path that is not there")
    return step


def _spell_out_nulls(value: Any) -> None:
    """The object goes through JSON, so a later merge keeps them."""
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if each is BLANK:
            value[key] = None
        elif isinstance(each, dict | list):
            _spell_out_nulls(each)
