"""Tells whether a hook is running. One that is may be a migration, so nothing ends or replaces it."""

import asyncio
import time
from collections.abc import Iterable

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig
from keyhaul.waiting import waiting_for

PAUSE_SECONDS = 0.5
_JOBS = Resource("batch", "v1", "Job", "jobs", namespaced=True)
_PODS = Resource("", "v1", "Pod", "pods", namespaced=True)
_WORKFLOWS = Resource("argoproj.io", "v1alpha1", "Workflow", "workflows", namespaced=True)
_RUNNABLE = {(each.group, each.kind): each for each in (_JOBS, _PODS, _WORKFLOWS)}
_ABOUT_TO_START = ("PodInitializing", "ContainerCreating")


def can_run(hook: ObjectId) -> bool:
    return hook.type in _RUNNABLE


async def read_hook(client: Client, hook: ObjectId) -> Object | None:
    return await client.get(_RUNNABLE[hook.type], hook.namespace, hook.name)


def has_ended(live: Object) -> bool:
    if dig(live, "status", "phase") in ("Succeeded", "Failed", "Error"):
        return True
    conditions = dig(live, "status", "conditions") or ()
    return any(
        each.get("type") in ("Complete", "Failed") and each.get("status") == "True" for each in conditions
    )


async def first_running(client: Client, hooks: Iterable[ObjectId]) -> ObjectId | None:
    for hook in sorted(filter(can_run, hooks)):
        try:
            live = await read_hook(client, hook)
        except KeyhaulError as error:
            if error.temporary:  # when in doubt, it runs
                return hook
            raise
        if live and not has_ended(live) and await _is_running(client, hook, live):
            return hook
    return None


async def wait_while_running(client: Client, hooks: Iterable[ObjectId], seconds: float) -> ObjectId | None:
    """Returns a hook that still runs when the time is up."""
    hooks, deadline = set(hooks), time.monotonic() + seconds
    while hook := await first_running(client, hooks):
        with waiting_for(f"the hook {hook} of an earlier run to finish"):
            while await first_running(client, [hook]):
                if (left := deadline - time.monotonic()) <= 0:
                    return hook
                await asyncio.sleep(min(2 * PAUSE_SECONDS, left))
    return None


async def _is_running(client: Client, hook: ObjectId, live: Object) -> bool:
    if hook.kind == _PODS.kind:
        return _is_pod_running(live)
    if hook.kind == _WORKFLOWS.kind:
        return bool(dig(live, "status", "phase") == "Running")
    labels = dig(live, "spec", "selector", "matchLabels") or {"job-name": hook.name}
    selector = ",".join(f"{name}={value}" for name, value in labels.items())
    try:
        pods = [pod async for pod in client.list(_PODS, hook.namespace, labels=selector)]
    except KeyhaulError:
        pods = []
    if any(map(_is_pod_running, pods)):
        return True
    phases = [dig(pod, "status", "phase") for pod in pods]
    if all(phase in ("Succeeded", "Failed") for phase in phases):
        # Its active pod cannot be seen, or the Job has yet to take note of one that succeeded.
        return bool(dig(live, "status", "active")) or (bool(phases) and "Failed" not in phases)
    return False


def _is_pod_running(pod: Object) -> bool:
    status = pod.get("status") or {}
    if has_ended(pod):
        return False
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    states = [each.get("state") or {} for each in containers]
    if any("running" in state for state in states):
        return True
    # A pod in a crash loop keeps the phase Running.
    if any(map(_is_stuck, states)):
        return False
    is_between_containers = any("terminated" in state for state in states)
    return is_between_containers or status.get("phase") in ("Running", "Unknown")


def _is_stuck(state: Object) -> bool:
    reason = dig(state, "waiting", "reason")
    return bool(dig(state, "terminated", "exitCode") or (reason and reason not in _ABOUT_TO_START))
