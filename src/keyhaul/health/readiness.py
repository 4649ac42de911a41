"""Whether a live object has reached its desired state. A rule gives None, or what is still missing."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from keyhaul.model import CRD, Object, ObjectId, dig

CLAIM = ("", "PersistentVolumeClaim")
NOT_SEEN = "its controller has not seen this version yet"
_AWAITED_CONDITIONS = {CRD: "Established", ("apiregistration.k8s.io", "APIService"): "Available"}


@dataclass(frozen=True)
class Unready:
    reason: str
    final: bool = False
    """Waiting longer will not help."""
    health: str = ""
    """What Argo CD would call it, if neither Progressing nor, for a final one, Degraded."""


Judge = Callable[[ObjectId, Object], Unready | None]
Judges = Callable[[ObjectId], Judge | None]
"""Gives None for a kind that is ready as soon as it is applied."""


def usual_judge(object_id: ObjectId) -> Judge | None:
    return unready if has_readiness(object_id) else None


def flux_judge(object_id: ObjectId) -> Judge | None:
    return unavailable if has_readiness(object_id) or object_id.type == CLAIM else None


def has_readiness(object_id: ObjectId) -> bool:
    """Of the built-in kinds only workloads have any; a custom kind may have a Ready condition."""
    return object_id.type in _RULES or (
        "." in object_id.group and object_id.group != "rbac.authorization.k8s.io"
    )


def unready(object_id: ObjectId, live: Object) -> Unready | None:
    return _unseen(object_id, live) or _RULES.get(object_id.type, _by_conditions)(live)


def _unseen(object_id: ObjectId, live: Object) -> Unready | None:
    generation, observed = dig(live, "metadata", "generation"), dig(live, "status", "observedGeneration")
    # Some controllers write it as a string.
    if str(observed) not in ("None", str(generation)) or (observed is None and object_id.group == "apps"):
        return Unready(NOT_SEEN)
    return None


def unfinished(object_id: ObjectId, live: Object) -> Unready | None:
    """For a hook, which must run to its end: a Pod that is merely ready has not."""
    if object_id.type not in (("", "Pod"), ("argoproj.io", "Workflow")):
        return unready(object_id, live)
    phase = dig(live, "status", "phase") or "not set"
    return None if phase == "Succeeded" else Unready(f"its phase is {phase}", phase in ("Failed", "Error"))


def unavailable(object_id: ObjectId, live: Object) -> Unready | None:
    """As Flux has it from kstatus, for `wait` and health checks."""
    if dig(live, "metadata", "deletionTimestamp"):
        return Unready("it is being deleted")
    if object_id.type == CLAIM and dig(live, "status", "phase") != "Bound":
        return Unready("it is not bound")
    if (name := _AWAITED_CONDITIONS.get(object_id.type)) and condition(live, name).get("status") != "True":
        return Unready(f"it is not {name}: {explain(condition(live, name))}")
    if (reconciling := condition(live, "Reconciling")).get("status") == "True":
        return Unready(explain(reconciling))
    if dig(live, "spec", "updateStrategy", "type") == "OnDelete" and object_id.type == (
        "apps",
        "StatefulSet",
    ):
        return _unseen(object_id, live)  # such as a Vault, which is not ready until someone unseals it
    return unready(object_id, live) if has_readiness(object_id) else None


def condition(live: Object, name: str) -> Object:
    conditions = dig(live, "status", "conditions")
    return (
        next((each for each in conditions if dig(each, "type") == name), {})
        if isinstance(conditions, list)
        else {}
    )


def explain(found: Object) -> str:
    said = (in_words(found[key]) for key in ("reason", "message") if found.get(key))
    return ": ".join(said) or "no reason given"


def in_words(value: object) -> str:
    """A field of a status, which a controller may have left out or given any type."""
    if value is None or value == "":
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _count(live: Object, name: str) -> int:
    return int(dig(live, "status", name) or 0)


def _short_of(live: Object, wanted: int, **counts: str) -> Unready | None:
    for name, adjective in counts.items():
        if _count(live, name) < wanted:
            return Unready(f"{_count(live, name)} of {wanted} pods are {adjective}")
    return None


def _deployment(live: Object) -> Unready | None:
    progressing, wanted = condition(live, "Progressing"), live["spec"]["replicas"]
    if progressing.get("reason") == "ProgressDeadlineExceeded":
        return Unready(explain(progressing), final=True)
    old = _count(live, "replicas") - _count(live, "updatedReplicas")
    short = _short_of(live, wanted, updatedReplicas="up to date", availableReplicas="available")
    if short or old <= 0:
        return short
    return Unready("1 old pod remains" if old == 1 else f"{old} old pods remain")


def _stateful_set(live: Object) -> Unready | None:
    wanted, strategy = live["spec"]["replicas"], live["spec"]["updateStrategy"]
    rolled = (
        0 if strategy["type"] == "OnDelete" else wanted - (dig(strategy, "rollingUpdate", "partition") or 0)
    )
    return _short_of(live, rolled, updatedReplicas="up to date") or _short_of(
        live, wanted, readyReplicas="ready"
    )


def _daemon_set(live: Object) -> Unready | None:
    wanted = _count(live, "desiredNumberScheduled")
    rolled = 0 if live["spec"]["updateStrategy"]["type"] == "OnDelete" else wanted
    updated = _short_of(live, rolled, updatedNumberScheduled="up to date")
    return updated or _short_of(live, wanted, numberAvailable="available")


def _replica_set(live: Object) -> Unready | None:
    return _short_of(live, live["spec"]["replicas"], availableReplicas="available")


def _job(live: Object) -> Unready | None:
    if (failed := condition(live, "Failed")).get("status") == "True":
        return Unready(explain(failed), final=True)
    is_done = condition(live, "Complete").get("status") == "True" or live["spec"].get("suspend")
    return None if is_done else Unready("it has not completed")


def _pod(live: Object) -> Unready | None:
    phase = dig(live, "status", "phase")
    if phase == "Succeeded" or condition(live, "Ready").get("status") == "True":
        return None
    return Unready(f"its phase is {in_words(phase)}", final=phase == "Failed")


def _by_conditions(live: Object) -> Unready | None:
    ready, stalled = condition(live, "Ready"), condition(live, "Stalled")
    if ready.get("observedGeneration") not in (None, dig(live, "metadata", "generation")):
        return Unready(NOT_SEEN)
    if stalled.get("status") == "True":
        return Unready(explain(stalled), final=True)
    return Unready(explain(ready)) if ready and ready.get("status") != "True" else None


_RULES: dict[tuple[str, str], Callable[[Object], Unready | None]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("batch", "Job"): _job,
    ("", "Pod"): _pod,
}
