"""The order in which kustomize prints objects, and the keys of each map."""

import re
from functools import cmp_to_key
from typing import Any

from keyhaul.build.kustomize.in_process.resources import Resource
from keyhaul.model import Object
from keyhaul.yamlio.kyaml import BLANK

_FIRST = (
    *("Namespace", "ResourceQuota", "StorageClass", "CustomResourceDefinition", "ServiceAccount"),
    *("PodSecurityPolicy", "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding", "ConfigMap", "Secret"),
    *("Endpoints", "Service", "LimitRange", "PriorityClass", "PersistentVolume", "PersistentVolumeClaim"),
    *("Deployment", "StatefulSet", "CronJob", "PodDisruptionBudget"),
)
_RANKS = {kind: rank for rank, kind in enumerate(_FIRST, -len(_FIRST))}
_RANKS |= {"MutatingWebhookConfiguration": 1, "ValidatingWebhookConfiguration": 2}
_DIGITS = re.compile(r"\d*")


def as_printed(resources: list[Resource]) -> list[Object]:
    return [_with_sorted_keys(each.body) for each in sorted(resources, key=_place)]


def _place(resource: Resource) -> tuple[int, str, str]:
    return (
        _RANKS.get(resource.kind, 0),
        f"{resource.group or '~G'}_{resource.version}_{resource.kind}",
        f"{resource.metadata.get('namespace', '~X')}|{resource.metadata['name']}",
    )


def _with_sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        keys = sorted(value)
        if len(keys) > 1 and not "".join(keys).isalpha():
            keys.sort(key=_NATURALLY)
        return {key: each if type(each := value[key]) is str else _with_sorted_keys(each) for key in keys}
    if isinstance(value, list):
        return [_with_sorted_keys(each) for each in value]
    return None if value is BLANK else value


def _compare(left: str, right: str) -> int:
    """As yaml.v2 does: letters come last, and digits count as numbers."""
    for at, (one, other) in enumerate(zip(left, right, strict=False)):
        if one == other:
            continue
        if one.isalpha() or other.isalpha():
            return (one.isalpha() - other.isalpha()) or ord(one) - ord(other)
        before = left[len(left[:at].rstrip("0123456789")) : at]
        lead = "1" if "0" in (one, other) and before.strip("0") else "0"
        ours, theirs = (_DIGITS.findall(each, at)[0] for each in (left, right))
        return int(lead + ours) - int(lead + theirs) or len(ours) - len(theirs) or ord(one) - ord(other)
    return len(left) - len(right)


_NATURALLY = cmp_to_key(_compare)
