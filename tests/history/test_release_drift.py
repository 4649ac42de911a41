"""What someone else does to a release is the cause of what follows."""

from tests.history.test_recording import commit, entries, kinds
from tests.support.helm import helm, installed, release
from tests.support.trees import folders, sync_tree


def test_an_uninstall_by_hand_and_a_refused_repair(cluster, charted):
    commit(charted.write(folders(root=release(driftDetection={"mode": "enabled"}))), "Begin")
    sync_tree(cluster, charted)
    helm(cluster, "uninstall", "app")
    sync_tree(cluster, charted)
    cluster.patch("configmaps", "app", {"data": {"colour": "green"}, "immutable": True}, "locker")
    sync_tree(cluster, charted, status=1)
    assert [(x["outcome"], [each["message"] for each in x["causes"]]) for x in entries(cluster)[:-1]] == [
        ("failed", [f"locker changed data.colour of ConfigMap/{cluster.name}/app"]),
        ("synced", [f"HelmRelease/{cluster.name}/app was uninstalled"]),
    ]


def test_its_own_remediation_is_no_drift(cluster, charted):
    def sync(status=0, **values):
        remediation = {"strategy": "uninstall", "remediateLastFailure": True}
        declared = release(values=values, upgrade={"timeout": "1s", "remediation": remediation})
        commit(charted.write(folders(root=declared)), "Change")
        sync_tree(cluster, charted, status=status)

    sync()
    sync(1, stuck=True)
    assert installed(cluster) == []
    sync(colour="blue")
    assert [kinds(each) for each in entries(cluster)] == [["commit"]] * 3
