"""When the custom kinds that Argo CD knows let a wave go on."""

import pytest

from keyhaul.health.custom_kinds import RULES
from keyhaul.health.known_kinds import rule_of


def conditions(**statuses):
    """Each is a status, or a status and its reason."""
    listed = [dict(zip(("status", "reason"), each.split(), strict=False)) for each in statuses.values()]
    return {"conditions": [{"type": name, **each} for name, each in zip(statuses, listed, strict=True)]}


def verdict(name, status, spec=None):
    group, kind = name.split("/")
    live = {"kind": kind, "metadata": {"generation": 2}, "spec": spec or {}, "status": status}
    state = rule_of(group, kind)(live)
    return "passes" if state is None else "fails" if state.final else "waits"


READY, NOT_READY = conditions(Ready="True"), conditions(Ready="False")
ACCEPTED = conditions(Accepted="True", ResolvedRefs="True")
STALE = {"conditions": [{"type": "Accepted", "status": "False", "observedGeneration": 1}]}
APPROVAL = conditions(InstallPlanPending="True RequiresApproval") | {"state": "UpgradePending"}
ROLLED = {"currentPodHash": "b", "stableRS": "b", "updatedReplicas": 1, "availableReplicas": 1}
RAN = {"lastScheduleTime": "2030-01-02T00:00:00Z", "lastSuccessfulTime": "2030-01-02T00:01:00Z"}

