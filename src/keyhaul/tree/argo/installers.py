"""The ConfigMaps and Secrets that Argo CD's operator, or a release of its chart, would make.

Neither is installed, so nothing else would make them. They are read, and never sent.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.installation import (
    GENERATED,
    GPG_KEYS,
    NOTIFICATIONS,
    PARAMETERS,
    SECRET_TYPE,
    SETTINGS,
)
from keyhaul.dialects.argo_itself import INSTANCE
from keyhaul.dialects.flux.arguments import listed
from keyhaul.dialects.flux.installation import values_of
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import is_for_another_cluster
from keyhaul.model import Manifest, Mask, Object, dig
from keyhaul.yamlio.objects import scalar_text

_OPERATORS_KEYS = {
    "kustomizeBuildOptions": "kustomize.buildOptions",
    "resourceCustomizations": "resource.customizations",
    "resourceExclusions": "resource.exclusions",
    "resourceInclusions": "resource.inclusions",
}
_CONTENT = Mask(frozenset([("data",), ("stringData",), ("metadata", "annotations")]))


def home_of(installer: Manifest) -> str:
    """Where it puts Argo CD. Empty if that is left to its unit."""
    spec = installer.body.get("spec") if is_release(installer.id) else None
    return str(
        dig(spec, "values", "namespaceOverride") or dig(spec, "targetNamespace") or installer.id.namespace
    )


def made_by(installer: Manifest, namespace: str, lookup: Lookup) -> list[Manifest]:
    """`lookup` has a release's values. Raises if those cannot be read."""
    spec, is_secret = installer.body.get("spec"), bool(installer.mask)
    if installer.id.type == INSTANCE:
        bodies = [_config_map(SETTINGS, _of_instance(spec))]
    elif not is_release(installer.id):
        data: Object = {}
        for part in ("triggers", "templates", "services", "subscriptions"):
            data |= _map(dig(spec, part))
        bodies = [_config_map(NOTIFICATIONS, data | {"context": dig(spec, "context")})]
    elif is_for_another_cluster(installer):
        bodies = []
    else:
        bodies = list(_of_chart(values_of(installer, installer.placed(namespace).namespace, lookup)))
        is_secret |= bool(dig(spec, "valuesFrom"))
    made = replace(installer, mask=_CONTENT if is_secret else Mask(), unsent=GENERATED, integers=())
    home = {"namespace": home_of(installer)}
    return [replace(made, body=each | {"metadata": each["metadata"] | home}) for each in bodies]


def _of_instance(spec: Any) -> Object:
    def key(customization: str, entry: Any) -> str:
        kinds = "_".join(str(each) for each in (dig(entry, "group"), dig(entry, "kind")) if each)
        return f"resource.customizations.{customization}.{kinds}"

    data = {name: dig(spec, field) for field, name in _OPERATORS_KEYS.items()}
    data |= {key("health", each): dig(each, "check") for each in listed(dig(spec, "resourceHealthChecks"))}
    ignored = dig(spec, "resourceIgnoreDifferences")
    data[key("ignoreDifferences", {"kind": "all"})] = dig(ignored, "all")
    for each in listed(dig(ignored, "resourceIdentifiers")):
        data[key("ignoreDifferences", each)] = dig(each, "customization")
    return data | _map(dig(spec, "extraConfig"))


def _of_chart(values: Object) -> Iterator[Object]:
    configs, notifications = values.get("configs"), values.get("notifications")
    # Older charts have the first under server.config.
    for name, data in (
        (SETTINGS, _map(dig(values, "server", "config")) | _map(dig(configs, "cm"))),
        (PARAMETERS, _map(dig(configs, "params"))),
    ):
        if data.pop("create", True):
            yield _config_map(name, data | {"annotations": None})
    if dig(configs, "cmp", "create") and (plugins := _map(dig(configs, "cmp", "plugins"))):
        definitions = {
            f"{name}.yaml": {"kind": "ConfigManagementPlugin", "metadata": {"name": name}, "spec": spec}
            for name, spec in plugins.items()
        }
        yield _config_map("argocd-cmp-cm", definitions)
    if keys := _map(dig(configs, "gpg", "keys")):
        yield _config_map(GPG_KEYS, keys)
    for part, prefix, secret_type in (
        ("repositories", "repo", "repository"),
        ("credentialTemplates", "repo-creds", "repo-creds"),
    ):
        for name, data in _map(dig(configs, part)).items():
            yield _secret(f"argocd-{prefix}-{name}", _map(data), {"labels": {SECRET_TYPE: secret_type}})
    for name, cluster in _map(dig(configs, "clusterCredentials")).items():
        data = {"name": name, **_map(cluster)}
        labels = _map(data.pop("labels", None)) | {SECRET_TYPE: "cluster"}
        metadata = {"labels": labels, "annotations": _map(data.pop("annotations", None))}
        yield _secret(f"{values.get('nameOverride') or 'argocd'}-cluster-{name}", data, metadata)
    if not notifications or dig(notifications, "enabled") is False:
        return
    if dig(notifications, "cm", "create") is not False:
        domain = dig(values, "global", "domain")
        url = dig(notifications, "argocdUrl") or (domain and f"https://{domain}")
        context = ({"argocdUrl": url} if url else {}) | _map(dig(notifications, "context"))
        data = {"context": context, "subscriptions": dig(notifications, "subscriptions")}
        for part in ("notifiers", "templates", "triggers"):
            data |= _map(dig(notifications, part))
        yield _config_map(NOTIFICATIONS, data)
    secret = dig(notifications, "secret")
    if dig(secret, "items") and dig(secret, "create") is not False:
        yield _secret(str(dig(secret, "name") or "argocd-notifications-secret"), _map(secret["items"]), {})


def _config_map(name: str, data: Object) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": _texts(data)}


def _secret(name: str, data: Object, metadata: Object) -> Object:
    metadata = {"name": name, **metadata}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": _texts(data)}


def _texts(data: Object) -> dict[str, str]:
    return {
        key: json.dumps(each, ensure_ascii=False) if isinstance(each, dict | list) else scalar_text(each)
        for key, each in data.items()
        if each not in (None, "")
    }


def _map(value: Any) -> Object:
    return dict(value) if isinstance(value, dict) else {}
