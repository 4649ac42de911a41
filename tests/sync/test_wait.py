import pytest

from tests.support.cluster import codes
from tests.support.manifests import crd, job, widget, workload

STARTED = "2026-01-01T00:00:00Z"


def conditions(*names, status="True"):
    return {
        "conditions": [
            {"type": name, "status": status, "reason": "Because", "message": "so"} for name in names
        ]
    }


def counts(*names):
    return {"observedGeneration": 1, **dict.fromkeys(names, 1)}


CASES = {
    "deployments": (
        workload("x"),
        (counts("replicas", "updatedReplicas"), "0 of 1 pods are available"),
        counts("readyReplicas", "availableReplicas"),
    ),
    "statefulsets": (
        workload("x", "StatefulSet"),
        (counts("replicas", "readyReplicas"), "0 of 1 pods are up to date"),
        counts("updatedReplicas"),
    ),
    "daemonsets": (
        workload("x", "DaemonSet"),
        (counts("desiredNumberScheduled", "updatedNumberScheduled"), "0 of 1 pods are available"),
        counts("numberReady", "numberAvailable"),
    ),
    "jobs": (
        job("x"),
        ({"startTime": STARTED}, "it has not completed"),
        {"completionTime": STARTED, **conditions("SuccessCriteriaMet", "Complete")},
    ),
}


@pytest.mark.parametrize("plural", CASES)
def test_wait_follows_a_workload(cluster, repo, plural):
    text, (halfway, missing), ready = CASES[plural]
    assert codes(cluster.sync(repo.write({"x.yaml": text}), "--wait", "--timeout", "0.2s", status=1)) == [
        "not-ready"
    ]
    cluster.patch(plural, "x/status", {"status": halfway})
    assert missing in cluster.sync(repo, "--wait", "--timeout", "0.2s", status=1).err
    cluster.patch(plural, "x/status", {"status": ready})
    assert cluster.sync(repo, "--wait").json["ok"]


def test_a_ready_status_of_the_previous_version_does_not_count(cluster, repo):
    cluster.sync(repo.write({"x.yaml": workload("x")}))
    ready = counts("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
    cluster.patch("deployments", "x/status", {"status": ready})
    result = cluster.sync(
        repo.write({"x.yaml": workload("x", env={"A": "1"})}), "--wait", "--timeout", "0.2s", status=1
    )
    assert "has not seen this version" in result.err


def test_a_failed_job_ends_the_wait(cluster, repo):
    cluster.sync(repo.write({"x.yaml": job("x")}))
    cluster.patch(
        "jobs", "x/status", {"status": {"startTime": STARTED, **conditions("FailureTarget", "Failed")}}
    )
    assert "failed: Because: so" in cluster.sync(repo, "--wait", "--timeout", "1h", status=1).err


def test_wait_polls_a_ready_condition_until_it_holds(cluster, relay, repo):
    group = f"{cluster.name}.example.com"
    path = f"/apis/{group}/v1/namespaces/{cluster.name}/widgets/widget"
    cluster.sync(repo.write({"x.yaml": crd(group) + widget(group)}))
    cluster.request("PATCH", f"{path}/status", {"status": conditions("Ready", status="False")})
    assert (
        "not ready after 0.2 s: Because: so"
        in cluster.sync(repo, "--wait", "--timeout", "0.2s", status=1).err
    )
    polls = []

    def become_ready_later(request):
        polls.extend([request] * (request.path == path))
        if len(polls) == 5:
            cluster.request("PATCH", f"{path}/status", {"status": conditions("Ready")})

    relay.intercept = become_ready_later
    assert cluster.sync(repo, "--wait").json["ok"]
    assert len(polls) >= 5
