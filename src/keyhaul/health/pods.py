"""Why a workload is not ready: finds the pods of its newest revision, or what keeps them from being made."""

import re
from collections.abc import Collection

from keyhaul.errors import KeyhaulError
from keyhaul.health.containers import Cause, cause_in, is_being_set_up
from keyhaul.health.readiness import condition
from keyhaul.health.words import Wording
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig

POD = ("", "Pod")
WORKLOADS = {
    POD,
    ("batch", "Job"),
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
}
PODS = Resource("", "v1", "Pod", "pods", namespaced=True)
UNSEEN = "its pods' reason is unknown"
_EVENTS = Resource("", "v1", "Event", "events", namespaced=True)
_REPLICA_SETS = Resource("apps", "v1", "ReplicaSet", "replicasets", namespaced=True)
_REVISION = "deployment.kubernetes.io/revision"
_SETTING_UP = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_MOST_PODS = 2000
# Each attempt names another pod.
_ATTEMPT = re.compile(r'^.*?pods "[^"]*" is forbidden: |^Error creating: |^.*? failed error: ', re.DOTALL)
_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


def may_have_pods(object_id: ObjectId, live: Object) -> bool:
    """Until its controller has seen this version, the pods are those of an earlier one."""
    if object_id.type not in WORKLOADS or dig(live, "metadata", "deletionTimestamp"):
        return False
    if object_id.type == POD:
        return True
    if object_id.kind == "Job":
        return bool(dig(live, "status", "startTime"))
    if object_id.kind == "DaemonSet":  # one whose pods are refused is never marked as seen
        return bool(dig(live, "status", "desiredNumberScheduled"))
    return bool(dig(live, "status", "observedGeneration") == dig(live, "metadata", "generation"))


async def pods_cause(client: Client, object_id: ObjectId, live: Object, shown: Wording) -> Cause | None:
    """For one that is not ready and `may_have_pods`. The client's rights decide what is seen."""
    search = _Search(client, object_id, live, shown)
    try:
        return await search.cause()
    except KeyhaulError as error:
        if isinstance(error, ApiError) and error.status == 403:
            who = client.transport.user or "keyhaul"
            return Cause(f"{UNSEEN}, since {who} may not list {search.reading.plural}", is_fault=False)
        return Cause(f"{UNSEEN}, since the {search.reading.plural} could not be listed", is_fault=False)


class _Search:
    def __init__(self, client: Client, object_id: ObjectId, live: Object, shown: Wording) -> None:
        self._client, self._kind, self._live, self._shown = client, object_id.kind, live, shown
        self._namespace, self._uid = live["metadata"]["namespace"], live["metadata"]["uid"]
        self.reading = PODS

    async def cause(self) -> Cause | None:
        if (refusal := condition(self._live, "ReplicaFailure")).get("reason") == "FailedCreate":
            return self._refusal(refusal)
        if (refusal := condition(self._live, "Progressing")).get("reason") == "ReplicaSetCreateError":
            return self._refusal(refusal)
        pods = [self._live] if self._kind == "Pod" else await self._pods()
        new, now = list(filter(self._is_new, pods)), self._client.cluster.server_time()
        causes = [self._of(pod, found) for pod in new if (found := cause_in(pod, self._shown, now))]
        if fault := next((each for each in causes if each.is_fault), None):
            return fault
        pod = next(filter(is_being_set_up, new), None)
        if pod and (event := await self._last_event(pod["metadata"]["uid"], _SETTING_UP)):
            return self._of(pod, Cause(f"it cannot be set up: {self._shown(event.get('message'))}"))
        if causes:
            return causes[0]
        if self._kind in ("StatefulSet", "DaemonSet", "Job") and (
            event := await self._last_event(self._uid, ("FailedCreate",))
        ):
            return self._refusal(event)
        for pod in pods if self._kind == "StatefulSet" and not new else ():
            if cause_in(pod, self._shown, now):  # its controller waits for that one before it replaces any
                return self._of(pod, Cause("it is of an earlier revision, and not ready", is_fault=False))
        return None

    def _of(self, pod: Object, cause: Cause) -> Cause:
        return (
            cause
            if pod is self._live
            else cause._replace(text=f"pod {pod['metadata']['name']}: {cause.text}")
        )

    def _refusal(self, said: Object) -> Cause:
        return Cause(f"its pods cannot be made: {self._shown(_ATTEMPT.sub('', said.get('message') or ''))}")

    def _is_new(self, pod: Object) -> bool:
        labels = pod["metadata"].get("labels") or {}
        if self._kind == "StatefulSet":
            return bool(labels.get("controller-revision-hash") == dig(self._live, "status", "updateRevision"))
        if self._kind == "DaemonSet":
            wanted = dig(self._live, "metadata", "annotations", "deprecated.daemonset.template.generation")
            return wanted in (None, labels.get("pod-template-generation"))
        return True

    async def _pods(self) -> list[Object]:
        owner, selector = self._uid, _selector(dig(self._live, "spec", "selector") or {})
        if self._kind == "Deployment":
            revision = dig(self._live, "metadata", "annotations", _REVISION)
            sets = await self._owned(_REPLICA_SETS, owner, selector)
            newest = [each for each in sets if dig(each, "metadata", "annotations", _REVISION) == revision]
            if not newest:
                return []
            owner = newest[0]["metadata"]["uid"]
        return await self._owned(PODS, owner, selector)

    async def _owned(self, resource: Resource, owner: str, selector: str) -> list[Object]:
        self.reading, found = resource, []
        listing = self._client.list(
            resource, self._namespace, labels=selector, metadata_only=resource is not PODS
        )
        async for each in listing:
            metadata = each["metadata"]
            is_owned = any(one.get("uid") == owner for one in metadata.get("ownerReferences") or ())
            if is_owned and not metadata.get("deletionTimestamp"):
                found.append(each)
            if len(found) >= _MOST_PODS:
                break
        return found

    async def _last_event(self, uid: str, reasons: Collection[str]) -> Object | None:
        """If it has one of these reasons. A later one says that the object has got further."""
        self.reading = _EVENTS
        listing = self._client.list(_EVENTS, self._namespace, fields=f"involvedObject.uid={uid}")
        events = [each async for each in listing if each.get("reason") != "Scheduled"]
        last = max(events, key=_age, default=None)
        return last if last and last.get("reason") in reasons else None


def _age(event: Object) -> tuple[str, int, str]:
    version = event["metadata"]["resourceVersion"]
    return event.get("lastTimestamp") or event.get("eventTime") or "", len(version), version


def _selector(selector: Object) -> str:
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for each in selector.get("matchExpressions") or ():
        terms.append(_OPERATORS[each["operator"]].format(each["key"], ",".join(each.get("values") or ())))
    return ",".join(terms)
