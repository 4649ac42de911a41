"""Stands in for the controllers and nodes that the API servers lack, so that hooks end and waits pass."""

import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

_TENDED = {
    **dict.fromkeys(("deployments", "statefulsets", "daemonsets"), "/apis/apps/v1"),
    "jobs": "/apis/batch/v1",
    "services": "/api/v1",
    "poddisruptionbudgets": "/apis/policy/v1",
    "prometheuses": "/apis/monitoring.coreos.com/v1",
}
_CONDITIONS = {"poddisruptionbudgets": "DisruptionAllowed", "prometheuses": "Available"}


def _replicas(body):
    count = body["spec"]["replicas"]
    return dict.fromkeys(("replicas", "readyReplicas", "availableReplicas", "updatedReplicas"), count)


def _deployment(body):
    conditions = [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    return _replicas(body) | {"conditions": conditions}


def _stateful_set(body):
    return _replicas(body) | {"currentReplicas": body["spec"]["replicas"]}


def _daemon_set(_body):
    counts = ("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled")
    return dict.fromkeys((*counts, "numberReady", "numberAvailable"), 1)


def _status_due(plural, body):
    """None if it has its status."""
    status, generation = body.get("status", {}), body["metadata"].get("generation")
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if plural == "jobs":
        conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
        done = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
        return None if status.get("conditions") else done
    if plural == "services":
        is_due = body["spec"]["type"] == "LoadBalancer" and not status["loadBalancer"]
        return {"loadBalancer": {"ingress": [{"hostname": "balancer.invalid"}]}} if is_due else None
    if plural in _CONDITIONS:
        met = {"type": _CONDITIONS[plural], "status": "True", "reason": "Met", "message": ""}
        return None if status.get("conditions") else {"conditions": [met | {"lastTransitionTime": now}]}
    if status.get("observedGeneration") == generation:
        return None
    ready = {"deployments": _deployment, "statefulsets": _stateful_set, "daemonsets": _daemon_set}[plural]
    return ready(body) | {"observedGeneration": generation}


@contextmanager
def running_workloads(clusters, namespace):
    def tend():
        while not has_ended.wait(1):
            for cluster in clusters:
                for plural, root in _TENDED.items():
                    path = f"{root}/namespaces/{namespace}/{plural}"
                    for body in (cluster.request("GET", path) or {}).get("items", ()):
                        if status := _status_due(plural, body):
                            name = body["metadata"]["name"]
                            with suppress(AssertionError):  # it has just been deleted
                                cluster.request("PATCH", f"{path}/{name}/status", {"status": status})

    has_ended = threading.Event()
    (thread := threading.Thread(target=tend)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
