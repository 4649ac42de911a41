"""A release's next revision and what surrounds it in; a ReleasePlan out. No I/O."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from keyhaul.apply.filled_fields import without_placeholders
from keyhaul.apply.fluxd_marks import is_marked_by
from keyhaul.apply.ownership import (
    MANAGED_BY,
    claims,
    managers_for_helm,
    refusal,
    release_of,
    sync_of,
    with_marks,
)
from keyhaul.apply.replicas import may_reset_count
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import InputError, KeyhaulError, NotReadyError, OwnershipError, format_key_path
from keyhaul.kube.autoscalers import scaled_by
from keyhaul.model import CRD, SECRET, Object, ObjectId, dig, with_string_data_folded
from keyhaul.prune.order import may_be_operator
from keyhaul.prune.rules import is_expendable, is_finalized_by_operator
from keyhaul.prune.terminating import finalizers_of
from keyhaul.releases.holdings import Holdings, Objects
from keyhaul.releases.hooks import Hooks, displacement
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target
from keyhaul.yamlio.objects import leaves

_NAMED_AT_MOST = 10
_MAY_DIFFER = (("apiVersion",), ("metadata", "namespace"), ("metadata", "labels", MANAGED_BY))


@dataclass(frozen=True, repr=False)
class Proposal:
    """What helm is about to do."""

    objects: Objects
    early_hooks: Hooks
    late_hooks: Hooks
    """Those that run after the objects are applied."""
    all_hooks: Collection[ObjectId]
    replaced: Collection[ObjectId]
    """What the revision that helm compares with lists. It deletes those that `objects` lacks."""

    @property
    def wanted(self) -> set[ObjectId]:
        return {*self.objects, *self.early_hooks, *self.late_hooks}


@dataclass(frozen=True, repr=False)
class Neighbours:
    """What the rest of the tree says of a release's objects."""

    manifests: Mapping[ObjectId, Target]
    """Those that are sent."""
    charts: Mapping[ObjectId, str]
    """Objects that another release of this sync is about to have, or still has, with that release's unit."""
    given_up: Collection[ObjectId]
    """Objects that another release of this sync had, and has no longer."""
    unclaimed: Collection[ObjectId]
    """Objects that this release drops, and that nothing else in the tree can be declaring."""


@dataclass(frozen=True, repr=False)
class ReleasePlan:
    objects: Objects
    """As helm applies them."""
    written: Objects
    """As the chart has them."""
    hooks: Hooks
    lasting_hooks: set[ObjectId]
    """They were ordinary objects, so helm would delete them as dropped once it has made them anew."""
    live: Objects
    """The metadata of the objects that exist already."""
    shared: set[ObjectId]
    """A manifest declares them too."""
    inherited: set[ObjectId]
    """They exist, and no finished revision of this release lists them, or they have changed hands since."""
    retried: set[ObjectId]
    """An unfinished revision lists them."""
    marked: set[ObjectId]
    """They have the mark of a sync or a tool that is to have no more part in them."""
    autoscaled: set[ObjectId | None]
    dropped: Objects
    expendable: set[ObjectId]
    """Of the dropped ones, those that may go with no more ado."""
    deleted: set[ObjectId]
    """Of those, the ones that helm deletes. It would not wait for a finalizer."""
    left: set[ObjectId]
    """Those that are the release's own, and that pruning has to judge."""
    dropped_keys: dict[ObjectId, set[str]]
    """Of Secrets. helm cannot remove a key that it sent as stringData."""


def plan_release(
    release: Release,
    proposal: Proposal,
    held: Holdings,
    live: Objects,
    neighbours: Neighbours,
    settings: SyncSettings,
) -> ReleasePlan:
    """Raises if helm would overwrite or displace what is not the release's."""
    listed = held.listed
    objects = {key: as_applied(release, key, body) for key, body in proposal.objects.items()}
    _raise_first(list(_obstacles(objects, proposal, held, live, neighbours, settings)))
    dropped = {key: body for key, body in listed.items() if key not in {*objects, *proposal.all_hooks}}
    own = held.own.intersection(dropped)
    expendable = {
        each
        for each in own
        if each in proposal.replaced and each in neighbours.unclaimed and is_expendable(each, live[each])
    }
    deleted = {each for each in expendable if not is_finalized_by_operator(finalizers_of(live[each]))}
    if deleted != expendable and any(map(may_be_operator, deleted)):
        deleted = set()
    shared = {each for each in objects if each in neighbours.manifests}
    manifests = ((key, each.body) for key, each in neighbours.manifests.items())
    return ReleasePlan(
        objects=objects,
        written=proposal.objects,
        hooks=proposal.early_hooks | proposal.late_hooks,
        lasting_hooks={
            key
            for key, hook in proposal.early_hooks.items()
            if key in listed and key not in proposal.late_hooks and not hook.is_deleted_after
        },
        live=live,
        shared=shared,
        inherited={
            each
            for each in objects.keys() & live.keys()
            if each not in held.settled or held.is_outdated or release_of(live[each]) != release.marks
        },
        retried=set().union(*held.attempts),
        marked={
            key
            for key, body in objects.items()
            if key in live and key not in shared and (sync_of(live[key]) or claims(live[key], body))
        },
        autoscaled={scaled_by(key, body) for key, body in (*objects.items(), *manifests)},
        dropped=dropped,
        expendable=expendable,
        deleted=deleted,
        left=own - deleted,
        dropped_keys=_dropped_keys(objects, held, neighbours),
    )


