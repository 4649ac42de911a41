"""Leaves out the placeholders for what a controller fills in, so that the two do not take turns."""

import base64
from typing import Any

from keyhaul.model import CRD, Object, dig

_WEBHOOKS = ("webhooks", "clientConfig")
_BUNDLE_HOLDERS: dict[tuple[str, str], tuple[str, ...]] = {
    CRD: ("spec", "conversion", "webhook", "clientConfig"),
    ("apiregistration.k8s.io", "APIService"): ("spec",),
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _WEBHOOKS,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _WEBHOOKS,
}
_SHORTER_THAN_A_CERTIFICATE = 100


def is_aggregated(kind: tuple[str, str], body: Object) -> bool:
    is_role = kind == ("rbac.authorization.k8s.io", "ClusterRole")
    return is_role and bool(dig(body, "aggregationRule", "clusterRoleSelectors"))


def without_placeholders(kind: tuple[str, str], body: Object) -> Object:
    if is_aggregated(kind, body):
        return {key: value for key, value in body.items() if key != "rules"}
    left: Object = _without_bundle(body, _BUNDLE_HOLDERS[kind]) if kind in _BUNDLE_HOLDERS else body
    return left


def _without_bundle(value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(value, list):
        return [_without_bundle(each, path) for each in value]
    if not isinstance(value, dict):
        return value
    if path:
        return {
            key: _without_bundle(each, path[1:]) if key == path[0] else each for key, each in value.items()
        }
    return {key: each for key, each in value.items() if key != "caBundle" or not _is_placeholder(each)}


def _is_placeholder(bundle: Any) -> bool:
    try:
        return len(base64.b64decode(str(bundle or "").strip(), validate=True)) < _SHORTER_THAN_A_CERTIFICATE
    except ValueError:
        return False
