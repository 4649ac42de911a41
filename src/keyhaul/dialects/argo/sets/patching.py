"""Lays a generator's template, and the set's templatePatch, over the set's template."""

from typing import Any

from keyhaul.dialects.helm.values import parse_values
from keyhaul.errors import InputError
from keyhaul.model import Object

_DIRECTIVE, _WITHOUT = "$patch", "$deleteFromPrimitiveList/"
_WHERE = ("spec", "templatePatch")


def overridden(template: Any, override: Any) -> Any:
    """A generator's template must repeat the required fields, so an empty one overrides nothing.

    Helm values are one field, and are not merged.
    """
    if isinstance(template, dict) and isinstance(override, dict):
        return template | {
            key: value if key == "valuesObject" else overridden(template.get(key), value)
            for key, value in override.items()
        }
    return override or (override if template is None else template)


def patched(filled: Object, patch: str) -> Object:
    if not patch:
        return filled
    try:
        changes = parse_values(patch)
    except InputError as error:
        raise InputError(f"it gives no valid patch: {error.message}", key_path=_WHERE) from None
    # An empty `spec:`, left by a condition that was false, changes nothing.
    result: Object = _merged(filled, {key: each for key, each in changes.items() if each is not None}, ())
    if isinstance(result.get("spec"), dict) and isinstance(spec := filled.get("spec"), dict):
        result["spec"] = {key: each for key, each in result["spec"].items() if key != "project"}
        result["spec"] |= {"project": spec["project"]} if "project" in spec else {}
    return result


def _merged(target: Any, patch: Any, path: tuple[str, ...]) -> Any:
    """A strategic merge. In an Application only the finalizers are a list that merges."""
    if path == ("metadata", "finalizers") and isinstance(target, list) and isinstance(patch, list):
        return [*patch, *(each for each in target if each not in patch)]
    if not isinstance(patch, dict):
        return patch
    if patch.get(_DIRECTIVE) == "delete":
        return {}
    if patch.get(_DIRECTIVE, "replace") != "replace":
        raise InputError(f"{_DIRECTIVE} is either replace or delete", key_path=_WHERE)
    if _DIRECTIVE in patch:
        return {key: each for key, each in patch.items() if key != _DIRECTIVE}
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if key.startswith(_WITHOUT) and isinstance(value, list):
            if isinstance(listed := merged.get(name := key.removeprefix(_WITHOUT)), list):
                merged[name] = [each for each in listed if each not in value]
        elif value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value, (*path, key))
    return merged
