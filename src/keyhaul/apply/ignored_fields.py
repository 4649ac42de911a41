"""Argo CD's ignoreDifferences and Flux's ignore: puts live values into what is sent. No I/O."""

import json
from fnmatch import fnmatchcase
from typing import Any

from keyhaul.apply.ownership import HELM_MANAGERS
from keyhaul.build.field_paths import jq_paths, pointer_path
from keyhaul.build.kept_fields import keep
from keyhaul.dialects.flux.spec import KustomizationPolicy
from keyhaul.model import SECRET, IgnoredFields, Object, dig
from keyhaul.state.settings import OWNER_ANNOTATION
from keyhaul.tree.targets import Target


def rules_for(target: Target) -> list[IgnoredFields]:
    if isinstance(target.policy, KustomizationPolicy):
        rules = target.policy.ignore_rules
        return [
            IgnoredFields(json_pointers=each.paths) for each in rules if each.selects(target.id, target.body)
        ]
    return [
        rule
        for rule in target.policy.ignored_fields
        if fnmatchcase(target.id.group, rule.group)
        and fnmatchcase(target.id.kind, rule.kind)
        and rule.namespace in ("", target.id.namespace)
        and rule.name in ("", target.id.name)
    ]


def ignored_managers(target: Target) -> set[str]:
    return {name for rule in rules_for(target) for name in rule.managers}


def spared_managers(target: Target) -> set[str]:
    """Those whose fields an apply leaves alone."""
    return ignored_managers(target).union(() if target.leaves_release else HELM_MANAGERS)


def with_live_values(target: Target, live: Object) -> Object:
    """Leaving a field out would not do: an apply removes what it set before, and replaces atomic lists."""
    body, managers = target.body, ignored_managers(target)
    for each in live["metadata"].get("managedFields") or ():
        if each.get("manager") in managers:
            body = _keep_owned(body, live, each.get("fieldsV1") or {})
    for rule in rules_for(target):
        paths = [*map(pointer_path, rule.json_pointers), *(p for jq in rule.jq_paths for p in jq_paths(jq))]
        for path in paths:
            is_folded = target.id.type == SECRET and path[:1] == ("stringData",)
            body = keep(body, live, ("data", *path[1:]) if is_folded else path)
    metadata = {
        key: value
        for key, value in body["metadata"].items()
        if key not in ("managedFields", "resourceVersion", "uid")
    }
    owner = {OWNER_ANNOTATION: dig(target.body, "metadata", "annotations", OWNER_ANNOTATION)}
    return {**body, "metadata": {**metadata, "annotations": (metadata.get("annotations") or {}) | owner}}


def _keep_owned(desired: Any, live: Any, owned: Object) -> Any:
    """`owned` is a manager's fieldsV1. What Git does not mention needs no help: its manager keeps it."""
    if isinstance(desired, dict) and isinstance(live, dict):
        return {
            key: _keep_member(value, live[key], owned[f"f:{key}"])
            if f"f:{key}" in owned and key in live
            else value
            for key, value in desired.items()
        }
    if isinstance(desired, list) and isinstance(live, list):
        desired = list(desired)
        for name, fields in owned.items():
            key = json.loads(name[2:]) if name.startswith("k:") else None
            ours, theirs = _find(desired, key), _find(live, key)
            if ours is not None and theirs is not None:
                desired[ours] = _keep_owned(desired[ours], live[theirs], fields)
    return desired


def _keep_member(desired: Any, live: Any, owned: Object) -> Any:
    return _keep_owned(desired, live, owned) if owned else live


def _find(items: list[Any], key: Object | None) -> int | None:
    """Git may leave out a part of the key that has a default, such as a port's protocol."""
    matches = [
        (sum(name in item for name in key), -at)
        for at, item in enumerate(items)
        if key
        and isinstance(item, dict)
        and all(item.get(name, value) == value for name, value in key.items())
    ]
    return -max(matches)[1] if matches and max(matches)[0] else None
