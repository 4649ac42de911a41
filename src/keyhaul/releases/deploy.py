"""Makes a new revision of one release, and cleans up after a failed one."""

import json
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from keyhaul.apply.ownership import release_of, sync_of
from keyhaul.apply.running import can_run, first_running, wait_while_running
from keyhaul.build.charts.chart import document
from keyhaul.build.ciphertext import may_stay_encrypted, refuse_ciphertext
from keyhaul.dialects.helm.carrier import Carrying, UncarriedError, is_emitted, lacks_emitted_kind
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.program import Helm, HelmError, operation_flags
from keyhaul.dialects.helm.release import Operation, Release
from keyhaul.errors import (
    ImmutableError,
    InputError,
    InterruptedWaitError,
    KeyhaulError,
    OwnershipError,
    located,
)
from keyhaul.health.wait import wait_for_rules
from keyhaul.kube.client import Client
from keyhaul.kube.gateway import Rule
from keyhaul.model import CRD, NOTHING_SECRET, Manifest, Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.prune.renames import how_to_rename
from keyhaul.prune.rules import DROPPED
from keyhaul.releases.adoption import changes_nothing, would_repeat_hooks
from keyhaul.releases.crds import apply_crds, crds_of
from keyhaul.releases.entries import dropped_entry
from keyhaul.releases.flux_version import with_flux_version
from keyhaul.releases.frozen import check_chart_may_change
from keyhaul.releases.guard import Guard
from keyhaul.releases.history import (
    History,
    Revision,
    by_id,
    labels_option,
    last_good,
    mark_interrupted,
    next_number,
    objects_by_id,
    objects_of,
    read_history,
    read_record,
    recovered,
    rewrite_record,
)
from keyhaul.releases.holdings import Holdings, holdings, read_metadata
from keyhaul.releases.hooks import hooks_of, left_over
from keyhaul.releases.pending import without_pending
from keyhaul.releases.plan import ReleasePlan
from keyhaul.releases.planner import Planner
from keyhaul.releases.preview import ReleasePreview
from keyhaul.releases.progress import Progress, interrupted, still_running
from keyhaul.releases.remediation import Remediation
from keyhaul.releases.removed_apis import without_removed_apis
from keyhaul.releases.repeats import repeats_in
from keyhaul.releases.session import helm_session
from keyhaul.releases.slots import slots
from keyhaul.releases.testing import (
    FailedTestError,
    Tester,
    earlier_failure,
    made_by,
    outcome_of,
    selected_tests,
)
from keyhaul.state.report import Action


class _HookRunsError(KeyhaulError):
    """Keeps helm from storing a revision while a hook of an earlier one is running."""

    hooks: set[ObjectId]


