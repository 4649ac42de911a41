"""What the commands that steer an agent take for meant, and what they tell."""

from tests.rollback.test_rollback import ROOT, data
from tests.support.agent import brisk_agent
from tests.support.forker import forked
from tests.support.manifests import config_map
from tests.support.trees import folders


def test_the_only_sync_needs_no_name(cluster, repo):
    alone = ("--state-namespace", cluster.name)

    def run(*words, **how):
        return forked(*words, "--kubeconfig", cluster.kubeconfig, *alone, "-o", "json", **how)

    good = repo.write(folders(root=config_map("app", v="1"))).commit()
    with brisk_agent(cluster, repo, *ROOT, *alone) as agent:
        agent.synced(good)
        repo.write(folders(root=config_map("app", v="2"))).commit()
        for words in (["trigger"], ["suspend", "root"], ["resume", "root"], ["trigger", "root"]):
            assert run(*words).json["name"] == cluster.name
        done = run("rollback", "root", "--yes")
        assert (done.json["name"], data(cluster, "app")) == (cluster.name, ["1"])
        assert f"the only sync, {cluster.name}" in done.err
        assert "no agent holds" in run("trigger", "--name=default", status=1).err
        assert "no agent holds" in run("trigger", env={"KEYHAUL_NAME": "default"}, status=1).err
    assert "you have not named" in run("rollback", "root", repo.url, "--to", good, "--yes", status=1).err

    repo.write(folders(second=config_map("second")))
    run("sync", repo.path, "--path=second", "--name=second", "-n", cluster.name)
    assert "has several syncs" in run("resume", "root", status=1).err
