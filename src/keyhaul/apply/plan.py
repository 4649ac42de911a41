"""Desired objects, inventory and live metadata in; a Plan out. No I/O."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from keyhaul.apply.annotations import FLUX_PREFIX, is_create_only, reason_to_ignore
from keyhaul.apply.fluxd_marks import is_marked_by
from keyhaul.apply.ignored_fields import rules_for
from keyhaul.apply.immutable import opts_in_to_recreation
from keyhaul.apply.ownership import claims, refusal, sync_of
from keyhaul.apply.takeover import absorbed_by
from keyhaul.build.field_paths import jq_paths, unsupported_jq
from keyhaul.dialects.operator.policy import SetPolicy
from keyhaul.errors import KeyhaulError, NotFollowedError
from keyhaul.kube.live import Live
from keyhaul.model import TASKS, Object, ObjectId
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import OWNER_ANNOTATION, SyncName, SyncSettings
from keyhaul.tree.targets import Target

_AS_RECORDED = "asRecorded"


class Step(Enum):
    CREATE = auto()
    UPDATE = auto()
    VERIFY = auto()
    """The file is as it was, but someone has written the object since: perhaps only its status."""
    KEEP = auto()
    IGNORE = auto()
    REFUSE = auto()


@dataclass(frozen=True, repr=False)
class Change:
    target: Target
    step: Step
    live: Object | None = None
    """Only its metadata."""
    refusal: KeyhaulError | None = None
    reason: str | None = None
    """Why it is ignored, or kept although it may differ."""
    is_changed: bool = False
    """Git has changed it since this sync last wrote it."""
    is_as_applied: bool = False
    """This sync has written it as it is declared now, so any difference is drift."""


@dataclass(frozen=True)
class Plan:
    changes: list[Change]
    intent: dict[ObjectId, Entry]
    """The entries to store before the first write, so that a crash orphans nothing."""
    warnings: list[KeyhaulError] = field(default_factory=list)


def make_plan(
    targets: Sequence[Target], entries: Mapping[ObjectId, Entry], live: Live, settings: SyncSettings
) -> Plan:
    changes = []
    for target in map(_with_rules_in_digest, targets):
        change = _change(target, entry := entries.get(target.id), live.get(target.id), settings)
        if change.step is not Step.KEEP and entry and entry.uid and entry.digest == target.digest:
            change = replace(change, is_as_applied=True)
        changes.append(change)
    intent = {change.target.id: change.target.entry() for change in changes if _gets_new_uid(change, entries)}
    return Plan(changes, intent, _jq_warnings(targets))


def as_recorded(targets: Sequence[Target], entries: Mapping[ObjectId, Entry], name: SyncName) -> Live:
    """The objects that have not changed in Git, as they were last seen."""
    marks = {OWNER_ANNOTATION: str(name)}
    return {
        target.id: {
            _AS_RECORDED: True,
            "metadata": {"uid": entry.uid, "resourceVersion": entry.resource_version, "annotations": marks},
        }
        for target in targets
        if (entry := entries.get(target.id)) and entry.uid and entry.digest == target.digest
    }


def is_as_recorded(live: Object) -> bool:
    return _AS_RECORDED in live


def _change(
    target: Target, entry: Entry | None, live: Object | KeyhaulError | None, settings: SyncSettings
) -> Change:
    if isinstance(live, dict) and is_as_recorded(live):
        return Change(target, Step.KEEP, live)
    reason = reason_to_ignore(target.body, live if isinstance(live, dict) else None)
    # On a ResourceSet's object such a mark keeps a Kustomization off it, and means nothing to the set.
    if reason and not isinstance(target.policy, SetPolicy):
        return Change(target, Step.IGNORE, reason=reason)
    if live is None:
        return Change(target, Step.CREATE)
    if isinstance(live, KeyhaulError):
        return Change(target, Step.REFUSE, refusal=live)
    if live["metadata"].get("deletionTimestamp") and not _refusal(target, live, settings):
        return Change(target, Step.UPDATE, live)  # it is made anew once it has gone
    if is_create_only(target.body):
        return _leave_existing(target, entry, live, settings)
    if not settings.adopt and (refused := _refusal(target, live, settings)):
        return Change(target, Step.REFUSE, live, refused)
    metadata = live["metadata"]
    # An intent has no UID: the run that stored it did not get as far as this task.
    uids = (metadata["uid"], "") if target.id.type in TASKS and target.is_rerun else (metadata["uid"],)
    if entry and entry.uid in uids and entry.digest != target.digest:
        return Change(target, Step.UPDATE, live, is_changed=True)
    if claims(live, target.body) or absorbed_by(target, live):
        return Change(target, Step.UPDATE, live)
    if entry and (entry.uid, entry.resource_version) == (metadata["uid"], metadata["resourceVersion"]):
        return Change(target, Step.KEEP, live)
    return Change(target, Step.VERIFY, live)


def _refusal(target: Target, live: Object, settings: SyncSettings) -> KeyhaulError | None:
    from_our_fluxd = is_marked_by(settings.fluxd, target.id, live)
    return refusal(
        live,
        target.body,
        settings.name,
        from_our_fluxd=from_our_fluxd,
        from_our_release=target.leaves_release,
    )


def _leave_existing(target: Target, entry: Entry | None, live: Object, settings: SyncSettings) -> Change:
    reason = f"it exists, and is marked {FLUX_PREFIX}ssa: IfNotPresent"
    refused = _refusal(target, live, settings)
    is_inherited = is_marked_by(settings.fluxd, target.id, live) or (
        target.leaves_release and not sync_of(live)
    )
    if settings.adopt if refused else is_inherited:
        return Change(target, Step.UPDATE, live)  # only its marks, or the old owner could still prune it
    if entry and not refused and sync_of(live) and entry.uid in ("", live["metadata"]["uid"]):
        return Change(target, Step.KEEP, live, reason=reason)
    return Change(target, Step.IGNORE, reason=f"{reason}; {refused.message}" if refused else reason)


def digest_of(target: Target) -> str:
    """As its entry has it once it is applied."""
    return _with_rules_in_digest(target).digest


def _with_rules_in_digest(target: Target) -> Target:
    """When a field stops being ignored, the object must be compared again although its file is the same."""
    if not (rules := rules_for(target)):
        return target
    return replace(target, digest=hashlib.sha256(f"{target.digest}{rules!a}".encode()).hexdigest()[:32])


def _jq_warnings(targets: Sequence[Target]) -> list[KeyhaulError]:
    unsupported = {
        (target.unit, expression): None
        for target in targets
        for rule in rules_for(target)
        for expression in rule.jq_paths
        if unsupported_jq(expression)
    }
    return [
        NotFollowedError(
            f"the jqPathExpression `{expression}` is not supported, so "
            + ("all of each object" if () in jq_paths(expression) else "all under its leading path")
            + " keeps its live value",
            subject=unit,
            hint="name the fields with paths, [] and select(.key == value), or with jsonPointers",
        )
        for unit, expression in unsupported
    ]


def _gets_new_uid(change: Change, recorded: Mapping[ObjectId, Entry]) -> bool:
    if change.step in (Step.KEEP, Step.IGNORE, Step.REFUSE):
        return False
    entry = recorded.get(change.target.id)
    if entry is None or change.live is None or entry.uid != change.live["metadata"]["uid"]:
        return True
    return opts_in_to_recreation(change.target, change.live) and change.step is Step.UPDATE
