"""A HelmRelease's `test`. No pod runs here, so a test is a ConfigMap that is accepted or refused."""

import pytest

from tests.support.agent import brisk_agent
from tests.support.cluster import actions, codes, results
from tests.support.flux import kustomization
from tests.support.helm import BOOTSTRAP, helm, history, installed, released
from tests.support.hooks import start
from tests.support.manifests import config_map, job

ON = {"enable": True}


def as_test(policy="before-hook-creation"):
    return {"annotations": {"helm.sh/hook": "test", "helm.sh/hook-delete-policy": policy}}


PASSES = config_map("passes", as_test())
FAILS = config_map("fails", as_test(), **{"bad key": "x"})


def declare(cluster, repo, *objects, **spec):
    web = kustomization(
        "web", "./web", namespace=cluster.name, dependsOn=[{"name": "db"}], sourceRef=BOOTSTRAP
    )
    repo.write(
        released("db", *objects, **spec)
        | {"root/web.yaml": web, "web/all.yaml": config_map("web", {"namespace": cluster.name})}
    )


def sync(cluster, repo, *options, status=0):
    return cluster.sync(repo, "--path=root", *options, status=status)


def runs(helm_calls):
    return [each for each in helm_calls.read_text().splitlines() if each.startswith("test ")]


@pytest.mark.usefixtures("either_helm")
def test_a_passed_test_lets_dependants_through_and_runs_once_for_a_revision(cluster, repo):
    declare(cluster, repo, PASSES, test=ON)
    assert "its tests would run" in results(sync(cluster, repo, "--dry-run"))["HelmRelease/db"]["reason"]
    assert cluster.names() == []
    sync(cluster, repo)
    assert cluster.names() == ["db", "passes", "web"]
    uid = cluster.uid("configmaps", "passes")
    assert actions(sync(cluster, repo))["db"] == "unchanged"
    assert cluster.uid("configmaps", "passes") == uid
    declare(cluster, repo, PASSES, test=ON, values={"new": 1})
    sync(cluster, repo)
    assert cluster.uid("configmaps", "passes") != uid


@pytest.mark.usefixtures("either_helm")
def test_a_failed_test_holds_dependants_back_until_the_release_changes(cluster, repo, helm_calls):
    declare(cluster, repo, FAILS, test=ON)
    assert "helm test failed" in sync(cluster, repo, status=1).out
    for options in ((), ("--dry-run",)):
        assert "the test fails failed on revision 1" in sync(cluster, repo, *options, status=1).out
    assert len(runs(helm_calls)) == 1
    declare(cluster, repo, FAILS, test=ON, suspend=True)
    sync(cluster, repo, status=1)
    assert cluster.names() == ["db"]
    declare(cluster, repo, PASSES, test=ON)
    sync(cluster, repo)
    assert "web" in cluster.names()


def test_a_deployed_release_is_tested_when_tests_are_enabled(cluster, repo):
    declare(cluster, repo, PASSES)
    sync(cluster, repo)
    declare(cluster, repo, PASSES, test=ON)
    assert "tests of revision 1 would run" in sync(cluster, repo, "--dry-run").json["warnings"][0]["message"]
    assert "tests of revision 1 would run" in cluster.diff(repo, "--path=root").out
    assert "passes" not in cluster.names()
    assert actions(sync(cluster, repo))["db"] == "unchanged"
    assert "passes" in cluster.names()
    assert history(cluster, "db") == ["deployed"]


@pytest.mark.parametrize("rule", [{"name": "fails", "exclude": True}, {"name": "passes"}])
def test_filters_choose_the_tests_and_the_record_keeps_the_others(cluster, repo, rule):
    declare(cluster, repo, PASSES, FAILS, test=ON | {"filters": [rule]})
    sync(cluster, repo)
    assert cluster.names() == ["db", "passes", "web"]
    assert "bad key" in helm(cluster, "get", "hooks", "db")


