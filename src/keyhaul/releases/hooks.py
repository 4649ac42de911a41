"""A chart's hooks, and what they may displace: helm deletes whatever has a hook's name. No I/O."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from keyhaul.apply.ownership import sync_of
from keyhaul.errors import KeyhaulError, OwnershipError, PruneHeldError
from keyhaul.kube.discovery import Discovery
from keyhaul.model import CRD, Object, ObjectId, dig
from keyhaul.prune.rules import HOW_TO_CONFIRM, danger_of_deleting, is_confirmed, opts_out
from keyhaul.releases.history import objects_by_id
from keyhaul.state.settings import SyncSettings

_BEFORE = "before-hook-creation"
_CAN_FAIL = (("batch", "Job"), ("", "Pod"))


class ChartHook(NamedTuple):
    body: Object
    events: Collection[str]
    is_deleted_before: bool
    is_deleted_after: bool


Hooks = dict[ObjectId, ChartHook]


def hooks_of(record: Object, discovery: Discovery, *, tests: bool = False) -> Hooks:
    """Either the tests or all the others."""
    found = {}
    for hook in record.get("hooks") or ():
        events = {each for each in hook.get("events") or () if each.startswith("test") == tests}
        policies = hook.get("delete_policies") or [_BEFORE]
        objects = objects_by_id({**hook, "namespace": record["namespace"]}, discovery) if events else {}
        for object_id, body in objects.items():
            after = "hook-succeeded" in policies or (
                "hook-failed" in policies and object_id.type in _CAN_FAIL
            )
            may_go = object_id.type != CRD
            found[object_id] = ChartHook(body, events, may_go and _BEFORE in policies, may_go and after)
    return found


def run_at(hooks: Hooks, *events: str) -> Hooks:
    return {key: hook for key, hook in hooks.items() if any(each in hook.events for each in events)}


def left_over(hooks: Hooks, live: Mapping[ObjectId, Object]) -> set[ObjectId]:
    """Those whose last run is in their way, though its policy would have had it deleted at its end."""
    return {
        key
        for key, hook in hooks.items()
        if hook.is_deleted_after
        and not hook.is_deleted_before
        and dig(live.get(key), "metadata", "annotations", "helm.sh/hook")
    }


def displacement(
    object_id: ObjectId, hook: ChartHook, live: Object, settings: SyncSettings, *, was_declared: bool
) -> KeyhaulError | None:
    """For a live object that nothing declares now. `was_declared` says that a release of this sync had it."""
    if not (hook.is_deleted_before or hook.is_deleted_after):
        return None
    message = "a hook of the chart has its name, so helm would delete it"
    is_last_run = bool(dig(live, "metadata", "annotations", "helm.sh/hook"))
    danger = danger_of_deleting(object_id, live)
    # Charts mark a hook with resource-policy: keep, and helm replaces it all the same.
    if opts_out(live) and not (is_last_run and opts_out(hook.body) and not danger):
        return OwnershipError(f"{message}, though it is annotated to stay", hint="rename the hook")
    if is_confirmed(live, settings):
        return None
    if danger:
        return PruneHeldError(f"{message}, and {danger}", hint=HOW_TO_CONFIRM)
    if is_last_run or was_declared or sync_of(live) == str(settings.name) or settings.adopt:
        return None
    return OwnershipError(message, hint="rename one of the two, or give the object up with --adopt")
