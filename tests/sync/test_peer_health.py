"""Readiness as kstatus has it for Flux, and as Argo CD has it for waves, against the real API server."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support.argo import synced_application
from tests.support.cluster import eventually
from tests.support.manifests import annotated, claim, config_map, crd, job, manifest, workload
from tests.support.trees import folders, kustomization, sync_tree

READY, UNREADY = ({"conditions": [{"type": "Ready", "status": each}]} for each in ("True", "False"))
RECONCILING = {"conditions": [*READY["conditions"], {"type": "Reconciling", "status": "True"}]}
BALANCER = manifest("v1", "Service", "a", spec={"type": "LoadBalancer", "ports": [{"port": 80}]})
ON_DELETE = workload("a", "StatefulSet", updateStrategy={"type": "OnDelete"})


def with_status(cluster, group, status):
    """A custom kind with no status subresource takes its status from the manifest."""
    definition = yaml.safe_load(crd(group).strip("-\n"))
    del definition["spec"]["versions"][0]["subresources"]
    cluster.kubectl("apply", "-f", "-", stdin=yaml.safe_dump(definition))
    cluster.await_crd(f"widgets.{group}")
    return manifest(f"{group}/v1", "Widget", "a", status=status)


@pytest.mark.parametrize(
    ("case", "is_ready"), [("ready", True), ("reconciling", False), ("claim", False), ("balancer", True)]
)
def test_flux_waits_as_kstatus_says(cluster, repo, case, is_ready):
    made = {"claim": claim("a"), "balancer": BALANCER}.get(case) or with_status(
        cluster, f"{cluster.name}.test", READY if case == "ready" else RECONCILING
    )
    repo.write(folders(root=kustomization("app", wait=True, timeout="1s"), app=made))
    assert sync_tree(cluster, repo, status=int(not is_ready)).json["ok"] is is_ready


def test_an_on_delete_stateful_set_is_ready_for_flux_once_it_has_been_seen(cluster, repo):
    repo.write(folders(root=kustomization("app", wait=True, timeout="1s"), app=ON_DELETE))
    assert "has not seen" in sync_tree(cluster, repo, status=1).err
    cluster.kubectl(
        "patch",
        "sts/a",
        "--subresource=status",
        "--type=merge",
        "-p",
        '{"status":{"observedGeneration":1,"replicas":1}}',
    )
    assert sync_tree(cluster, repo).json["ok"]


def test_a_checked_job_that_has_deleted_itself_is_done(cluster, repo):
    check = {"apiVersion": "batch/v1", "kind": "Job", "name": "a", "namespace": cluster.name}
    expiring = job("a").replace("spec:\n", "spec:\n  ttlSecondsAfterFinished: 0\n", 1)
    repo.write(folders(root=kustomization("app", healthChecks=[check], timeout="1m"), app=expiring))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(sync_tree, cluster, repo)
        eventually(lambda: cluster.get("jobs", "a"))
        cluster.kubectl("delete", "job/a", "--cascade=background")
        assert result.result().json["ok"]


@pytest.mark.parametrize(
    ("case", "goes_on"),
    [("unknown", True), ("known", False), ("customized", False), ("claim", False), ("balancer", False)],
)
def test_a_wave_waits_for_what_argo_cd_has_a_check_for(cluster, repo, case, goes_on):
    group = f"{cluster.name}.{'crossplane.io' if case == 'known' else 'test'}"
    first = {"claim": claim("a"), "balancer": BALANCER}.get(case) or with_status(cluster, group, UNREADY)
    checks = {f"resource.customizations.health.{group}_Widget": "return {}"} if case == "customized" else {}
    root = synced_application(cluster, repo) + config_map("argocd-cm", **checks)
    repo.write(
        folders(root=root, app=first + config_map("late", annotated("argocd.argoproj.io/sync-wave", "1")))
    )
    sync_tree(cluster, repo, "--timeout=1s", status=int(not goes_on))
    assert ("late" in cluster.names()) is goes_on
