"""Leaves out the placeholders for what a controller fills in, so that the two do not take turns."""

import base64
from typing import Any

from keyhaul.model import CRD, Object, dig

_CLUSTER_ROLE = ("rbac.authorization.k8s.io", "ClusterRole")
_WEBHOOKS = ("webhooks", "clientConfig")
_BUNDLE_HOLDERS: dict[tuple[str, str], tuple[str, ...]] = {
    CRD: ("spec", "conversion", "webhook", "clientConfig"),
    ("apiregistration.k8s.io", "APIService"): ("spec",),
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _WEBHOOKS,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _WEBHOOKS,
}
_SHORTER_THAN_A_CERTIFICATE = 100


def may_be_filled(kind: tuple[str, str]) -> bool:
    return kind == _CLUSTER_ROLE or kind in _BUNDLE_HOLDERS


def is_aggregated(kind: tuple[str, str], body: Object) -> bool:
    return kind == _CLUSTER_ROLE and bool(dig(body, "aggregationRule", "clusterRoleSelectors"))


def without_placeholders(kind: tuple[str, str], body: Object, *, keeps_nulls: bool = False) -> Object:
    """`keeps_nulls` is for a patch, in which a null removes the bundle."""
    if is_aggregated(kind, body):
        return {key: value for key, value in body.items() if key != "rules"}
    if kind not in _BUNDLE_HOLDERS:
        return body
    left: Object = _without_bundle(body, _BUNDLE_HOLDERS[kind], keeps_nulls)
    return left


def _without_bundle(value: Any, path: tuple[str, ...], keeps_nulls: bool) -> Any:
    if isinstance(value, list):
        return [_without_bundle(each, path, keeps_nulls) for each in value]
    if not isinstance(value, dict):
        return value
    if path:
        return {
            key: _without_bundle(each, path[1:], keeps_nulls) if key == path[0] else each
            for key, each in value.items()
        }
    bundle = value.get("caBundle")
    if not _is_placeholder(bundle) or (keeps_nulls and bundle is None):
        return value
    return {key: each for key, each in value.items() if key != "caBundle"}


def _is_placeholder(bundle: Any) -> bool:
    try:
        return len(base64.b64decode(str(bundle or "").strip(), validate=True)) < _SHORTER_THAN_A_CERTIFICATE
    except ValueError:
        return False
