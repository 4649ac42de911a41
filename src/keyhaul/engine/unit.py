"""Applies one unit: its plan, its waves and hooks in order, then its health checks."""

import asyncio
import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from keyhaul.apply.applier import Applier, RoomMaker
from keyhaul.apply.compare import compare
from keyhaul.apply.denials import redacting_client
from keyhaul.apply.failed_jobs import delete_failed_jobs
from keyhaul.apply.hooks import (
    HookFailedError,
    HookRun,
    await_earlier_runs,
    clean_up_hooks,
    former_object,
    run_hook,
)
from keyhaul.apply.plan import Change, Plan, Step, as_recorded, digest_of, make_plan
from keyhaul.apply.rollout import Start
from keyhaul.apply.stages import stage_of
from keyhaul.apply.view import ClusterView
from keyhaul.build.duplicates import DuplicateError
from keyhaul.dialects.argo.sync_policy import ApplicationPolicy
from keyhaul.dialects.kinds import APPLICATION
from keyhaul.dialects.operator.policy import SetPolicy
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.declarations import accept, argo_objects, is_accepted
from keyhaul.engine.order import Order
from keyhaul.engine.permission import Hold, Permission
from keyhaul.engine.queue import Backoff, Trigger
from keyhaul.engine.records import Records
from keyhaul.engine.rolling import Rolling
from keyhaul.engine.status import HOOK
from keyhaul.engine.waves import Children
from keyhaul.errors import InterruptedWaitError, KeyhaulError, RejectedError
from keyhaul.health.argo import argo_judges
from keyhaul.health.readiness import Judges, flux_judge
from keyhaul.health.scripts import Purpose
from keyhaul.health.wait import expires, wait_for_checks, wait_until_ready
from keyhaul.kube.live import MetadataReader
from keyhaul.problems import Problem, storable
from keyhaul.releases.claims import Claims
from keyhaul.releases.preview import Preview
from keyhaul.state.report import Action, UnitState
from keyhaul.tree.graph import Node
from keyhaul.tree.targets import Target
from keyhaul.tree.tree import Tree

Verdict = tuple[UnitState, str | None]
_NEW_CONTENT = (Step.CREATE, Step.UPDATE)
_PHASES = ("PreSync", "Sync", "PostSync")
# The CRDs in a chart's templates take a moment to be served, unless helm has waited for them.
# So does a new binding to be honoured.
_LAST_CHANCES = 3


@dataclass(frozen=True, repr=False)
class Shared:
    """What is the same for every run of a unit."""

    view: ClusterView
    records: Records
    order: Order
    permission: Permission
    claims: Claims
    reader: MetadataReader
    place: Callable[[Tree], None]
    on_ready: Callable[[Attempt], None]
    has_read_live: Callable[[], bool]
    is_continuous: bool
    preview: Preview | None


@dataclass(repr=False)
class _Wave:
    changes: list[Change] = field(default_factory=list)
    hooks: list[Target] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)


def sequence_digest(targets: Sequence[Target]) -> str:
    """Waves and hooks run again only when this changes. The targets' digests are keyed."""
    if not any(target.manifest.wave or target.manifest.hook for target in targets):
        return ""
    return hashlib.sha256("".join(sorted(target.digest for target in targets)).encode()).hexdigest()[:32]


