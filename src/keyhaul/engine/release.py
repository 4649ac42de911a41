"""Brings each release to its desired state."""

import asyncio
import hmac
import secrets
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from keyhaul.activity import doing
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.build.charts.chart import document
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup, layered
from keyhaul.build.problems import MissingObjectError
from keyhaul.dialects.helm.carrier import Carrying, UncarriedError, is_emitted
from keyhaul.dialects.helm.emitting import may_emit
from keyhaul.dialects.helm.inputs import Inputs, gather_inputs
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.units import ReleaseUnit, releases_of
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.behind_pins import BehindPins
from keyhaul.engine.children import Children
from keyhaul.engine.emissions import Emissions
from keyhaul.engine.flux_objects import Attempted
from keyhaul.engine.helm_failure import HelmFailure
from keyhaul.engine.namespaces import ensure_namespace
from keyhaul.engine.order import Order
from keyhaul.engine.reader import LiveObjects
from keyhaul.engine.records import Records
from keyhaul.engine.release_words import pods_of_failure, public_of
from keyhaul.engine.rolling import Rolling
from keyhaul.errors import (
    DriftError,
    InterruptedWaitError,
    KeyhaulError,
    OutOfSyncError,
    OwnershipError,
    RejectedError,
    SourceOutageError,
    StateError,
)
from keyhaul.health.words import NOTHING_PUBLIC, Public
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import NAMESPACES
from keyhaul.model import NAMESPACE, Manifest, Object, ObjectId, dig
from keyhaul.problems import Problem
from keyhaul.programs.threads import in_thread
from keyhaul.prune.rules import Contents
from keyhaul.releases.claims import Claims, OtherLogins
from keyhaul.releases.contents import contents_of, read_contents
from keyhaul.releases.crds import crds_of
from keyhaul.releases.deploy import Deployment
from keyhaul.releases.entries import entry_of
from keyhaul.releases.history import (
    History,
    Revision,
    by_id,
    last_good,
    mark_superseded,
    next_number,
    objects_by_id,
    read_histories,
    read_history,
    read_record,
    recovered,
)
from keyhaul.releases.plan import ReleasePlan
from keyhaul.releases.planner import Planner
from keyhaul.releases.preview import Preview
from keyhaul.releases.testing import made_by, outcome_of
from keyhaul.state.inventory import Entry
from keyhaul.state.report import Action, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.tenancy import VisibleObjects, acting_as, check_may_declare, tenants_of
from keyhaul.tree.tenants import Account, Chain, audience
from keyhaul.tree.tree import Tree
from keyhaul.waiting import Coalesced, slot_of

_GATHERED_AT_ONCE = 8
_GATHER_SECONDS = 2.0
"""After that it is waiting for a server."""
_NO_KIND = "no matches for kind"
_NOT_VALIDATED = "not validated: it needs a CRD or a recovery first"


class _Result(NamedTuple):
    action: Action
    revision: int
    reason: str | None = None
    would_test: bool = False


