"""What other releases of Kubernetes have, and the one that the table comes from does not."""

NEWEST = "1.36"
"""Its additions are accepted with any value."""
NEWER_FIELDS = {
    "core.v1.PodCertificateProjection": ["userAnnotations"],
    "core.v1.PodSpec": ["schedulingGroup", "workloadRef"],
    "resource.v1.Device": ["nodeAllocatableResourceMappings"],
    "resource.v1.DeviceAttribute": ["bools", "ints", "strings", "versions"],
    "storage.v1.CSIDriverSpec": ["preventPodSchedulingIfMissing", "serviceAccountTokenInSecrets"],
}
NEWER_VALUES = {("resource.v1.DeviceToleration", "effect"): ["None"]}
NEWER_KINDS = ("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding")

# An apiVersion, the release that stopped serving it, and the kinds that went then.
_REMOVED = """
    admissionregistration.k8s.io/v1alpha1 1.32 ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    admissionregistration.k8s.io/v1beta1 1.22 MutatingWebhookConfiguration ValidatingWebhookConfiguration
    admissionregistration.k8s.io/v1beta1 1.34 ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    apiextensions.k8s.io/v1beta1 1.22 CustomResourceDefinition
    apiregistration.k8s.io/v1beta1 1.22 APIService
    apps/v1beta1 1.16 ControllerRevision Deployment StatefulSet
    apps/v1beta2 1.16 ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet
    autoscaling/v2beta1 1.25 HorizontalPodAutoscaler
    autoscaling/v2beta2 1.26 HorizontalPodAutoscaler
    batch/v1beta1 1.25 CronJob
    certificates.k8s.io/v1beta1 1.22 CertificateSigningRequest
    coordination.k8s.io/v1beta1 1.22 Lease
    discovery.k8s.io/v1beta1 1.25 EndpointSlice
    events.k8s.io/v1beta1 1.25 Event
    extensions/v1beta1 1.16 DaemonSet Deployment NetworkPolicy PodSecurityPolicy ReplicaSet
    extensions/v1beta1 1.22 Ingress
    flowcontrol.apiserver.k8s.io/v1beta1 1.26 FlowSchema PriorityLevelConfiguration
    flowcontrol.apiserver.k8s.io/v1beta2 1.29 FlowSchema PriorityLevelConfiguration
    flowcontrol.apiserver.k8s.io/v1beta3 1.32 FlowSchema PriorityLevelConfiguration
    networking.k8s.io/v1beta1 1.22 Ingress IngressClass
    node.k8s.io/v1beta1 1.25 RuntimeClass
    policy/v1beta1 1.25 PodDisruptionBudget PodSecurityPolicy
    rbac.authorization.k8s.io/v1beta1 1.22 ClusterRole ClusterRoleBinding Role RoleBinding
    scheduling.k8s.io/v1beta1 1.22 PriorityClass
    storage.k8s.io/v1alpha1 1.24 CSIStorageCapacity VolumeAttachment
    storage.k8s.io/v1beta1 1.22 CSIDriver CSINode StorageClass VolumeAttachment
    storage.k8s.io/v1beta1 1.27 CSIStorageCapacity
"""
REMOVED = {
    (api_version, kind): release
    for api_version, release, *kinds in map(str.split, _REMOVED.strip().splitlines())
    for kind in kinds
}
