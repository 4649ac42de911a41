"""Makes a new revision of one release, and cleans up after a failed one."""

import json
from contextlib import AbstractAsyncContextManager
from functools import partial

from keyhaul.apply.ownership import release_of
from keyhaul.build.charts.chart import document
from keyhaul.build.ciphertext import may_stay_encrypted, refuse_ciphertext
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.program import Helm, HelmError, operation_flags
from keyhaul.dialects.helm.release import Operation, Release
from keyhaul.errors import ImmutableError, KeyhaulError, OwnershipError, located
from keyhaul.kube.client import Client
from keyhaul.model import NOTHING_SECRET, Manifest, Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.prune.renames import how_to_rename
from keyhaul.prune.rules import DROPPED, is_expendable
from keyhaul.releases.crds import apply_crds, crds_of
from keyhaul.releases.entries import dropped_entry
from keyhaul.releases.failure import Failure
from keyhaul.releases.guard import Guard, PlanMaker
from keyhaul.releases.history import (
    History,
    Revision,
    labels_option,
    last_good,
    next_number,
    objects_of,
    read_history,
    read_record,
    recovered,
    rewrite_record,
)
from keyhaul.releases.holdings import holdings
from keyhaul.releases.plan import ReleasePlan
from keyhaul.releases.planner import Planner
from keyhaul.releases.preview import ReleasePreview
from keyhaul.releases.session import helm_session
from keyhaul.releases.uninstall import to_delete, uninstall
from keyhaul.state.report import Action
from keyhaul.yamlio.objects import dump_yaml


