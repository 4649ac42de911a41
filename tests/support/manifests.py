"""Small manifests as YAML text."""

import yaml


def manifest(api_version, kind, name, metadata=None, **fields):
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}
    return "---\n" + yaml.dump(body, Dumper=yaml.CSafeDumper, sort_keys=False)


def config_map(name, metadata=None, **data):
    return manifest("v1", "ConfigMap", name, metadata, data=data)


def config_maps(count, prefix="map"):
    return "".join(config_map(f"{prefix}-{number}") for number in range(count))


def secret(name, metadata=None, **strings):
    return manifest("v1", "Secret", name, metadata, stringData=strings)


def annotated(name, value):
    return {"annotations": {name: value}}


def pod_template(label="web", restart="Always", **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    container = {"name": "main", "image": "example.invalid/image", "env": variables}
    return {
        "metadata": {"labels": {"app": label}},
        "spec": {"containers": [container], "restartPolicy": restart},
    }


def workload(name, kind="Deployment", label="web", metadata=None, env=None, **spec):
    spec |= {"selector": {"matchLabels": {"app": label}}, "template": pod_template(label, **(env or {}))}
    return manifest("apps/v1", kind, name, metadata, spec=spec)


def job(name, metadata=None, **env):
    return manifest(
        "batch/v1", "Job", name, metadata, spec={"template": pod_template(restart="Never", **env)}
    )


def crd(group, scope="Namespaced"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    }
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [version],
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}", spec=spec)


def widget(group, name="widget", metadata=None):
    return manifest(f"{group}/v1", "Widget", name, metadata, spec={"size": 1})


def claim(name, metadata=None):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, metadata, spec=spec)


def namespace(name, metadata=None):
    return manifest("v1", "Namespace", name, metadata)
