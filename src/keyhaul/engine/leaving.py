"""Prunes around the delete hooks of the Applications that have left the repository.

A hook can destroy more than any deletion, so it needs the same proof, for all of its Application at once.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby

from msgspec import structs

from keyhaul.apply.denials import redacting_client
from keyhaul.apply.hooks import HookFailedError, HookRun, await_earlier_runs, clean_up_hooks, run_hook
from keyhaul.apply.running import can_run
from keyhaul.apply.stages import stage_of
from keyhaul.engine.delete_hooks import KeptHook, KeptHooks, kept_hooks, store_hooks
from keyhaul.engine.pruner import Pruner
from keyhaul.engine.records import Records
from keyhaul.engine.status import HOOK
from keyhaul.errors import InputError, InterruptedWaitError, KeyhaulError, OwnershipError
from keyhaul.kube.client import Client
from keyhaul.model import CRD, NAMESPACE, ObjectId, UnitPolicy
from keyhaul.prune.holds import Holds
from keyhaul.prune.rules import Fate, Removal
from keyhaul.redact import Redactor
from keyhaul.state.inventory import Entry, UnitRecord
from keyhaul.state.report import Action
from keyhaul.tree.targets import Target
from keyhaul.tree.tenancy import acting_as

_PRE, _POST = "PreDelete", "PostDelete"
_GRAVEST_FIRST = (Fate.RELEASE, Fate.WAIT, Fate.BLOCK, Fate.HOLD, Fate.DELETE)
_WITHOUT_HOOKS = "to delete them with no hook, annotate all of the live objects keyhaul.dev/prune: enabled"
_HOW_TO_MEND = (
    "it is tried again at each sync; to change or drop the hook, declare the Application again, "
    "let it sync, and then remove it"
)


@dataclass(eq=False, repr=False)
class Leaving:
    """An Application that has left, and whose hooks are still due."""

    name: str
    stored: bytes
    kept: KeptHooks
    removals: list[Removal] = field(default_factory=list)
    """One for each hook: what the rules would say if it were an object to delete."""

    @classmethod
    def of(cls, records: Records, record: UnitRecord) -> "Leaving":
        return cls(record.name, record.delete_hooks, kept_hooks(records, record))

    def target(self, hook: KeptHook) -> Target:
        return hook.target(self.name, UnitPolicy(sync_options=frozenset(self.kept.sync_options)))

    @property
    def entries(self) -> list[Entry]:
        return [self.target(each).entry() for each in self.kept.hooks]

    @property
    def verdict(self) -> Removal:
        return min(self.removals, key=lambda each: _GRAVEST_FIRST.index(each.fate))


class HookedPruner(Pruner):
    def prepare(self, records: Records, leaving: Sequence[Leaving]) -> None:
        self._records = records
        self._line: Callable[[str], list[str]] = cache(
            lambda unit: [each.name for each in records.lineage.departed(unit)]
        )
        self._leaving = sorted(leaving, key=lambda each: len(self._line(each.name)))
        self._stuck: set[str] = set()
        """Those whose hooks get no further in this sweep."""
        self._spared: set[ObjectId] = set()

    async def _remove(self, pending: list[Removal], removals: Sequence[Removal], holds: Holds) -> None:
        self._spared = {each.entry.id for each in removals if each.fate is Fate.SPARE}
        due = []
        for app in self._leaving:
            is_due, pending = await self._admit(app, pending, holds)
            due += [app] * is_due
        steps = [(app, _PRE) for app in due] + [(app, _POST) for app in reversed(due)]
        for index, (app, phase) in enumerate(steps):
            if app.name in self._stuck or not app.stored or (phase == _PRE and app.kept.has_begun):
                continue
            self._reserved = self._needed_for(steps[index:], pending)
            pending = await self._delete_in_order(pending)
            try:
                await self._go_on()
                pending = await self._take_step(app, phase, pending)
            except InterruptedWaitError as error:
                self._stopped_by = error
            if self._stopped_by:
                return
        self._reserved = set()
        await self._delete_in_order(pending)

    async def _admit(self, app: Leaving, pending: list[Removal], holds: Holds) -> tuple[bool, list[Removal]]:
        """Whether its hooks may run, and what may still be deleted."""
        verdict, own, staying = app.verdict, self._own(app, pending), self._staying(app, pending)
        if verdict.fate is Fate.RELEASE:
            await self._give_up(app, verdict.reason)
            return False, pending
        moved = next((each for each in app.kept.objects if each in self._declared), None)
        obstacle = (
            (moved and f"{moved} was one of its objects, and is still declared")
            or app.kept.refusal
            or (verdict.reason if verdict.fate is Fate.BLOCK else None)
        )
        if obstacle and not staying and all(each.is_insisted for each in own):
            await self._give_up(app, obstacle)
            return False, pending
        if not self._settings.prune:
            self._stuck.add(app.name)
            why = self._settings.why_stale("--prune would run this delete hook")
            self._note(verdict.entry, Action.STALE, why)
            return False, pending
        if obstacle and not staying:
            return False, self._stop(app, pending, f"cannot run: {obstacle}", _WITHOUT_HOOKS)
        waits_for = verdict.reason if verdict.fate is Fate.WAIT else None
        if staying and (obstacle or not app.kept.has_begun):
            waits_for = f"{staying[0]} is held"
        elif not own and not app.kept.has_begun and not waits_for:  # no deletion vouches for it
            if (doubted := await holds.doubted(verdict)).fate is Fate.HOLD:
                return False, self._stop(app, pending, f"wait: {doubted.reason}", doubted.hint)
            waits_for = await holds.reason(verdict.entry, app.kept.objects)
        if waits_for:
            return False, self._stop(app, pending, f"wait: {waits_for}", is_error=False)
        return True, pending

    async def _take_step(self, app: Leaving, phase: str, pending: list[Removal]) -> list[Removal]:
        if phase == _PRE:
            if parent := next(filter(self._stuck.__contains__, self._line(app.name)), None):
                return self._stop(app, pending, f"wait for those of {parent}", is_error=False)
        else:
            going = [key for key, each in self._going.items() if app.name in self._line(each.entry.unit)]
            going = [each for each in going if each.type not in (NAMESPACE, CRD)]
            await self._deletions.wait(going, 0 if self._settings.dry_run else float("inf"))
            await self._go_on()
            left = [
                *self._staying(app, ()),
                *(each for each in going if each in self._deletions.remaining),
                *(each for each in self._stuck if app.name in self._line(each)),
            ]
            if left:
                return self._stop(app, pending, f"wait until {left[0]} has gone", is_error=False)
        if not await self._run_phase(app, phase):
            return self._stop(app, pending, "have not succeeded", _HOW_TO_MEND, is_error=False)
        is_over = not any(_POST in each.phases for each in app.kept.hooks) or phase == _POST
        await self._store(app, None if is_over else structs.replace(app.kept, has_begun=True))
        return pending

    def _own(self, app: Leaving, removals: Collection[Removal]) -> list[Removal]:
        """With those of the units that have left with it."""
        return [each for each in removals if app.name in self._line(each.entry.unit)]

    def _staying(self, app: Leaving, pending: Collection[Removal]) -> list[ObjectId]:
        """Its objects that are to go, but not now. A Namespace or a CRD goes after the hooks anyway."""
        settled = {*self._spared, *self._going, *(each.entry.id for each in pending)}
        return [
            key
            for key, entry in self._recorder.entries.items()
            if app.name in self._line(entry.unit)
            and key not in settled
            and key not in self._declared
            and key.type not in (NAMESPACE, CRD)
        ]

    def _needed_for(self, steps: Sequence[tuple[Leaving, str]], pending: list[Removal]) -> set[ObjectId]:
        apps = {app for app, _ in steps if app.stored}
        own = [each for app in apps if not app.kept.has_begun for each in self._own(app, pending)]
        hooks = [each for app in apps for each in app.removals]
        return {each.entry.id for each in own} | self._order.all_needed_by(own + hooks, pending)

    def _stop(
        self,
        app: Leaving,
        pending: list[Removal],
        why: str,
        hint: str | None = None,
        *,
        is_error: bool = True,
    ) -> list[Removal]:
        """Holds its objects, unless PreDelete is over, and whatever they and the hooks need."""
        self._stuck.add(app.name)
        own = [] if app.kept.has_begun and not is_error else self._own(app, pending)
        held = {each.entry.id for each in own} | self._order.all_needed_by(own + app.removals, pending)
        reason = f"the delete hooks of {app.name} {why}"
        for removal in [each for each in pending if each.entry.id in held] or [app.verdict]:
            if is_error:
                self._hold(replace(removal, fate=Fate.HOLD, reason=reason, hint=hint))
            else:
                self._note(removal.entry, Action.HELD, reason)
        return [each for each in pending if each.entry.id not in held]

    async def _give_up(self, app: Leaving, reason: str | None) -> None:
        self._recorder.warn(InputError(f"its delete hooks do not run: {reason}", subject=app.name))
        await self._store(app, None)

    async def _store(self, app: Leaving, kept: KeptHooks | None) -> None:
        """Unless the Application is back, and has stored its hooks anew."""
        record = self._lineage.records.get(app.name)
        if record and app.stored and record.delete_hooks == app.stored and (kept is None or kept != app.kept):
            app.stored, app.kept = store_hooks(self._records, record, kept), kept or app.kept
            await self._records.store_now()

    async def _run_phase(self, app: Leaving, phase: str) -> bool:
        """By wave and stage, as in a sync. A task that has succeeded does not run again."""
        hooks = sorted((each for each in app.kept.hooks if phase in each.phases), key=_turn)
        redactor = Redactor()  # no render knows these secrets any more
        for hook in app.kept.hooks:
            redactor.learn(hook.secrets)
        client = self._client.scrubbing(redactor, self._client.transport.warnings)
        client = acting_as(client, self._lineage.account(app.name))
        runs: list[HookRun] = []
        succeeded = None
        try:
            await await_earlier_runs(client, self._discovery, list(map(app.target, hooks)), self._settings)
            for _, group in groupby(hooks, _turn):
                await self._go_on()
                results = await asyncio.gather(
                    *(self._run_one(client, app, each, phase, runs) for each in group), return_exceptions=True
                )
                for error in (each for each in results if isinstance(each, BaseException)):
                    raise error
                if not all(results):
                    succeeded = False
                    break
            else:
                succeeded = True
        except HookFailedError as error:
            self._recorder.error(_in_own_words(error, phase))
        finally:
            for problem in await clean_up_hooks(client, runs, succeeded=succeeded):
                self._recorder.warn(problem)
        return bool(succeeded)

    async def _run_one(
        self, client: Client, app: Leaving, hook: KeptHook, phase: str, runs: list[HookRun]
    ) -> bool:
        target, entry = app.target(hook), self._recorder.entries.get(hook.id)
        try:
            if entry and app.name not in self._line(entry.unit):
                raise OwnershipError(f"the hook's name is taken by an object of {entry.unit}")
            async with redacting_client(client, self._discovery, target) as own:
                run = await run_hook(own, self._discovery, target, self._settings, entry.uid if entry else "")
        except InterruptedWaitError:
            raise
        except KeyhaulError as error:
            if isinstance(error, HookFailedError):
                runs.append(error.run)
                error = _in_own_words(error, phase)
            error.hint = error.hint or _HOW_TO_MEND
            self._recorder.failed(target, error)
            return False
        runs += [run] if run else []
        self._recorder.note(target.entry(), Action.CREATED, HOOK)
        if can_run(hook.id):
            done = structs.replace(hook, phases=tuple(each for each in hook.phases if each != phase))
            hooks = tuple(done if each is hook else each for each in app.kept.hooks)
            await self._store(app, structs.replace(app.kept, hooks=hooks))
        return True


def _turn(hook: KeptHook) -> tuple[int, int]:
    return hook.wave, stage_of(hook.id)


def _in_own_words(error: HookFailedError, phase: str) -> KeyhaulError:
    """A pod's last words may quote a Secret of its Application, which nobody could scrub now."""
    what = "has not finished in time" if error.temporary else "failed"
    failure = HookFailedError(f"the {phase} hook {what}", subject=error.subject, hint=_HOW_TO_MEND)
    failure.temporary = error.temporary
    return failure
