"""`kubectl rollout` writes under one name, whatever it does."""

from tests.support.cluster import actions
from tests.support.manifests import workload
from tests.support.trees import folders, kustomization, sync_tree


def test_flux_lifts_a_pause_and_leaves_the_restart_before_it(cluster, repo):
    sync_tree(cluster, repo.write(folders(root=kustomization("app"), app=workload("web"))))
    cluster.kubectl("rollout", "restart", "deployment/web")
    restarted = cluster.get("deployments", "web")["spec"]
    cluster.kubectl("rollout", "pause", "deployment/web")
    sync_tree(cluster, repo)
    assert cluster.get("deployments", "web")["spec"] == restarted
    assert set(actions(sync_tree(cluster, repo)).values()) == {"unchanged"}