class Deployment:
    def __init__(
        self,
        client: Client,
        planner: Planner,
        release: Release,
        inputs: Inputs,
        digest: str,
        uid: str,
        spec_digest: str = "",
        carrying: Carrying | None = None,
    ) -> None:
        self._spec_digest, self._carrying = spec_digest, carrying
        self.planned: Object | None = None
        """The record that a dry run would have stored."""
        self.would_test = False
        """Found by a dry run."""
        self.has_upgraded = False
        self._client, self._planner = client, planner
        self._release, self._inputs, self._digest, self._uid = release, inputs, digest, uid
        self._settings, self._view = planner.settings, planner.view
        self._guard = Guard(client, planner.view, release, planner.claims.is_declared)
        self._server_side, self._runs_hooks = True, True
        self._stored: Object | None = None
        self._beside_crds: set[ObjectId] = set()
        """The other objects in crds/. One that has moved there from the templates is still declared."""

    async def foresee(self, history: History) -> Object:
        """The record that the next revision would have. Nothing is written."""
        if preview := self._planner.preview:
            preview.admit(self._release, self._inputs)
        good = last_good(history)
        if self._inputs.suffix:  # the names of objects may hold it
            self._set_version(await read_record(self._client, good) if good else None)
        operation = self._release.upgrade if good else self._release.install
        return await self._dry_run(operation, history)

    async def deploy(self, history: History) -> int:
        """The new revision's number."""
        if preview := self._planner.preview:
            preview.admit(self._release, self._inputs)
        record = None
        if history and history[-1].status != "uninstalled":
            record = await read_record(self._client, last_good(history) or history[-1])
            self._check_chart(history, record)
            self._check_namespace(record)
            if last_good(history):
                check_chart_may_change(self._inputs, record)
            self._server_side = record.get("apply_method") == "ssa"
            self._stored = record
        if not self._settings.dry_run:
            history = await recovered(self._client, history)
        good = last_good(history)
        self._set_version(record if good else None)
        operation = self._release.upgrade if good else self._release.install
        crds = [] if operation.crds == "Skip" else await in_thread(lambda: crds_of(self._inputs))
        namespace, own = self._release.target_namespace, self._planner.claims.own
        await apply_crds(
            self._client, self._view.discovery, crds, namespace, operation.crds, own, self._settings
        )
        placed = by_id(crds, self._view.discovery, namespace)
        self._beside_crds = {each for each in placed if each.type != CRD}
        if self._inputs.holds_ciphertext() and not may_stay_encrypted(self._release.manifest.body):
            await self._refuse_ciphertext(operation, history)
        if not self._settings.dry_run:
            is_foreign = good and good is history[-1] and good.owner != str(self._settings.name)
            if is_foreign and record and would_repeat_hooks(self._inputs, record):
                self._runs_hooks = not changes_nothing(record, await self._dry_run(operation, history))
            try:
                return await self._deploy_with_retries(operation, history)
            except InterruptedWaitError:
                await mark_interrupted(self._client, self._release.stored_id, history)
                raise
        seen = ReleasePreview(
            self._inputs, record if good else None, placed, operation.crds == "CreateReplace"
        )
        if preview:
            preview.releases[self._release.id] = seen
        # A rollback is often asked for while helm still waits for the pods that are to be replaced.
        is_locked = (
            preview and preview.public is not None and history and history[-1].status.startswith("pending")
        )
        rule = without_pending(self._client, self._release.name) if is_locked else None
        self.planned = planned = await self._dry_run(operation, history, rule)
        held = await holdings(self._client, self._view.discovery, history)
        if self._carrying:  # a real run would have taken these out of the record first
            held = replace(held, own={each for each in held.own if not is_emitted(each)})
        seen.plan = await self._plan_of(operation, held, planned)
        self._note_deleted(seen.plan, seen.plan.deleted)
        self.would_test = bool(self._release.tests and selected_tests(planned, self._release.tests))
        return next_number(history)

    async def verify(self, history: History) -> int:
        """For a deployed revision that has yet to pass its checks and tests. Remediation may make others."""
        self._stored = record = await read_record(self._client, history[-1])
        if self._inputs.suffix:  # for a retry
            self._set_version(record)
        self._server_side = record.get("apply_method") == "ssa"
        try:
            return await self._deploy_with_retries(made_by(self._release, record), history, is_deployed=True)
        except InterruptedWaitError:
            if not self._settings.dry_run:
                await mark_interrupted(self._client, self._release.stored_id, history)
            raise

    def has_uncarried(self, error: HelmError) -> bool:
        """Whether helm has stopped at an object that the carrier would have taken out."""
        return not self._carrying and lacks_emitted_kind(error.said)

    def _set_version(self, deployed: Object | None) -> None:
        self._inputs = with_flux_version(self._inputs, self._release.chart, deployed)

    async def _deploy_with_retries(
        self, operation: Operation, history: History, *, is_deployed: bool = False
    ) -> int:
        # Inputs that have used up their retries get one attempt in each later sync.
        has_failed = any(
            each.was_made_from(self._digest)
            and (each.status == "failed" or each.failed_test == self._spec_digest)
            for each in history
        )
        retries = 0 if has_failed else operation.retries
        while True:
            number, began = history[-1].number if is_deployed else next_number(history), time.monotonic()
            try:
                if not is_deployed:
                    await self._upgrade(operation, history)
                await self._judge(operation, time.monotonic() - began)
                return number
            except HelmError as error:
                history = await read_history(self._client, self._release.stored_id)
                # A chart that does not render makes no revision: nothing to undo, and no use in retrying.
                if next_number(history) <= number or not (retries or operation.remediate_last_failure):
                    raise
                is_by_test = isinstance(error, FailedTestError)
                if self._settings.dry_run or (
                    isinstance(error, FailedTestError)
                    and not (error.is_verdict and operation.remediates_tests)
                ):
                    raise
                remediation = Remediation(
                    self._client, self._planner, self._release, self._revise, server_side=self._server_side
                )
                await remediation.run(error, history, operation, is_by_test=is_by_test)
                if not retries:
                    raise
            retries, is_deployed = retries - 1, False
            history = await read_history(self._client, self._release.stored_id)

    async def _judge(self, operation: Operation, spent: float) -> None:
        """What helm does not ask of the revision that it has deployed."""
        release, client = self._release, self._client
        if not (release.tests or release.health_rules):
            return
        latest = (await read_history(client, release.stored_id))[-1]
        record = await read_record(client, latest)
        if release.health_rules and latest.is_unchecked and not self._settings.dry_run:
            await self._check_health(latest, record, operation.seconds, spent)
        try:
            await self._test(latest, record)
        except FailedTestError as error:
            if not (release.tests and release.tests.may_fail(made_by(release, record))):
                raise
            error.message, error.hint = f"{error.message}, which test.ignoreFailures allows", None
            self._planner.recorder.warn(release.blame(error))

    async def _check_health(self, latest: Revision, record: Object, seconds: float, spent: float) -> None:
        await self._view.rediscover(always=True)  # the chart may have brought new kinds
        discovery, rules = self._view.discovery, self._release.health_rules
        ids, interruption = objects_by_id(record, discovery), self._settings.interruption
        errors = await wait_for_rules(self._client, discovery, ids, rules, seconds, interruption, spent=spent)
        if any(isinstance(each, InterruptedWaitError) for each in errors):
            raise interrupted()
        failed = {"status": "failed", "description": "Not ready by its healthCheckExprs"} if errors else {}
        await rewrite_record(self._client, latest, marks={"unchecked": ""}, info=record["info"] | failed)
        if errors:
            details = [line for each in errors for line in (f"{each.subject}: {each.message}", *each.details)]
            raise HelmError("the release is not ready by its healthCheckExprs", details=details)

    async def _test(self, latest: Revision, record: Object) -> None:
        if not (tests := self._release.tests):
            return
        outcome, operation = outcome_of(latest, record, tests), made_by(self._release, record)
        is_due_again = operation.retries_tests or latest.failed_test != self._spec_digest
        if outcome == "failed" and (tests.may_fail(operation) or not is_due_again):
            raise earlier_failure(latest, record, tests)
        if self._settings.dry_run:
            self.would_test = outcome != "passed"
            if self.would_test:  # the release itself is unchanged, so a table of results leaves it out
                notice = HelmError(
                    f"the tests of revision {latest.number} would run, and have not been tried"
                )
                self._planner.recorder.warn(self._release.blame(notice))
        elif outcome != "passed":
            tester = Tester(self._client, self._planner, self._release, self._inputs, tests)
            await tester.run(latest, record, self._spec_digest)
        elif latest.failed_test:
            await rewrite_record(self._client, latest, marks={"failed-test": ""})

    def _check_chart(self, history: History, record: Object) -> None:
        """A release of the same name may be another application altogether."""
        is_ours = self._settings.adopt or history[-1].owner == str(self._settings.name)
        if is_ours and not self._release.wants_reinstall:
            return
        installed = dig(record, "chart", "metadata", "name")
        if installed != document(self._inputs.chart.members, "Chart.yaml").get("name"):
            if is_ours:
                raise ImmutableError(
                    f"its chart was {installed}, and keyhaul uninstalls no release that is still declared",
                    hint="set upgrade.chartNameChangeStrategy to InPlaceUpdate, or give it a new releaseName",
                )
            raise OwnershipError(
                f"a release {self._release.name} of another chart, {installed}, is installed already",
                hint="choose another releaseName, or replace that release with --adopt",
            )

    def _check_namespace(self, record: Object) -> None:
        if (installed := record.get("namespace")) != self._release.target_namespace:
            raise ImmutableError(
                f"the release {self._release.name} is installed in {installed}, and Helm cannot move it",
                hint="give it a new releaseName along with the new targetNamespace",
            )

    async def _dry_run(self, operation: Operation, history: History, rule: Rule | None = None) -> Object:
        release = self._release
        call = partial(self._call_upgrade, operation, history, "--dry-run=server", "--output=json")
        try:
            async with (
                slots().for_dry_runs,
                helm_session(self._client, release.stored_id, release.target_namespace, rule) as helm,
            ):
                return dict(json.loads(await in_thread(lambda: call(helm=helm))))
        except HelmError as error:
            if not rule and "current release manifest" in error.said:
                held = await holdings(self._client, self._view.discovery, history)
                if rule := await self._without_removed_apis(held):
                    return await self._dry_run(operation, history, rule)
            await self._mask(error)
            raise

    async def _refuse_ciphertext(self, operation: Operation, history: History) -> None:
        """Only helm knows whether a template uses what stayed encrypted."""
        record = await self._dry_run(operation, history)
        for part in (record, *(record.get("hooks") or ())):
            for body in objects_of(part):
                manifest = Manifest(body, "", None, NOTHING_SECRET)
                with located(self._release.manifest.file, subject=f"{manifest.id} of {self._release.id}"):
                    refuse_ciphertext(manifest)

    async def _upgrade(self, operation: Operation, history: History) -> None:
        guard, self.has_upgraded = self._guard, True
        try:
            await self._revise(
                operation,
                history,
                lambda helm: self._call_upgrade(operation, history, helm=helm),
                earlier_hooks=await self._unfinished_hooks(history),
            )
        except HelmError as error:
            if not guard.refusal:
                await self._mask(error)
            if plan := guard.plan:
                new = {each.type for each in plan.objects if each not in plan.live}
                old = sorted(each for each in plan.expendable - guard.deleted if each.type in new)
                error.hint = how_to_rename(error.details, old) if old else None
            raise guard.refusal or error from None
        finally:
            if guard.plan:
                self._note_deleted(guard.plan, guard.deleted)

    def _note_deleted(self, plan: ReleasePlan, deleted: set[ObjectId]) -> None:
        release, recorder = self._release, self._planner.recorder
        for each in deleted:
            body, live = plan.dropped[each], plan.live[each]
            entry = dropped_entry(str(release.id), release.manifest.file, release.marks, each, body, live)
            recorder.forget(each)
            recorder.note(entry, Action.PRUNED, DROPPED)

    async def _unfinished_hooks(self, history: History) -> set[ObjectId]:
        """A chart may give each run of a hook a new name."""
        hooks: set[ObjectId] = set()
        for revision in history:
            if revision.is_unfinished:
                hooks.update(hooks_of(await read_record(self._client, revision), self._view.discovery))
        return hooks

    async def _revise(
        self,
        operation: Operation,
        history: History,
        call: Callable[[Helm], object],
        held: Holdings | None = None,
        earlier_hooks: Collection[ObjectId] = (),
    ) -> set[ObjectId]:
        """Has helm make one revision once no hook is running, and gives what it deleted.

        No helm process is kept for that wait.
        """
        client, release, interruption = self._client, self._release, self._settings.interruption
        # Read only once, since helm trims the history before it stores a revision.
        held = held or await holdings(client, self._view.discovery, history)
        self._guard.earlier = [held.settled, *held.attempts]
        self._guard.history_rule = await self._without_removed_apis(held)
        deadline = None
        while True:
            progress = Progress(
                client, lambda: self._view.discovery, release.stored_id, self._guard, interruption
            )
            self._guard.expect(partial(self._plan, operation, held, earlier_hooks, progress))
            try:
                await progress.run(release.target_namespace, call)
                return self._guard.deleted
            except HelmError:
                if not isinstance(self._guard.refusal, _HookRunsError):
                    raise
                hooks = self._guard.refusal.hooks
            deadline = deadline or time.monotonic() + operation.seconds
            running = await wait_while_running(client, hooks, deadline - time.monotonic())
            if interruption and interruption.is_set():
                raise interrupted()
            if running:
                raise still_running(running, operation.seconds)
            live = await read_metadata(client, self._view.discovery, held.listed)
            unchanged = {each for each in held.own if _is_same(held.live[each], live.get(each))}
            held = replace(held, live=live, own=unchanged)

    async def _plan_of(self, operation: Operation, held: Holdings, record: Object) -> ReleasePlan:
        sends_all = not self._carrying and record["info"]["status"] != "pending-rollback"
        if sends_all and any(map(is_emitted, objects_by_id(record, self._view.discovery))):
            raise UncarriedError("the chart emits objects of Flux or Argo CD")
        held = replace(held, own=held.own - self._beside_crds)
        plan = await self._planner.plan(self._client, self._release, self._inputs, operation, held, record)
        if operation.server_side and record.get("apply_method") == "ssa":
            for object_id, body in (
                plan.written | {key: each.body for key, each in plan.hooks.items()}
            ).items():
                if lists := repeats_in(body):
                    raise InputError(
                        f"{object_id} repeats an entry in {lists[0]}, which server-side apply refuses",
                        hint="remove the repeat, or take serverSideApply out of the HelmRelease",
                    )
        return plan

    async def _without_removed_apis(self, held: Holdings) -> Rule | None:
        name = self._release.name
        return await without_removed_apis(self._client, self._view, name, held.settled, *held.attempts)

    async def _plan(
        self,
        operation: Operation,
        held: Holdings,
        earlier_hooks: Collection[ObjectId],
        progress: Progress,
        record: Object,
    ) -> ReleasePlan:
        guard, status = self._guard, record["info"]["status"]
        plan = await self._plan_of(operation, held, record)
        hooks = set(filter(can_run, {*earlier_hooks, *(plan.hooks.keys() & plan.live.keys())}))
        if running := await first_running(self._client, hooks):
            error = _HookRunsError(f"the hook {running} is still running")
            error.hooks = hooks
            raise error
        progress.expect(f"find revision {record['version']} ready", plan.objects, plan.hooks)
        if earlier_hooks:
            guard.left_over = left_over(plan.hooks, plan.live).intersection(earlier_hooks)
        if record.get("apply_method") != "ssa" and not operation.force:
            guard.overwritten = _unknown_to_patch(plan, held, status)
        if status == "pending-install":  # an install deletes nothing, not even after an interrupted one
            for each in sorted(plan.deleted):
                if self._planner.claims.is_declared(each, self._release):
                    continue
                resource = self._view.discovery.versions(*each.type)[0]
                await self._client.delete(
                    resource, each.namespace, each.name, plan.live[each]["metadata"]["uid"]
                )
                guard.deleted.add(each)
        return plan

    def _call_upgrade(self, operation: Operation, history: History, *options: str, helm: Helm) -> bytes:
        release = self._release
        flags = [*operation_flags(operation, server_side=self._server_side), "--skip-crds", *options]
        flags += ["--no-hooks"] * (not self._runs_hooks)
        is_checked = bool(release.health_rules) and operation.wait
        flags += [
            labels_option(
                self._settings.name,
                self._uid,
                self._digest,
                history,
                is_unchecked=is_checked,
                emits=bool(self._carrying),
            )
        ]
        if history and history[-1].was_interrupted and not last_good(history):
            verb = ["install", "--replace"]  # an upgrade would never run the install's hooks
        else:
            verb = ["upgrade", "--install"]
            flags += [f"--history-max={release.max_history}"]
            # Given no values at all, helm would otherwise keep those of the last revision.
            flags += ["--reset-values"] * ("--reuse-values" not in flags)
        return helm.with_chart(verb, release.name, self._inputs, flags, operation.seconds, self._carrying)

    async def _mask(self, error: HelmError) -> None:
        await self._planner.mask_failure(self._client, self._inputs, self._stored, error, self._guard.plan)


def _is_same(before: Object, now: Object | None) -> bool:
    """Whether it is the same object, with the same owner."""
    if now is None or now["metadata"]["uid"] != before["metadata"]["uid"]:
        return False
    return (release_of(now), sync_of(now)) == (release_of(before), sync_of(before))


def _unknown_to_patch(plan: ReleasePlan, held: Holdings, status: str) -> set[ObjectId]:
    """helm's patch removes only the fields of one earlier revision, and in an install of none."""
    known = {"pending-install": {}, "pending-rollback": held.recorded}.get(
        status, held.settled or held.recorded
    )
    return {
        object_id
        for attempt in held.attempts
        for object_id, body in attempt.items()
        if object_id in plan.written
        and object_id in plan.live
        and body not in (known.get(object_id), plan.written[object_id])
    }
