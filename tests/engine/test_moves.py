"""Work that passes from one unit or pass to another, under an agent whose interval never comes."""

from tests.engine.test_promises import agent_of, unit_reaches
from tests.support.manifests import config_map
from tests.support.trees import folders, kustomization


def test_drift_that_the_old_unit_never_repaired_is_repaired_by_the_new_one(cluster, repo):
    def units(**spec):
        return kustomization("old", **spec) + kustomization("new")

    repo.write(folders(root=units(), old=config_map("old") + config_map("moves"), new=config_map("new")))
    with agent_of(cluster, repo) as agent:
        agent.reaches(state="synced")
        repo.write(folders(root=units(suspend=True))).commit()
        unit_reaches(agent, "old", state="paused")
        cluster.request("DELETE", cluster.path("configmaps", "moves"))
        repo.write(folders(old=config_map("old"), new=config_map("new") + config_map("moves"))).commit()
        agent.until(lambda: cluster.get("configmaps", "moves"))


def test_a_revision_counts_as_synced_when_a_quiet_pass_is_the_first_to_find_all_done(cluster, repo, tmp_path):
    """The file stands for a sweep, or another cluster, that is still at work when the commit's pass ends."""
    (busy := tmp_path / "busy").touch()
    prelude = "import os\nfrom keyhaul.engine.session import Session\n"
    prelude += f"Session.is_under_way = property(lambda _: os.path.exists({str(busy)!r}))\n"
    with agent_of(cluster, repo.write(folders(root=config_map("a"))), prelude=prelude) as agent:
        agent.until(lambda: "applied" in [each["event"] for each in agent.lines])
        assert agent.status()["syncedRevision"] is None
        busy.unlink()
        cluster.patch("configmaps", "a", {"metadata": {"labels": {"harmless": "yes"}}})
        agent.until(lambda: agent.status()["syncedRevision"])
