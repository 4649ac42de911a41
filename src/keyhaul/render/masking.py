"""Objects as they may be shown."""

from itertools import count
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.model import SECRET, Manifest, Object, is_identity
from keyhaul.redact import MASK

# Not a valid annotation name, so an API server rejects the object, whatever its kind.
_POISON = {"keyhaul.dev/masked (not for applying)": "render it with --show-secrets"}
_LONG_KEY = 16
_LAST_APPLIED = ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")


def masked(manifest: Manifest) -> Object:
    """Hides what was encrypted, and the data of any Secret."""
    is_secret_kind = manifest.id.type == SECRET

    numbers = count(1)

    def shown_key(path: KeyPath, value: Any) -> Any:
        if path in manifest.secret_keys:
            return f"{MASK} {next(numbers)}"  # numbered, or two in one map would merge
        # kustomize makes a key of each further line of a value in an env file.
        is_line = path[:-1] == ("data",) and value in ("", "PQ==", "=") and len(str(path[-1])) >= _LONG_KEY
        return MASK if is_line and manifest.is_secret(path, path[-1]) else path[-1]

    def mask(value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return {shown_key((*path, key), child): mask(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, list):
            return [mask(child, (*path, index)) for index, child in enumerate(value)]
        if value in (None, "") or is_identity(manifest.body, path):
            return value
        by_kind = is_secret_kind and (path[0] in ("data", "stringData") or path == _LAST_APPLIED)
        return MASK if by_kind or manifest.is_secret(path, value) else value

    body: Object = mask(manifest.body, ())
    if body != manifest.body:
        body["metadata"]["annotations"] = {**(body["metadata"].get("annotations") or {}), **_POISON}
    return body
