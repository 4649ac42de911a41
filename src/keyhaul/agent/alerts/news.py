"""Turns each report into the events that Flux's controllers would have given."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from keyhaul.agent.alerts.gathering import flux_id, flux_objects
from keyhaul.agent.summary import gist, listing, written
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.dialects.kinds import ARTIFACT_GENERATOR, INPUT_PROVIDER
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.model import Manifest, Object, ObjectId, dig
from keyhaul.printable import plain
from keyhaul.problems import Problem, shortened, storable
from keyhaul.redact import MASK
from keyhaul.source.refs import BRANCHES, is_full_commit
from keyhaul.state.inventory import Outcome
from keyhaul.state.report import Action, ObjectResult, Report, UnitResult, UnitState
from keyhaul.tree.graph import Node
from keyhaul.tree.standing import source_of
from keyhaul.tree.tree import Tree

REPEAT_SECONDS = 300.0
"""A failure that lasts is told again after so long. Alertmanager takes silence for a recovery."""
ROOT = flux_id("Kustomization", "flux-system", "flux-system")
"""The paths of the sync go by the name that Flux's bootstrap gives them."""
_MESSAGE_BYTES = 16_000
_OF_A_SOURCE = ("source", "signature")
_REASONS = {
    **dict.fromkeys(_OF_A_SOURCE, "ArtifactFailed"),
    "lockdown": "AccessDenied",
    "not-ready": "HealthCheckFailed",
    "prune-held": "PruneFailed",
}
_SOURCE_REASONS = {
    "GitRepository": "GitOperationFailed",
    "OCIRepository": "OCIArtifactPullFailed",
    "Bucket": "BucketOperationFailed",
    INPUT_PROVIDER[1]: "ReconciliationFailed",
}
_VERBS = {Action.PRUNED: "deleted", Action.RECREATED: "created"}


@dataclass(frozen=True, repr=False)
class Moment:
    """What was so when a report was made."""

    tree: Tree
    report: Report
    seconds: float
    errors: Mapping[str, Sequence[Problem]]
    """By unit."""
    fetch_errors: Sequence[Problem]
    sync_errors: Sequence[Problem]
    """Of no unit and no source."""
    charts: Mapping[ObjectId, Object]
    ref: str | None
    elsewhere: Mapping[str, tuple[Client, Tree] | None] = field(default_factory=dict)
    """For each unit of another cluster, that cluster and its tree. None while it is out of reach."""


@dataclass(frozen=True, repr=False)
class FalseStart:
    """The leader has had no tree yet, and this is why."""

    location: str
    fetch_errors: Sequence[Problem]
    sync_errors: Sequence[Problem]


@dataclass(frozen=True, repr=False)
class Event:
    subject: ObjectId
    manifest: Manifest | None
    reason: str
    message: str
    metadata: Mapping[str, str] = field(default_factory=dict)
    is_error: bool = False
    is_verdict: bool = False
    """All is well at this revision. It is for commit statuses, and would be noise in a chat."""
    is_recovery: bool = False
    is_repeat: bool = False

    @property
    def is_of_fetching(self) -> bool:
        return self.reason == "ArtifactFailed" or _is_source(self.subject)


class _Seen(NamedTuple):
    state: UnitState
    revision: str | None
    failure: frozenset[object] = frozenset()
    told_at: float = 0.0