# A status that passes, and then some that wait.
CASES = {
    "cert-manager.io/Certificate": [READY, NOT_READY, conditions(Ready="True", Issuing="True")],
    "cert-manager.io/ClusterIssuer": [
        READY,
        {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]},
    ],
    "external-secrets.io/ExternalSecret": [READY, NOT_READY],
    "external-secrets.io/ClusterExternalSecret": [
        conditions(NotReady="True", Ready="True"),
        conditions(Ready="True", PartiallyReady="True"),
    ],
    "bitnami.com/SealedSecret": [conditions(Synced="True"), conditions(Synced="False")],
    "argoproj.io/Rollout": [
        {"phase": "Healthy", "observedGeneration": "2"},
        {"phase": "Healthy", "observedGeneration": "1"},
        {"phase": "Paused"},
        ROLLED | {"stableRS": "a"},
    ],
    "argoproj.io/Workflow": [{"phase": "Succeeded"}, {"phase": "Running"}],
    "postgresql.cnpg.io/Cluster": [{"phase": "Cluster in healthy state"}, READY | {"phase": "Failing over"}],
    "kafka.strimzi.io/KafkaTopic": [READY, conditions(NotReady="True"), READY | {"observedGeneration": 1}],
    "cluster.x-k8s.io/Cluster": [{"phase": "Provisioned"}, {"phase": "Provisioned"} | NOT_READY],
    "cluster.x-k8s.io/MachineHealthCheck": [
        {"currentHealthy": 3, "expectedMachines": 3},
        {"currentHealthy": 2, "expectedMachines": 3},
    ],
    "gateway.networking.k8s.io/Gateway": [
        ACCEPTED,
        conditions(Accepted="Unknown"),
        ACCEPTED | {"listeners": [conditions(Programmed="False")]},
    ],
    "gateway.networking.k8s.io/HTTPRoute": [
        {"parents": [STALE, ACCEPTED]},
        {"parents": [STALE]},
        {"parents": [ACCEPTED, conditions(ResolvedRefs="False")]},
    ],
    "operators.coreos.com/Subscription": [
        APPROVAL | {"installedCSV": "one"},
        APPROVAL,
        conditions(ResolutionFailed="True") | {"state": "AtLatestKnown"},
    ],
    "keda.sh/ScaledObject": [READY, conditions(Ready="True", Paused="True")],
    "monitoring.coreos.com/Prometheus": [conditions(Available="True"), conditions(Available="Degraded")],
    "policy/PodDisruptionBudget": [
        conditions(DisruptionAllowed="False InsufficientPods"),
        conditions(DisruptionAllowed="False SyncFailed"),
    ],
    "route.openshift.io/Route": [
        {"ingress": [conditions(Admitted="True")]},
        {"ingress": [conditions(Admitted="True"), conditions(Admitted="False")]},
    ],
    "opentelemetry.io/OpenTelemetryCollector": [
        {"scale": {"statusReplicas": "2/2"}},
        {"scale": {"statusReplicas": "0/0"}},
    ],
    "ceph.rook.io/CephCluster": [{"ceph": {"health": "HEALTH_OK"}}, {"ceph": {"health": "HEALTH_WARN"}}],
    "s3.services.k8s.aws/Bucket": [READY, NOT_READY],
    "ocs.openshift.io/StorageCluster": [
        conditions(Available="True"),
        conditions(Available="True", Progressing="True"),
    ],
    "policy.open-cluster-management.io/Policy": [{"placement": [{}]}, {"compliant": "NonCompliant"}],
    "k8s.mariadb.com/SqlJob": [
        conditions(Complete="True JobComplete"),
        conditions(Complete="False JobRunning"),
    ],
    "solr.apache.org/SolrCloud": [
        {"phase": "Up"},
        {"phase": "Pending"},
        NOT_READY,
        conditions(NodesAvailable="False"),
        conditions(SyncFailed="True"),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_a_kind_passes_only_once_its_controller_says_so(name):
    good, *others = CASES[name]
    assert verdict(name, good) == "passes"
    assert {verdict(name, each) for each in (None, {}, *others)} == {"waits"}


@pytest.mark.parametrize(
    ("name", "status", "spec", "expected"),
    [
        ("argoproj.io/Rollout", {"phase": "Degraded"}, {}, "fails"),
        ("argoproj.io/Rollout", ROLLED, {}, "passes"),
        ("argoproj.io/AnalysisRun", {"phase": "Failed"}, {}, "fails"),
        ("s3.services.k8s.aws/Bucket", conditions(**{"ACK.Terminal": "True"}), {}, "fails"),
        ("cluster.x-k8s.io/Cluster", {"phase": "Provisioned"}, {"paused": True}, "waits"),
        ("s3.aws.upbound.io/Bucket", None, {"forProvider": {}}, "waits"),
        ("s3.aws.upbound.io/Bucket", conditions(Ready="True", Synced="False"), {"forProvider": {}}, "waits"),
        ("s3.aws.upbound.io/Bucket", conditions(Ready="True", Synced="True"), {"forProvider": {}}, "passes"),
        ("aws.upbound.io/ProviderConfig", None, {}, "passes"),
        ("pkg.crossplane.io/Provider", conditions(Installed="True"), {"package": "p"}, "waits"),
        ("apiextensions.crossplane.io/CompositeResourceDefinition", None, {}, "waits"),
        ("batch/CronJob", {}, {}, "passes"),
        ("batch/CronJob", RAN, {}, "passes"),
        ("batch/CronJob", RAN | {"lastScheduleTime": "2030-01-03T00:00:00Z"}, {}, "waits"),
    ],
)
def test_verdicts_that_are_final_or_depend_on_the_spec(name, status, spec, expected):
    assert verdict(name, status, spec) == expected


@pytest.mark.parametrize(
    "name", ["monitoring.coreos.com/ServiceMonitor", "argoproj.io/WorkflowTemplate", "a.b/C"]
)
def test_a_kind_that_argo_cd_has_no_check_for_has_no_rule(name):
    assert rule_of(*name.split("/")) is None


@pytest.mark.parametrize("odd", ["text", 5, [1], {"a": None}, None])
def test_a_status_of_another_shape_breaks_no_rule(odd):
    fields = "conditions phase parents ingress listeners scale stableRS replicas updatedReplicas strategy"
    for shape in (odd, dict.fromkeys(fields.split(), odd)):
        for group, kind in [*RULES, ("solr.apache.org", "SolrCloud")]:
            assert verdict(f"{group}/{kind}", shape, shape) in ("passes", "waits")
