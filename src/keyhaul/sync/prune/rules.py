"""Decides what becomes of each object that has left the render. holds.py adds what the pass found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from keyhaul.errors import KeyhaulError
from keyhaul.helm.release import Release
from keyhaul.model import CRD, NAMESPACE, Object, ObjectId, Unit, dig, flux_v1_ignore, is_left_alone, policy
from keyhaul.sync.annotations import has_argo_option
from keyhaul.sync.fluxd_marks import is_excluded, is_marked_by
from keyhaul.sync.live import CONTENTS, Live
from keyhaul.sync.ownership import FLUXD, claims, release_of, sync_of
from keyhaul.sync.prune.lineage import Lineage
from keyhaul.sync.report import storable
from keyhaul.sync.scope import why_entry_is_outside
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.state.inventory import Entry
from keyhaul.sync.targets import Target

MASS_LOSS_MINIMUM = 10
HOW_TO_CONFIRM = (
    "if that is meant, pass --allow-mass-prune, or annotate the live objects keyhaul.dev/prune: enabled"
)
_HOW_TO_KEEP = "to leave it in the cluster for good, annotate it keyhaul.dev/prune: disabled"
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
    RELEASE = auto()
    """Left in the cluster and dropped from the inventory."""
    SPARE = auto()
    """Left in the cluster, and remembered so that its Namespace or CRD is not deleted later."""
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


def plan_removals(
    units: Sequence[Unit],
    targets: Sequence[Target],
    releases: Sequence[Release],
    entries: Sequence[Entry],
    live: Live,
    settings: SyncSettings,
    lineage: Lineage,
) -> list[Removal]:
    """Compares with the whole tree, so an object that moves between units is not missed."""
    wanted = {target.id for target in targets} | {release.stored_id for release in releases}
    missing = [
        replace(entry, lost_from=entry.lost_from or len(entries))
        for entry in entries
        if entry.id not in wanted and not lineage.is_unknown(entry.unit)
    ]
    if not missing:
        return []
    unsent = {target.id: target.manifest.unsent for target in targets if target.manifest.unsent}
    rules = _Rules(units, wanted, unsent, releases, entries, live, settings, lineage)
    removals = [
        rules.without_proof(entry) or Removal(entry, Fate.DELETE, uid=rules.uid(entry)) for entry in missing
    ]
    doomed = [removal.entry for removal in removals if removal.fate is Fate.DELETE]
    mass_loss = _mass_loss(doomed, len(entries))
    return [
        rules.guarded(removal, mass_loss) if removal.fate is Fate.DELETE else rules.unmarked(removal)
        for removal in removals
    ]


def _mass_loss(doomed: list[Entry], total: int) -> str | None:
    for before, lost in [(total, len(doomed)), *Counter(entry.lost_from for entry in doomed).items()]:
        if lost > MASS_LOSS_MINIMUM and 2 * lost > before:
            return f"{lost} of {before} objects left the repository"
    return None


class _Rules:
    def __init__(
        self,
        units: Sequence[Unit],
        wanted: set[ObjectId],
        unsent: dict[ObjectId, str],
        releases: Sequence[Release],
        entries: Sequence[Entry],
        live: Live,
        settings: SyncSettings,
        lineage: Lineage,
    ) -> None:
        self._lineage = lineage
        self._wanted_names = set(map(str, wanted))
        self._live = live
        self._settings = settings
        self._wanted = wanted
        self._unsent = unsent
        self._wanted_uids = {self._metadata(each).get("uid") for each in wanted}
        # A Namespace or CRD would take with it what is still declared, or has opted out of pruning.
        kept = wanted | {each for each, found in live.items() if _opts_out(found)}
        kept |= {each.id for each in entries if lineage.is_unknown(each.unit) or self._unit_keeps(each)}
        kept |= {each.id for each in entries if self._out_of_bounds(each)}
        self._own_namespaces = {entry.name for entry in entries if entry.id.type == NAMESPACE}
        self._own_types = {_defined_type(entry) for entry in entries if entry.id.type == CRD}
        self._doubtful_files = {
            storable(each.file) for unit in units for each in unit.skipped if each.doubtful
        }
        self._doubtful_files -= {storable(each.file) for unit in units for each in unit.manifests}
        self._needed_namespaces = {each.namespace for each in kept} | {
            each.target_namespace for each in releases
        }
        self._suspended = {each.id for each in releases if each.is_paused}
        self._releases = {(each.name, each.target_namespace) for each in releases}
        self._needed_types = {each.type for each in kept}

    def _metadata(self, object_id: ObjectId) -> Object:
        return dig(self._live.get(object_id), "metadata") or {}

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
        if entry.uid not in ("", self.uid(entry)):
            return Removal(entry, Fate.RELEASE, "something else has made it anew")
        if owner not in (None, us):
            return Removal(entry, Fate.RELEASE, f"it now belongs to the sync {owner}")
        if reason := self._disowned(entry, live):
            return Removal(entry, Fate.RELEASE, reason)
        if entry.release and entry.declared_id in self._suspended:
            return Removal(entry, Fate.SPARE, "its HelmRelease is suspended")
        if successor := self._successor(entry, live):
            return Removal(entry, Fate.RELEASE, f"it now belongs to {successor}")
        if reason := "it is annotated not to be pruned" if _opts_out(live) else self._unit_keeps(entry):
            is_at_risk = entry.namespace in self._own_namespaces or entry.id.type in self._own_types
            # While its unit is there, pruning may yet be switched on.
            may_change = not _opts_out(live) and not self._lineage.departed(entry.unit)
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
        return Removal(entry, Fate.RELEASE, removal.reason, self.uid(entry))

    def _disowned(self, entry: Entry, live: Object) -> str | None:
        is_leftover = is_marked_by(self._settings.fluxd, entry.id, live)
        if not (entry.file or sync_of(live) or is_leftover):  # only its mark brought it into the inventory
            return "it no longer has the mark of this source's fluxd"
        tool = next((each for each in claims(live, {}) if not (each is FLUXD and is_leftover)), None)
        return f"it has been taken back by {tool.title}" if tool else None

    def _out_of_bounds(self, entry: Entry) -> str | None:
        if is_excluded(self._settings.fluxd, entry.api_version, entry.kind):
            return "its kind is in --k8s-unsafe-exclude-resource"
        # A release whose HelmRelease now points outside has not left the repository.
        is_limited = entry.release and self._settings.allowed_namespaces
        return why_entry_is_outside(self._settings, entry) or (
            self._unsent.get(entry.declared_id) if is_limited else None
        )

    def _unit_keeps(self, entry: Entry) -> str | None:
        unit, departed = self._lineage.survivor(entry.unit), self._lineage.departed(entry.unit)
        if orphaning := next((each for each in departed if not each.prunes_when_removed), None):
            return f"{orphaning.name} was set to leave its objects behind"
        return f"{unit.name} is set not to prune" if unit and not unit.policy.prunes else None

    def _successor(self, entry: Entry, live: Object) -> str | None:
        """An object can move into a chart, and a release or a unit can pass to a controller."""
        if any(each.name in self._wanted_names for each in self._lineage.departed(entry.unit)):
            return "the controller in the cluster"  # its unit is still declared, but no longer followed
        if entry.release:
            is_delegated = self._settings.delegate_releases and entry.declared_id in self._wanted
            return "the controller in the cluster" if is_delegated else None
        release = release_of(live)
        return f"the Helm release {release[0]}" if release in self._releases else None

    def guarded(self, removal: Removal, mass_loss: str | None) -> Removal:
        entry = removal.entry
        deleted: list[Entry] = dig(self._live[entry.id], CONTENTS) if entry.release else [entry]
        if any(map(self._still_holds_objects, deleted)):
            return Removal(
                entry, Fate.BLOCK, "deleting it would delete objects that are to stay", hint=_HOW_TO_KEEP
            )
        opted_in = dig(self._metadata(entry.id), "annotations", "keyhaul.dev/prune") == "enabled"
        if self._settings.allow_mass_prune or opted_in:
            return Removal(entry, Fate.DELETE, uid=removal.uid, is_confirmed=True)
        precious = next(filter(None, (_PRECIOUS.get(each.id.type) for each in deleted)), None)
        unit = self._lineage.survivor(entry.unit)
        is_empty = not self._wanted or (unit is not None and not unit.manifests)
        reason = "the render is empty" if is_empty else mass_loss or precious
        files = [entry.file, *(each.file for each in self._lineage.departed(entry.unit))]
        if file := next((each for each in files if each in self._doubtful_files), None):
            reason = reason or f"{file} is still there, but is empty or no longer reads as a manifest"
        return Removal(entry, Fate.HOLD, reason, hint=HOW_TO_CONFIRM) if reason else removal

    def _still_holds_objects(self, entry: Entry) -> bool:
        if entry.id.type == CRD:
            return _defined_type(entry) in self._needed_types
        return entry.id.type == NAMESPACE and entry.name in self._needed_namespaces


def is_expendable(object_id: ObjectId, live: Object) -> bool:
    """Whether it may go with no confirmation."""
    return object_id.type not in _PRECIOUS and not _opts_out(live)


def _defined_type(crd: Entry) -> tuple[str, str]:
    return crd.name.partition(".")[2], crd.defines


def _opts_out(live: Object | KeyhaulError) -> bool:
    """Whoever wrote `prune: "false"` meant it too."""
    if not isinstance(live, dict):
        return False
    if has_argo_option(live, "Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"):
        return True
    return (
        policy(live, "prune") not in ("", "enabled")
        or dig(live, "metadata", "annotations", "helm.sh/resource-policy") == "keep"  # as in Argo CD
        or is_left_alone(live)
        or flux_v1_ignore(live) == "sync_only"
    )
