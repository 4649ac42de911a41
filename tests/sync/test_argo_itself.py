"""A tree that has Argo CD and its settings, against a cluster."""

from tests.support.argo import argo_settings, synced_application
from tests.support.cluster import actions
from tests.support.helm import installed, release, released
from tests.support.manifests import annotated, config_map, job, secret, workload
from tests.support.trees import folders, sync_tree

PARTS = {"app.kubernetes.io/part-of": "argocd", "app.kubernetes.io/component": "application-controller"}
CONTROLLER = workload("controller", "StatefulSet", metadata={"labels": PARTS}, replicas=1)


def test_a_stopped_argo_cd_is_neither_started_nor_pruned_and_holds_no_wave(cluster, repo):
    cluster.kubectl("create", "-f", "-", stdin=CONTROLLER.replace("replicas: 1", "replicas: 0"))
    before = cluster.get("statefulsets", "controller")
    hook = job("init", {"labels": PARTS, **annotated("helm.sh/hook", "pre-install")})
    later = config_map("beside", annotated("argocd.argoproj.io/sync-wave", "1"))
    repo.write(folders(root=synced_application(cluster, repo), app=CONTROLLER + hook + later))
    assert "a part of Argo CD itself" in str(sync_tree(cluster, repo, "--adopt").json["skipped"])
    sync_tree(cluster, repo.write(folders(app=later)), "--prune")
    assert cluster.get("statefulsets", "controller") == before
    assert (cluster.names(), cluster.names("jobs")) == (["beside"], [])


def test_a_chart_that_holds_argo_cd_needs_the_annotation_and_its_release_is_never_uninstalled(cluster, repo):
    failed = sync_tree(cluster, repo.write(released("cd", CONTROLLER)), status=1)
    assert ("would install Argo CD" in str(failed.json["errors"]), cluster.names()) == (True, [])
    sync_tree(
        cluster, repo.write(released("cd", CONTROLLER, metadata=annotated("keyhaul.dev/install", "enabled")))
    )
    chart = {"spec": {"chart": "argo-cd", "sourceRef": {"kind": "HelmRepository", "name": "argo"}}}
    repo.write({"root/cd.yaml": release("cd", chart=chart)})
    sync_tree(cluster, repo, "--prune", "--allow-mass-prune")
    assert (installed(cluster), cluster.names("statefulsets")) == (["cd"], ["controller"])


def test_what_is_excluded_is_neither_applied_nor_pruned_and_what_is_ignored_stays(cluster, repo):
    root, objects = synced_application(cluster, repo), config_map("map", a="1", b="1")
    sync_tree(cluster, repo.write(folders(root=root, app=objects + secret("old") + config_map("goes"))))
    cluster.patch("configmaps", "map", {"data": {"a": "2", "b": "2"}})
    settings = {
        "resource.exclusions": "- kinds: [Secret]",
        "resource.customizations.ignoreDifferences.ConfigMap": "jsonPointers: [/data/a]",
    }
    root += argo_settings(settings, namespace=cluster.name)
    result = sync_tree(cluster, repo.write(folders(root=root, app=objects + secret("new"))), "--prune")
    assert (actions(result)["goes"], cluster.names("secrets")) == ("pruned", ["old"])
    assert cluster.get("configmaps", "map")["data"] == {"a": "2", "b": "1"}
    assert "resource.exclusions" in str(result.json["warnings"])
