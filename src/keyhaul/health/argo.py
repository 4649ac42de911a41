"""Health as Argo CD has it, for waves, hooks and rollouts. A kind with no check is healthy at once."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from keyhaul.health.readiness import (
    CLAIM,
    Judge,
    Judges,
    Unready,
    condition,
    unavailable,
    unfinished,
    unready,
)
from keyhaul.health.scripts import Purpose, ScriptJudge, Scrub
from keyhaul.model import CRD, HealthScript, Object, ObjectId, dig
from keyhaul.tree.targets import Target

_IGNORE = "argocd.argoproj.io/ignore-healthcheck"
_UNSCALABLE = ("FailedGetScale", "FailedUpdateScale", "FailedComputeMetricsReplicas", "InvalidSelector")


def argo_judges(targets: Sequence[Target], purpose: Purpose, scrub: Scrub) -> Judges:
    """For one wait."""
    runaways: dict[HealthScript, Unready] = {}
    judges: dict[ObjectId, Judge | None] = {}
    for each in targets:
        if purpose == "application" and is_ignored(each.body):
            continue
        if script := _script_of(each):
            judges[each.id] = ScriptJudge(script, each.manifest, purpose, scrub, runaways)
        elif purpose != "hook" or each.id.type not in _BUILT_IN:
            judges[each.id] = _BUILT_IN.get(each.id.type) or _by_kind(each.id)
    return judges.get


def hook_judge(target: Target, scrub: Scrub) -> Judge:
    return argo_judges([target], "hook", scrub)(target.id) or unfinished


def is_ignored(body: Object) -> bool:
    """It has no say in the health of its Application. Its wave still waits for it."""
    return bool(dig(body, "metadata", "annotations", _IGNORE) == "true")


def _script_of(target: Target) -> HealthScript | None:
    if not target.policy.health_scripts:
        return None
    from keyhaul.dialects.argo.health_scripts import script_for

    return script_for(target.policy.health_scripts, target.id.type)


def _by_kind(object_id: ObjectId) -> Judge | None:
    if not object_id.group:
        return None
    from keyhaul.health.known_kinds import rule_of

    rule = rule_of(*object_id.type)
    return (lambda _, live: rule({**live, "kind": object_id.kind})) if rule else None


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
