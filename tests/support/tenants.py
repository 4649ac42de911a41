"""A platform's Flux, and tenants beside it."""

import json
from contextlib import contextmanager

from tests.support import flux
from tests.support.git_servers import https_server
from tests.support.manifests import manifest

RBAC = "rbac.authorization.k8s.io"
FLUX_LABELS = {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "flux-system"}
DEFAULT_ACCOUNT = "--default-service-account=default"


def controller(*args, name="kustomize-controller", namespace="flux-system", env=()):
    container = {"name": "manager", "image": f"fluxcd/{name}:v1", "args": list(args), "env": list(env)}
    metadata = {"namespace": namespace, "labels": FLUX_LABELS}
    return manifest(
        "apps/v1", "Deployment", name, metadata, spec={"template": {"spec": {"containers": [container]}}}
    )


def controllers(*args):
    return controller(*args) + controller(*args, name="helm-controller")


def adding(flag, target="kustomize-controller"):
    """A patch as Flux's manual has them."""
    step = {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag}
    return {"target": {"kind": "Deployment", "name": target}, "patch": json.dumps([step])}


def platforms(name, **spec):
    """A Kustomization that keeps keyhaul's rights under the lockdown. Its folder has its name."""
    return flux.kustomization(name, f"./{name}", serviceAccountName="kustomize-controller", **spec)


def git_source(name, url, namespace=None, **spec):
    metadata = {"namespace": namespace} if namespace else None
    spec = {"url": url, "ref": {"branch": "main"}, **spec}
    return manifest("source.toolkit.fluxcd.io/v1", "GitRepository", name, metadata, spec=spec)


def named(name, **more):
    return {"kind": "GitRepository", "name": name, **more}


def allow(cluster, account, *resources, home=None):
    """In the cluster's own namespace."""
    subject = {"kind": "ServiceAccount", "name": account, "namespace": home or cluster.name}
    role = {"apiGroup": RBAC, "kind": "Role", "name": account}
    rules = [{"apiGroups": [""], "resources": list(resources), "verbs": ["*"]}]
    text = manifest(f"{RBAC}/v1", "Role", account, rules=rules)
    text += manifest(f"{RBAC}/v1", "RoleBinding", account, roleRef=role, subjects=[subject])
    cluster.kubectl("apply", "-f", "-", stdin=text)


@contextmanager
def serving_repositories(root, state, monkeypatch):
    """Gives the address of a repository in `root` by its folder's name."""
    with https_server(root, state, None) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server.url
