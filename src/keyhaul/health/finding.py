"""The health of one object, by the rule that a wait for it would use."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from keyhaul.errors import KeyhaulError
from keyhaul.health.pods import WORKLOADS, may_have_pods, pods_cause
from keyhaul.health.readiness import CLAIM, Judge, flux_judge
from keyhaul.health.scripts import ScriptJudge
from keyhaul.health.wait import Watch, state_of
from keyhaul.health.words import Public, Wording
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object, ObjectId
from keyhaul.state.report import Health

# Their kinds have no Ready condition. A CRD is awaited as it is applied, and is large.
_WITHOUT_READINESS = {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "certificates", "coordination", "discovery", "events"),
        *("flowcontrol.apiserver", "networking", "node", "resource", "scheduling", "storage"),
    )
}
_BY_ARGO = {"Degraded": Health.UNHEALTHY, "Missing": Health.MISSING, "Unknown": Health.UNKNOWN}
GONE = "it does not exist"


class Finding(NamedTuple):
    health: Health
    reason: str | None = None
    """Safe to show."""
    cause: str | None = None
    """The part of it that its pods gave."""
    has_pods: bool = False
    """It may change although the object does not."""


HEALTHY = Finding(Health.HEALTHY)


def standing_judge(object_id: ObjectId) -> Judge | None:
    return None if object_id.group in _WITHOUT_READINESS else flux_judge(object_id)


def unknown(error: KeyhaulError) -> Finding:
    return Finding(Health.UNKNOWN, f"keyhaul could not look: {error.message}")


async def finding_of(
    client: Client,
    discovery: Discovery,
    watch: Watch,
    live: Object | KeyhaulError | None,
    public: Callable[[], Awaitable[Public]],
    *,
    are_secrets_known: bool,
) -> Finding:
    """If its secrets are known as they stand in it, scrubbing is enough for its own conditions."""
    if isinstance(live, KeyhaulError):
        return unknown(live)
    state = await state_of(watch, live, discovery)
    if state is None:
        return HEALTHY
    if live is None:
        return Finding(Health.MISSING, GONE if discovery.versions(*watch.id.type) else state.reason)
    health = _BY_ARGO.get(state.health, Health.UNHEALTHY if state.final else Health.PROGRESSING)
    scrub, has_pods = client.transport.scrub, may_have_pods(watch.id, live)
    has_fixed_words = watch.id.type in (*WORKLOADS, CLAIM) or isinstance(watch.judge, ScriptJudge)
    is_plain = are_secrets_known or has_fixed_words
    words = await public() if has_pods or not is_plain else None
    reason = Wording(scrub, watch.id, None if is_plain else words)(state.reason)
    if has_pods and (cause := await pods_cause(client, watch.id, live, Wording(scrub, watch.id, words))):
        return Finding(
            Health.UNHEALTHY if cause.is_fault else health, f"{reason}; {cause.text}", cause.text, True
        )
    return Finding(health, reason, has_pods=has_pods)
