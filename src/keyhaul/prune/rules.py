"""Decides what becomes of each object that has left the render. holds.py adds what the units' runs found."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from keyhaul.apply.annotations import has_argo_option
from keyhaul.apply.fluxd_marks import is_excluded, is_marked_by
from keyhaul.apply.ownership import FLUXD, claims, is_apply_by, release_of, sync_of
from keyhaul.dialects.argo.sync_policy import ApplicationPolicy
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET
from keyhaul.dialects.operator.policy import SetPolicy
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import FIELD_MANAGER
from keyhaul.kube.live import STATEFUL_SET, Live
from keyhaul.model import CRD, NAMESPACE, Object, ObjectId, Unit, dig, flux_v1_ignore, is_left_alone, policy
from keyhaul.problems import storable
from keyhaul.prune.lineage import Lineage
from keyhaul.state.inventory import Entry
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import OF_THE_HUB
from keyhaul.tree.scope import why_entry_is_outside
from keyhaul.tree.targets import Target

MASS_LOSS_MINIMUM = 10
DROPPED = "the chart no longer has it"
HOW_TO_CONFIRM = (
    "if that is meant, pass --allow-mass-prune, or annotate the live objects keyhaul.dev/prune: enabled"
)
_HOW_TO_KEEP = "to leave it in the cluster for good, annotate it keyhaul.dev/prune: disabled"
_CONFIRMING = ("Prune=confirm", "Delete=confirm")
_BUILT_IN_FINALIZERS = ("kubernetes", "orphan", "foregroundDeletion", "batch.kubernetes.io/job-tracking")
_SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
_PRECIOUS = {
    NAMESPACE: "deleting a Namespace deletes everything in it",
    CRD: "deleting a CRD deletes every object of its kind",
    ("", "PersistentVolumeClaim"): "deleting a PersistentVolumeClaim can delete its data",
}


class Fate(Enum):
    DELETE = auto()
    HOLD = auto()
    """Until the user confirms it."""
    BLOCK = auto()
    """No confirmation helps."""
    WAIT = auto()
    """Until its unit may be synced."""
    RELEASE = auto()
    """Left in the cluster and dropped from the inventory."""
    SPARE = auto()
    """Left in the cluster, and remembered so that its Namespace or CRD is not deleted later."""
    TERMINATING = auto()
    """It has been deleted, and a finalizer keeps it."""
    GONE = auto()


@dataclass(frozen=True)
class Removal:
    entry: Entry
    fate: Fate
    reason: str | None = None
    uid: str = ""
    """Of the live object, if it is to be deleted or to lose this sync's mark."""
    hint: str | None = None
    is_confirmed: bool = False
    is_insisted: bool = False
    """Its own annotation confirms it, so it waits for no other deletion."""
    needs_prune: bool = True
    """If not, it is part of a release's upgrade."""
    finalizers: tuple[str, ...] = ()
    """For a release, those of its objects."""
    deleted_at: str | None = None
    heir: Release | None = None
    """Its chart shared the object with the manifest that has gone."""
    turn: tuple[bool, int] = (True, 0)
    """Among an Application's objects the highest goes first: those without PruneLast, from the last wave."""

    @property
    def unit(self) -> str:
        return self.entry.own_unit


@dataclass(frozen=True)
class Contents:
    """The objects of a release."""

    settled: frozenset[ObjectId] = frozenset()
    """Those of its last good revision."""
    tried: frozenset[ObjectId] = frozenset()
    """Those that it has asked for since."""
    is_known: bool = True
    hooks: frozenset[ObjectId] = frozenset()


class Remains(NamedTuple):
    """What uninstalling a release would do."""

    deleted: list[Entry]
    kept: set[ObjectId]
    danger: str | None


REMAINS = "remains"
"""The key of its Remains in what stands for a departed release among the live objects."""


