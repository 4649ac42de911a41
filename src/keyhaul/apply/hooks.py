"""Runs Argo CD hooks: objects that are made for one sync, waited for, and deleted by their policy."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from msgspec import structs

from keyhaul.apply.immutable import STORAGE
from keyhaul.apply.ownership import ARGO, claims, release_of, sync_of
from keyhaul.apply.plan import Change, Step
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.running import (
    PAUSE_SECONDS,
    can_run,
    first_running,
    has_ended,
    read_hook,
    wait_while_running,
)
from keyhaul.apply.writer import Writer, await_deletion
from keyhaul.errors import InterruptedWaitError, KeyhaulError, OwnershipError, RejectedError
from keyhaul.health.argo import hook_judge
from keyhaul.health.expressions import rule_for
from keyhaul.health.readiness import Unready, unfinished
from keyhaul.health.wait import Watch, wait_for
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import CRD, NAMESPACE, TASKS, Object, ObjectId, dig
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.targets import Target
from keyhaul.waiting import waiting_for

_NEVER_DELETED = (CRD, NAMESPACE, *STORAGE)
"""Each would take other objects, or data, with it."""
_HOOK_MARKS = ("argocd.argoproj.io/hook", "helm.sh/hook")
_SPARED = "keyhaul.dev/delete-when-finished"
"""On a hook that its policy would have deleted while it was running."""
_SHORTEST_JOB_TTL = 30
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5
_LONGEST_NAME = 63


@dataclass(frozen=True, repr=False)
class HookRun:
    target: Target
    resource: Resource
    id: ObjectId
    """With the name that it was given, for a generateName."""
    uid: str
    is_kept: bool = False
    """It was an ordinary object before it was a hook, so no delete policy applies to it."""


class HookFailedError(KeyhaulError):
    """The hook was made, and failed or did not finish in time. `run` is for clean_up_hooks."""

    code = "hook-failed"
    run: HookRun


def former_object(target: Target, recorder: Recorder, graph: Graph) -> str:
    """The uid of the ordinary object that the inventory has under a hook's name, or nothing."""
    entry = recorder.entries.get(target.id)
    if entry is None:
        return ""
    node = graph.nodes.get(entry.unit)
    if node and node.unit and (node.unit.errors or not node.unit.is_followed):
        raise OwnershipError(
            f"the hook's name is taken by an object of {entry.unit}, which may still declare it",
            hint="mend that unit, or rename the hook",
        )
    # The hook is about to change it, so it must be compared again if Git takes it back.
    recorder.entries[target.id] = structs.replace(entry, digest="")
    return entry.uid


async def run_hook(
    client: Client, discovery: Discovery, target: Target, settings: SyncSettings, former_uid: str = ""
) -> HookRun | None:
    """None for a dry run, which only validates. `former_uid` is from `former_object`."""
    kind = target.body["apiVersion"], target.id.kind
    try:
        resource = discovery.find(*kind) or (await discover(client)).find(*kind)
        if resource is None:
            if settings.dry_run:  # its CRD may be a part of the same sync
                return None
            raise RejectedError(f"the cluster does not serve {kind[1]} in {kind[0]}")
        previous = await _previous(client, resource, target, settings.adopt)
        if settings.dry_run:
            await _validate(client, resource, target)
            return None
        if await _await_earlier_runs(client, resource, target, previous, settings):
            previous = await _previous(client, resource, target, settings.adopt)
        is_kept = previous is not None and _may_hold_data(target, previous, former_uid)
        made, is_new = await _make(client, resource, _observable(target), previous, is_kept, settings)
    except KeyhaulError as error:
        raise target.blame(error) from None
    made_id = target.id._replace(name=made["metadata"]["name"])
    run = HookRun(target, resource, made_id, made["metadata"]["uid"], is_kept)
    rule, deleted = rule_for(run.id, target.policy.health_rules), Unready("it was deleted", final=True)
    judge = hook_judge(target, client.transport.scrub)
    watch = Watch(run.id, judge, rule, deleted, lambda error: error, target.manifest)
    may_take_time = can_run(run.id) or rule or watch.judge is not unfinished
    with waiting_for(f"the hook {run.id} to finish") if may_take_time else nullcontext():
        problems = await _wait(client, discovery, watch, settings)
    is_interrupted = settings.interruption is not None and settings.interruption.is_set()
    if problems and is_interrupted:
        await _make_way(client, run)
        raise target.blame(_interrupted(run.id))
    for problem in problems:
        hint = None if is_new else "it is left from an earlier sync: delete it, or add BeforeHookCreation"
        failure = HookFailedError(
            f"hook {problem.message}", subject=str(run.id), details=problem.details, hint=hint
        )
        failure.run, failure.temporary = run, problem.temporary
        raise target.blame(failure)
    return run


async def await_earlier_runs(
    client: Client, discovery: Discovery, hooks: Sequence[Target], settings: SyncSettings
) -> None:
    """For before the first wave, whose hooks may replace the account or Secret that a running one uses."""
    for target in hooks:
        resource = discovery.find(target.body["apiVersion"], target.id.kind)
        if resource and can_run(target.id) and not settings.dry_run:
            try:
                previous = await _previous(client, resource, target, settings.adopt)
                await _await_earlier_runs(client, resource, target, previous, settings)
            except KeyhaulError as error:
                raise target.blame(error) from None