class News:
    """For one turn as the leader. What `before` shows is old, so a restart tells nothing again."""

    def __init__(self, before: Outcome | Report | None, earlier: "News | None" = None) -> None:
        """`earlier` has told of a false start."""
        self._before, self._started = before, time.monotonic()
        self._units = {each.name: each for each in before.units} if before else {}
        self._old_errors = {gist(each) for each in before.errors} if before else set()
        self._old_messages = {each[-1] for each in self._old_errors}
        self._seen: dict[ObjectId, _Seen] = dict(earlier._seen) if earlier else {}
        self._waits: dict[ObjectId, str | None] = {}
        self._drift: dict[ObjectId, tuple[object, float]] = {}

    def events(self, moment: Moment) -> list[Event]:
        """It may block, so it is for another thread."""
        view = _View(moment)
        events = [*self._of_sources(view), *self._of_units(view)]
        self._units = {name: each for name, each in self._units.items() if name in view.results}
        if view.is_whole:
            alive = {*view.subjects, *view.sources}
            for known in (self._seen, self._waits, self._drift):
                for gone in known.keys() - alive:
                    del known[gone]
        return events

    def of_false_start(self, start: FalseStart) -> Iterator[Event]:
        source = _root_source(start.location)
        for subject, errors in ((source, start.fetch_errors), (ROOT, start.sync_errors)):
            if errors and (told := self._failure(subject, self._seen.get(subject), None, errors)):
                reason = _source_reason(source, errors) if subject == source else "ReconciliationFailed"
                yield Event(subject, None, reason, _text(errors), is_error=True, is_repeat=told == "again")

    def _of_units(self, view: "_View") -> Iterator[Event]:
        for subject, nodes in view.subjects.items():
            yield from self._of_unit(view, subject, nodes)
        for each in view.moment.report.objects:
            if each.kind == "HelmRelease" and each.action is Action.PRUNED:
                subject = flux_id(each.kind, each.namespace or "", each.name)
                text = f"Helm uninstall succeeded for release {subject.namespace}/{subject.name}"
                yield Event(subject, None, "UninstallSucceeded", text)

    def _of_unit(self, view: "_View", subject: ObjectId, nodes: list[Node]) -> Iterator[Event]:
        node, moment = nodes[-1], view.moment
        results = [view.results[storable(each.name)] for each in nodes]
        failed = [each for each in results if each.state is UnitState.FAILED]
        errors = [error for each in failed for error in moment.errors.get(each.name, ())]
        errors += moment.sync_errors if subject == ROOT else ()
        state = UnitState.FAILED if errors else _least(results)
        revision = view.revision(nodes[0] if failed and failed[0] is results[0] else node)
        metadata = view.metadata(node, revision)
        last = self._seen.get(subject) or self._inherited(view, results, revision, errors)

        def event(reason: str, text: str, **more: bool) -> Event:
            return Event(subject, node.manifest, reason, text, metadata, **more)

        writes = view.writes(nodes)
        change = _change(view, node, writes) if writes else None
        if change and self._is_fresh(subject, (change, revision)):
            yield event(*change)
        if any(each.unit.awaited for each in nodes):  # its status is that of an earlier revision
            return
        if errors:
            if told := self._failure(subject, last, revision, errors):
                text = _failure_text(view, node, results[-1], errors)
                reason = _failure_reason(nodes, results[-1], errors)
                yield event(reason, text, is_error=True, is_repeat=told == "again")
            return
        if last:
            self._seen[subject] = last
        if (
            state is UnitState.BLOCKED
            and node.depends_on
            and self._is_new_wait(view, subject, results[-1], revision)
        ):
            yield event("DependencyNotReady", "Dependencies do not meet ready condition, retrying")
        if state is not UnitState.SYNCED or (not node.is_release and results[-1].revision != revision):
            return
        self._seen[subject] = _Seen(state, revision)
        has_recovered = bool(last and last.state is UnitState.FAILED)
        is_new = not last or last.revision != revision
        for reason, text, is_verdict in _successes(node, moment.seconds, has_recovered, bool(writes), is_new):
            is_recovery = has_recovered and reason != "Progressing"
            yield event(reason, text, is_verdict=is_verdict, is_recovery=is_recovery)

    def _is_new_wait(
        self, view: "_View", subject: ObjectId, result: UnitResult, revision: str | None
    ) -> bool:
        is_new, before = self._waits.get(subject, "") != revision, self._units.get(result.name)
        self._waits[subject] = revision
        return is_new and not (before and before.state is result.state and self._is_same_commit(view))

    def _is_fresh(self, subject: ObjectId, change: object) -> bool:
        """Another writer may undo one change again and again."""
        earlier, told_at = self._drift.get(subject, (None, 0.0))
        if is_fresh := change != earlier or time.monotonic() - told_at >= REPEAT_SECONDS:
            self._drift[subject] = change, time.monotonic()
        return is_fresh

    def _is_same_commit(self, view: "_View") -> bool:
        return bool(self._before and self._before.revision == view.moment.report.revision)

    def _inherited(
        self, view: "_View", results: list[UnitResult], revision: str | None, errors: list[Problem]
    ) -> _Seen | None:
        if not (before := [found for each in results if (found := self._units.get(each.name))]):
            return None
        is_of_this_commit = self._is_same_commit(view) or revision != view.moment.report.revision
        if errors and is_of_this_commit and set(map(gist, errors)) <= self._old_errors:
            return _Seen(UnitState.FAILED, revision, frozenset(map(gist, errors)), self._started)
        has_failed = any(each.state is UnitState.FAILED for each in before)
        return _Seen(UnitState.FAILED if has_failed else UnitState.SYNCED, before[-1].revision)

    def _failure(
        self, subject: ObjectId, last: _Seen | None, revision: str | None, errors: Sequence[Problem]
    ) -> str | None:
        """Whether it is told: as `new`, `again`, or not at all."""
        now = _Seen(UnitState.FAILED, revision, frozenset(map(gist, errors)), time.monotonic())
        is_same = last is not None and last[:3] == now[:3]
        if last and is_same and now.told_at - last.told_at < REPEAT_SECONDS:
            self._seen[subject] = last
            return None
        self._seen[subject] = now
        return "again" if is_same else "new"

    def _of_sources(self, view: "_View") -> Iterator[Event]:
        for source, users in view.sources.items():
            manifest, last = view.manifests.get(source), self._seen.get(source)
            revision = next(
                filter(None, (view.revision(each) for each in users if not each.is_release)), None
            )
            if errors := view.source_errors(source):
                if not last and {gist(each)[-1] for each in errors} <= self._old_messages:
                    last = _Seen(UnitState.FAILED, None, frozenset(map(gist, errors)), self._started)
                if told := self._failure(source, last, None, errors):
                    reason = _source_reason(source, errors)
                    yield Event(
                        source, manifest, reason, _text(errors), is_error=True, is_repeat=told == "again"
                    )
            elif revision:
                self._seen[source] = _Seen(UnitState.SYNCED, revision)
                if (last and last.revision == revision) or (
                    not last and self._was_known(view, users, revision)
                ):
                    continue
                has_recovered, shown = bool(last and last.failure), view.spelt(source, revision)
                noun = "commit" if source.kind == "GitRepository" else "revision"
                reason, text = "Succeeded" if has_recovered else "NewArtifact", f"stored artifact for {noun}"
                yield Event(
                    source,
                    manifest,
                    reason,
                    f"{text} '{shown}'",
                    {"revision": shown},
                    is_recovery=has_recovered,
                )
            elif last and last.failure and all(view.is_synced(each) for each in users):
                del self._seen[source]
                yield Event(source, manifest, "Succeeded", "the source answers again", is_recovery=True)

    def _was_known(self, view: "_View", users: list[Node], revision: str) -> bool:
        if revision == view.moment.report.revision:
            return self._is_same_commit(view)
        before = [found for each in users if (found := self._units.get(storable(each.name)))]
        return any(each.revision == revision or each.state is not UnitState.SYNCED for each in before)


