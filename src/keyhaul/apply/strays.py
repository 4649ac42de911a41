"""Fields that a kind does not have: which the server named, and whether the unit's tool drops them."""

import re
from collections.abc import Iterator
from typing import Any

from keyhaul.dialects.flux.spec import KustomizationPolicy
from keyhaul.errors import KeyPath
from keyhaul.kube.errors import ApiError
from keyhaul.model import Object
from keyhaul.tree.targets import Target

_IN_APPLY = re.compile(r"(?:^\s*|\): )(\.[^\n]*): field not declared in schema$", re.MULTILINE)
_IN_WRITE = re.compile(r'unknown field "([^"]+)"')
_ITEM = re.compile(r'\[(?>"(?>\\.|[^"\\])*+"|[^\]"])*+\]')
# Flux passes these groups through client-go's types, which lose what they do not know.
_TYPED_GROUPS = {
    *("", "apps", "autoscaling", "batch", "extensions", "policy"),
    *(
        f"{name}.k8s.io"
        for name in (
            *("admissionregistration", "certificates", "coordination", "discovery", "events", "networking"),
            *("flowcontrol.apiserver", "node", "rbac.authorization", "resource", "scheduling", "storage"),
        )
    ),
}


def is_built_in(target: Target) -> bool:
    return target.id.group in _TYPED_GROUPS


def strays_in(body: Object, error: ApiError) -> list[KeyPath]:
    words = error.causes[0].message
    if "admission webhook" in words.partition(":")[0]:  # its words are no schema
        return []
    if "failed to create typed patch" in words:
        named = _IN_APPLY.findall(words)
    else:
        _, is_strict, complaints = words.rpartition("strict decoding error")
        named = [f".{_unescaped(each)}" for each in _IN_WRITE.findall(complaints) if is_strict]
    return list(dict.fromkeys(path for each in named for path in _find(body, each, ())))


def _unescaped(quoted: str) -> str:
    """Go quotes what it cannot print, such as a no-break space. A refused patch is quoted twice."""
    return re.sub(r"\\+u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), quoted)


def droppable(target: Target, strays: list[KeyPath]) -> list[KeyPath]:
    if isinstance(target.policy, KustomizationPolicy):
        is_typed = is_built_in(target) and target.id.kind not in ("Role", "ClusterRole")
        paths = [path[:1] if path[0] == "status" else path for path in strays]
        return [path for path in dict.fromkeys(paths) if is_typed or path == ("status",)]
    # Argo CD's client-side apply asks the server for no validation of fields.
    return strays if target.is_applied_client_side or target.has_sync_option("Validate=false") else []


def dotted(path: KeyPath) -> str:
    return "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in path)


def without(value: Any, path: KeyPath) -> Any:
    step, rest = path[0], path[1:]
    if isinstance(value, list):
        return [without(item, rest) if at == step else item for at, item in enumerate(value)]
    if not rest:
        return {key: each for key, each in value.items() if key != step}
    return {key: without(each, rest) if key == step else each for key, each in value.items()}


def _find(value: Any, named: str, path: KeyPath) -> Iterator[KeyPath]:
    """A key may hold dots, so the object guides the reading. What one item may not have, none may."""
    if not named:
        yield path
    elif isinstance(value, dict):
        for key, each in value.items():
            if named.startswith(f".{key}"):
                yield from _find(each, named[len(f".{key}") :], (*path, key))
    elif isinstance(value, list) and (item := _ITEM.match(named)):
        for at, each in enumerate(value):
            yield from _find(each, named[item.end() :], (*path, at))
