"""No kubelet or Job controller runs here, so these play their part for a hook."""

from tests.support.cluster import eventually
from tests.support.manifests import pod_template

_TIME = "2026-01-01T00:00:00Z"


def start(cluster, name):
    """Makes the Job active, and returns its uid."""
    uid = eventually(lambda: cluster.uid("jobs", name))
    cluster.patch("jobs", f"{name}/status", {"status": {"startTime": _TIME, "active": 1}})
    return uid


def complete(cluster, name):
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": _TIME, "completionTime": _TIME, "active": 0, "conditions": conditions}
    cluster.patch("jobs", f"{name}/status", {"status": status})


def container(name="main", **state):
    return {"name": name, "image": "x", "imageID": "", "ready": False, "restartCount": 0, "state": state}


def add_pod(cluster, job_name, **status):
    cluster.request("POST", cluster.path("serviceaccounts"), {"metadata": {"name": "runner"}})
    labels = cluster.get("jobs", job_name)["spec"]["selector"]["matchLabels"]
    spec = pod_template(restart="OnFailure")["spec"] | {"serviceAccountName": "runner"}
    spec["initContainers"] = [{"name": "init", "image": "example.invalid/image"}]
    cluster.request(
        "POST", cluster.path("pods"), {"metadata": {"name": "pod", "labels": labels}, "spec": spec}
    )
    cluster.patch("pods", "pod/status", {"status": status})