def plan_removals(
    units: Collection[Unit],
    targets: Collection[Target],
    releases: Collection[Release],
    contents: Mapping[ObjectId, Contents],
    entries: Collection[Entry],
    live: Live,
    settings: SyncSettings,
    lineage: Lineage,
    out_of_reach: Mapping[ObjectId, str] | None = None,
) -> list[Removal]:
    """Compares with the whole tree, so an object that moves between units is not missed.

    `releases` include the delegated ones. `contents` are by the name under which each is stored.
    """
    wanted = {target.id for target in targets}
    if not settings.delegate_releases:
        wanted.update(release.stored_id for release in releases)
    missing = [
        replace(entry, lost_from=entry.lost_from or len(entries))
        for entry in entries
        if entry.id not in wanted and not lineage.is_unknown(entry.unit)
    ]
    if not missing:
        return []
    unsent = {target.id: target.manifest.unsent for target in targets if target.manifest.unsent}
    rules = _Rules(
        units, wanted, unsent, releases, contents, entries, live, settings, lineage, out_of_reach or {}
    )
    removals = [rules.without_proof(entry) or rules.deletion(entry) for entry in missing]
    doomed = [each.entry for each in removals if each.fate is Fate.DELETE and not each.entry.dropped]
    mass_loss = _mass_loss(doomed)
    return [
        rules.guarded(removal, mass_loss) if removal.fate is Fate.DELETE else rules.unmarked(removal)
        for removal in removals
    ]


def judge_hooks(
    units: Collection[Unit],
    wanted: set[ObjectId],
    hooks: Iterable[Entry],
    settings: SyncSettings,
    lineage: Lineage,
    out_of_reach: Mapping[ObjectId, str],
) -> list[Removal]:
    """For the delete hooks of an Application that has left. DELETE lets one run, and RELEASE drops it."""
    rules = _Rules(units, wanted, {}, (), {}, (), {}, settings, lineage, out_of_reach)
    return list(map(rules.for_hook, hooks))


def _mass_loss(doomed: list[Entry]) -> str | None:
    total = max((entry.lost_from for entry in doomed), default=0)
    for before, lost in [(total, len(doomed)), *Counter(entry.lost_from for entry in doomed).items()]:
        if lost > MASS_LOSS_MINIMUM and 2 * lost > before:
            return f"{lost} of {before} objects left the repository"
    return None


