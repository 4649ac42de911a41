"""Argo CD objects that name the repository under test."""

from tests.support.manifests import manifest
from tests.support.rendering import bodies, followed

URL = "https://git.invalid/team/cluster.git"
HERE = {"server": "https://kubernetes.default.svc", "namespace": "shop"}


def application_spec(source=None, **spec):
    if "sources" not in spec:
        spec["source"] = {"repoURL": URL, "path": "app", **(source or {})}
    return {"project": "default", "destination": HERE, **spec}


def application(name="app", source=None, metadata=None, **spec):
    metadata = {"namespace": "argocd", **(metadata or {})}
    return manifest(
        "argoproj.io/v1alpha1", "Application", name, metadata, spec=application_spec(source, **spec)
    )


def application_set(generators, name, source=None, metadata=None, **spec):
    """`name`, `source` and `metadata` are those of its template."""
    template = {"metadata": {"name": name, **(metadata or {})}, "spec": application_spec(source)}
    spec |= {"generators": generators, "template": template}
    return manifest("argoproj.io/v1alpha1", "ApplicationSet", "set", {"namespace": "argocd"}, spec=spec)


def follow_root(repo, root, **settings):
    """Renders a path that holds only `root`. The repository's Git remote is URL."""
    if not (repo.path / ".git").exists():
        repo.git("init", "--quiet")
        repo.git("remote", "add", "origin", URL)
    return followed(repo.write({"root/root.yaml": root}), "root", **settings)


def unit_of(result, name="app", kind="Application"):
    (unit,) = [each for each in result.units if each.id and (each.id.kind, each.id.name) == (kind, name)]
    return unit


def objects_of(result, name="app", kind="Application"):
    bodies(result)
    return [each.body for each in unit_of(result, name, kind).manifests]


def names_of(result, name="app", kind="Application"):
    return [body["metadata"]["name"] for body in objects_of(result, name, kind)]


def warnings_of(result):
    return "\n".join(map(str, result.warnings))


def synced_application(cluster, repo, name="app", source=None, **spec):
    """For the test's namespace, and its folder has its name. Makes URL the repository's remote."""
    if not (repo.path / ".git").exists():
        repo.git("init", "--quiet")
        repo.git("remote", "add", "origin", URL)
    destination = {"name": "in-cluster", "namespace": cluster.name}
    spec = {"syncPolicy": {"automated": {"prune": True}}, **spec}
    return application(name, {"path": name, **(source or {})}, destination=destination, **spec)


def app_project(name="team", metadata=None, **spec):
    """Unless `spec` says otherwise: any repository, and every namespaced kind in `shop`."""
    spec = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "shop"}], **spec}
    metadata = {"namespace": "argocd", **(metadata or {})}
    return manifest("argoproj.io/v1alpha1", "AppProject", name, metadata, spec=spec)


def argo_secret(name, secret_type, /, namespace="argocd", **strings):
    metadata = {"namespace": namespace, "labels": {"argocd.argoproj.io/secret-type": secret_type}}
    return manifest("v1", "Secret", name, metadata, stringData=strings)


def argo_settings(data, name="argocd-cm", namespace="argocd"):
    return manifest("v1", "ConfigMap", name, {"namespace": namespace}, data=data)