class UnitRun:
    def __init__(self, shared: Shared, attempt: Attempt, make_room: RoomMaker, rolling: Rolling) -> None:
        self._rolling = rolling
        self._shared, self._attempt, self._view, self._order = shared, attempt, shared.view, shared.order
        self._run, self._tree, self._node = attempt.run, attempt.tree, attempt.node
        self._client, self._recorder, self._policy = (
            attempt.acting,
            attempt.recorder,
            attempt.node.unit.policy,
        )
        self._settings = replace(attempt.settings, timeout=self._policy.seconds or attempt.settings.timeout)
        self._hook_runs: list[HookRun] = []
        self._applier = Applier(self._client, self._view, self._recorder, attempt.settings, make_room)

    async def converge(self) -> Verdict:
        placed = await self._placed_targets()
        self._keep_delete_hooks()
        if isinstance(self._policy, SetPolicy) and not self._settings.dry_run:
            deleted = await delete_failed_jobs(self._client, placed, self._settings, self._attempt.confirm)
            self._attempt.drifted = self._attempt.drifted | deleted
        changes = await self._plan(placed, leaves_drift=self._leaves_drift)
        targets, records = self._tree.by_unit[self._node.name], self._shared.records.lineage.records
        name, digest = storable(self._node.name), sequence_digest(targets)
        permission = self._shared.permission
        if name in records and self._node.name in permission.hooks_due & permission.requests.keys():
            records[name] = structs.replace(records[name], synced=records[name].synced and "")
        permission.hooks_due.discard(self._node.name)
        # A path has no record, and so no memory of its hooks but its status.
        is_new = records[name].synced != digest if name in records else not self._attempt.last.is_applied
        hooks = [each for each in targets if each.manifest.hook and not each.manifest.unsent]
        in_sequence = bool(digest) and (is_new or any(change.step is Step.CREATE for change in changes))
        self._run.is_repeatable = not in_sequence
        start = await self._rolling.before_applying(self._attempt, changes)
        await self._apply(changes, hooks if is_new else (), in_sequence=in_sequence)
        await self._roll(start)
        if self._has_failed:
            self._let_known_children_start()
        self._count_retry()
        return await self._conclude(digest)

    def _keep_delete_hooks(self) -> None:
        records, name = self._shared.records, self._node.name
        if isinstance(self._policy, ApplicationPolicy):
            record = records.lineage.records.get(storable(name))
            if (record and record.delete_hooks) or any(each.gives_way for each in self._node.unit.manifests):
                from keyhaul.engine.delete_hooks import keep_delete_hooks

                keep_delete_hooks(records, self._tree, name)

    def _count_retry(self) -> None:
        """A declared retry covers refusals too. Outages and waits for health use up no attempt."""
        policy, failures = self._policy, self._shared.permission.hook_failures
        if not (isinstance(policy, ApplicationPolicy) and policy.backoff) or self._run.is_superseded:
            return
        is_refused = any(
            each.code == RejectedError.code and not each.temporary for each in self._recorder.errors
        )
        if not self._has_failed:
            del failures[self._node.name]
        elif is_refused or self._attempt.has_run_hook:
            if policy.retries is None or failures[self._node.name] < policy.retries:
                self._run.backoff = Backoff(*policy.backoff)
            if not self._attempt.has_run_hook:  # the engine counts the others
                failures[self._node.name] += 1

    async def _conclude(self, digest: str) -> Verdict:
        if self._has_failed:
            return UnitState.FAILED, "not all of its objects were applied"
        records, name = self._shared.records.lineage.records, storable(self._node.name)
        if record := records.get(name):
            unsent, projects = argo_objects(self._tree.by_unit[self._node.name])
            records[name] = structs.replace(record, synced=digest, unsent=unsent, projects=projects)
            self._attempt.has_new_projects = projects != record.projects
        self._attempt.is_applied = True
        return await self._judge_health()

    async def compare(self, hold: Hold, *, is_drift_only: bool = False) -> Verdict | None:
        """Writes nothing. With `is_drift_only`, None if it has a new input, which is not held."""
        attempt, records, name = self._attempt, self._shared.records, self._node.name
        record, digest = (
            records.lineage.records.get(storable(name)),
            sequence_digest(self._tree.by_unit[name]),
        )
        children = self._tree.graph.children.get(name, [])
        new_children = [each for each in children if not is_accepted(records, each)]
        has_run = record is not None and record.synced == digest
        unsent, projects = argo_objects(self._tree.by_unit[name])
        # A release that noted nothing of them has let them through.
        is_noted = record is not None and (
            record.unsent == unsent if record.unsent else record.synced is not None or not projects
        )
        if record and (record.synced is not None or record.delete_hooks) and not hold.is_undeclared:
            self._keep_delete_hooks()
        if is_drift_only and (new_children or not has_run or not is_noted):
            return None
        changes = (await self._read_plan(await self._placed_targets())).changes
        if is_drift_only and any(map(self._is_new_input, changes)):
            return None
        self._run.is_repeatable = True
        for child in children:  # each says for itself whether it may go on
            if child in new_children:
                self._order.set_gate(self._run, child.name, is_open=True)
            else:
                self._let_start(child)
        differing = await compare(self._client, self._view, changes, self._recorder, attempt.settings)
        for target in self._tree.by_unit[name] if new_children else ():
            if any(target.id == each.id for each in new_children):
                self._recorder.note(target.entry(), Action.OUT_OF_SYNC, "it is new or has changed")
        has_hooks_due = not has_run and any(each.hook for each in self._node.unit.manifests)
        is_behind = hold.is_undeclared or bool(new_children) or has_hooks_due or not is_noted
        if not (differing or is_behind):
            if not self._shared.permission.closed_window(self._node):
                await self._roll()
            self._keep_delete_hooks()
            return await self._conclude(digest)
        if not is_behind and not any(map(self._is_new_input, differing)):
            self._recorder.applied += [each.target for each in differing if each.live]
            if (verdict := await self._judge_health())[0] is UnitState.FAILED:
                return verdict
        return UnitState.OUT_OF_SYNC, hold.reason

    @property
    def _leaves_drift(self) -> bool:
        """To try a failed sync again is no leave to undo a hotfix."""
        is_retry = self._attempt.last.state is UnitState.FAILED
        return is_retry and self._shared.permission.drift_hold(self._node) is not None

    def _is_new_input(self, change: Change) -> bool:
        entry = self._shared.records.entries.get(change.target.id)
        return change.step is not Step.IGNORE and not (entry and entry.digest == change.target.digest)

    async def repair(self) -> None:
        """For a unit whose new input has to wait. What that input does not change needs no order."""
        entries, drifted = self._shared.records.entries, self._attempt.drifted
        targets = [
            each
            for each in self._tree.by_unit[self._node.name]
            if each.id in drifted and each.id in entries and entries[each.id].digest == digest_of(each)
        ]
        await self._applier.apply(await self._plan(targets))
        self._applier.give_up_waiting()

    async def look_after(self) -> Verdict:
        """For a unit that is applied: rolls what another unit's writes concern, and judges it anew."""
        self._attempt.is_applied, last = True, self._attempt.last
        self._recorder.objects += last.objects
        self._recorder.warnings += last.warnings
        applied = {each.label for each in last.objects if each.action is Action.UNCHANGED}
        self._recorder.applied += [
            each
            for each in self._tree.by_unit[self._node.name]
            if self._tree.is_applied(each) and str(each.id) in applied
        ]
        if Trigger.ROLL in self._run.triggers and not self._shared.permission.closed_window(self._node):
            await self._roll()
        if self._has_failed:
            return UnitState.FAILED, "not all of its objects were applied"
        return await self._judge_health()

    async def _placed_targets(self) -> list[Target]:
        targets, view = self._tree.by_unit[self._node.name], self._view
        wanted = list(filter(self._tree.is_applied, targets))
        if not all(view.discovery.find(each.body["apiVersion"], each.id.kind) for each in wanted):
            await view.rediscover(always=True)
        if any(self._is_misplaced(each) for each in wanted):
            self._shared.place(self._tree)
            wanted = list(filter(self._tree.is_applied, self._tree.by_unit[self._node.name]))
        if project := self._node.unit.policy.project:  # its build may have had to guess a kind's scope
            for each in wanted:
                project.check(each.id)
        return wanted

    def _is_misplaced(self, target: Target) -> bool:
        served = self._view.discovery.versions(*target.id.type)
        return bool(served) and served[0].namespaced != bool(target.id.namespace)

    async def _read_plan(self, targets: list[Target], *, leaves_drift: bool = False) -> Plan:
        attempt, shared, records = self._attempt, self._shared, self._shared.records
        targets, live = await self._without_those_of_others(targets), {}
        if leaves_drift:
            live = as_recorded(
                [replace(each, digest=digest_of(each)) for each in targets],
                records.entries,
                attempt.settings.name,
            )
        elif Trigger.FULL not in self._run.triggers:  # the watches vouch for the rest
            trusted = [each for each in targets if each.id not in attempt.drifted]
            live = as_recorded(trusted, records.entries, attempt.settings.name)
        unread = [each.id for each in targets if each.id not in live]
        live |= await shared.reader.read(self._view.client, self._view.discovery, unread)
        targets = await shared.claims.with_handovers(targets, live)
        self._run.stop_if_superseded()
        return make_plan(targets, records.entries, live, attempt.settings)

    async def _plan(self, targets: list[Target], *, leaves_drift: bool = False) -> list[Change]:
        """Returns once the intent is stored."""
        attempt, shared, records = self._attempt, self._shared, self._shared.records
        plan = await self._read_plan(targets, leaves_drift=leaves_drift)
        self._recorder.warnings += map(Problem.of, plan.warnings)
        records.intend(plan.intent)
        records.secret_paths.intend(each.target for each in plan.changes if each.step in _NEW_CONTENT)
        if shared.preview:
            shared.preview.targets += [change.target for change in plan.changes]
        if any(change.step is not Step.KEEP for change in plan.changes) or any(
            each.hook for each in self._node.unit.manifests
        ):
            await records.store_intents()
            await attempt.confirm()
        return plan.changes

    async def _without_those_of_others(self, targets: list[Target]) -> list[Target]:
        """A unit does not lose its objects to a newcomer just because it is broken for the moment."""
        records, free = self._shared.records, []
        for target in targets:
            owner = records.lineage.unbuilt_owner(records.entries.get(target.id), target.unit)
            while owner and owner.awaited:
                await self._order.await_next_tree(
                    self._run, f"the build of {owner.name}, which has {target.id}"
                )
                owner = records.lineage.unbuilt_owner(records.entries.get(target.id), target.unit)
            if owner:
                message = f"it belongs to {owner.name}, which did not render and may still declare it"
                self._recorder.failed(target, DuplicateError(message, hint="mend that unit first"))
            else:
                free.append(target)
        return free

    async def _apply(self, changes: Sequence[Change], hooks: Sequence[Target], *, in_sequence: bool) -> None:
        """Mending drift runs no hook and waits for no wave, as in Argo CD."""
        waves = self._waves(changes, hooks if in_sequence else (), in_sequence)
        succeeded = None  # as long as it may be interrupted
        try:
            if in_sequence:
                await await_earlier_runs(self._client, self._view.discovery, hooks, self._settings)
            await self._apply_waves(waves)
            succeeded = not self._has_failed
            if self._has_failed and in_sequence and not self._settings.dry_run:
                await self._run_hooks(
                    [each for each in hooks if each.manifest.hook and "SyncFail" in each.manifest.hook.phases]
                )
        except KeyhaulError:
            await self._clean_up(succeeded)
            raise
        await self._clean_up(succeeded)

    async def _apply_waves(self, waves: Sequence[_Wave]) -> None:
        for wave in waves:
            if wave is not waves[0]:
                if self._shared.permission.closed_window(self._node, is_under_way=True):
                    self._order.start_over(self._run)
                await self._attempt.confirm()
            await self._apply_wave(wave)
            if not self._has_failed and wave is not waves[-1]:
                await self._finish_wave(wave)
            if any(each.code == InterruptedWaitError.code for each in self._recorder.errors):
                raise InterruptedWaitError("it was interrupted")  # which is no failure for a hook to answer
            if self._has_failed:
                return

    async def _clean_up(self, succeeded: bool | None) -> None:
        for error in await clean_up_hooks(self._client, self._hook_runs, succeeded=succeeded):
            self._recorder.warn(error)

    async def _roll(self, start: Start | None = None) -> None:
        await self._rolling.roll_applied(self._attempt, start)

    async def _judge_health(self) -> Verdict:
        policy, tree, settings, run = self._policy, self._tree, self._settings, self._run
        if settings.dry_run:
            self._attempt.is_ready = True
            return UnitState.SYNCED, None
        spent = time.time() - run.began_watching if run.began_watching else 0
        run.may_restart, run.began_watching = True, run.began_watching or time.time()
        checks = [
            each
            for each in policy.health_checks
            if str(each) not in tree.graph.nodes
            and not (each in tree.targets and tree.is_withheld(tree.targets[each]))
        ]
        discovery, rules = self._view.discovery, policy.health_rules
        errors = await wait_for_checks(
            self._client,
            discovery,
            checks,
            rules,
            settings.timeout,
            run.interruption,
            spent=spent,
            expiring={each.id for each in self._recorder.applied if expires(each)},
            declared=tree.targets,
        )
        if policy.wait or self._prunes_last:
            errors += await self._unready(self._recorder.applied, spent)
        for error in errors:
            self._recorder.error(self._node.blame(error))
        if policy.wait or checks:
            self._view.note_change()  # an operator may register its CRDs as it starts
        if errors:
            return UnitState.FAILED, f"{errors[0].subject} is not healthy"
        is_in_a_rollout = policy.wait and self._node.id and self._node.id.type == APPLICATION
        if is_in_a_rollout and (errors := await self._children.await_all()):
            self._recorder.error(errors[0])
            return UnitState.FAILED, "an Application that it declares is not healthy"
        for name in self._node.awaits:
            await self._order.await_end(run, name)
            if self._order.has_failed(name):
                return UnitState.FAILED, f"it waits for {name}, which is not ready"
        self._attempt.is_ready = True
        # --wait holds up no other unit. A single sync leaves it until all have been applied.
        if (
            settings.wait
            and not policy.wait
            and (self._shared.is_continuous or Trigger.HEALTH in run.triggers)
        ):
            self._shared.on_ready(self._attempt)
            seconds, client = self._attempt.settings.timeout, self._attempt.client
            errors = await wait_until_ready(
                client, discovery, self._recorder.applied, seconds, run.interruption, spent=spent
            )
            self._recorder.errors += map(Problem.of, errors)
        return (
            (UnitState.FAILED, f"{errors[0].subject} is not healthy") if errors else (UnitState.SYNCED, None)
        )

    @property
    def _prunes_last(self) -> bool:
        """The sweep takes nothing from a unit that is running or has failed, so to wait here is enough."""
        policy = self._policy
        prunes = isinstance(policy, ApplicationPolicy) and (policy.prunes or policy.confirms_prune)
        is_for_all = "PruneLast=true" in (policy.sync_options or ())
        return (
            prunes and self._settings.prune and self._shared.records.prunes_last(self._node.name, is_for_all)
        )

    async def _unready(
        self,
        targets: Sequence[Target],
        spent: float = 0,
        seconds: float = 0,
        purpose: Purpose = "application",
    ) -> list[KeyhaulError]:
        """Waits for them for as long as the unit allows."""
        seconds, interruption = seconds or self._settings.timeout, self._run.interruption
        judges: Judges = flux_judge
        if self._node.id and self._node.id.group == APPLICATION[0]:
            judges = argo_judges(targets, purpose, self._client.transport.scrub)
        return await wait_until_ready(
            self._client,
            self._view.discovery,
            targets,
            seconds,
            interruption,
            spent=spent,
            judges=judges,
        )

    @property
    def _children(self) -> Children:
        return Children(self._attempt, self._order, self._view, self._settings.timeout)

    @property
    def _has_failed(self) -> bool:
        return bool(self._recorder.errors)

    def _waves(self, changes: Sequence[Change], hooks: Sequence[Target], in_sequence: bool) -> list[_Wave]:
        waves: dict[tuple[int, int], _Wave] = defaultdict(_Wave)
        main = _PHASES.index("Sync")
        for change in changes:
            phase_index = _PHASES.index(change.target.manifest.phase) if in_sequence else main
            waves[phase_index, change.target.manifest.wave * in_sequence].changes.append(change)
        for child in self._tree.graph.children.get(self._node.name, ()):
            waves[main, child.manifest.wave if child.manifest and in_sequence else 0].children.append(child)
        for target in hooks:
            for phase in set(target.manifest.hook.phases if target.manifest.hook else ()) & set(_PHASES):
                waves[_PHASES.index(phase), target.manifest.wave].hooks.append(target)
        return [waves[key] for key in sorted(waves)]

    async def _apply_wave(self, wave: _Wave) -> None:
        self._run.stop_if_superseded()
        await self._applier.apply(wave.changes)
        self._run.stop_if_superseded()
        for child in wave.children:  # a release among them may bring what was postponed
            self._let_start(child)
        await self._catch_up()
        if not self._has_failed:
            await self._run_hooks(wave.hooks)

    def _let_start(self, child: Node) -> None:
        is_news = accept(self._shared.records, self._node, child)
        self._order.set_gate(self._run, child.name, is_open=True, is_news=is_news)

    def _let_known_children_start(self) -> None:
        """Under Argo CD, an Application that a later wave does not change needs nothing of its parent."""
        for child in self._tree.graph.children.get(self._node.name, ()):
            if child.id and child.id.group == APPLICATION[0] and is_accepted(self._shared.records, child):
                self._let_start(child)

    async def _catch_up(self) -> None:
        """Applies what lacked a CRD, a Namespace or a right. Its scope was a guess, so it is planned anew."""
        applier, view, chances = self._applier, self._view, _LAST_CHANCES
        seen = -1 if view.changes else 0  # another unit may have brought it while this one was applying
        while applier.postponed:
            what = f"another unit to bring what {applier.postponed[0][0].target.id} needs"
            has_news = await self._order.has_news(self._run, seen, what)
            seen, chances = view.changes, _LAST_CHANCES if has_news else chances - 1
            if self._settings.dry_run:
                applier.pass_those_provided_for()
            is_tenant = bool(self._client.transport.user)
            may_come = view.has_changed_release or (is_tenant and view.has_changed_binding)
            if not has_news and (chances < 0 or not may_come or self._settings.dry_run):
                applier.give_up_waiting()
            elif not self._settings.dry_run:
                if not has_news:
                    await self._order.pause(self._run, 1, what)
                await view.rediscover(always=not has_news)
                if due := {id(each.manifest) for each in applier.take_those_now_served()}:
                    targets = [each for each in await self._placed_targets() if id(each.manifest) in due]
                    await applier.apply(await self._plan(targets))

    async def _finish_wave(self, wave: _Wave) -> None:
        if self._settings.dry_run:
            return
        written = {id(change.target.manifest) for change in wave.changes if change.step is not Step.IGNORE}
        targets = [each for each in self._recorder.applied if id(each.manifest) in written]
        steps = self._policy.step_seconds if isinstance(self._policy, SetPolicy) else ()
        seconds = steps[targets[0].manifest.wave] if steps and targets else 0
        for error in await self._unready(targets, seconds=seconds, purpose="wave"):
            self._recorder.error(error)
        if not self._has_failed:
            children = self._children
            for error in await (children.await_step if steps else children.await_wave)(wave.children):
                self._recorder.error(error)

    async def _run_hooks(self, hooks: Sequence[Target]) -> None:
        """Stage by stage, since a Job may need the ServiceAccount that is a hook beside it."""
        for stage in sorted({stage_of(each.id) for each in hooks}):
            self._run.stop_if_superseded()
            if not all(
                await asyncio.gather(*(self._run_hook(each) for each in hooks if stage_of(each.id) is stage))
            ):
                return

    async def _run_hook(self, target: Target) -> bool:
        self._attempt.has_run_hook = True
        try:
            uid = former_object(target, self._recorder, self._tree.graph)
            async with redacting_client(self._client, self._view.discovery, target) as client:
                run = await run_hook(client, self._view.discovery, target, self._settings, uid)
        except KeyhaulError as error:
            self._hook_runs += [error.run] if isinstance(error, HookFailedError) else []
            self._recorder.failed(target, error)
            return False
        self._hook_runs += [run] if run else []
        self._view.note_change()
        self._recorder.note(target.entry(), Action.CREATED, HOOK)
        return True