class _Rules:
    def __init__(
        self,
        units: Collection[Unit],
        wanted: set[ObjectId],
        unsent: dict[ObjectId, str],
        releases: Collection[Release],
        contents: Mapping[ObjectId, Contents],
        entries: Collection[Entry],
        live: Live,
        settings: SyncSettings,
        lineage: Lineage,
        out_of_reach: Mapping[ObjectId, str],
    ) -> None:
        self._lineage, self._out_of_reach = lineage, out_of_reach
        self._wanted_names = set(map(str, wanted))
        self._live = live
        self._settings = settings
        self._wanted = wanted
        self._unsent = unsent
        self._wanted_uids = {self._metadata(each).get("uid") for each in wanted}
        # A Namespace or CRD would take with it what is still declared, or has opted out of pruning.
        leaving = [each for each in entries if each.id not in wanted and isinstance(live.get(each.id), dict)]
        self._of_applications = {each.id for each in leaving if _is_of_application(each)}
        kept = wanted | {each for each in live if self._opts_out(each)}
        kept |= {each.id for each in leaving if self._unconfirmed(each)}
        kept |= {each.id for each in entries if lineage.is_unknown(each.unit) or self._unit_keeps(each)}
        kept |= {each.id for each in entries if self._out_of_bounds(each)}
        self._releases = {each.marks: each for each in releases}
        self._contents = {each.marks: contents.get(each.stored_id, Contents()) for each in releases}
        staying = [each for key, each in contents.items() if key in kept] + list(self._contents.values())
        kept.update(*(each.settled | each.tried | each.hooks for each in staying))
        kept.update(*(remains.kept for each in live.values() if (remains := dig(each, REMAINS))))
        self._knows_contents = all(each.is_known for each in staying)
        self._needed_namespaces = {each.namespace for each in kept}
        self._needed_namespaces.update(
            name for each in entries if each.id in kept for name in each.namespaces
        )
        self._needed_namespaces.update(each.target_namespace for each in releases)
        self._needed_types = {each.type for each in kept}
        self._own_namespaces = {entry.name for entry in entries if entry.id.type == NAMESPACE}
        self._own_types = {defined_by(entry) for entry in entries if entry.id.type == CRD}
        skipped = [each for unit in units for each in unit.skipped]
        self._doubtful_files = {storable(each.file) for each in skipped if each.doubtful}
        self._doubtful_files -= {storable(each.file) for unit in units for each in unit.manifests}
        self._ignored_by_git = {storable(each.file) for each in skipped if each.ignored_by_git}
        self._suspended = {each.id for each in releases if each.is_paused and not settings.delegate_releases}

    def _metadata(self, object_id: ObjectId) -> Object:
        return dig(self._live.get(object_id), "metadata") or {}

    def _opts_out(self, object_id: ObjectId) -> bool:
        return opts_out(self._live.get(object_id), may_confirm=object_id in self._of_applications)

    def _unconfirmed(self, entry: Entry) -> str | None:
        """Who asks for a confirmation. An option that stands for every sync is none."""
        live, settings = self._live.get(entry.id), self._settings
        live = live if isinstance(live, dict) else {}
        has_no_object = entry.release or not live
        if _opts_in(live) or (has_no_object and settings.allow_mass_prune and not settings.is_automatic):
            return None
        if entry.id in self._of_applications and has_argo_option(live, *_CONFIRMING):
            return "its sync options ask for a confirmation"
        unit, departed = self._lineage.survivor(entry.unit), self._lineage.departed(entry.unit)
        if asking := next((each for each in departed if each.confirms_removal), None):
            return f"{asking.name} was set to ask for a confirmation"
        return f"{unit.name} has Prune=confirm" if unit and _confirms_prune(unit) else None

    def for_hook(self, entry: Entry) -> Removal:
        if reason := self._left_behind(entry):
            return Removal(entry, Fate.RELEASE, reason)
        if any(each.name in self._wanted_names for each in self._lineage.departed(entry.unit)):
            return Removal(entry, Fate.RELEASE, "it is still declared")
        if reason := self._out_of_bounds(entry) or self._out_of_reach.get(entry.id):
            return Removal(entry, Fate.BLOCK, reason)
        risk = None if self._settings.allow_mass_prune else self._risk(entry, None)
        if reason := self._unconfirmed(entry) or risk:
            return Removal(entry, Fate.HOLD, reason, hint="if that is meant, sync with --allow-mass-prune")
        return Removal(entry, Fate.DELETE)

    def uid(self, entry: Entry) -> str:
        return str(self._metadata(entry.id)["uid"])

    def without_proof(self, entry: Entry) -> Removal | None:
        """Unless the live object is the very one that we applied, and still ours."""
        if reason := self._out_of_bounds(entry):
            return Removal(entry, Fate.SPARE, reason)
        live = self._live.get(entry.id)
        if isinstance(live, KeyhaulError):
            return Removal(entry, Fate.BLOCK, f"it could not be read: {live.message}", hint=_HOW_TO_KEEP)
        if live is None or self.uid(entry) in self._wanted_uids:  # one object can have two API groups
            return Removal(entry, Fate.GONE)
        owner, us = sync_of(live), str(self._settings.name)
        if not entry.uid and owner != us:
            return Removal(entry, Fate.GONE)  # an intent that was never carried out
        if entry.uid not in ("", self.uid(entry)) and not (owner == us and _was_applied_itself(live)):
            return Removal(entry, Fate.RELEASE, "something else has made it anew")
        if owner not in (None, us):
            return Removal(entry, Fate.RELEASE, f"it now belongs to the sync {owner}")
        if reason := self._disowned(entry, live):
            return Removal(entry, Fate.RELEASE, reason)
        if entry.release and entry.declared_id in self._suspended:
            return Removal(entry, Fate.SPARE, "its HelmRelease is suspended")
        if deleted_at := self._metadata(entry.id).get("deletionTimestamp"):
            return dataclasses.replace(self.deletion(entry), fate=Fate.TERMINATING, deleted_at=deleted_at)
        return self._passed_on(entry, live) or self._exempt(entry, live)

    def deletion(self, entry: Entry) -> Removal:
        finalizers = tuple(self._metadata(entry.id).get("finalizers") or ())
        reason = DROPPED if entry.dropped else None
        removal = Removal(entry, Fate.DELETE, reason, self.uid(entry), finalizers=finalizers)
        if entry.id not in self._of_applications:
            return removal
        wave = str(dig(self._metadata(entry.id), "annotations", "argocd.argoproj.io/sync-wave"))
        is_last = entry.prunes_last and not self._lineage.departed(entry.unit)
        turn = not is_last, int(wave) if re.fullmatch(r"[-+]?[0-9]{1,18}", wave) else 0
        return dataclasses.replace(removal, turn=turn)

    def _passed_on(self, entry: Entry, live: Object) -> Removal | None:
        for marks, contents in self._contents.items():
            if entry.id in contents.settled or (not contents.is_known and release_of(live) == marks):
                if entry.dropped and entry.dropped.marks == marks:  # the chart has it again, or still
                    return Removal(entry, Fate.GONE if contents.is_known else Fate.SPARE)
                reason = f"it now belongs to the Helm release {marks.name}"
                heir = self._releases[marks] if not self._settings.delegate_releases else None
                return Removal(entry, Fate.RELEASE, reason, heir=heir)
        for marks, contents in self._contents.items():
            if entry.id in contents.tried:
                return Removal(entry, Fate.SPARE, f"{self._releases[marks].id} declares it now")
        successor = self._successor(entry, live)
        return Removal(entry, Fate.RELEASE, f"it now belongs to {successor}") if successor else None

    def _exempt(self, entry: Entry, live: Object) -> Removal | None:
        is_annotated = self._opts_out(entry.id)
        if reason := "it is annotated not to be pruned" if is_annotated else self._unit_keeps(entry):
            is_at_risk = entry.namespace in self._own_namespaces or entry.id.type in self._own_types
            # While its unit is there, pruning may yet be switched on.
            may_change = not is_annotated and not self._lineage.departed(entry.unit)
            return Removal(entry, Fate.SPARE if is_at_risk or may_change else Fate.RELEASE, reason)
        if entry.id.type == NAMESPACE and entry.name in (
            *_SYSTEM_NAMESPACES,
            self._settings.name.state_namespace,
        ):
            return Removal(entry, Fate.RELEASE, "keyhaul never deletes its own or a system Namespace")
        return None

    def unmarked(self, removal: Removal) -> Removal:
        """With our mark on it, a released object would be refused to every other sync."""
        entry, live = removal.entry, self._live.get(removal.entry.id)
        if removal.fate is not Fate.RELEASE or not isinstance(live, dict):
            return removal
        if entry.release and entry.declared_id in self._wanted:  # delegated, and it may come back
            return removal
        is_ours = sync_of(live) == str(self._settings.name) and entry.uid in ("", self.uid(entry))
        if not is_ours or is_left_alone(live):
            return removal
        return dataclasses.replace(removal, uid=self.uid(entry))

    def _disowned(self, entry: Entry, live: Object) -> str | None:
        is_leftover = is_marked_by(self._settings.fluxd, entry.id, live)
        if not (entry.file or sync_of(live) or is_leftover):  # only its mark brought it into the inventory
            return "it no longer has the mark of this source's fluxd"
        tool = next((each for each in claims(live, {}) if not (each is FLUXD and is_leftover)), None)
        return f"it has been taken back by {tool.title}" if tool else None

    def _out_of_bounds(self, entry: Entry) -> str | None:
        if is_excluded(self._settings.fluxd, entry.api_version, entry.kind):
            return "its kind is in --k8s-unsafe-exclude-resource"
        # A release whose HelmRelease now points outside, or is left out, has not left the repository.
        return why_entry_is_outside(self._settings, entry) or (
            self._unsent.get(entry.declared_id) if entry.release else None
        )

    def _unit_keeps(self, entry: Entry) -> str | None:
        if entry.dropped and not self._lineage.departed(entry.unit):
            return None
        return self._left_behind(entry) or self._out_of_reach.get(entry.id)

    def _left_behind(self, entry: Entry) -> str | None:
        for each in self._lineage.departed(entry.unit):
            if not (each.prunes_when_removed or each.confirms_removal):
                return f"{each.name} was set to leave its objects behind"
        unit = self._lineage.survivor(entry.unit)
        is_kept = unit and not (unit.policy.prunes or _confirms_prune(unit))
        return f"{unit.name} is set not to prune" if unit and is_kept else None

    def _successor(self, entry: Entry, live: Object) -> str | None:
        """An object can move into a chart, and a release or a unit can pass to a controller."""
        if any(each.name in self._wanted_names for each in self._lineage.departed(entry.unit)):
            return "the controller in the cluster"  # its unit is still declared, but no longer followed
        if entry.release:
            is_delegated = self._settings.delegate_releases and entry.declared_id in self._wanted
            return "the controller in the cluster" if is_delegated else None
        marks = release_of(live)
        is_own = marks == entry.dropped.marks if entry.dropped else marks is None or marks in self._releases
        if not is_own and (entry.dropped or not sync_of(live)):
            return f"the Helm release {marks.name}" if marks else "no release"
        owners = dig(live, "metadata", "ownerReferences") or ()
        owner = next(
            (each for each in owners if each.get("controller") and each["uid"] in self._wanted_uids), None
        )
        return f"{owner['kind']}/{owner['name']}" if owner else None

    def guarded(self, removal: Removal, mass_loss: str | None) -> Removal:
        entry, live = removal.entry, self._live[removal.entry.id]
        assert isinstance(live, dict)
        deleted: list[Entry] = live[REMAINS].deleted if entry.release else [entry]
        precious = live[REMAINS].danger if entry.release else danger_of_deleting(entry.id, live)
        is_upgrade = bool(entry.dropped and entry.dropped.was_deployed) and not self._lineage.departed(
            entry.unit
        )
        removal = dataclasses.replace(removal, needs_prune=not is_upgrade)
        if any(map(self._still_holds_objects, deleted)):
            reason = "deleting it would delete objects that are to stay"
            return dataclasses.replace(removal, fate=Fate.BLOCK, reason=reason, hint=_HOW_TO_KEEP)
        if asking := self._unconfirmed(entry):
            how = (
                "sync with --allow-mass-prune"
                if entry.release
                else "annotate the live objects keyhaul.dev/prune: enabled"
            )
            return dataclasses.replace(removal, fate=Fate.HOLD, reason=asking, hint=f"to confirm it, {how}")
        if is_confirmed(live, self._settings):
            needs_prune = bool(precious) or not is_upgrade
            return dataclasses.replace(
                removal, is_confirmed=True, is_insisted=_opts_in(live), needs_prune=needs_prune
            )
        if moved := self._moved(entry):
            return dataclasses.replace(removal, fate=Fate.HOLD, reason=moved, hint=HOW_TO_CONFIRM)
        if entry.dropped:
            risk = precious and f"the chart of {entry.unit} no longer has it, and {precious}"
            hint = f"{HOW_TO_CONFIRM}; either needs --prune\n{_HOW_TO_KEEP}"
        else:
            risk, hint = self._risk(entry, mass_loss or precious), HOW_TO_CONFIRM
        return dataclasses.replace(removal, fate=Fate.HOLD, reason=risk, hint=hint) if risk else removal

    def _moved(self, entry: Entry) -> str | None:
        """Neither Flux nor Argo CD clears the cluster that a unit has left, and its data stays there."""
        owner = entry.own_unit
        unit = self._lineage.survivor(owner)
        if unit and unit.runs_on and not unit.name.startswith(OF_THE_HUB) and unit.id:
            return f"{unit.name} is now for {unit.runs_on}"
        return None

    def _risk(self, entry: Entry, of_loss: str | None) -> str | None:
        unit = self._lineage.survivor(entry.unit)
        if not self._wanted or (unit is not None and not (unit.manifests or unit.policy.allows_empty)):
            return "the render is empty"
        if unit and isinstance(unit.policy, SetPolicy) and unit.policy.unsure_of:
            return f"{storable(unit.policy.unsure_of)} did not render, and may have a provider of its inputs"
        if of_loss:
            return of_loss
        departed = self._lineage.departed(entry.unit)
        for file in (entry.file, *(each.file for each in departed)):
            if file in self._doubtful_files or (unit and _doubts(unit, file)):
                return f"{file} is still there, but is empty or no longer reads as a manifest"
            if any(each == "." or f"{file}/".startswith(f"{each}/") for each in self._ignored_by_git):
                return f"{file} is still there, but Git ignores it"
        if departed and unit and unit.id and unit.id.type == APPLICATION_SET:
            for passed_over in (each for each in unit.skipped if each.ignored_by_git):
                return (
                    f"Git ignores {storable(passed_over.file)}, for which {unit.name} may have made its unit"
                )
        return None

    def _still_holds_objects(self, entry: Entry) -> bool:
        if entry.id.type in (CRD, NAMESPACE) and not self._knows_contents:
            return True
        if entry.id.type == CRD:
            return defined_by(entry) in self._needed_types
        return entry.id.type == NAMESPACE and entry.name in self._needed_namespaces