class Releases:
    def __init__(
        self,
        view: ClusterView,
        records: Records,
        order: Order,
        values: LiveObjects,
        settings: SyncSettings,
        preview: Preview | None,
        check_inputs: Coalesced[None],
        other_logins: OtherLogins,
    ) -> None:
        """`values` reads the Secrets and ConfigMaps that only the cluster has."""
        self.emissions, self.rolling = Emissions(records), Rolling(view, records)
        self.children = Children(view, records, order, self.emissions, check_inputs)
        self._view, self._records, self._order, self._values = view, records, order, values
        self._settings, self._preview = settings, preview
        self._gathering = asyncio.Semaphore(_GATHERED_AT_ONCE)
        self._histories: dict[ObjectId, History | KeyhaulError] = {}
        """Read together when a tree came, for the first run of each."""
        self._installed: set[ObjectId] = set()
        self._crds: dict[ObjectId, set[ObjectId]] = {}
        self._findings: dict[ObjectId, str | Problem] = {}
        """What each one's last run was given: the digest of its inputs, or why there were none."""
        self._deploying: dict[ObjectId, asyncio.Event] = {}
        self._converged: set[ObjectId] = set()
        self.watched: dict[ObjectId, Collection[ObjectId]] = {}
        """The objects of those that ask for drift detection."""
        self.latest: dict[ObjectId, Revision | None] = {}
        """The newest revision of each, as far as a run has read it since helm last ran."""
        self.deploys: Counter[ObjectId] = Counter()
        """Rises when helm is started for one, and when it has ended."""
        self._public: dict[ObjectId, tuple[object, Public]] = {}
        self.claims = Claims(view, settings, records.entries, self._foresee, other_logins)

    def follow(self, tree: Tree) -> None:
        self._tree, present = tree, {each.id for each in tree.graph.releases}
        self.claims.follow(tree, BehindPins(tree, partial(self._foresee_unpinned, tree)).why_kept)
        self.children.follow(tree)
        self.rolling.follow(tree)
        self.emissions.keep_only(present)
        for known in (self._crds, self._findings, self._public, self.watched, self._order.attempted):
            for gone in known.keys() - present:
                del known[gone]

    async def recover(self, units: Collection[ReleaseUnit]) -> None:
        """Reads each history. helm cannot say what a chart declares while a killed run has left it locked."""
        client = self._view.client
        histories = await read_histories(client, [each.stored_id for each in releases_of(units)])
        active = releases_of(each for each in units if not (each.policy.paused or each.errors))
        for release in () if self._settings.dry_run else active:
            history = histories[release.stored_id]
            if isinstance(history, list) and history and history[-1].owner == str(self._settings.name):
                with suppress(KeyhaulError):  # its own turn tries again
                    histories[release.stored_id] = await recovered(_acting_for(client, release), history)
        self._histories |= histories
        self._installed = (self._installed - histories.keys()) | {
            key for key, each in histories.items() if each
        }
        # One that is suspended after a failed test still holds back its dependants.
        for release in releases_of(units):
            history, tests = histories[release.stored_id], release.tests
            if (
                tests
                and not tests.ignores_failures
                and isinstance(history, list)
                and history
                and history[-1].failed_test
            ):
                self._installed.discard(release.stored_id)
            if isinstance(history, list):
                self.latest[release.stored_id] = history[-1] if history else None
                await self.emissions.read(client, release, history)

    async def public_words(self, unit: ReleaseUnit) -> Public:
        """Of what the cluster says of its objects. They are worked out only for one that is not healthy."""
        release, digest = unit.release, self._findings.get(unit.id)
        if not (release and isinstance(digest, str)):
            return NOTHING_PUBLIC
        key = digest, self.deploys[release.stored_id]
        if (known := self._public.get(unit.id)) and known[0] == key:
            return known[1]
        try:
            inputs, digest = await self._inputs_of(self._tree, release)
            history = await read_history(self._view.client, release.stored_id)
        except KeyhaulError:
            return NOTHING_PUBLIC
        is_deployed = bool(history) and history[-1].was_made_from(digest)
        public = await in_thread(lambda: public_of(release, inputs, is_deployed=is_deployed))
        self._public[unit.id] = key, public
        return public

    def _note_helm(self, release: Release) -> None:
        self.deploys[release.stored_id] += 1
        self.latest.pop(release.stored_id, None)

    def is_installed(self, unit: ReleaseUnit) -> bool:
        return unit.release is not None and unit.release.stored_id in self._installed

    def finding(self, unit: ReleaseUnit) -> str | Problem | None:
        """The digest of its inputs, or why they cannot be had. None until it has read the newest."""
        return self._findings.get(unit.id)

    def expect_change(self, unit: ReleaseUnit) -> None:
        self._findings.pop(unit.id, None)
        self._converged.discard(unit.id)

    async def has_new_inputs(self, unit: ReleaseUnit) -> bool:
        """False if it has not come as far as reading them, since it will then read the newest."""
        if unit.release is None or unit.id not in self._findings or _awaited_values(self._tree, unit.release):
            return False
        finding: str | Problem
        try:
            finding = (await self._inputs_of(self._tree, unit.release))[1]
        except KeyhaulError as error:
            finding = Problem.of(error)
        return finding != self._findings.get(unit.id, finding)

    async def intend(self, attempt: Attempt, unit: ReleaseUnit) -> None:
        """Adds the intent to install, unless the release is known to be ours."""
        if not (release := unit.release):
            return
        if release.stored_id not in self._histories:
            self._histories |= await read_histories(attempt.client, [release.stored_id])
        history, recorded = self._histories[release.stored_id], self._records.entries.get(release.stored_id)
        is_recorded = isinstance(history, list) and history and recorded and recorded.uid == history[-1].uid
        if not is_recorded and not release.is_paused and not unit.errors:
            if recorded and recorded.uid and history == []:
                attempt.recorder.found_uninstalled(recorded)
            intent = attempt.tree.suspended.with_prune_mark(entry_of(unit.parent, release))
            self._records.intend({release.stored_id: intent})
        elif recorded:  # a new pruning annotation counts even if this run fails
            entry = entry_of(unit.parent, release, recorded.uid, int(recorded.resource_version or 0))
            entry = attempt.tree.suspended.with_prune_mark(replace(entry, digest=recorded.digest))
            self._records.entries[release.stored_id] = entry

    def end_run(self, unit: ReleaseUnit) -> None:
        if unit.release:
            self._histories.pop(unit.release.stored_id, None)

    async def reconcile(self, attempt: Attempt, unit: ReleaseUnit) -> tuple[UnitState, str | None]:
        if unit.errors or unit.release is None:
            raise unit.errors[0]
        try:
            verdict = await self._reconcile(attempt, unit, unit.release)
        except InterruptedWaitError:
            raise
        except KeyhaulError:  # the units of the deployed revision carry on
            await self.children.let_start(attempt, unit, unit.release)
            raise
        if await self.children.let_start(attempt, unit, unit.release):
            return verdict
        attempt.is_ready = False
        return UnitState.FAILED, "what its chart emits cannot be followed"

    async def _reconcile(
        self, attempt: Attempt, unit: ReleaseUnit, release: Release
    ) -> tuple[UnitState, str | None]:
        recorder = attempt.recorder
        parent = attempt.tree.graph.nodes[unit.parent]
        if (
            (parent.is_release or parent.unit.runs_on)
            and release.create_namespace
            and not self.is_installed(unit)
        ):
            await self._create_namespace(attempt, release)
        await self._await_namespaces(attempt, {release.target_namespace, release.storage_namespace})
        self._converged.discard(release.id)
        try:
            action = await self._converge_patiently(attempt, unit.parent, release)
        except InterruptedWaitError:
            raise
        except OutOfSyncError as error:
            recorder.note(entry_of(unit.parent, release), Action.OUT_OF_SYNC, error.message)
            attempt.is_ready = True
            return UnitState.OUT_OF_SYNC, error.message
        except KeyhaulError as error:
            if isinstance(error, SourceOutageError) and (entry := await self._left_as_installed(release)):
                recorder.note(entry, Action.UNCHANGED, f"{error.subject} does not answer")
                recorder.error(error)
                attempt.is_applied = attempt.is_ready = True
                return UnitState.SYNCED, f"left as installed, since {error.subject} does not answer"
            recorder.note(entry_of(unit.parent, release), Action.FAILED)
            raise
        self._converged.add(release.id)
        self._installed.add(release.stored_id)
        attempt.is_applied = attempt.is_ready = True
        if action in (Action.CREATED, Action.CONFIGURED):
            self._view.has_changed_release = True
            self._view.note_change()
        return UnitState.SYNCED, None

    async def contents(
        self, tree: Tree, foreseen: Mapping[ObjectId, Collection[ObjectId]]
    ) -> dict[ObjectId, Contents]:
        """Of each release in the tree or the inventory. `foreseen` is for those that have yet to finish."""
        stored_ids = {each.stored_id for each in tree.releases}
        stored_ids.update(key for key, entry in self._records.entries.items() if entry.release)
        contents = await read_contents(self._view.client, self._view.discovery, stored_ids)
        for release in tree.releases:
            stored, crds = contents[release.stored_id], self._crds.get(release.id, set())
            planned = foreseen.get(release.id, self.claims.last_planned.get(release.id))
            settled, tried = stored.settled, stored.tried.union(planned or (), crds)
            if release.id in self._converged and release.id not in foreseen:
                settled, tried = frozenset(settled if planned is None else planned).union(crds), frozenset()
            contents[release.stored_id] = Contents(settled, tried, stored.is_known, stored.hooks)
            tree.unseen.add_chart(release, settled | tried)
        return contents

    async def _foresee(self, release: Release) -> Collection[ObjectId] | None:
        tree, view = self._tree, self._view
        node = tree.graph.nodes.get(str(release.id))
        with suppress(KeyhaulError):
            history = await read_history(view.client, release.stored_id)
            if node and not node.unit.policy.paused:
                for name in tree.graph.chain(node):  # before any Secret is read for it
                    await check_may_declare(view.client, tree.graph, tree.graph.nodes[name])
                inputs, digest = await self._inputs_of(tree, release)
                if digest == self._findings.get(release.id) and release.id in self.claims.last_planned:
                    return self.claims.last_planned[release.id]
                if (deploying := self._deploying.get(release.id)) and digest != self._findings.get(
                    release.id
                ):
                    await deploying.wait()  # it is being stopped, and until then helm has the release locked
                    history = await read_history(view.client, release.stored_id)
                if not _is_current(history, digest):
                    return await self._dry_objects(tree, release, inputs, digest, history)
            contents = await contents_of(view.client, view.discovery, history)
            return contents.settled | contents.tried
        return None

    async def _foresee_unpinned(self, tree: Tree, release: Release, context: Context) -> Collection[ObjectId]:
        """`release` is a pinned one as the newest revision has it, and `context` knows no pin."""
        for name in tree.graph.chain(tree.graph.nodes[str(release.id)]):
            await check_may_declare(self._view.client, tree.graph, tree.graph.nodes[name])
        inputs, digest = await self._inputs_of(tree, release, context)
        history = await read_history(self._view.client, release.stored_id)
        return await self._dry_objects(tree, release, inputs, digest, history)

    async def _dry_objects(
        self, tree: Tree, release: Release, inputs: Inputs, digest: str, history: History
    ) -> Collection[ObjectId]:
        planner = self._planner(tree, release, self._records.recorder(), self._settings)
        carrying = await self.emissions.carrying(release, inputs)
        client = _acting_for(self._view.client, release)
        deployment = Deployment(client, planner, release, inputs, digest, "", "", carrying)
        return objects_by_id(await deployment.foresee(history), self._view.discovery)

    def _planner(self, tree: Tree, release: Release, recorder: Recorder, settings: SyncSettings) -> Planner:
        async def mask(
            client: Client, inputs: Inputs, stored: Object | None, error: HelmError, plan: ReleasePlan | None
        ) -> None:
            failure = HelmFailure(
                tree.rendered.context, client, self._view.discovery, release, inputs, stored
            )
            await failure.mask(error, plan)
            if plan and not settings.dry_run:
                causes = await pods_of_failure(client, self._view.discovery, release, inputs, plan)
                error.details = (*causes, *error.details)

        return Planner(
            self._view, self.claims, recorder, settings, self._records.store_now, mask, self._preview
        )

    async def _inputs_of(
        self, tree: Tree, release: Release, context: Context | None = None
    ) -> tuple[Inputs, str]:
        own, lookup = self._surroundings(tree, release)
        async with slot_of(self._gathering, _GATHER_SECONDS):
            inputs = await in_thread(lambda: gather_inputs(context or own, lookup, release))
        return inputs, inputs.digest(self._records.head.digest_key, release.target_namespace)

    def _surroundings(self, tree: Tree, release: Release) -> tuple[Context, Lookup]:
        """Those of the cluster that declares it."""
        name, visit = str(release.id), tree.rendered.visit
        if visit and name in visit.lookups:
            return visit.context, visit.lookups[name]
        tenants = tenants_of(tree.graph, tree.graph.nodes[name].parent)
        lookup = Lookup((), tree.namespace, tree.rendered.redactor, self._values)
        lookup.rendered = VisibleObjects(tenants, tree.graph, tree.targets)
        if holders := _holders_for(tree, tenants):
            lookup.rendered = layered(lookup.rendered, holders)
        return tree.rendered.context, lookup

    async def _note_crds(self, release: Release, inputs: Inputs) -> None:
        """An object that has left the manifests may have moved into crds/, which no record lists."""
        entries = self._records.entries
        if any(not entries[each].release for each in entries.keys() - self._tree.targets.keys()):
            with suppress(KeyhaulError):  # a release that needs them reports it
                crds = await in_thread(lambda: crds_of(inputs))
                self._crds[release.id] = set(by_id(crds, self._view.discovery, release.target_namespace))

    async def _create_namespace(self, attempt: Attempt, release: Release) -> None:
        """For any other release, the unit that declares it has done that."""
        name = release.target_namespace
        with suppress(RejectedError):  # helm will report it, if it is missing
            if self._settings.dry_run:
                self._view.namespaces_to_come.add(name)
                self._view.note_change()
            elif await ensure_namespace(attempt.acting, {"metadata": {"name": name}}):
                self._view.note_change()

    async def _await_namespaces(self, attempt: Attempt, names: set[str]) -> None:
        """Those that another unit is about to make. helm is not tried again as an object is."""
        for name in sorted(names):
            wanted = ObjectId(*NAMESPACE, "", name)
            while wanted in attempt.tree.targets:
                seen = self._view.changes
                with suppress(ApiError):
                    if wanted in self._view.written or await attempt.client.get(NAMESPACES, "", name):
                        break
                if not await self._order.has_news(attempt.run, seen, f"another unit to make {wanted}"):
                    break

    async def _converge_patiently(self, attempt: Attempt, parent: str, release: Release) -> Action:
        """Its chart may need a CRD that another unit brings, though no dependsOn says so."""
        while True:
            known = self._view.discovery
            try:
                return await self._converge(attempt, parent, release)
            except UncarriedError:
                if not self.emissions.catch(release):
                    raise
            except HelmError as error:
                if _NO_KIND not in error.said or not await self._has_new_kinds(attempt, known):
                    raise
            self._histories |= await read_histories(attempt.client, [release.stored_id])

    async def _has_new_kinds(self, attempt: Attempt, known: Discovery) -> bool:
        while True:
            seen = self._view.changes
            await self._view.rediscover()
            served = self._view.discovery.served
            if any(versions and not known.versions(*kind) for kind, versions in served.items()):
                return True
            if not await self._order.has_news(attempt.run, seen, "another unit to bring a CRD"):
                return False

    async def _converge(self, attempt: Attempt, parent: str, release: Release) -> Action:
        history, recorder = self._histories[release.stored_id], attempt.recorder
        if isinstance(history, KeyhaulError):
            raise history
        await self._check_ownership(release, history)
        self.latest[release.stored_id] = latest = history[-1] if history else None
        is_ours = latest and latest.owner == str(self._settings.name)
        uid = latest.uid if latest and is_ours and latest.uid else secrets.token_hex(16)
        client = _acting_for(attempt.client, release)
        if not self._settings.dry_run:
            await mark_superseded(client, history)
        inputs, digest = await self._fresh_inputs(attempt, release)
        newest = attempt.tree.graph.nodes[attempt.node.name].unit
        release = (isinstance(newest, ReleaseUnit) and newest.release) or release
        client = client.scrubbing(attempt.tree.rendered.redactor, attempt.client.transport.warnings)
        recorder.secret_paths.try_release(release, inputs)
        await self.emissions.read(attempt.client, release, history)
        is_forged = isinstance(self.emissions.unread.get(release.id), StateError)
        is_current = _is_current(history, digest) and not is_forged
        carrying = await self._carrying(attempt, client, release, inputs, is_current=is_current)
        with suppress(KeyhaulError):  # helm has better words for a bad chart
            chart = document(inputs.chart.members, "Chart.yaml")
            self._order.attempted[release.id] = Attempted(chart, self._settings.dry_run and not is_current)
        await self.rolling.before_helm(attempt, release, inputs, history, is_current=is_current)
        result = _Result(Action.UNCHANGED, next_number(history) - 1)
        if not is_current or release.tests or history[-1].is_unchecked:
            if not is_current:
                recorder.secret_paths.attempt_release(release, inputs, digest, next_number(history))
                await self._records.store_intents()
            await attempt.confirm()
            planner = self._planner(attempt.tree, release, recorder, attempt.settings)
            deployment = Deployment(
                client, planner, release, inputs, digest, uid, self._spec_digest(release), carrying
            )
            self._deploying[release.id] = asyncio.Event()
            if not is_current:
                self._note_helm(release)
            has_revised = True  # a failure may be followed by a rollback
            try:
                result = await self._deploy(attempt, deployment, history, is_current=is_current)
                has_revised = result.action is not Action.UNCHANGED
            finally:
                if has_revised:
                    self._note_helm(release)
                self._deploying.pop(release.id).set()
            result = result._replace(would_test=deployment.would_test)
            self.rolling.foresee(attempt, deployment.planned)
            if deployment.planned and release.id in self.emissions.emitting:
                self.children.planned[release.id] = deployment.planned
        if result.action is not Action.UNCHANGED:
            if release.drift != "disabled":
                self.watched[release.id] = list(self.claims.last_planned.get(release.id, ()))
        elif corrected := await self._handle_drift(attempt, client, release, history):
            result = result._replace(action=Action.CONFIGURED, reason=corrected)
        await self._note_crds(release, inputs)
        entry = replace(entry_of(parent, release, uid, result.revision), digest=self._spec_digest(release))
        recorder.entries[release.stored_id] = entry
        reason = result.reason or f"release {release.name}, revision {result.revision}"
        recorder.note(entry, result.action, reason + "; its tests would run" * result.would_test)
        return result.action

    async def _carrying(
        self, attempt: Attempt, client: Client, release: Release, inputs: Inputs, *, is_current: bool
    ) -> Carrying | None:
        """If the chart may emit units. Its history is then made to carry them too."""
        history, context = self._histories[release.stored_id], attempt.tree.rendered.context
        assert isinstance(history, list)
        is_settled = is_current and not (release.tests or history[-1].is_unchecked)
        if is_settled:  # only one that an earlier keyhaul deployed may have sent them
            if history[-1].emits or not may_emit(inputs, unpacks=False):
                return None
            if not any(
                map(is_emitted, objects_by_id(await read_record(client, history[-1]), self._view.discovery))
            ):
                return None
        carrying = await self.emissions.carrying(release, inputs, context)
        if carrying and history and not self._settings.dry_run:
            await attempt.confirm()
            await self.emissions.convert(client, release, history, carrying)
        return carrying

    async def _fresh_inputs(self, attempt: Attempt, release: Release) -> tuple[Inputs, str]:
        """From the newest tree. It has the same HelmRelease, but may have another chart or other values."""
        await self._values.refresh()
        finding: str | Problem
        while True:
            attempt.run.stop_if_superseded()
            attempt.tree = tree = self._tree
            if missing := _awaited_values(tree, release):
                await self._order.await_next_tree(attempt.run, f"a build that may declare {missing}")
                continue
            try:
                inputs, finding = await self._inputs_of(tree, release)
            except KeyhaulError as error:
                if tree is not self._tree:
                    continue
                if isinstance(error, MissingObjectError) and tree.is_awaited:
                    await self._order.await_next_tree(attempt.run, "a build that may declare what it names")
                    continue
                self._findings[release.id] = Problem.of(error)
                raise
            if tree is self._tree:
                break
        if self._findings.get(release.id) != finding:
            self.claims.last_planned.pop(release.id, None)
        self._findings[release.id] = finding
        return inputs, finding

    def _spec_digest(self, release: Release) -> str:
        spec = msgspec.json.encode(release.manifest.body.get("spec"), order="sorted")
        return hmac.digest(self._records.head.digest_key, spec, "sha256")[:16].hex()

    async def _left_as_installed(self, release: Release) -> Entry | None:
        """Its entry, if the revision that is deployed was made from this very HelmRelease."""
        entry, history = self._records.entries.get(release.stored_id), self._histories[release.stored_id]
        if not (entry and isinstance(history, list) and history and history[-1].status == "deployed"):
            return None
        is_same = (entry.digest, entry.resource_version) == (
            self._spec_digest(release),
            str(history[-1].number),
        )
        if is_same and (tests := release.tests):
            record = await read_record(self._view.client, history[-1])
            is_same = outcome_of(history[-1], record, tests) == "passed" or tests.may_fail(
                made_by(release, record)
            )
        return entry if is_same else None

    async def _deploy(
        self, attempt: Attempt, deployment: Deployment, history: History, *, is_current: bool
    ) -> _Result:
        action = Action.CONFIGURED if last_good(history) else Action.CREATED
        with doing(f"running helm for {attempt.node.name}"):
            try:
                if not is_current:
                    return _Result(action, await deployment.deploy(history))
                number = await deployment.verify(history)
                return _Result(action if deployment.has_upgraded else Action.UNCHANGED, number)
            except HelmError as error:
                words = error.said
                if deployment.has_uncarried(error):
                    raise UncarriedError("the chart emits objects of Flux or Argo CD") from None
                if self._settings.dry_run and (_NO_KIND in words or "is in progress" in words):
                    return _Result(action, next_number(history), _NOT_VALIDATED)
                attempt.rests = (
                    _NO_KIND not in words
                )  # that makes no revision, and its CRD may come any moment
                raise

    async def _handle_drift(
        self, attempt: Attempt, client: Client, release: Release, history: History
    ) -> str | None:
        if release.drift == "disabled":
            self.watched.pop(release.id, None)
            return None
        from keyhaul.releases.drift import check_drift

        objects = objects_by_id(await read_record(client, history[-1]), self._view.discovery)
        self.watched[release.id] = list(objects)
        correct = release.drift == "enabled" and not self._settings.dry_run
        if correct:
            await attempt.confirm()
        found = await check_drift(
            client, self._view.discovery, release, objects, correct=correct, recorder=attempt.recorder
        )
        if self._preview and release.drift == "enabled":
            self._preview.drifted[release.id] = found
        if correct:
            attempt.recorder.release_changes(release, found, client.transport.redactor, is_drift=True)
        drifted = ", ".join(map(str, found))
        if drifted and release.drift == "warn":
            attempt.recorder.warn(release.blame(DriftError(f"differs from the release: {drifted}")))
        return f"drift in {drifted}" if drifted and release.drift == "enabled" else None

    async def _check_ownership(self, release: Release, history: History) -> None:
        """A release that nothing else syncs is adopted by upgrading it, as Flux would."""
        if self._settings.adopt or (history and history[-1].owner == str(self._settings.name)):
            return
        if history and history[-1].owner:
            raise OwnershipError(
                f"the release belongs to the keyhaul sync {history[-1].owner}",
                hint="take it over with --adopt",
            )
        if (live := await self._get(release.id)) and not dig(live, "spec", "suspend"):
            hint = "suspend it there or stop the controller and pass --adopt; or use --helm-releases delegate"
            raise OwnershipError(
                "the HelmRelease is in the cluster too, where a controller may act on it", hint=hint
            )

    async def _get(self, object_id: ObjectId) -> Object | None:
        if (visit := self._tree.rendered.visit) and (lookup := visit.lookups.get(str(object_id))):
            return await in_thread(lambda: lookup.cluster and lookup.cluster(object_id))
        served = self._view.discovery.versions(*object_id.type)
        return await self._view.client.get(served[0], object_id.namespace, object_id.name) if served else None


