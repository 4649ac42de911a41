"""Health as Argo CD has it, for waves and rollouts. A kind that it has no check for is healthy at once."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from keyhaul.health.readiness import CLAIM, Judge, Unready, condition, unavailable, unready
from keyhaul.model import CRD, Object, ObjectId, dig

# Argo CD ships a script for kinds of these groups. keyhaul goes by their conditions.
_KNOWN_GROUPS = """
    *.cnrm.cloud.google.com *.crossplane.io *.services.k8s.aws *.upbound.io acid.zalan.do
    addons.cluster.x-k8s.io apps.3scale.net apps.kruise.io apps.openshift.io argoproj.io astra.netapp.io
    beat.k8s.elastic.co bitnami.com camel.apache.org capabilities.3scale.net cassandra.rook.io
    cdi.kubevirt.io ceph.rook.io cert-manager.io certmanager.k8s.io clickhouse-keeper.altinity.com
    clickhouse.altinity.com cloudfront.aws.crossplane.io cluster.x-k8s.io controlplane.cluster.x-k8s.io
    coralogix.com core.gardener.cloud core.humio.com core.spinkube.dev datadoghq.com db.atlasgo.io
    elasticsearch.k8s.elastic.co external-secrets.io flagger.app flink.apache.org game.kruise.io
    gateway.networking.k8s.io gateway.solo.io gloo.solo.io grafana-org-operator.kubitus-project.gitlab.io
    grafana.integreatly.org helm.toolkit.fluxcd.io iam.aws.crossplane.io iammanager.keikoproj.io
    image.toolkit.fluxcd.io install.istio.io jaegertracing.io k8s.keycloak.org k8s.mariadb.com
    kafka.banzaicloud.io kafka.strimzi.io karpenter.k8s.aws karpenter.sh keda.sh kiali.io
    kubernetes-client.io kubevirt.io kustomize.toolkit.fluxcd.io kyverno.io lifecycle.keptn.sh
    logstash.k8s.elastic.co mariadb.mmontes.io metrics.keptn.sh microgateway.airlock.com minio.min.io
    monitoring.coreos.com networking.gke.io nmstate.io notification.toolkit.fluxcd.io numaflow.numaproj.io
    numaplane.numaproj.io objectbucket.io ocs.openshift.io onepassword.com openfaas.com opentelemetry.io
    operator.knative.dev operator.openshift.io operator.victoriametrics.com operators.coreos.com
    pkg.crossplane.io platform.confluent.io policy.open-cluster-management.io postgresql.cnpg.io
    proclaim.dogmatiq.io projectcontour.io promoter.argoproj.io psmdb.percona.com pulumi.com pxc.percona.com
    rabbitmq.com rds.aws.crossplane.io rollouts.kruise.io route.openshift.io route53.aws.crossplane.io
    s3.aws.crossplane.io services.cloud.sap.com serving.knative.dev serving.kserve.io
    snapshot.storage.k8s.io solr.apache.org source.toolkit.fluxcd.io sparkoperator.k8s.io spot.io
    stacks.crossplane.io tower.ansible.com trident.netapp.io work.karmada.io zookeeper.pravega.io
"""
_UNSCALABLE = ("FailedGetScale", "FailedUpdateScale", "FailedComputeMetricsReplicas", "InvalidSelector")


def argo_judge(customized: Sequence[str], object_id: ObjectId) -> Judge | None:
    """`customized` are the globs of GROUP/KIND for which argocd-cm has a check."""
    if judge := _BUILT_IN.get(object_id.type):
        return judge
    kind = "/".join(object_id.type)
    return unready if is_known(object_id) or any(fnmatchcase(kind, each) for each in customized) else None


def is_known(object_id: ObjectId) -> bool:
    """Whether Argo CD has a check for it with no word in argocd-cm."""
    return object_id.type in _BUILT_IN or _has_script(object_id.group)


@cache
def _has_script(group: str) -> bool:
    return any(fnmatchcase(group, each) for each in _KNOWN_GROUPS.split())


def _without_address(object_id: ObjectId, live: Object) -> Unready | None:
    wants_one = object_id.kind == "Ingress" or dig(live, "spec", "type") == "LoadBalancer"
    return (
        Unready("it has no address")
        if wants_one and not dig(live, "status", "loadBalancer", "ingress")
        else None
    )


def _autoscaler(_: ObjectId, live: Object) -> Unready | None:
    for name in ("AbleToScale", "ScalingActive"):
        reason = str(condition(live, name).get("reason"))
        if reason in _UNSCALABLE or fnmatchcase(reason, "FailedGet*Metric"):
            return Unready(reason, final=True)
    is_able = any(condition(live, name).get("status") == "True" for name in ("AbleToScale", "ScalingLimited"))
    return None if is_able else Unready("it is not able to scale yet")


def _daemon_set(object_id: ObjectId, live: Object) -> Unready | None:
    is_seen = dig(live, "status", "observedGeneration") == dig(live, "metadata", "generation")
    return (
        None
        if is_seen and dig(live, "spec", "updateStrategy", "type") == "OnDelete"
        else unready(object_id, live)
    )


_BUILT_IN: dict[tuple[str, str], Judge] = {
    **{("apps", kind): unready for kind in ("Deployment", "StatefulSet", "ReplicaSet")},
    ("apps", "DaemonSet"): _daemon_set,
    ("batch", "Job"): unready,
    ("", "Pod"): unready,
    ("", "Service"): _without_address,
    ("networking.k8s.io", "Ingress"): _without_address,
    ("autoscaling", "HorizontalPodAutoscaler"): _autoscaler,
    ("apiregistration.k8s.io", "APIService"): unavailable,
    CLAIM: unavailable,
    CRD: unavailable,
}
