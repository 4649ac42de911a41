"""Applies one unit: its waves and hooks in order, then its health checks."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from keyhaul.apply.applier import Applier, RoomMaker
from keyhaul.apply.denials import redacting_client
from keyhaul.apply.hooks import HookFailedError, HookRun, clean_up_hooks, former_object, run_hook
from keyhaul.apply.plan import Change, Step
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.stages import stage_of
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.kinds import APPLICATION
from keyhaul.engine.schedule import Schedule, Verdict
from keyhaul.errors import KeyhaulError
from keyhaul.health.wait import wait_for_checks, wait_until_ready
from keyhaul.kube.client import Client
from keyhaul.model import ObjectId, UnitPolicy
from keyhaul.state.report import Action, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Node
from keyhaul.tree.targets import Target

_PHASES = ("PreSync", "Sync", "PostSync")
# The CRDs in a chart's templates take a moment to be served, unless helm has waited for them.
# So does a new binding to be honoured.
_LAST_CHANCES = 3


@dataclass(frozen=True, repr=False)
class Shared:
    """What is the same for every unit of a pass."""

    view: ClusterView
    recorder: Recorder
    schedule: Schedule
    settings: SyncSettings
    withheld: Collection[ObjectId]
    replan: Callable[[list[Target]], Awaitable[list[Change]]]
    make_room: RoomMaker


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
    def __init__(self, shared: Shared, client: Client, node: Node, policy: UnitPolicy) -> None:
        self._shared, self._client, self._node, self._policy = shared, client, node, policy
        self._view, self._recorder = shared.view, shared.recorder
        self._settings = replace(shared.settings, timeout=policy.seconds or shared.settings.timeout)
        self._hook_runs: list[HookRun] = []
        self.applier = Applier(client, shared.view, shared.recorder, shared.settings, shared.make_room)

    async def apply(self, changes: Sequence[Change], hooks: Sequence[Target], *, in_sequence: bool) -> None:
        """Mending drift runs no hook and waits for no wave, as in Argo CD."""
        waves = self._waves(changes, hooks if in_sequence else (), in_sequence)
        for wave in waves:
            await self._apply_wave(wave)
            if not self._has_failed and wave is not waves[-1]:
                await self._finish_wave(wave)
            if self._has_failed:
                break
        if self._has_failed and in_sequence and not self._settings.dry_run:
            await self._run_hooks(
                [each for each in hooks if each.manifest.hook and "SyncFail" in each.manifest.hook.phases]
            )
        for error in await clean_up_hooks(self._client, self._hook_runs, succeeded=not self._has_failed):
            self._recorder.warn(error)

    async def judge_health(self) -> Verdict:
        policy, schedule, settings = self._policy, self._shared.schedule, self._settings
        if settings.dry_run:
            return UnitState.SYNCED, None
        checks = [
            each
            for each in policy.health_checks
            if str(each) not in schedule.graph.nodes and each not in self._shared.withheld
        ]
        errors = await wait_for_checks(
            self._client,
            self._view.discovery,
            checks,
            policy.health_rules,
            settings.timeout,
            settings.interruption,
        )
        if policy.wait:
            errors += await self._unready(self.applier.applied)
        for error in errors:
            self._recorder.error(self._node.blame(error))
        if policy.wait or checks:
            self._view.changes += 1  # an operator may register its CRDs as it starts
        if errors:
            return UnitState.FAILED, f"{errors[0].subject} is not healthy"
        for name in self._node.awaits:
            if await schedule.state_of(name) in (UnitState.FAILED, UnitState.BLOCKED):
                return UnitState.FAILED, f"it waits for {name}, which is not ready"
        return UnitState.SYNCED, None

    async def _unready(self, targets: Sequence[Target]) -> list[KeyhaulError]:
        """Waits for them for as long as the unit allows."""
        seconds, interruption = self._settings.timeout, self._settings.interruption
        return await wait_until_ready(self._client, self._view.discovery, targets, seconds, interruption)

    @property
    def _has_failed(self) -> bool:
        return self._node.name in self._recorder.troubled

    def _waves(self, changes: Sequence[Change], hooks: Sequence[Target], in_sequence: bool) -> list[_Wave]:
        waves: dict[tuple[int, int], _Wave] = defaultdict(_Wave)
        main = _PHASES.index("Sync")
        for change in changes:
            phase_index = _PHASES.index(change.target.manifest.phase) if in_sequence else main
            waves[phase_index, change.target.manifest.wave * in_sequence].changes.append(change)
        for child in self._shared.schedule.graph.children.get(self._node.name, ()):
            waves[main, child.manifest.wave if child.manifest and in_sequence else 0].children.append(child)
        for target in hooks:
            for phase in set(target.manifest.hook.phases if target.manifest.hook else ()) & set(_PHASES):
                waves[_PHASES.index(phase), target.manifest.wave].hooks.append(target)
        return [waves[key] for key in sorted(waves)]

    async def _apply_wave(self, wave: _Wave) -> None:
        await self.applier.apply(wave.changes)
        for child in wave.children:  # a release among them may bring what was postponed
            self._shared.schedule.let_start(child)
        if not self._settings.dry_run:
            await self._catch_up()
        if not self._has_failed:
            await self._run_hooks(wave.hooks)

    async def _catch_up(self) -> None:
        """Applies what lacked a CRD or a Namespace. Its scope was a guess, so it is planned again."""
        applier, view, chances = self.applier, self._view, _LAST_CHANCES
        seen = 0  # the plan is older than all that other units have done, before this one started too
        is_tenant = self._client is not view.client
        while applier.postponed:
            has_news = await view.has_news(seen)
            chances = _LAST_CHANCES if has_news else chances - 1
            if not has_news:
                if chances < 0 or not (view.has_changed_release or (is_tenant and view.has_changed_binding)):
                    applier.give_up_waiting()
                    return
                with view.idle():
                    await asyncio.sleep(1)
            seen = view.changes
            await view.rediscover(always=not has_news)
            if due := applier.take_those_now_served():
                await applier.apply(await self._shared.replan(due))

    async def _finish_wave(self, wave: _Wave) -> None:
        if self._settings.dry_run:
            return
        written = {id(change.target.manifest) for change in wave.changes if change.step is not Step.IGNORE}
        targets = [each for each in self.applier.applied if id(each.manifest) in written]
        for error in await self._unready(targets):
            self._recorder.error(error, self._node.name)
        for child in wave.children:
            if child.id and child.id.type == APPLICATION:
                await self._shared.schedule.state_of(child.name)

    async def _run_hooks(self, hooks: Sequence[Target]) -> None:
        """Stage by stage, since a Job may need the ServiceAccount that is a hook beside it."""
        for stage in sorted({stage_of(each.id) for each in hooks}):
            if not all(
                await asyncio.gather(*(self._run_hook(each) for each in hooks if stage_of(each.id) is stage))
            ):
                return

    async def _run_hook(self, target: Target) -> bool:
        try:
            uid = former_object(target, self._recorder, self._shared.schedule.graph)
            async with redacting_client(self._client, self._view.discovery, target) as client:
                run = await run_hook(client, self._view.discovery, target, self._settings, uid)
        except KeyhaulError as error:
            self._hook_runs += [error.run] if isinstance(error, HookFailedError) else []
            self._recorder.failed(target, error)
            return False
        self._hook_runs += [run] if run else []
        self._view.changes += 1
        self._recorder.note(target.entry(), Action.CREATED, "a hook")
        return True
