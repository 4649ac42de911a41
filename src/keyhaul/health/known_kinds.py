"""The rule for each kind that Argo CD ships a check for."""

from functools import cache

from keyhaul.health.custom_kinds import RULES, Rule, by_convention

_WITHOUT_A_RULE = """
    apps.3scale.net/APIManager apps.kruise.io/AdvancedCronJob,BroadcastJob,CloneSet,DaemonSet
    apps.kruise.io/StatefulSet apps.openshift.io/DeploymentConfig
    astra.netapp.io/AppVault,Application,Backup,ExecHooksRun
    astra.netapp.io/ResourceBackup,ResticVolumeBackup,Snapshot beat.k8s.elastic.co/Beat
    camel.apache.org/Integration capabilities.3scale.net/ActiveDoc,Application,ApplicationAuth,Backend
    capabilities.3scale.net/CustomPolicyDefinition,DeveloperAccount,DeveloperUser,OpenAPI
    capabilities.3scale.net/Product,ProxyConfigPromote,Tenant cassandra.rook.io/Cluster
    cdi.kubevirt.io/DataVolume certmanager.k8s.io/Certificate,Issuer
    clickhouse-keeper.altinity.com/ClickHouseKeeperInstallation clickhouse.altinity.com/ClickHouseInstallation
    controlplane.cluster.x-k8s.io/AWSManagedControlPlane coralogix.com/Alert,RecordingRuleGroupSet
    core.gardener.cloud/Shoot core.humio.com/HumioAction,HumioAlert,HumioCluster,HumioIngestToken
    core.humio.com/HumioParser,HumioRepository,HumioView core.spinkube.dev/SpinApp
    db.atlasgo.io/AtlasMigration,AtlasSchema flink.apache.org/FlinkDeployment
    game.kruise.io/GameServer,GameServerSet
    gateway.solo.io/Gateway,MatchableHttpGateway,RouteOption,RouteTable
    gateway.solo.io/VirtualHostOption,VirtualService gloo.solo.io/Proxy,Settings,Upstream,UpstreamGroup
    grafana-org-operator.kubitus-project.gitlab.io/* helm.toolkit.fluxcd.io/HelmRelease
    iammanager.keikoproj.io/Iamrole image.toolkit.fluxcd.io/ImagePolicy,ImageRepository,ImageUpdateAutomation
    jaegertracing.io/Jaeger k8s.mariadb.com/Backup kafka.banzaicloud.io/KafkaCluster karpenter.sh/NodeClaim
    kiali.io/Kiali kubernetes-client.io/ExternalSecret kubevirt.io/VirtualMachine,VirtualMachineInstance
    kustomize.toolkit.fluxcd.io/Kustomization
    lifecycle.keptn.sh/KeptnAppVersion,KeptnEvaluation,KeptnTask,KeptnWorkloadInstance
    lifecycle.keptn.sh/KeptnWorkloadVersion logstash.k8s.elastic.co/Logstash mariadb.mmontes.io/MariaDB
    metrics.keptn.sh/Analysis,KeptnMetric notification.toolkit.fluxcd.io/Receiver
    numaflow.numaproj.io/InterStepBufferService,MonoVertex,Pipeline,Vertex
    numaplane.numaproj.io/ISBServiceRollout,MonoVertexRollout,NumaflowControllerRollout,PipelineRollout
    openfaas.com/Function platform.confluent.io/Connect,Connector,ControlCenter,Kafka
    platform.confluent.io/KsqlDB,SchemaRegistry,Zookeeper
    policy.open-cluster-management.io/CertificatePolicy,ConfigurationPolicy,OperatorPolicy
    proclaim.dogmatiq.io/DNSSDServiceInstance projectcontour.io/ExtensionService
    promoter.argoproj.io/ArgoCDCommitStatus,ChangeTransferPolicy,ClusterScmProvider,CommitStatus
    promoter.argoproj.io/GitCommitStatus,GitRepository,PromotionStrategy,PullRequest
    promoter.argoproj.io/ScmProvider,TimedCommitStatus,WebRequestCommitStatus
    psmdb.percona.com/PerconaServerMongoDB pulumi.com/Stack pxc.percona.com/PerconaXtraDBCluster
    rollouts.kruise.io/Rollout services.cloud.sap.com/ServiceBinding,ServiceInstance
    serving.kserve.io/InferenceService solr.apache.org/SolrCloud
    source.toolkit.fluxcd.io/Bucket,GitRepository,HelmChart,OCIRepository
    sparkoperator.k8s.io/SparkApplication spot.io/SpotDeployment tower.ansible.com/AnsibleJob
    trident.netapp.io/TridentBackendConfig,TridentOrchestrator
    work.karmada.io/ClusterResourceBinding,ResourceBinding zookeeper.pravega.io/ZookeeperCluster
"""
_KNOWN: dict[tuple[str, str], Rule] = {
    (entry.partition("/")[0], kind): by_convention
    for entry in _WITHOUT_A_RULE.split()
    for kind in entry.partition("/")[2].split(",")
} | RULES


@cache
def rule_of(group: str, kind: str) -> Rule | None:
    parts = group.split(".")
    families = (".".join(["*", *parts[start:]]) for start in range(1, len(parts)))
    keys = [(group, kind), *((each, "*") for each in (group, *families))]
    return next((_KNOWN[each] for each in keys if each in _KNOWN), None)
