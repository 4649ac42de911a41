"""The kinds that scale a workload."""

from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig

HPAS = Resource("autoscaling", "v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers", namespaced=True)
SCALED_OBJECTS = Resource("keda.sh", "v1alpha1", "ScaledObject", "scaledobjects", namespaced=True)
AUTOSCALERS = ((HPAS.group, HPAS.kind), (SCALED_OBJECTS.group, SCALED_OBJECTS.kind))


def scaled_by(autoscaler: ObjectId, body: Object) -> ObjectId | None:
    """The workload that an object scales, if it is an autoscaler."""
    if autoscaler.type not in AUTOSCALERS:
        return None
    target = dig(body, "spec", "scaleTargetRef")
    # These are KEDA's defaults.
    group = str(dig(target, "apiVersion") or "apps/v1").rpartition("/")[0]
    kind = str(dig(target, "kind") or "Deployment")
    return ObjectId(group, kind, autoscaler.namespace, str(dig(target, "name")))
