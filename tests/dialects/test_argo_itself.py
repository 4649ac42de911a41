"""Which objects are Argo CD itself, and the settings that its chart and its operator stand for."""

import pytest
import yaml

from keyhaul.dialects.argo_itself import ITSELF
from tests.support.argo import HERE, application, follow_root, unit_of
from tests.support.helm import release, source
from tests.support.manifests import annotated, claim, config_map, crd, manifest, secret, workload
from tests.support.rendering import bodies
from tests.support.trees import folders

RBAC = "rbac.authorization.k8s.io/v1"
IN_ARGOCD = {"namespace": "argocd"}
NO_SECRETS = "- kinds: [Secret]"
CHART = {"spec": {"chart": "argo-cd", "sourceRef": {"kind": "HelmRepository", "name": "argo"}}}
WANTED = annotated("keyhaul.dev/install", "enabled")


def labelled(component, name=None, part_of="argocd", **more):
    named = {"name": name or f"argocd-{component}", "component": component, "part-of": part_of}
    return {"labels": {f"app.kubernetes.io/{key}": each for key, each in named.items()} | more}


def running(name, *command, kind="Deployment", metadata=None, image="mirror.invalid/cd:1", **pod):
    template = {"spec": {"containers": [{"name": "main", "image": image, "args": list(command)}], **pod}}
    return manifest(
        "batch/v1" if kind == "Job" else "apps/v1", kind, name, metadata, spec={"template": template}
    )


def left_out(result):
    bodies(result)
    return [each.id.name for each in result.manifests if each.unsent == ITSELF]


def route(name, *services):
    rules = [{"backendRefs": [{"name": each} for each in services]}]
    return manifest("gateway.networking.k8s.io/v1", "HTTPRoute", name, spec={"rules": rules})


def scaler(name, target):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": target}}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)


def mounts(name):
    return [{"name": "cache", "persistentVolumeClaim": {"claimName": name}}]


OF_CHART = {"helm.sh/chart": "argo-cd-9.0.0", "app.kubernetes.io/instance": "cd"}
OWN = {
    "controller": workload("controller", "StatefulSet", metadata=labelled("application-controller")),
    "relabelled": workload("relabelled", metadata=labelled("redis", part_of="platform")),
    "renamed": workload("renamed", metadata=labelled("server", "cd-server", **OF_CHART)),
    "unlabelled": running("unlabelled", "/usr/local/bin/argocd-repo-server", volumes=mounts("cache")),
    "scripted": running("scripted", "sh", "-c", "entrypoint.sh argocd-repo-server --redis r:6379"),
    "launched": running("launched", "/usr/bin/tini", "--", "/usr/local/bin/argocd-application-controller"),
    "red-hats": running("red-hats", image="mirror.invalid/openshift-gitops-1/gitops-rhel8-operator@sha256:0"),
    "init": running("init", "argocd", "admin", "redis-initial-password", kind="Job"),
    "redis": workload("redis", metadata={"labels": {"chart": "redis-ha-4.0.0", "release": "cd"}}),
    "service": manifest("v1", "Service", "service", labelled("server")),
    "role": manifest(RBAC, "ClusterRole", "role", labelled("application-controller")),
    "scaler": scaler("scaler", "unlabelled"),
    "route": route("route", "service"),
    "cache": claim("cache"),
    "widgets.argoproj.io": crd("argoproj.io").replace("Widget", "Application"),
    "instance": manifest("argoproj.io/v1beta1", "ArgoCD", "instance", spec={}),
    "operator": running("operator", image="mirror.invalid/labs/argocd-operator:v0.14.0"),
    "subscription": manifest(
        "operators.coreos.com/v1alpha1", "Subscription", "subscription", spec={"name": "argocd-operator"}
    ),
    "updater": running("updater", metadata=labelled("controller", "argocd-image-updater")),
    "bare-updater": running("bare-updater", image="mirror.invalid/labs/argocd-image-updater:v1"),
    "updates": manifest("argocd-image-updater.argoproj.io/v1alpha1", "ImageUpdater", "updates", spec={}),
    "its-chart": release("its-chart", chart={"spec": CHART["spec"] | {"chart": "argocd-image-updater"}}),
    "by-name": release("by-name", chart=CHART),
    "by-reference": release("by-reference", chartRef={"kind": "OCIRepository", "name": "cd"}),
}
BESIDE = (
    config_map("argocd-cm", labelled("server"))
    + secret("argocd-notifications-secret", labelled("notifications-controller"))
    + workload("argo-server", metadata=labelled("server", "argo-workflows-server"))
    + workload("argo-rollouts", metadata=labelled("rollouts-controller", "argo-rollouts", "argo-rollouts"))
    + running("try-updater", "test", kind="Job", image="mirror.invalid/argocd-image-updater:v1")
    + running("backup", "argocd", "admin", "export", kind="Job", image="mirror.invalid/argocd:v3")
    + running("other-operator", image="mirror.invalid/acme/gitops-operator:1")
    + running("probe", "--target=svc/argocd-server")
    + workload("other-redis", metadata={"labels": {"chart": "redis-ha-4.0.0", "release": "shop"}})
    + scaler("other-scaler", "argo-server")
    + route("mixed", "service", "shop")
    + claim("data")
    + source("OCIRepository", "oci://mirror.invalid/charts/argo-cd", "cd")
    + release("apps", chart={"spec": CHART["spec"] | {"chart": "argocd-apps"}})
)