@pytest.mark.parametrize(
    ("ignores", "remediation_ignores", "is_ready", "is_installed"),
    [(True, None, True, True), (False, True, False, True), (True, False, False, False)],
)
def test_ignoring_failures(cluster, repo, ignores, remediation_ignores, is_ready, is_installed):
    install = {"remediation": {"remediateLastFailure": True, "ignoreTestFailures": remediation_ignores}}
    declare(cluster, repo, FAILS, test=ON | {"ignoreFailures": ignores}, install=install)
    for _ in range(2):
        result = sync(cluster, repo, status=0 if is_ready else 1)
        assert ("ignoreFailures allows" in result.out) == ("web" in cluster.names()) == is_ready
        assert installed(cluster) == ["db"] * is_installed


@pytest.mark.usefixtures("either_helm")
def test_an_upgrade_whose_test_fails_is_retried_and_rolled_back(cluster, repo):
    declare(cluster, repo, PASSES, test=ON)
    sync(cluster, repo)
    spec = {"test": ON, "upgrade": {"remediation": {"retries": 1}}, "maxHistory": 10}
    declare(cluster, repo, FAILS, config_map("new"), **spec)
    assert "rolled back to revision 3" in sync(cluster, repo, status=1).out
    assert "new" not in cluster.names()
    assert "rolled back to revision 5" in sync(cluster, repo, status=1).out
    assert len(history(cluster, "db")) == 7


def test_a_revision_whose_test_failed_is_no_target_of_a_rollback(cluster, repo):
    declare(cluster, repo, PASSES, config_map("first"), test=ON)
    sync(cluster, repo)
    declare(cluster, repo, FAILS, config_map("second"), test=ON)
    sync(cluster, repo, status=1)
    declare(cluster, repo, FAILS, test=ON, upgrade={"remediation": {"remediateLastFailure": True}})
    assert "rolled back to revision 1" in sync(cluster, repo, status=1).out
    assert cluster.names() == ["db", "first", "passes", "web"]


def test_retry_on_failure_tests_again_in_each_sync(cluster, repo, helm_calls):
    declare(cluster, repo, FAILS, test=ON, install={"strategy": {"name": "RetryOnFailure"}})
    sync(cluster, repo, status=1)
    sync(cluster, repo, status=1)
    assert len(runs(helm_calls)) == 2


def test_a_test_displaces_nothing(cluster, repo):
    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "passes"}})
    uid = cluster.uid("configmaps", "passes")
    declare(cluster, repo, PASSES, test=ON)
    assert "not tested, because of" in sync(cluster, repo, status=1).out
    assert cluster.uid("configmaps", "passes") == uid


def test_a_test_that_does_not_end_fails_at_its_timeout(cluster, repo):
    declare(cluster, repo, job("slow", as_test()), test=ON | {"timeout": "1s"}, timeout="1h")
    assert "helm" in codes(sync(cluster, repo, status=1))
    assert "web" not in cluster.names()


def test_what_a_test_makes_of_a_secret_is_not_shown(cluster, repo):
    leaks = config_map("leaks", as_test()).replace("data: {}", "data:\n  bad {{ upper .Values.password }}: x")
    source = [{"kind": "Secret", "name": "values", "valuesKey": "p", "targetPath": "password"}]
    cluster.request(
        "POST", cluster.path("secrets"), {"metadata": {"name": "values"}, "stringData": {"p": "tr0ub4dor"}}
    )
    declare(cluster, repo, leaks, test=ON, valuesFrom=source)
    result = sync(cluster, repo, status=1)
    assert "helm test failed" in result.out
    assert "tr0ub4dor" not in (result.out + result.err).lower()


@pytest.mark.usefixtures("either_helm")
def test_a_new_input_ends_a_running_test(cluster, repo):
    declare(cluster, repo, job("slow", as_test()), test=ON, timeout="1h")
    repo.commit()
    with brisk_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:
        start(cluster, "slow")
        assert "web" not in cluster.names()
        declare(cluster, repo, PASSES, test=ON, timeout="1h")
        agent.synced(repo.commit())
    assert "web" in cluster.names()
    assert not cluster.uid("jobs", "slow")
