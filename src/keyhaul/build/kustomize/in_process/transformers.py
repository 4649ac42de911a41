"""A kustomization's `namespace`, `labels` and `commonAnnotations`."""

from typing import Any

from keyhaul.build.kustomize.in_process.fields import typed, with_fields
from keyhaul.build.kustomize.in_process.names import subjects_of
from keyhaul.build.kustomize.in_process.resources import Resource, map_at, name_in, pairs_in, slots
from keyhaul.yamlio.doubt import require

_CONVERSION = ("spec", "conversion", "webhook", "clientConfig", "service", "namespace")


def set_namespace(resources: list[Resource], value: Any) -> None:
    namespace = name_in(value)
    for each in resources:
        each.earlier_ids.append(each.id)
        if not each.is_cluster_scoped:
            each.metadata["namespace"] = namespace
        if each.kind == "Namespace":
            each.metadata["name"] = namespace
        elif each.kind in ("RoleBinding", "ClusterRoleBinding"):
            for subject in subjects_of(each):
                if subject["name"] == "default":
                    subject["namespace"] = namespace
        elif (each.group, each.kind) == ("apiregistration.k8s.io", "APIService"):
            service = map_at(each.body, "spec/service")
            typed(service.get("namespace", ""), str)
            service["namespace"] = namespace
        elif (each.group, each.kind) == ("apiextensions.k8s.io", "CustomResourceDefinition"):
            for service, key in slots(each.body, _CONVERSION):
                typed(service[key], str)
                service[key] = namespace


def add_labels(resources: list[Resource], value: Any) -> None:
    entry = with_fields(value, {"pairs", "includeSelectors", "includeTemplates"})
    require(all(entry[key] is False for key in entry.keys() - {"pairs"}), "labels for selectors or templates")
    if pairs := pairs_in(entry.get("pairs")):
        for each in resources:
            _set(each, "metadata/labels", pairs)


def add_annotations(resources: list[Resource], value: Any) -> None:
    if pairs := pairs_in(value):
        for each in resources:
            for template in ("", *_templates(each)):
                _set(each, f"{template}metadata/annotations", pairs)
                each.shares_values |= bool(template)
            each.tidy_annotations()


def _set(resource: Resource, path: str, pairs: dict[str, str]) -> None:
    found = map_at(resource.body, path)
    require(all(type(found.get(key, "")) is str for key in pairs), "a label that is no text")
    found.update(pairs)


def _templates(resource: Resource) -> tuple[str, ...]:
    if (resource.group, resource.kind) == ("batch", "CronJob"):
        return "spec/jobTemplate/", "spec/jobTemplate/spec/template/"
    has_one = (
        resource.kind in ("Deployment", "ReplicaSet", "DaemonSet", "StatefulSet")
        or (resource.group, resource.kind) == ("batch", "Job")
        or (resource.version, resource.kind) == ("v1", "ReplicationController")
    )
    return ("spec/template/",) if has_one else ()