def _was_applied_itself(live: Object) -> bool:
    """An apply makes anew what has just been deleted, and a kill may come before the new UID is stored.

    A copy from a backup has our mark too, but no apply of ours since it was made.
    """
    made = dig(live, "metadata", "creationTimestamp")
    applies = (
        each for each in dig(live, "metadata", "managedFields") or () if is_apply_by(each, FIELD_MANAGER)
    )
    return bool(made) and any(str(each.get("time") or "") >= made for each in applies)


def _doubts(unit: Unit, file: str) -> bool:
    """Although another unit may get objects from it, as from a plugin with other variables."""
    is_doubtful = any(each.doubtful and storable(each.file) == file for each in unit.skipped)
    return is_doubtful and all(storable(each.file) != file for each in unit.manifests)


def _is_of_application(entry: Entry) -> bool:
    return not entry.release and entry.unit.startswith(f"{APPLICATION[1]}/")


def _confirms_prune(unit: Unit) -> bool:
    return isinstance(unit.policy, ApplicationPolicy) and unit.policy.confirms_prune


def danger_of_deleting(object_id: ObjectId, live: Object) -> str | None:
    """`live` is as `read_for_deletion` gives it."""
    policy = dig(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
    if object_id.type == STATEFUL_SET and policy == "Delete" and dig(live, "spec", "volumeClaimTemplates"):
        return "deleting a StatefulSet with whenDeleted: Delete deletes its claims"
    return _PRECIOUS.get(object_id.type)


def is_expendable(object_id: ObjectId, live: Object) -> bool:
    """Whether it may go with no confirmation."""
    return not danger_of_deleting(object_id, live) and not opts_out(live)


def is_confirmed(live: Object, settings: SyncSettings) -> bool:
    return settings.allow_mass_prune or _opts_in(live)


def is_finalized_by_operator(finalizers: Iterable[str]) -> bool:
    return any(
        each not in _BUILT_IN_FINALIZERS and not each.startswith("kubernetes.io/") for each in finalizers
    )


def _opts_in(live: Object) -> bool:
    return bool(dig(live, "metadata", "annotations", "keyhaul.dev/prune") == "enabled")


def defined_by(crd: Entry) -> tuple[str, str]:
    return crd.name.partition(".")[2], crd.defines


def opts_out(live: Object | KeyhaulError | None, *, may_confirm: bool = False) -> bool:
    """Whoever wrote `prune: "false"` meant it too."""
    if not isinstance(live, dict):
        return False
    if has_argo_option(live, "Prune=false", "Delete=false", *(() if may_confirm else _CONFIRMING)):
        return True
    return (
        policy(live, "prune") not in ("", "enabled")
        or dig(live, "metadata", "annotations", "helm.sh/resource-policy") == "keep"  # as in Argo CD
        or is_left_alone(live)
        or flux_v1_ignore(live) == "sync_only"
    )
