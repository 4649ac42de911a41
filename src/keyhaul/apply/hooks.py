"""Runs Argo CD hooks: objects that are made for one sync, waited for, and deleted by their policy."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from keyhaul.apply.immutable import STORAGE
from keyhaul.apply.ownership import ARGO, claims, release_of, sync_of
from keyhaul.apply.plan import Change, Step
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.writer import Writer, await_deletion
from keyhaul.errors import KeyhaulError, OwnershipError, RejectedError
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

_NEVER_DELETED = (CRD, NAMESPACE, *STORAGE)
"""Each would take other objects, or data, with it."""
_HOOK_MARKS = ("argocd.argoproj.io/hook", "helm.sh/hook")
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
        is_kept = previous is not None and _may_hold_data(target, previous, former_uid)
        made, is_new = await _make(client, resource, _observable(target), previous, is_kept, settings)
    except KeyhaulError as error:
        raise target.blame(error) from None
    made_id = target.id._replace(name=made["metadata"]["name"])
    run = HookRun(target, resource, made_id, made["metadata"]["uid"], is_kept)
    rule, deleted = rule_for(run.id, target.policy.health_rules), Unready("it was deleted", final=True)
    watch = Watch(run.id, unfinished, rule, deleted, lambda error: error)
    # Never interrupted: a migration must not be started again while it runs.
    problems = await wait_for(client, discovery, [watch], settings.timeout, None)
    for problem in problems:
        hint = None if is_new else "it is left from an earlier sync: delete it, or add BeforeHookCreation"
        failure = HookFailedError(
            f"hook {problem.message}", subject=str(run.id), details=problem.details, hint=hint
        )
        failure.run, failure.temporary = run, problem.temporary
        raise target.blame(failure)
    return run


async def clean_up_hooks(client: Client, runs: Sequence[HookRun], *, succeeded: bool) -> list[KeyhaulError]:
    """As in Argo CD, the outcome of the unit's whole sync decides, not that of each hook."""
    errors = []
    for run in reversed(runs):
        if not run.is_kept and _is_deleted(run.target, "HookSucceeded" if succeeded else "HookFailed"):
            try:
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
    if previous and not is_kept and _is_deleted(target, "BeforeHookCreation"):
        await client.delete(resource, target.id.namespace, target.id.name, previous["metadata"]["uid"])
        await await_deletion(client, resource, target.id, previous, settings.timeout)
        previous = None
    settings = replace(settings, adopt=True)  # _previous has settled whose it is
    change = Change(target, Step.UPDATE if previous else Step.CREATE, previous)
    _, made = await Writer(client, resource, change, settings).write()
    return made, made["metadata"]["uid"] != dig(previous, "metadata", "uid")
