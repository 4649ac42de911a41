"""Mends references to objects that were renamed or moved, as kustomize does at the end of a build."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from keyhaul.build.kustomize.in_process.fields import listed, typed
from keyhaul.build.kustomize.in_process.resources import NO_NAMESPACE, Resource, slots
from keyhaul.model import Object
from keyhaul.yamlio.doubt import Effort, require
from keyhaul.yamlio.kyaml import BLANK

_RBAC, _ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"
_MAP, _SECRET, _BOTH = ("ConfigMap",), ("Secret",), ("ConfigMap", "Secret")
_KEEPS_ITS_NAME = ()
"""Only a hash renames here. kustomize still walks such a path, and fails if it has another shape."""

_Paths = dict[str, tuple[str, ...]]
"""The kinds that the name at each path may stand for."""

_POD_DATA: _Paths = {
    **dict.fromkeys(("volumes configMap name", "volumes projected sources configMap name"), _MAP),
    **dict.fromkeys(("volumes secret secretName", "volumes projected sources secret name"), _SECRET),
    "imagePullSecrets name": _SECRET,
    **{
        f"{containers} {place.format(word)} name": kinds
        for containers in ("containers", "initContainers")
        for place in ("env valueFrom {}KeyRef", "envFrom {}Ref")
        for word, kinds in (("configMap", _MAP), ("secret", _SECRET))
    },
}
_POD_REST: _Paths = dict.fromkeys(
    ("serviceAccountName", "priorityClassName", "volumes persistentVolumeClaim claimName"), _KEEPS_ITS_NAME
)


def _under(prefix: str, paths: _Paths) -> _Paths:
    return {f"{prefix} {path}": kinds for path, kinds in paths.items()}


def _kept(*paths: str) -> _Paths:
    return dict.fromkeys(paths, _KEEPS_ITS_NAME)


_WORKLOAD = _under("spec template spec", _POD_DATA | _POD_REST)
_BY_KIND: dict[str, _Paths] = {
    **dict.fromkeys(("Deployment", "DaemonSet", "Job"), _WORKLOAD),
    "StatefulSet": _WORKLOAD | _kept("spec serviceName", "spec volumeClaimTemplates spec storageClassName"),
    "ReplicaSet": _under("spec template spec", _POD_DATA),
    "ReplicationController": _under("spec template spec", _POD_REST),
    "CronJob": _under("spec jobTemplate", _WORKLOAD),
    "Pod": _under("spec", _POD_DATA | _POD_REST),
    "PodTemplate": _under("template spec", _POD_DATA),
    "Ingress": {
        "spec tls secretName": _SECRET,
        "metadata annotations ingress.kubernetes.io/auth-secret": _SECRET,
        "metadata annotations nginx.ingress.kubernetes.io/auth-secret": _SECRET,
        "metadata annotations nginx.ingress.kubernetes.io/auth-tls-secret": _SECRET,
        "metadata annotations nginx.ingress.kubernetes.io/fastcgi-params-configmap": _MAP,
        **_kept("spec rules http paths backend serviceName", "spec rules http paths backend service name"),
        **_kept("spec backend serviceName", "spec defaultBackend service name", "spec ingressClassName"),
    },
    "ServiceAccount": {"imagePullSecrets name": _SECRET},
    "StorageClass": _under(
        "parameters", dict.fromkeys(("secretName", "adminSecretName", "userSecretName", "secretRef"), _SECRET)
    ),
    **{kind: {"rules resourceNames": _BOTH} for kind in ("Role", "ClusterRole")},
    **{kind: _kept("roleRef name") for kind in ("RoleBinding", "ClusterRoleBinding")},
    "PersistentVolume": {"spec azureFile secretName": _SECRET} | _kept("spec storageClassName"),
    "PersistentVolumeClaim": _kept("spec volumeName", "spec storageClassName"),
    "HorizontalPodAutoscaler": _kept("spec scaleTargetRef name"),
    "APIService": _kept("spec service name"),
    "ValidatingAdmissionPolicyBinding": _kept("spec policyName"),
}
_KNATIVE: _Paths = {"spec template spec containers env valueFrom secretKeyRef name": _SECRET}


@lru_cache(256)
def _paths_in(api_version: str, kind: str) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    require(kind != "Node" and (kind != "Pod" or api_version == "v1"), "an unusual kind")
    is_knative = (api_version, kind) == ("serving.knative.dev/v1", "Service")
    paths = _KNATIVE if is_knative else _BY_KIND.get(kind, {})
    return [(tuple(path.split()), kinds) for path, kinds in paths.items()]


def subjects_of(binding: Resource) -> list[Object]:
    return list(map(_reference, listed(binding.body.get("subjects"), dict)))


def _reference(value: Any) -> Object:
    reference: Object = typed(value, dict)
    texts = reference.get("name"), reference.get("namespace", "-"), reference.get("kind", "-")
    require(
        all(type(each) is str and each and each == each.strip() for each in texts), "an unusual reference"
    )
    return reference


class Names:
    def __init__(self, resources: list[Resource], effort: Effort) -> None:
        self._resources, self._effort = resources, effort
        self._once_named: dict[tuple[str, str], list[Resource]] = defaultdict(list)
        self._moves: dict[str, set[str]] = defaultdict(set)
        for each in resources:
            if not each.is_cluster_scoped:
                self._moves[each.first_id.namespace].add(each.id.namespace)
            for name in {earlier.name for earlier in each.earlier_ids} if each.version == "v1" else ():
                self._once_named[each.kind, name].append(each)

    def mend(self) -> None:
        for each in self._resources:
            if each.needs_hash:  # or a reference might be mended twice
                require(not any((kind, each.id.name) in self._once_named for kind in _BOTH), "a name in use")
            for path, kinds in _paths_in(*each.type):
                for holder, key in slots(each.body, path):
                    value = holder[key]
                    holder[key] = (
                        [self._renamed(each, kinds, name) for name in value]
                        if isinstance(value, list)
                        else self._renamed(each, kinds, value)
                    )
            moves = [(one, self._referred(each, kind, one)) for kind, one in _with_namespaces(each)]
            for reference, target in moves:
                if target and "namespace" in target.metadata:
                    reference["namespace"] = target.metadata["namespace"]

    def _candidates(self, kind: str, name: str) -> list[Resource]:
        found = self._once_named.get((kind, name), [])
        self._effort.spend(len(found))
        return found

    def _renamed(self, referrer: Resource, kinds: tuple[str, ...], name: Any) -> Any:
        require(not isinstance(name, dict | list), "an unusual reference")
        if name is BLANK:
            return name
        names = [
            each.id.name
            for kind in kinds
            for each in self._candidates(kind, name)
            if referrer.id.namespace in (NO_NAMESPACE, each.id.namespace)
        ]
        require(len(set(names)) <= 1, "a reference that fits several objects")
        return names[0] if names else name

    def _referred(self, referrer: Resource, kind: str, reference: Object) -> Resource | None:
        found = self._candidates(kind, reference["name"])
        reach = {referrer.id.namespace}
        if referrer.kind == "RoleBinding" and found:
            self._effort.spend(len(referrer.body["subjects"]))
            reach |= {
                each["namespace"]
                for each in referrer.body["subjects"]
                if each.get("kind") == "ServiceAccount" and "namespace" in each
            }
            # An object with no namespace is in `default` for some of kustomize's rules, but not for this.
            require("default" not in reach - {referrer.id.namespace}, "a subject in the default namespace")
        found = [each for each in found if referrer.is_cluster_scoped or each.id.namespace in reach]
        if (namespace := reference.get("namespace")) is not None:
            moved_to = self._moves.get(namespace, set())
            is_original = bool(moved_to if referrer.is_cluster_scoped else moved_to & reach)
            found = [
                each for each in found if (each.first_id if is_original else each.id).namespace == namespace
            ]
        require(len(found) <= 1, "a reference that fits several objects")
        return found[0] if found else None


def _with_namespaces(resource: Resource) -> Iterator[tuple[str, Object]]:
    if resource.kind in ("RoleBinding", "ClusterRoleBinding"):
        require(resource.group == _RBAC, "an unusual kind")
        yield from (("ServiceAccount", each) for each in subjects_of(resource))
    elif resource.kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        require(resource.group == _ADMISSION and resource.is_cluster_scoped, "an unusual kind")
        for holder, key in slots(resource.body, ("webhooks", "clientConfig", "service")):
            yield "Service", _reference(holder[key])