class Deployment:
    def __init__(
        self, client: Client, planner: Planner, release: Release, inputs: Inputs, digest: str, uid: str
    ) -> None:
        self._client, self._planner = client, planner
        self._release, self._inputs, self._digest, self._uid = release, inputs, digest, uid
        self._settings, self._view = planner.settings, planner.view
        self._guard = Guard(client, planner.view, release)
        self._server_side = True
        self._stored: Object | None = None

    async def foresee(self, history: History) -> Object:
        """The record that the next revision would have. Nothing is written."""
        if preview := self._settings.preview:
            preview.admit(self._release, self._inputs)
        operation = self._release.upgrade if last_good(history) else self._release.install
        return await self._dry_run(operation, history)

    async def deploy(self, history: History) -> int:
        """The new revision's number."""
        if preview := self._settings.preview:
            preview.admit(self._release, self._inputs)
        record = None
        if history and history[-1].status != "uninstalled":
            record = await read_record(self._client, last_good(history) or history[-1])
            self._check_chart(history, record)
            self._check_namespace(record)
            self._server_side = record.get("apply_method") == "ssa"
            self._stored = record
        if not self._settings.dry_run:
            history = await recovered(self._client, history)
        good = last_good(history)
        operation = self._release.upgrade if good else self._release.install
        crds = [] if operation.crds == "Skip" else await in_thread(lambda: crds_of(self._inputs))
        await apply_crds(self._client, crds, operation.crds, self._planner.claims.own, self._settings)
        if self._inputs.holds_ciphertext() and not may_stay_encrypted(self._release.manifest.body):
            await self._refuse_ciphertext(operation, history)
        if not self._settings.dry_run:
            return await self._deploy_with_retries(operation, history)
        seen = ReleasePreview(self._inputs, record if good else None, crds, operation.crds == "CreateReplace")
        if preview:
            preview.releases[self._release.id] = seen
        planned = await self._dry_run(operation, history)
        seen.plan = await (await self._plan_maker(operation, history))(planned)
        self._note_deleted(seen.plan, seen.plan.deleted)
        return next_number(history)

    async def _deploy_with_retries(self, operation: Operation, history: History) -> int:
        # Inputs that have used up their retries get one attempt in each later sync.
        has_failed = any(each.status == "failed" and each.was_made_from(self._digest) for each in history)
        retries = 0 if has_failed else operation.retries
        while True:
            number = next_number(history)
            try:
                await self._upgrade(operation, history)
                return number
            except HelmError as error:
                history = await read_history(self._client, self._release.stored_id)
                # A chart that does not render makes no revision: nothing to undo, and no use in retrying.
                if next_number(history) <= number or not (retries or operation.remediate_last_failure):
                    raise
                await self._remediate(error, history)
                if not retries:
                    raise
            retries -= 1
            history = await read_history(self._client, self._release.stored_id)

    def _check_chart(self, history: History, record: Object) -> None:
        """A release of the same name may be another application altogether."""
        if self._settings.adopt or history[-1].owner == str(self._settings.name):
            return
        installed = dig(record, "chart", "metadata", "name")
        if installed != document(self._inputs.chart.members, "Chart.yaml").get("name"):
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

    async def _dry_run(self, operation: Operation, history: History) -> Object:
        return dict(json.loads(await self._run_helm(operation, history, "--dry-run=server", "--output=json")))

    async def _refuse_ciphertext(self, operation: Operation, history: History) -> None:
        """Only helm knows whether a template uses what stayed encrypted."""
        record = await self._dry_run(operation, history)
        for part in (record, *(record.get("hooks") or ())):
            for body in objects_of(part):
                manifest = Manifest(body, "", None, NOTHING_SECRET)
                with located(self._release.manifest.file, subject=f"{manifest.id} of {self._release.id}"):
                    refuse_ciphertext(manifest)

    async def _plan_maker(self, operation: Operation, history: History) -> PlanMaker:
        """The history is read now, since helm trims it before it stores a revision."""
        held = await holdings(self._client, self._view.discovery, history)
        return partial(self._planner.plan, self._client, self._release, self._inputs, operation, held)

    async def _upgrade(self, operation: Operation, history: History) -> None:
        guard = self._guard
        guard.expect(await self._plan_maker(operation, history))
        try:
            await self._run_helm(operation, history)
        except HelmError as error:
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

    def _session(self) -> AbstractAsyncContextManager[Helm]:
        return helm_session(
            self._client, self._release.stored_id, self._release.target_namespace, self._guard
        )

    async def _run_helm(self, operation: Operation, history: History, *options: str) -> bytes:
        release = self._release

        def call(helm: Helm) -> bytes:
            flags = [
                *operation_flags(operation, server_side=self._server_side),
                "--skip-crds",
                f"--history-max={release.max_history}",
            ]
            flags += [labels_option(self._settings.name, self._uid, self._digest, history)]
            # Given no values at all, helm would otherwise keep those of the last revision.
            flags += ["--reset-values"] * ("--reuse-values" not in flags)
            flags += options
            return helm.with_chart(
                ["upgrade", "--install"], release.name, self._inputs, flags, operation.seconds
            )

        try:
            async with self._session() as helm:
                return await in_thread(partial(call, helm))
        except HelmError as error:
            if not self._guard.refusal:
                context, discovery = self._planner.context, self._view.discovery
                failure = Failure(context, self._client, discovery, release, self._inputs, self._stored)
                await failure.mask(error, self._guard.plan)
            raise

    async def _remediate(self, failure: HelmError, history: History) -> None:
        """Spares what the failed attempts did not make, and all that pruning would not delete unasked."""
        good = last_good(history)
        try:
            await self._view.rediscover(always=True)  # the chart may have brought new kinds
            if good and self._release.remediation == "rollback":
                spared = await self._roll_back(good, history)
                failure.message += f"; rolled back to revision {good.number}"
            else:
                spared = await self._uninstall(history)
                failure.message += "; uninstalled"
        except KeyhaulError as error:
            failure.details += (f"then {error.message}:", *error.details)
            raise failure from None
        if spared:
            failure.details += (f"left in the cluster: {', '.join(map(str, sorted(spared)))}",)

    async def _uninstall(self, history: History) -> set[ObjectId]:
        client, discovery, claims = self._client, self._view.discovery, self._planner.claims
        held = await holdings(client, discovery, history)
        # Only what has been taken for sure: this release still declares the rest.
        declared = {*claims.targets, *claims.planned_by_others(self._release, held.own)}
        doomed = {each for each in to_delete(held, declared) if is_expendable(each, held.live[each])}
        await uninstall(
            client, discovery, history[-1], held, doomed, declared, self._release.uninstall, self._settings
        )
        return (held.recorded.keys() & held.live.keys()) - doomed

    async def _roll_back(self, good: Revision, history: History) -> set[ObjectId]:
        client, release, guard = self._client, self._release, self._guard
        held = await holdings(client, self._view.discovery, history)
        undeleted = (held.settled.keys() - held.recorded.keys()) & held.live.keys()
        # The rollback must not take back what has been handed over. Helm 3 fails on what it took to be gone.
        if handed_over := {each for each in undeleted if release_of(held.live[each]) != held.marks}:
            rest = [body for each, body in held.settled.items() if each not in handed_over]
            await rewrite_record(client, good, manifest=dump_yaml(rest))
        if kept := [held.settled[each] for each in undeleted - handed_over]:
            await rewrite_record(client, history[-1], manifest=dump_yaml([*held.recorded.values(), *kept]))

        def call(helm: Helm) -> None:
            flags = operation_flags(release.rollback, server_side=self._server_side)
            arguments = ["rollback", release.name, str(good.number), f"--history-max={release.max_history}"]
            helm.call([*arguments, *flags], release.rollback.seconds)

        guard.expect(partial(self._planner.plan, client, release, self._inputs, release.rollback, held))
        async with self._session() as helm:
            await in_thread(partial(call, helm))
        return ((held.recorded.keys() - held.settled.keys()) & held.live.keys()) - guard.deleted
