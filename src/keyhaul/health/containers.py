"""Why one Pod is not ready, by the status that the scheduler and the kubelet have given it.

A termination message is never read, nor the message of a failed start or hook: they may hold a program's
output, its arguments or its environment.
"""

import re
from datetime import datetime
from typing import NamedTuple

from keyhaul.health.readiness import condition
from keyhaul.health.words import Wording
from keyhaul.model import Object, dig

PATIENCE_SECONDS = 300
"""For a container that runs to become ready."""
_STARTING = ("ContainerCreating", "PodInitializing", "")
_PULLS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
# The kubelet goes back and forth between the error and its back-off, which repeats the error.
_BACK_OFF = re.compile(r'Back-off pulling image "[^"]*"(?:: (?:ErrImagePull: )?)?')
_CODE = re.compile(r"[A-Za-z]{1,64}")


class Cause(NamedTuple):
    text: str
    """Safe to show."""
    is_fault: bool = True
    """Otherwise a pod that starts well passes through it too."""


def cause_in(pod: Object, shown: Wording, now: float) -> Cause | None:
    status = pod.get("status") or {}
    if status.get("phase") == "Succeeded" or condition(pod, "Ready").get("status") == "True":
        return None
    if status.get("phase") == "Failed" and status.get("reason"):  # evicted, or refused by its node
        return Cause(f"it has failed ({_code(status)}): {shown(status.get('message') or 'no reason given')}")
    if (scheduled := condition(pod, "PodScheduled")).get("status") == "False":
        said = shown(scheduled.get("message") or "no reason given")
        return Cause(f"it cannot be scheduled: {said}", scheduled.get("reason") != "SchedulingGated")
    causes = []
    for part, noun in (("initContainer", "init container"), ("container", "container")):
        specs = {each["name"]: each for each in dig(pod, "spec", f"{part}s") or ()}
        for each in status.get(f"{part}Statuses") or ():
            if not each.get("ready") and (found := _of_container(each, specs.get(each["name"], {}), shown)):
                causes.append(found._replace(text=f"{noun} {shown(each['name'])} {found.text}"))
    cause = max(causes, key=lambda each: each.is_fault, default=None)
    since = condition(pod, "Ready").get("lastTransitionTime")
    if cause and since and cause.text.endswith("probe"):
        return cause._replace(is_fault=now - datetime.fromisoformat(since).timestamp() > PATIENCE_SECONDS)
    return cause


def is_being_set_up(pod: Object) -> bool:
    """It has a node, and no container yet. Only an Event says what is in the way."""
    statuses = dig(pod, "status", "initContainerStatuses") or dig(pod, "status", "containerStatuses")
    return bool(statuses) and dig(statuses[0], "state", "waiting", "reason") in _STARTING


def _of_container(status: Object, spec: Object, shown: Wording) -> Cause | None:
    waiting, ended = dig(status, "state", "waiting"), dig(status, "state", "terminated")
    last = dig(status, "lastState", "terminated")
    if ended and status.get("restartCount") and (ended.get("exitCode") or last):
        return Cause(f"is in a crash loop: it {_ending(ended)}")
    if ended:
        return Cause(_ending(ended)) if ended.get("exitCode") else None
    if waiting is None:
        before = f"{_ending(last)}, and now " if last and last.get("exitCode") else ""
        if spec.get("startupProbe") and not status.get("started"):
            return Cause(f"{before}has not passed its startup probe", is_fault=False)
        if spec.get("readinessProbe"):
            return Cause(f"{before}fails its readiness probe", is_fault=False)
        return Cause(f"{before}runs again", is_fault=False) if before else None
    reason, message = waiting.get("reason") or "", waiting.get("message") or ""
    if reason == "CrashLoopBackOff":
        return Cause("is in a crash loop" + (f": it {_ending(last)}" if last else ""))
    if reason in _PULLS:
        said = _BACK_OFF.sub("", message)
        return Cause(f"cannot pull the image {shown(spec.get('image'))}" + (said and f": {shown(said)}"))
    if reason == "CreateContainerConfigError":
        return Cause(f"cannot start: {shown(message or reason)}")
    return None if reason in _STARTING else Cause(f"cannot start ({_code(waiting)})")


def _ending(terminated: Object) -> str:
    code, reason = terminated.get("exitCode"), _code(terminated)
    if reason == "OOMKilled":
        return f"ran out of memory (OOMKilled, exit code {code})"
    return f"exited with code {code}" + ("" if reason in ("Error", "Completed") else f" ({reason})")


def _code(state: Object) -> str:
    reason = str(state.get("reason") or "")
    return reason if _CODE.fullmatch(reason) else "Error"