async def _await_earlier_runs(
    client: Client, resource: Resource, target: Target, previous: Object | None, settings: SyncSettings
) -> bool:
    """Whether there was one to wait for. Raises if the hook must not start now."""
    earlier = {target.id: previous} if previous else await _generated_runs(client, resource, target)
    waited_for = await first_running(client, earlier)
    running = await wait_while_running(client, earlier, settings.timeout) if waited_for else None
    if settings.interruption and settings.interruption.is_set():
        raise _interrupted(target.id)
    if running:
        state = unfinished(running, await read_hook(client, running) or {})
        reason = f": {client.transport.scrub(state.reason, running)}" if state else ""
        failure = HookFailedError(
            f"hook is still running after {settings.timeout:g} s{reason}",
            subject=str(running),
            hint="it is left from an earlier sync: let it finish, or delete it",
        )
        failure.run = HookRun(target, resource, running, earlier[running]["metadata"]["uid"])
        failure.temporary = True
        raise failure
    if waited_for and previous:  # its own sync is no longer there to delete it
        await _spare(client, resource, target.id, previous["metadata"]["uid"])
    return waited_for is not None


async def _generated_runs(client: Client, resource: Resource, target: Target) -> dict[ObjectId, Object]:
    """The unfinished runs of a hook with generateName."""
    metadata, runs = target.body["metadata"], {}
    if metadata.get("name") or not can_run(target.id):
        return {}
    prefix = metadata["generateName"]
    with suppress(ApiError):  # an account may create what it may not list
        async for live in client.list(resource, target.id.namespace):
            is_ours = live["metadata"].get("generateName") == prefix and sync_of(live) == sync_of(target.body)
            if is_ours and not has_ended(live):
                runs[target.id._replace(name=live["metadata"]["name"])] = live
    return runs


async def _wait(
    client: Client, discovery: Discovery, watch: Watch, settings: SyncSettings
) -> list[KeyhaulError]:
    """An interruption is passed on only at a moment when the hook is not running."""
    may_end = asyncio.Event()

    async def pass_on(interruption: asyncio.Event) -> None:
        await interruption.wait()
        while await _may_be_running(client, discovery, watch):
            await asyncio.sleep(PAUSE_SECONDS)
        may_end.set()

    passing = asyncio.create_task(pass_on(settings.interruption or asyncio.Event()))
    try:
        return await wait_for(client, discovery, [watch], settings.timeout, may_end)
    finally:
        passing.cancel()


async def _may_be_running(client: Client, discovery: Discovery, watch: Watch) -> bool:
    """One that has just ended counts too, so that the wait sees its outcome."""
    hook = watch.id
    with suppress(KeyhaulError):
        if await first_running(client, [hook]):
            return True
        if can_run(hook):
            return has_ended(await read_hook(client, hook) or {})
        # Of a kind with a health rule, nothing says more than that some controller has taken it up.
        served = discovery.versions(*hook.type) if watch.is_customized else ()
        return bool(served and dig(await client.get(served[0], hook.namespace, hook.name), "status"))
    return True


def _interrupted(hook: ObjectId) -> InterruptedWaitError:
    return InterruptedWaitError("the wait for the hook was interrupted", subject=str(hook))


async def _make_way(client: Client, run: HookRun) -> None:
    """An interrupted task must not block the next run under its name, nor start later beside it."""
    is_replaced = run.target.body["metadata"].get("name") and _is_deleted(run.target, "BeforeHookCreation")
    if can_run(run.id) and not is_replaced:
        if await first_running(client, [run.id]):
            await _spare(client, run.resource, run.id, run.uid)
        else:
            await client.delete(run.resource, run.id.namespace, run.id.name, run.uid)


async def _spare(client: Client, resource: Resource, hook: ObjectId, uid: str) -> None:
    """Has the hook's next run replace this one, whatever its policy."""
    patch = {"metadata": {"uid": uid, "annotations": {_SPARED: "true"}}}
    try:
        await client.merge(resource, hook.namespace, hook.name, patch)
    except ApiError as error:
        if error.status != 404:
            raise


async def clean_up_hooks(
    client: Client, runs: Sequence[HookRun], *, succeeded: bool | None
) -> list[KeyhaulError]:
    """As in Argo CD, the outcome of the unit's whole sync decides, not that of each hook.

    None is for an interrupted sync. Either policy applies then, so that the next sync runs the hook again.
    """
    outcomes = {True: ["HookSucceeded"], False: ["HookFailed"], None: ["HookSucceeded", "HookFailed"]}
    doomed = [
        run
        for run in reversed(runs)
        if not run.is_kept and any(_is_deleted(run.target, when) for when in outcomes[succeeded])
    ]
    errors = []
    for run in doomed:
        try:
            # A hook that is running may need the others, such as its ServiceAccount.
            if await first_running(client, [each.id for each in runs]):
                await _spare(client, run.resource, run.id, run.uid)
            else:
                await client.delete(run.resource, run.id.namespace, run.id.name, run.uid)
        except KeyhaulError as error:
            # A conflict means that the name is another object's now.
            if not (isinstance(error, ApiError) and error.status == 409):
                errors.append(run.target.blame(error))
    return errors


