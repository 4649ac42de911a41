"""Objects that pass from one unit to another under an agent whose interval never comes."""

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