class _View:
    """One moment, by Flux's names."""

    def __init__(self, moment: Moment) -> None:
        self.moment, self._tree = moment, moment.tree
        self._root_source = _root_source(self._tree.rendered.origin.location)
        self.results = {each.name: each for each in moment.report.units}
        nodes = [each for each in self._tree.graph.nodes.values() if storable(each.name) in self.results]
        self.is_whole = not any(each.unit.errors or each.unit.awaited for each in nodes)
        self.subjects: dict[ObjectId, list[Node]] = defaultdict(list)
        self.sources: dict[ObjectId, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.id is None or node.id == flux_id(*node.id[1:]):
                self.subjects[node.id or ROOT].append(node)
                if node.id and (source := self.source_id(node)):
                    self.sources[source].append(node)
        if self._root_source not in self.sources and (roots := self.subjects.get(ROOT)) and not roots[-1].id:
            self.sources[self._root_source] = list(roots)
        for other in filter(_is_source, self.manifests):  # it may feed a generator or a ResourceSet
            self.sources.setdefault(other, [])
        self._writes: dict[str, list[ObjectResult]] = defaultdict(list)
        for each in written(moment.report):
            is_release = each.kind == "HelmRelease" and not self._tree.settings.delegate_releases
            declared = self.results.get(each.label)
            if is_release and each.cluster and not (declared and declared.cluster == each.cluster):
                continue  # it is declared on a spoke, and the hub may have a namesake
            self._writes[each.label if is_release else each.unit].append(each)

    @cached_property
    def manifests(self) -> dict[ObjectId, Manifest]:
        return flux_objects(self._tree)

    def writes(self, nodes: list[Node]) -> list[ObjectResult]:
        return [each for node in nodes for each in self._writes.get(storable(node.name), ())]

    def is_synced(self, node: Node) -> bool:
        return self.results[storable(node.name)].state is UnitState.SYNCED

    def source_id(self, node: Node) -> ObjectId | None:
        if not (node.id and node.manifest):
            return self._root_source
        paths = (("spec", "sourceRef"), ("spec", "chartRef"), ("spec", "chart", "spec", "sourceRef"))
        is_secret = any(node.manifest.mask.below(*path) for path in paths)
        return None if is_secret else source_of(node.manifest, node.id.namespace)

    def revision(self, node: Node) -> str | None:
        """The one that it is to be at. A unit that does not render may still have read its source."""
        unit = node.unit
        if unit.revision or not unit.id or not (unit.errors or unit.awaited) or node.is_release:
            return self._tree.revision_of(node.name)
        failed = self._tree.rendered.broken.get(unit.name)
        if not unit.awaited and (source := failed.unit.source if failed else unit.source):
            with suppress(KeyhaulError):
                return self._tree.rendered.context.revision_of(source)
        named = self.source_id(node)
        others = self.sources.get(named, ()) if named else ()
        return next((each.unit.revision for each in others if each.unit.revision), None)

    def spelt(self, source: ObjectId | None, revision: str) -> str:
        """As Flux writes it, such as main@sha1:0a1b..."""
        if not (is_full_commit(revision) or revision.startswith("sha256:")):
            return revision
        manifest, name = self.manifests.get(source) if source else None, None
        if manifest and not manifest.mask.below("spec", "ref"):
            ref = dig(manifest.body, "spec", "ref")
            name = None if dig(ref, "semver") else dig(ref, "name") or dig(ref, "tag") or dig(ref, "branch")
        if not name and revision == self.moment.report.revision and self.moment.ref != revision:
            name = (self.moment.ref or "").removeprefix(BRANCHES)
        digest = revision if ":" in revision else f"{'sha1' if len(revision) == 40 else 'sha256'}:{revision}"
        return f"{name}@{digest}" if name else digest

    def metadata(self, node: Node, revision: str | None) -> dict[str, str]:
        if node.is_release:
            chart = self.chart(node)
            found = {"revision": chart.get("version"), "app-version": chart.get("appVersion")}
            return {key: value for key, value in found.items() if value}
        if not revision:
            return {}
        found = {
            "revision": self.spelt(self.source_id(node), revision),
            "originRevision": self._made_from(node),
        }
        return {key: value for key, value in found.items() if value}

    def _made_from(self, node: Node) -> str:
        unit, rendered = node.unit, self._tree.rendered
        made_from = "" if unit.id else rendered.origin.made_from
        if unit.source and not (unit.awaited or unit.name in rendered.broken):
            with suppress(KeyhaulError):
                made_from = rendered.context.snapshot_of(unit.source).origin.made_from
        return shortened(plain(made_from))

    def chart(self, node: Node) -> dict[str, str]:
        chart = self.moment.charts.get(node.id, {}) if node.id else {}
        source = self.source_id(node)
        deciding = ((node.manifest, "chart"), (self.manifests.get(source) if source else None, "ref"))
        is_secret = any(manifest and manifest.mask.below("spec", part) for manifest, part in deciding)
        keys = [key for key in ("name", "version", "appVersion") if chart.get(key)]
        return {key: MASK if is_secret else plain(str(chart[key])) for key in keys}

    def source_errors(self, source: ObjectId) -> list[Problem]:
        """Without the names of its users, which whoever hears of the source need not be allowed to know."""
        moment, users = self.moment, self.sources[source]
        found = [each for each in moment.report.errors if each.object == str(source)]
        for node in users if not found else ():
            if not node.is_release:
                found += [each for each in moment.errors.get(node.name, ()) if each.code in _OF_A_SOURCE]
        is_synced = source.group == SOURCE_GROUP and any(
            not each.is_release and self.revision(each) == moment.report.revision for each in users
        )
        found += moment.fetch_errors if is_synced else ()
        bare = (
            Problem(code=each.code, message=each.message, details=each.details, temporary=each.temporary)
            for each in found
        )
        return list(dict.fromkeys(bare))


def _root_source(location: str) -> ObjectId:
    return flux_id("OCIRepository" if location.startswith("oci://") else "GitRepository", *ROOT[2:])


def _is_source(subject: ObjectId) -> bool:
    return subject.group == SOURCE_GROUP or subject[:2] in (INPUT_PROVIDER, ARTIFACT_GENERATOR)


def _source_reason(source: ObjectId, errors: Sequence[Problem]) -> str:
    return (
        "VerificationError" if errors[0].code == "signature" else _SOURCE_REASONS.get(source.kind, "Failed")
    )


def _successes(
    node: Node, seconds: float, has_recovered: bool, has_written: bool, is_new: bool
) -> Iterator[tuple[str, str, bool]]:
    """Each reason and message, and whether it is the verdict."""
    if node.is_release:
        if has_recovered and not has_written:
            yield "ReconciliationSucceeded", "The release is ready again", False
    elif has_recovered or has_written or is_new:
        if (node.unit.policy.wait or node.unit.policy.health_checks) and (has_recovered or has_written):
            yield "Progressing", f"Health check passed in {seconds:.3g}s", False
        yield "ReconciliationSucceeded", f"Reconciliation finished in {seconds:.3g}s", True


def _least(results: list[UnitResult]) -> UnitState:
    return next((each.state for each in results if each.state is not UnitState.SYNCED), UnitState.SYNCED)


def _text(errors: Sequence[Problem]) -> str:
    lines = [line for each in errors for line in (each.headline, *each.details)]
    return listing([shortened(plain(line), 2000) for line in lines], _MESSAGE_BYTES)


def _release(view: _View, node: Node) -> str:
    assert isinstance(node.unit, ReleaseUnit)
    assert node.id
    release, chart = node.unit.release, view.chart(node)
    is_public = release and not any(
        release.manifest.mask.hides(("spec", each)) for each in ("releaseName", "targetNamespace")
    )
    name = f"{release.target_namespace}/{release.name}" if release and is_public else "/".join(node.id[2:])
    return f"release {name}" + (f" with chart {chart.get('name')}@{chart.get('version')}" if chart else "")


def _change(view: _View, node: Node, writes: list[ObjectResult]) -> tuple[str, str] | None:
    if not node.is_release:
        lines = [plain(f"{each.label} {_VERBS.get(each.action, each.action)}") for each in writes]
        is_set = node.id and node.id.kind == "ResourceSet"
        return "ApplySucceeded" if is_set else "Progressing", listing(lines, _MESSAGE_BYTES)
    if not (write := next((each for each in writes if each.action is not Action.PRUNED), None)):
        return None
    said = plain(write.reason or "")
    if said.startswith("drift in "):
        return "DriftCorrected", f"Cluster state of {_release(view, node)} has been corrected: {said}"
    verb = "install" if write.action is Action.CREATED else "upgrade"
    return f"{verb.title()}Succeeded", f"Helm {verb} succeeded for {_release(view, node)}"


def _failure_reason(nodes: list[Node], result: UnitResult, errors: Sequence[Problem]) -> str:
    first = errors[0]
    if first.code == "unavailable" and (first.object or "").partition("/")[0].endswith(
        ("Repository", "Bucket")
    ):
        return "ArtifactFailed"
    if nodes[-1].is_release and first.code not in (*_OF_A_SOURCE, "lockdown"):
        return "UpgradeFailed" if result.revision else "InstallFailed"
    is_unbuilt = any(each.unit.errors for each in nodes)
    return _REASONS.get(first.code) or ("BuildFailed" if is_unbuilt else "ReconciliationFailed")


def _failure_text(view: _View, node: Node, result: UnitResult, errors: Sequence[Problem]) -> str:
    if not node.is_release:
        return _text(errors)
    verb = "upgrade" if result.revision else "install"
    return f"Helm {verb} failed for {_release(view, node)}: {_text(errors)}"
