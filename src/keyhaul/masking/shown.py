"""Objects as they may be shown."""

from itertools import count
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.model import SECRET, Manifest, Object, is_identity
from keyhaul.redact import MASK

# Not a valid annotation name, so an API server rejects the object, whatever its kind.
_POISON = {"keyhaul.dev/masked (not for applying)": "render it with --show-secrets"}
_LAST_APPLIED = ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")


def masked(manifest: Manifest) -> Object:
    """Hides what is not known to be public, and the data of any Secret."""
    is_secret_kind, numbers = manifest.id.type == SECRET, count(1)

    def entry(path: KeyPath, value: Any) -> tuple[Any, Any]:
        if path not in manifest.mask.keys:
            return path[-1], mask(value, path)
        name = f"{MASK} {next(numbers)}"  # numbered, or two in one map would merge
        return name, MASK if isinstance(value, dict) else mask(value, path)

    def mask(value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return dict(entry((*path, key), child) for key, child in value.items())
        if isinstance(value, list):
            return [mask(child, (*path, index)) for index, child in enumerate(value)]
        if value in (None, "") or is_identity(manifest.body, path):
            return value
        by_kind = is_secret_kind and (path[0] in ("data", "stringData") or path == _LAST_APPLIED)
        return MASK if by_kind or manifest.mask.hides(path) else value

    body: Object = mask(manifest.body, ())
    if body != manifest.body:
        annotations = body["metadata"].get("annotations")
        body["metadata"]["annotations"] = {
            **(annotations if isinstance(annotations, dict) else {}),
            **_POISON,
        }
    return body
