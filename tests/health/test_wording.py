"""A status that lacks a field, or has one of an odd type, is told in words."""

import pytest

from keyhaul.health.custom_kinds import RULES
from keyhaul.health.readiness import unready
from keyhaul.model import ObjectId


@pytest.mark.parametrize(
    ("kind", "status", "reason"),
    [
        ("cert-manager.io/Issuer", {"conditions": [{"type": "Ready"}]}, "Ready is not set: no reason given"),
        (
            "k8s.mariadb.com/MariaDB",
            {"conditions": [{"status": False, "message": {"disk": None}}]},
            'a condition is false: {"disk": null}',
        ),
        ("snapshot.storage.k8s.io/VolumeSnapshot", {"readyToUse": False}, "its readyToUse is false"),
        ("cluster.x-k8s.io/MachineHealthCheck", {"currentHealthy": 1}, "its expectedMachines is not set"),
    ],
)
def test_a_custom_kind(kind, status, reason):
    assert RULES[tuple(kind.split("/"))]({"status": status}).reason == reason


def test_a_pod_without_a_phase():
    assert unready(ObjectId("", "Pod", "shop", "web"), {}).reason == "its phase is not set"


@pytest.mark.parametrize(("pods", "reason"), [(2, "1 old pod remains"), (3, "2 old pods remain")])
def test_old_pods(pods, reason):
    status = {"observedGeneration": 1, "replicas": pods, "updatedReplicas": 1, "availableReplicas": 1}
    live = {"metadata": {"generation": 1}, "spec": {"replicas": 1}, "status": status}
    assert unready(ObjectId("apps", "Deployment", "shop", "web"), live).reason == reason