@pytest.mark.parametrize("is_in_path", [False, True])
def test_its_parts_are_left_out_and_nothing_beside_them(repo, is_in_path):
    objects = "".join(OWN.values()) + BESIDE
    result = follow_root(repo.write(folders(app=objects)), objects if is_in_path else application())
    assert sorted(left_out(result)) == sorted(OWN)


def test_an_account_that_another_pod_runs_as_is_applied_with_its_rights(repo):
    own, subjects = labelled("server"), [{"kind": "ServiceAccount", "name": "lent"}]
    objects = manifest("v1", "ServiceAccount", "lent", own) + manifest("v1", "ServiceAccount", "idle", own)
    objects += manifest(
        RBAC, "RoleBinding", "b", own, subjects=subjects, roleRef={"kind": "Role", "name": "r"}
    )
    objects += manifest(RBAC, "Role", "r", own) + running("backup", kind="Job", serviceAccountName="lent")
    assert left_out(follow_root(repo.write(folders(app=objects)), application())) == ["idle"]


def test_an_annotation_has_it_installed(repo):
    repo.write(folders(app=OWN["controller"] + release(metadata=WANTED, chart=CHART)))
    assert left_out(follow_root(repo, application())) == ["controller"]
    assert left_out(follow_root(repo, application(metadata=WANTED))) == []


def instance(namespace="argocd", **spec):
    return manifest("argoproj.io/v1beta1", "ArgoCD", "argocd", {"namespace": namespace}, spec=spec)


def values_from(text):
    holder = secret("values", IN_ARGOCD, **{"values.yaml": text}) if text else ""
    return holder + release("cd", IN_ARGOCD, chart=CHART, valuesFrom=[{"kind": "Secret", "name": "values"}])


CONFIGS = {"configs": {"cm": {"resource.exclusions": NO_SECRETS, "exec.enabled": True}}}


@pytest.mark.parametrize(
    ("installer", "is_excluded"),
    [
        (instance(resourceExclusions=NO_SECRETS), True),
        (instance(resourceExclusions="[]", extraConfig={"resource.exclusions": NO_SECRETS}), True),
        (instance("team", resourceExclusions=NO_SECRETS) + instance(), False),
        (instance(resourceExclusions=NO_SECRETS) + config_map("argocd-cm", IN_ARGOCD), False),
        (release("cd", {"namespace": "flux"}, chart=CHART, targetNamespace="argocd", values=CONFIGS), True),
        (values_from(yaml.safe_dump(CONFIGS)), True),
    ],
    ids=["operator", "extraConfig", "another", "written", "values", "valuesFrom"],
)
def test_settings_come_from_what_would_install_it(repo, installer, is_excluded):
    result = follow_root(repo.write(folders(app=secret("s"))), installer + application())
    assert [bool(each.unsent) for each in unit_of(result).manifests] == [is_excluded]


def test_values_that_cannot_be_read_stop_the_applications(repo):
    result = follow_root(repo.write(folders(app=secret("s"))), values_from("a: [") + application())
    assert "argocd-cm comes from the values of HelmRelease/argocd/cd" in str(unit_of(result).errors[0])


def test_the_operators_ignored_differences_count(repo):
    each = {"group": "apps", "kind": "Deployment", "customization": {"jsonPointers": ["/spec/replicas"]}}
    ignored = {"all": {"managedFieldsManagers": ["hpa"]}, "resourceIdentifiers": [each]}
    root = instance(resourceIgnoreDifferences=ignored) + application()
    rules = unit_of(follow_root(repo.write(folders(app=secret("s"))), root)).policy.ignored_fields
    assert [(each.group, each.kind, each.json_pointers, each.managers) for each in rules] == [
        ("*", "*", (), ("hpa",)),
        ("apps", "Deployment", ("/spec/replicas",), ()),
    ]


def test_the_clusters_in_a_releases_values_are_known(repo):
    values = {"configs": {"clusterCredentials": {"home": {"server": HERE["server"], "config": {}}}}}
    root = release("cd", IN_ARGOCD, chart=CHART, values=values)
    root += application(destination={"name": "home", "namespace": "shop"})
    unit = unit_of(follow_root(repo.write(folders(app=secret("s"))), root))
    assert ([each.id.name for each in unit.manifests], unit.policy.paused) == (["s"], None)


def test_the_repositories_in_a_releases_values_are_known(repo):
    values = {
        "configs": {"repositories": {"a": {"name": "shelf", "type": "helm", "url": "https://shelf.invalid"}}}
    }
    needs = [{"name": "db", "version": "1.0.0", "repository": "@shelf"}]
    chart = {"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": needs}
    root = release("cd", IN_ARGOCD, chart=CHART, values=values) + application()
    result = follow_root(repo.write({"app/Chart.yaml": yaml.safe_dump(chart)}), root, offline=True)
    assert "shelf.invalid" in str(unit_of(result).errors[0])
