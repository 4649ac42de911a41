"""Applies flux-patch.yaml as fluxd does: a strategic merge for built-in kinds, else a JSON merge.

kustomize would reorder containers here, and would keep the $setElementOrder keys that fluxd writes.
"""

from typing import Any

from keyhaul.model import Object, ObjectId

_ORDER = "$setElementOrder/"
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env", "volumes"), ("name",)),
    **dict.fromkeys(
        ("imagePullSecrets", "secrets", "webhooks", "schedulingGates", "resourceClaims"), ("name",)
    ),
    "ports": ("containerPort", "port"),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
    "ownerReferences": ("uid",),
}


def patched(object_id: ObjectId, body: Object, patch: Object) -> Object:
    is_built_in = "." not in object_id.group or object_id.group.endswith(".k8s.io")
    # The lists of these two kinds have familiar names, but are replaced whole.
    result: Object = _merge(body, patch, is_built_in and object_id.kind not in ("NetworkPolicy", "Endpoints"))
    return result


def _merge(base: Any, patch: Any, strategic: bool) -> Any:
    if not isinstance(patch, dict):
        return patch
    directive = patch.get("$patch") if strategic else None
    result = dict(base) if isinstance(base, dict) and directive is None else {}
    for key, value in patch.items():
        if strategic and key.startswith("$"):
            continue
        if value is None:
            result.pop(key, None)
        elif strategic and key in _MERGE_KEYS and isinstance(value, list):
            old = result[key] if isinstance(result.get(key), list) else []
            result[key] = _merge_list(key, old, value, patch.get(_ORDER + key))
        else:
            result[key] = _merge(result.get(key), value, strategic)
    if strategic and isinstance(kept := patch.get("$retainKeys"), list):
        return {key: value for key, value in result.items() if key in kept}
    return result


def _merge_list(field: str, base: list[Any], patch: list[Any], order: Any) -> list[Any]:
    def name(item: Any) -> str:
        return next(
            (str(item[key]) for key in _MERGE_KEYS[field] if isinstance(item, dict) and key in item), ""
        )

    if {"$patch": "replace"} in patch:
        return [item for item in patch if item != {"$patch": "replace"}]
    names, items = [name(item) for item in base], list(base)
    for change in patch:
        if name(change) not in names:
            names, items = [*names, name(change)], [*items, None]
        index = names.index(name(change))
        is_deletion = isinstance(change, dict) and change.get("$patch") == "delete"
        items[index] = None if is_deletion else _merge(items[index], change, True)
    wanted = dict.fromkeys(map(name, order if isinstance(order, list) else patch))
    named = [names.index(each) for each in wanted if each in names and items[names.index(each)] is not None]
    return [items[index] for index in _interleave(named, len(base)) if items[index] is not None]


def _interleave(named: list[int], base_length: int) -> list[int]:
    """The patch orders what it names. Any other item stays ahead of the named ones that it preceded."""
    others = [index for index in range(base_length) if index not in named]
    result = []
    for index in named:
        while others and others[0] < index < base_length:
            result.append(others.pop(0))
        result.append(index)
    return result + others