def may_shrink(plan: ReleasePlan, object_id: ObjectId) -> bool:
    """Whether helm's write may reset a workload's replica count."""
    body = plan.objects[object_id]
    managers = managers_for_helm(plan.live[object_id], body, is_shared=object_id in plan.shared)
    return may_reset_count(object_id.type, body, managers)


def secret_keys(body: Object | None) -> set[str]:
    parts = (dig(body, "data"), dig(body, "stringData"))
    return {key for part in parts if isinstance(part, dict) for key in part}


def as_applied(release: Release, object_id: ObjectId, body: Object) -> Object:
    body = with_marks(with_string_data_folded(object_id, body), release.marks)
    body["metadata"]["namespace"] = object_id.namespace
    return without_placeholders(object_id.type, body)


def _dropped_keys(objects: Objects, held: Holdings, neighbours: Neighbours) -> dict[ObjectId, set[str]]:
    dropped = {}
    for object_id, body in objects.items():
        if object_id.type != SECRET or object_id not in held.live:
            continue
        # helm compares with the settled revision alone, and there with `data` alone.
        keys = set(dig(held.settled.get(object_id), "stringData") or ())
        keys.update(*(secret_keys(attempt.get(object_id)) for attempt in held.attempts))
        keys -= secret_keys(body)
        if manifest := neighbours.manifests.get(object_id):
            keys -= secret_keys(manifest.body)
        if keys:
            dropped[object_id] = keys
    return dropped


def _obstacles(
    objects: Objects,
    proposal: Proposal,
    held: Holdings,
    live: Objects,
    neighbours: Neighbours,
    settings: SyncSettings,
) -> Iterator[tuple[ObjectId, KeyhaulError]]:
    listed = held.listed
    for object_id, body in objects.items():
        manifest, other = neighbours.manifests.get(object_id), neighbours.charts.get(object_id)
        if manifest and (path := _disagreement(manifest.body, body)):
            message = f"{manifest.manifest.place} declares it too, with another {path}"
            yield object_id, InputError(message, hint="declare it in one place, or make the two agree")
        elif other and object_id not in listed and not settings.adopt:
            hint = "have only one of the charts make it, or take it over with --adopt"
            yield object_id, OwnershipError(f"it belongs to {other}", hint=hint)
        elif error := _other_owner(object_id, body, live, neighbours, settings):
            yield object_id, error
        elif object_id not in held.settled and dig(live.get(object_id), "metadata", "deletionTimestamp"):
            yield (
                object_id,
                NotReadyError(
                    "it is still being deleted", hint="the first sync after it is gone makes it anew"
                ),
            )
    for object_id, hook in (proposal.early_hooks | proposal.late_hooks).items():
        error = _declared_too(object_id, proposal, neighbours)
        if not error and object_id not in listed:
            error = _other_owner(object_id, hook.body, live, neighbours, settings)
        if not error and object_id in live:
            was_declared = object_id in listed or object_id in neighbours.given_up
            error = displacement(object_id, hook, live[object_id], settings, was_declared=was_declared)
        if error:
            yield object_id, error


def _other_owner(
    object_id: ObjectId, body: Object, live: Objects, neighbours: Neighbours, settings: SyncSettings
) -> KeyhaulError | None:
    if settings.adopt or object_id not in live:
        return None
    return refusal(
        live[object_id],
        body,
        settings.name,
        from_our_fluxd=is_marked_by(settings.fluxd, object_id, live[object_id]),
        from_our_release=object_id in neighbours.given_up or object_id in neighbours.charts,
    )


def _declared_too(hook: ObjectId, proposal: Proposal, neighbours: Neighbours) -> KeyhaulError | None:
    """helm deletes or overwrites whatever has the name of a hook, unless that is a CRD."""
    if hook.type == CRD:
        return None
    manifest = neighbours.manifests.get(hook)
    declarer = manifest.manifest.place if manifest else neighbours.charts.get(hook)
    if hook in proposal.late_hooks and hook in proposal.objects:
        declarer = "the chart"
    if declarer:
        message = f"a hook of the chart has the name of this object, which {declarer} declares"
        return OwnershipError(message, hint="rename one of the two, or set disableHooks")
    return None


def _disagreement(manifest: Object, chart: Object) -> str | None:
    """The first path at which each would undo the other's write."""
    ours = dict(leaves(manifest))
    for path, value in leaves(chart):
        if path not in _MAY_DIFFER and None not in (value, ours.get(path)) and ours[path] != value:
            return format_key_path(path[:2])  # a deeper key may be a secret
    return None


def _raise_first(obstacles: list[tuple[ObjectId, KeyhaulError]]) -> None:
    if not obstacles:
        return
    lines = [f"{object_id}: {error.message}" for object_id, error in obstacles]
    error = obstacles[0][1]
    error.message, error.details = lines[0], tuple(lines[1:_NAMED_AT_MOST])
    raise error