def _awaited_values(tree: Tree, release: Release) -> ObjectId | None:
    """A source of its values that a build which has not ended may bring or change."""
    is_at_home = not tree.rendered.is_visitor(str(release.id))
    for source in release.values_from if tree.is_awaited and is_at_home else ():
        wanted = ObjectId("", source.kind, source.namespace, source.name)
        target = tree.targets.get(wanted)
        if source.kind in ("Secret", "ConfigMap") and (
            not target or tree.graph.nodes[target.unit].unit.awaited
        ):
            return wanted
    return None


def _holders_for(tree: Tree, tenants: Chain) -> dict[ObjectId, Manifest]:
    """The Secrets and ConfigMaps that charts emit, as far as they count below these tenants."""
    found = {}
    for name, unit in tree.emitted.items():
        for manifest in unit.holders if name in tree.graph.nodes else ():
            below = audience(tenants_of(tree.graph, name), manifest.id.namespace)
            if tenants[: len(below)] == below:
                found[manifest.id] = manifest
    return found


def _acting_for(client: Client, release: Release) -> Client:
    return acting_as(client, Account(release.id.namespace, release.service_account))


def _is_current(history: History, digest: str) -> bool:
    return bool(history) and history[-1].status == "deployed" and history[-1].was_made_from(digest)
