"""When the custom kinds that Argo CD knows are ready, by what their controllers write into `status`.

A failure is final only where the controller has given up. Most retry, and report a failure meanwhile.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from keyhaul.health.readiness import Unready, condition, explain, in_words
from keyhaul.model import Object, dig

Rule = Callable[[Object], Unready | None]

_UNSEEN = Unready("its controller has not seen this version yet")
_SILENT = Unready("its controller has reported nothing yet")
_PAUSED = Unready("it is paused", health="Suspended")


def _entries(value: Any) -> list[Object]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _number(value: Any, otherwise: int = 0) -> int:
    return value if isinstance(value, int) else otherwise


def _conditions(live: Object) -> list[Object]:
    return _entries(dig(live, "status", "conditions"))


def _is_behind(live: Object, observed: Any) -> bool:
    """Some controllers write the generation as a string, and some write a hash there."""
    generation, text = dig(live, "metadata", "generation"), str(observed)
    return isinstance(generation, int) and text.isdecimal() and len(text) < 20 and 0 < int(text) < generation


def _told(found: Object) -> str:
    name = in_words(found.get("type") or "a condition")
    return f"{name} is {in_words(found.get('status'))}: {explain(found)}"


def _first(findings: Iterable[Unready | None]) -> Unready | None:
    return next(filter(None, findings), None)


def _all(*rules: Rule) -> Rule:
    return lambda live: _first(rule(live) for rule in rules)


def _seen(live: Object) -> Unready | None:
    return _UNSEEN if _is_behind(live, dig(live, "status", "observedGeneration")) else None


def _true(*names: str) -> Rule:
    """Each of these conditions must be there, and true."""

    def judge(live: Object, name: str) -> Unready | None:
        if not (found := condition(live, name)):
            return Unready(f"it has no condition {name} yet")
        if _is_behind(live, found.get("observedGeneration")):
            return _UNSEEN
        return None if found.get("status") == "True" else Unready(_told(found))

    return lambda live: _first(judge(live, name) for name in names)


def _never(status: str, *names: str, final: bool = False, health: str = "") -> Rule:
    """None of these conditions may have that status. They may be absent."""

    def rule(live: Object) -> Unready | None:
        found = (each for each in _conditions(live) if each.get("type") in names)
        return _first(Unready(_told(each), final, health) for each in found if each.get("status") == status)

    return rule


def _field(path: str, *ready: object, failed: tuple[str, ...] = ()) -> Rule:
    """A field of the status must have one of the `ready` values."""

    def rule(live: Object) -> Unready | None:
        if (value := dig(live, "status", *path.split("."))) in ready:
            return None
        message = dig(live, "status", "message")
        said = f"its {path} is {in_words(value)}"
        return Unready(f"{said}: {in_words(message)}" if message else said, final=value in failed)

    return rule


def _unpaused(live: Object) -> Unready | None:
    return _PAUSED if dig(live, "spec", "paused") is True else None


def _all_true(live: Object) -> Unready | None:
    conditions = _conditions(live)
    unmet = (Unready(_told(each)) for each in conditions if each.get("status") != "True")
    return _first(unmet) if conditions else _SILENT


_ready = _true("Ready")


def _rollout(live: Object) -> Unready | None:
    workload = dig(live, "metadata", "annotations", "rollout.argoproj.io/workload-generation")
    observed = dig(live, "status", "workloadObservedGeneration")
    if dig(live, "spec", "workloadRef") and workload and workload != observed:
        return _UNSEEN
    if (phase := dig(live, "status", "phase")) == "Paused":
        return _PAUSED
    return _field("phase", "Healthy", failed=("Degraded",))(live) if phase else _older_rollout(live)


def _older_rollout(live: Object) -> Unready | None:
    """Controllers before 1.0 write no phase."""
    if dig(live, "status", "pauseConditions") or dig(live, "spec", "paused"):
        return _PAUSED
    revision, wanted = dig(live, "status", "currentPodHash"), _number(dig(live, "spec", "replicas"), 1)
    stable = dig(live, "status", "stableRS") or dig(live, "status", "canary", "stableRS")
    serving = [each for each in (stable, dig(live, "status", "blueGreen", "activeSelector")) if each]
    names = ("replicas", "updatedReplicas", "availableReplicas")
    pods, *new_pods = (_number(dig(live, "status", each)) for each in names)
    has_old_pods = dig(live, "spec", "strategy", "canary") is not None and pods > wanted
    is_done = serving and all(each == revision for each in serving) and min(new_pods) >= wanted
    return _never("True", "InvalidSpec", final=True)(live) or (
        None if is_done and not has_old_pods else Unready("it has not been rolled out")
    )


def _database_cluster(live: Object) -> Unready | None:
    if dig(live, "metadata", "annotations", "cnpg.io/reconciliationLoop") == "disabled":
        return _PAUSED
    if hibernation := condition(live, "cnpg.io/hibernation"):
        return Unready(_told(hibernation), health="Suspended")
    return _field("phase", "Cluster in healthy state")(live)


def _cluster_external_secret(live: Object) -> Unready | None:
    """Its conditions are a history, with the present one last."""
    return _ready({**live, "status": {"conditions": _conditions(live)[-1:]}})


def _crossplane(live: Object) -> Unready | None:
    """Configuration, such as a ProviderConfig or a Composition, may never get a condition."""
    if failure := _never("False", "Synced", "LastAsyncOperation")(live):
        return failure
    if _is_behind(live, condition(live, "Synced").get("observedGeneration")):
        return _UNSEEN
    if dig(live, "spec", "package") and live.get("kind") in ("Provider", "Configuration", "Function"):
        return _true("Installed", "Healthy")(live)
    if live.get("kind") == "CompositeResourceDefinition":
        return _true("Established")(live)
    if dig(live, "spec", "forProvider") is not None and not condition(live, "Ready"):
        return _ready(live)
    names = ("Ready", "Healthy", "RevisionHealthy", "ValidPipeline")
    return _never("False", *names)(live) or _never("Unknown", *names)(live)


def _unaccepted(conditions: list[Object]) -> Unready | None:
    return _first(
        Unready(_told(each))
        for each in conditions
        if each.get("type") in ("Accepted", "ResolvedRefs", "Programmed") and each.get("status") != "True"
    )


def _gateway(live: Object) -> Unready | None:
    parts = [live.get("status"), *_entries(dig(live, "status", "listeners"))]
    conditions = [each for part in parts for each in _entries(dig(part, "conditions"))]
    if _is_behind(live, condition(live, "Accepted").get("observedGeneration")):
        return _UNSEEN
    return _unaccepted(conditions) if conditions else _SILENT


def _attached(field: str) -> Rule:
    """A route has conditions for each Gateway. Those of a Gateway that it has left may stay behind."""

    def rule(live: Object) -> Unready | None:
        lists = (_entries(each.get("conditions")) for each in _entries(dig(live, "status", field)))
        present = [
            each
            for conditions in lists
            if not any(_is_behind(live, one.get("observedGeneration")) for one in conditions)
            for each in conditions
        ]
        return _unaccepted(present) if present else Unready("no Gateway has accepted this version yet")

    return rule


def _admitted(live: Object) -> Unready | None:
    routers = _entries(dig(live, "status", "ingress"))
    return _first(_true("Admitted")({"status": each}) for each in routers) if routers else _SILENT


def _subscription(live: Object) -> Unready | None:
    failures = _never("True", "CatalogSourcesUnhealthy", "InstallPlanFailed", "ResolutionFailed")
    if failure := failures(live):
        return failure
    missing, pending = condition(live, "InstallPlanMissing"), condition(live, "InstallPlanPending")
    if missing and missing.get("reason") != "ReferencedInstallPlanNotFound":  # old plans are cleared away
        return Unready(_told(missing))
    if pending.get("status") == "True":
        # The operator runs, and only its upgrade waits for someone.
        is_running = pending.get("reason") == "RequiresApproval" and dig(live, "status", "installedCSV")
        return None if is_running else Unready(_told(pending))
    return _field("state", "AtLatestKnown", failed=("UpgradeFailed",))(live)


def _disruption_budget(live: Object) -> Unready | None:
    """Its pods may come in a later wave, so it need not allow a disruption."""
    conditions = _conditions(live)
    unmet = (each for each in conditions if each.get("status") == "False")
    failures = (Unready(_told(each)) for each in unmet if each.get("reason") != "InsufficientPods")
    return _first(failures) if conditions else _SILENT


def _cron_job(live: Object) -> Unready | None:
    scheduled, succeeded = (dig(live, "status", each) for each in ("lastScheduleTime", "lastSuccessfulTime"))
    if dig(live, "spec", "suspend") or dig(live, "status", "active") or not (scheduled and succeeded):
        return None
    return Unready("its last run did not succeed") if str(succeeded) < str(scheduled) else None


def _api_cluster(live: Object) -> Unready | None:
    ready = condition(live, "Ready")
    is_troubled = ready.get("status") == "False" and ready.get("severity") != "Info"
    phase = _field("phase", "Provisioned", failed=("Failed",))(live)
    return phase or (Unready(_told(ready)) if is_troubled else None)


def _machine_health_check(live: Object) -> Unready | None:
    healthy, expected = (dig(live, "status", each) for each in ("currentHealthy", "expectedMachines"))
    if healthy is None:
        return _SILENT
    if expected is None:
        return Unready("its expectedMachines is not set")
    return None if healthy == expected else Unready(f"{healthy} of {expected} machines are healthy")


def _collector(live: Object) -> Unready | None:
    mode, counts = dig(live, "spec", "mode"), str(dig(live, "status", "scale", "statusReplicas") or "")
    ready, _, wanted = counts.partition("/")
    if not counts:
        return None if mode == "sidecar" else _SILENT
    is_up = ready == wanted and (ready != "0" or mode == "daemonset")
    return None if is_up else Unready(f"{ready} of {wanted} pods are ready")


def _elasticsearch(live: Object) -> Unready | None:
    wanted = sum(_number(each.get("count")) for each in _entries(dig(live, "spec", "nodeSets")))
    nodes = _field("availableNodes", wanted)
    return _all(_field("phase", "Ready", failed=("Invalid",)), _field("health", "green"), nodes)(live)


def _config_connector(live: Object) -> Unready | None:
    is_operator = live.get("kind") in ("ConfigConnector", "ConfigConnectorContext")
    return (_field("healthy", True) if is_operator else _ready)(live)


def _data_source(live: Object) -> Unready | None:
    if dig(live, "status", "NoMatchingInstances"):
        return Unready("no Grafana matches it")
    return None if live.get("status") and dig(live, "status", "uid") != "" else _SILENT


def _http_proxy(live: Object) -> Unready | None:
    """One that includes others is not valid until they exist, which may be in a later wave."""
    is_judged = condition(live, "Valid").get("status") == "False"
    return None if is_judged and dig(live, "spec", "includes") else _true("Valid")(live)


def _sql_job(live: Object) -> Unready | None:
    if (found := condition(live, "Complete")).get("reason") == "JobFailed":
        return Unready(explain(found), final=True)
    return _true("Complete")(live)


def _cluster_policy(live: Object) -> Unready | None:
    """One that is placed on no cluster has nothing to comply with."""
    is_judged = dig(live, "status", "compliant") or dig(live, "status", "status")
    if dig(live, "spec", "disabled") or (dig(live, "status", "placement") and not is_judged):
        return None
    return _field("compliant", "Compliant")(live)


_STATE = re.compile(r"(?:phase|state|status|health|compliant)$", re.IGNORECASE)
_AMISS = re.compile(
    r"progress|pending|creating|provisioning|deploying|initializing|updating|upgrading|reconciling|starting"
    r"|waiting|paus|suspend|fail|error|degraded|invalid|not.?ready|not.?found|unhealthy|rejected|unknown"
    r"|noncompliant|^red$|^yellow$",
    re.IGNORECASE,
)
_GOOD = re.compile(r"(?<!Not)(?:Ready|Available|Synced|Healthy|Succeeded|Successful|Accepted)$")
_BAD = re.compile(r"(?<!No)(?:Degraded|Failed|Failure|Errors?|Invalid|NotReady)$")


def _usual_signs(live: Object) -> Unready | None:
    """A Ready condition has the last word. Without one, anything that looks amiss counts."""
    if condition(live, "Ready"):
        return _ready(live)
    for each in _conditions(live):
        name, is_true = str(each.get("type")), each.get("status") == "True"
        if (_BAD if is_true else _GOOD).search(name):
            return Unready(_told(each))
    status = live["status"] if isinstance(live.get("status"), dict) else {}
    for name, value in status.items():
        if isinstance(value, str) and _STATE.search(name) and _AMISS.search(value):
            return Unready(f"its {name} is {value}")
    wanted, ready = dig(live, "spec", "replicas"), status.get("readyReplicas")
    if isinstance(wanted, int) and isinstance(ready, int) and ready < wanted:
        return Unready(f"{ready} of {wanted} pods are ready")
    return None


def _reported(live: Object) -> Unready | None:
    return None if live.get("status") else _SILENT


def _helm_repository(live: Object) -> Unready | None:
    return None if dig(live, "spec", "type") == "oci" else _ready(live)


by_convention = _all(_reported, _seen, _never("True", "Stalled", final=True), _usual_signs)
"""For a kind that Argo CD knows, and that has no rule here."""

_analysis = _field("phase", "Successful", failed=("Failed", "Error"))
_scaler = _all(_ready, _never("True", "Fallback"), _never("True", "Paused", health="Suspended"))
_available = _all(_never("True", "Degraded", "Progressing"), _true("Available"))
_running = _field("phase", "Running", failed=("Failed",))

_TABLE: dict[str, dict[str, Rule]] = {
    "*.cnrm.cloud.google.com": {"*": _config_connector},
    "*.crossplane.io": {"*": _crossplane},
    "*.services.k8s.aws": {"*": _all(_never("True", "ACK.Terminal", final=True), _ready)},
    "*.upbound.io": {"*": _crossplane},
    "acid.zalan.do": {"postgresql": _field("PostgresClusterStatus", "Running", failed=("Invalid",))},
    "addons.cluster.x-k8s.io": {"ClusterResourceSet": _true("ResourcesApplied")},
    "argoproj.io": {
        "AnalysisRun Experiment": _analysis,
        "CronWorkflow": _never("True", "SpecError", "SubmissionError"),
        "EventBus": _true("Deployed"),
        "Rollout": _rollout,
        "Workflow": _field("phase", "Succeeded", failed=("Failed", "Error")),
    },
    "astra.netapp.io": {"ExecHook Schedule": _usual_signs},
    "batch": {"CronJob": _cron_job},
    "bitnami.com": {"SealedSecret": _true("Synced")},
    "ceph.rook.io": {
        "CephCluster": _all(
            _field("ceph.health", "HEALTH_OK"), _field("state", "Created", "Connected", None)
        ),
        "CephObjectStore": _field("phase", "Ready"),
    },
    "cert-manager.io": {
        "Certificate": _all(_never("True", "Issuing"), _ready),
        "ClusterIssuer Issuer": _ready,
    },
    "cluster.x-k8s.io": {
        "Cluster": _all(_unpaused, _api_cluster),
        "Machine": _running,
        "MachineDeployment": _all(_unpaused, _running),
        "MachineHealthCheck": _machine_health_check,
        "MachinePool": _field("phase", "Running", "Scaling", failed=("Failed",)),
    },
    "datadoghq.com": {"DatadogMetric": _usual_signs},
    "elasticsearch.k8s.elastic.co": {"Elasticsearch": _elasticsearch},
    "external-secrets.io": {
        "ClusterExternalSecret": _cluster_external_secret,
        "ClusterSecretStore ExternalSecret PushSecret SecretStore": _ready,
    },
    "flagger.app": {"Canary": _field("phase", "Initialized", "Succeeded", failed=("Failed",))},
    "gateway.networking.k8s.io": {
        "BackendTLSPolicy": _attached("ancestors"),
        "Gateway": _gateway,
        "GatewayClass": _true("Accepted"),
        "GRPCRoute HTTPRoute": _attached("parents"),
    },
    "grafana.integreatly.org": {
        "Grafana": _all(_field("stageStatus", "success"), _field("stage", "complete")),
        "GrafanaDashboard GrafanaFolder": _all_true,
        "GrafanaDatasource": _data_source,
    },
    "install.istio.io": {"IstioOperator": _field("status", "HEALTHY", 3)},
    "k8s.keycloak.org": {"Keycloak": _ready},
    "k8s.mariadb.com": {"Database Grant User": _ready, "MariaDB": _all_true, "SqlJob": _sql_job},
    "kafka.strimzi.io": {
        "Kafka KafkaBridge KafkaConnect KafkaConnector KafkaTopic KafkaUser": _all(
            _never("True", "NotReady"), _ready
        )
    },
    "karpenter.k8s.aws": {"EC2NodeClass": _ready},
    "karpenter.sh": {"NodePool": _ready},
    "keda.sh": {"ScaledJob ScaledObject": _scaler},
    "kyverno.io": {"Policy": _ready},
    "microgateway.airlock.com": {"*": _usual_signs},
    "minio.min.io": {"Tenant": _field("currentState", "Initialized")},
    "monitoring.coreos.com": {"Prometheus": _true("Available")},
    "networking.gke.io": {"ManagedCertificate": _field("certificateStatus", "Active")},
    "nmstate.io": {"NodeNetworkConfigurationPolicy": _available},
    "objectbucket.io": {"ObjectBucketClaim": _field("phase", "Bound", failed=("Failed",))},
    "ocs.openshift.io": {"StorageCluster": _available},
    "onepassword.com": {"OnePasswordItem": _ready},
    "opentelemetry.io": {"OpenTelemetryCollector": _collector},
    "operator.knative.dev": {"KnativeEventing KnativeServing": _ready},
    "operator.openshift.io": {
        "IngressController": _all(_available, _never("False", "DeploymentReplicasAllAvailable"))
    },
    "operator.victoriametrics.com": {"*": _field("updateStatus", "operational")},
    "operators.coreos.com": {"Subscription": _subscription},
    "policy": {"PodDisruptionBudget": _disruption_budget},
    "policy.open-cluster-management.io": {"Policy": _cluster_policy},
    "postgresql.cnpg.io": {"Cluster": _database_cluster},
    "projectcontour.io": {"HTTPProxy": _http_proxy},
    "rabbitmq.com": {
        "Binding Exchange Permission Policy Queue Shovel User Vhost": _ready,
        "RabbitmqCluster": _all(
            _never("False", "ReconcileSuccess"), _true("ClusterAvailable", "AllReplicasReady")
        ),
    },
    "route.openshift.io": {"Route": _admitted},
    "serving.knative.dev": {"Service": _ready},
    "snapshot.storage.k8s.io": {"VolumeSnapshot VolumeSnapshotContent": _field("readyToUse", True)},
    "source.toolkit.fluxcd.io": {"HelmRepository": _helm_repository},
}

RULES: dict[tuple[str, str], Rule] = {
    (group, kind): _all(_seen, rule)
    for group, rules in _TABLE.items()
    for kinds, rule in rules.items()
    for kind in kinds.split()
}
"""A `*` stands for any kind, or for the start of a group."""
