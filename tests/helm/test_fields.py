"""Fields of a HelmRelease that change how helm runs, or how its result is judged."""

import pytest

from tests.helm.test_tests import declare, sync
from tests.support.check import findings
from tests.support.helm import history, released
from tests.support.manifests import config_map

RULE = {"apiVersion": "v1", "kind": "ConfigMap", "current": "true", "failed": "metadata.name == 'broken'"}
WAITING = {"install": {}, "upgrade": {}}
ROLLS_BACK = {"remediation": {"remediateLastFailure": True}}


@pytest.mark.usefixtures("either_helm")
def test_health_expressions_judge_a_revision(cluster, repo):
    spec = WAITING | {"healthCheckExprs": [RULE]}
    declare(cluster, repo, config_map("broken"), **spec)
    for _ in range(2):
        assert "not ready by its healthCheckExprs" in sync(cluster, repo, status=1).out
        assert "web" not in cluster.names()
    declare(cluster, repo, **spec)
    sync(cluster, repo)
    assert "web" in cluster.names()
    declare(cluster, repo, config_map("broken"), **spec | {"upgrade": ROLLS_BACK})
    assert "rolled back to revision 3" in sync(cluster, repo, status=1).out


def test_check_sees_a_bad_health_expression(repo):
    (found,) = findings(repo.write(released("db", healthCheckExprs=[RULE | {"current": "a =="}])), "root")
    assert "not valid CEL" in str(found)


@pytest.mark.usefixtures("either_helm")
def test_the_legacy_wait_asks_no_expression(cluster, repo):
    declare(
        cluster,
        repo,
        config_map("broken"),
        healthCheckExprs=[RULE],
        waitStrategy={"name": "legacy"},
        **WAITING,
    )
    assert not sync(cluster, repo).json["warnings"]


def test_the_wait_strategy_and_the_way_of_a_rollback_reach_helm(cluster, repo, helm_calls):
    spec = {
        "waitStrategy": {"name": "legacy"},
        "rollback": {"serverSideApply": "disabled"},
        "upgrade": ROLLS_BACK,
    }
    declare(cluster, repo, **spec)
    sync(cluster, repo)
    declare(cluster, repo, config_map("bad", **{"bad key": "x"}), **spec)
    sync(cluster, repo, status=1)
    (rollback,) = (each for each in helm_calls.read_text().splitlines() if each.startswith("rollback"))
    assert {"--wait=legacy", "--server-side=false"} <= set(rollback.split())


def test_a_renamed_chart_is_not_upgraded_in_place_against_the_repository_s_word(cluster, repo):
    declare(cluster, repo, upgrade={"chartNameChangeStrategy": "Reinstall"})
    sync(cluster, repo)
    renamed = {"charts/db/Chart.yaml": "apiVersion: v2\nname: other\nversion: 1.0.0\n"}
    assert "its chart was db" in sync(cluster, repo.write(renamed), status=1).out
    declare(cluster, repo, upgrade={"chartNameChangeStrategy": "InPlaceUpdate"})
    sync(cluster, repo.write(renamed))
    assert history(cluster, "db") == ["superseded", "deployed"]