def _is_deleted(target: Target, when: str) -> bool:
    hook = target.manifest.hook
    policies = (hook and hook.delete_when) or ("BeforeHookCreation",)
    return when in policies and target.id.type not in _NEVER_DELETED


def _may_hold_data(target: Target, live: Object, former_uid: str) -> bool:
    """An object that has become a hook is updated where it is. Only a task must be made anew to run."""
    if target.id.type in TASKS:
        return False
    annotations = live["metadata"].get("annotations") or {}
    return live["metadata"]["uid"] == former_uid or not any(name in annotations for name in _HOOK_MARKS)


async def _previous(client: Client, resource: Resource, target: Target, adopt: bool) -> Object | None:
    if not target.body["metadata"].get("name"):
        return None
    live = await client.get(resource, target.id.namespace, target.id.name, metadata_only=True)
    if live is None:
        return None
    release = release_of(live)
    if release and release != release_of(target.body) and ARGO not in claims(live, target.body):
        raise OwnershipError(
            f"the hook's name is taken by an object of the Helm release {release.name}",
            hint="rename the hook",
        )
    owners = claims(live, target.body)
    if (sync_of(live) == sync_of(target.body) and not owners) or (adopt and ARGO in owners):
        return live
    if ARGO in owners:
        raise OwnershipError(
            f"the hook's last run belongs to {ARGO.title} {owners[ARGO]}",
            hint=f"{ARGO.how_to_stop}, then take the hook over with --adopt",
        )
    raise OwnershipError(
        "the hook's name is taken by an object that this sync did not make",
        hint="delete that object, or rename the hook",
    )


def _with_name(body: Object) -> Object:
    """A name is made from generateName here, as the server would make it."""
    if body["metadata"].get("name"):
        return body
    suffix = "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(_SUFFIX_LENGTH))
    name = body["metadata"]["generateName"][: _LONGEST_NAME - _SUFFIX_LENGTH] + suffix
    return {**body, "metadata": {**body["metadata"], "name": name}}


async def _create_under_new_name(client: Client, resource: Resource, target: Target) -> Object:
    """Its name is known before it is sent, so it is found again if the server's reply is lost."""
    body, namespace = _with_name(target.body), target.id.namespace
    while await client.get(resource, namespace, body["metadata"]["name"], metadata_only=True):
        body = _with_name(target.body)
    try:
        return await client.create(resource, body)
    except KeyhaulError as error:
        if not (error.temporary or (isinstance(error, ApiError) and error.reason == "AlreadyExists")):
            raise
        made = await client.get(resource, namespace, body["metadata"]["name"])
        if made is None or sync_of(made) != sync_of(body):
            raise
        return made


async def _validate(client: Client, resource: Resource, target: Target) -> None:
    try:
        await client.create(resource, _with_name(target.body), dry_run=True)
    except ApiError as error:
        # A dry run has made neither the Namespace nor a Pod's ServiceAccount.
        lacks_account = error.status == 403 and "error looking up service account" in error.causes[0].message
        if error.reason != "AlreadyExists" and error.missing_kind != "namespaces" and not lacks_account:
            raise


def _observable(target: Target) -> Target:
    """A Job that deletes itself at once could fail unseen between two polls."""
    ttl = dig(target.body, "spec", "ttlSecondsAfterFinished")
    if target.id.type != ("batch", "Job") or not isinstance(ttl, int) or ttl >= _SHORTEST_JOB_TTL:
        return target
    spec = {**target.body["spec"], "ttlSecondsAfterFinished": _SHORTEST_JOB_TTL}
    return replace(target, body={**target.body, "spec": spec})


async def _make(
    client: Client,
    resource: Resource,
    target: Target,
    previous: Object | None,
    is_kept: bool,
    settings: SyncSettings,
) -> tuple[Object, bool]:
    """The object, and whether it is new."""
    if not target.body["metadata"].get("name"):
        return await _create_under_new_name(client, resource, target), True
    was_spared = can_run(target.id) and dig(previous, "metadata", "annotations", _SPARED)
    if previous and not is_kept and (was_spared or _is_deleted(target, "BeforeHookCreation")):
        await client.delete(resource, target.id.namespace, target.id.name, previous["metadata"]["uid"])
        await await_deletion(client, resource, target.id, previous, settings.timeout)
        previous = None
    settings = replace(settings, adopt=True)  # _previous has settled whose it is
    change = Change(target, Step.UPDATE if previous else Step.CREATE, previous)
    writer = Writer(client, resource, change, settings)
    _, made = await writer.write()
    client.transport.warnings.update({f"{target.id}: {each.message}": None for each in writer.warnings})
    return made, made["metadata"]["uid"] != dig(previous, "metadata", "uid")
