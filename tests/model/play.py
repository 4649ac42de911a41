"""Plays one history."""

import asyncio
import shutil
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace

from tests.model.clusters import path_of
from tests.model.drivers import Agents, Command
from tests.model.faults import Strike, strike_of
from tests.model.history import History, Round, Step
from tests.model.invariants import ViolationError
from tests.model.model import Hold
from tests.model.stage import Stage, World


@dataclass
class Outcome:
    history: History
    step: int = 0
    struck: Counter = field(default_factory=Counter)
    """The steps in which a fault really struck, by its kind."""
    events: Counter = field(default_factory=Counter)
    invariant: str | None = None
    """The one that did not hold."""
    failure: str = ""
    account: str = ""


async def play(world: World, history: History) -> Outcome:
    stage, outcome = Stage(world, history.seed, history.setup), Outcome(history)
    try:
        await stage.open()
        await _Player(stage, outcome).play(history)
    except ViolationError as violation:
        outcome.invariant, outcome.failure = violation.invariant, str(violation)
    except Exception:
        outcome.invariant, outcome.failure = "the test itself", traceback.format_exc()
    finally:
        await stage.close()
    if not outcome.invariant:
        shutil.rmtree(stage.folder, ignore_errors=True)
        return outcome
    outcome.failure = f"seed {history.seed} ({history.setup}), step {outcome.step}: {outcome.failure}"
    (stage.folder / "history.txt").write_text("\n".join([*stage.notes, outcome.failure, ""]))
    story = [each for each in stage.notes if not each[8:].startswith("    ")]
    replay = f"replay: python -m tests.model --only {history.seed} --length {outcome.step}"
    outcome.account = "\n".join([*story, outcome.failure, replay, f"writes and logs: {stage.folder}"])
    return outcome


class _Player:
    def __init__(self, stage: Stage, outcome: Outcome) -> None:
        self._stage, self._model, self._outcome = stage, stage.model, outcome
        self._driver = Command(stage) if stage.setup.driver == "command" else Agents(stage)
        self._lasting: dict[Strike, int] = {}
        """Each fault that has not been lifted, and the last step in which it holds."""

    async def play(self, history: History) -> None:
        first = history.first
        for name, unit in first.units.items():
            items = [key for key, each in first.items.items() if each.unit == name]
            self._stage.note(f"step 0: {name} ({unit.style}, {unit.cluster}) has {items}")
        self._stage.commit(first)
        await self._converge()
        for each in history.rounds:
            await self._round(each)
        if history.rounds[-1].hold:
            await self._converge()
        await self._end()

    async def _round(self, round_: Round) -> None:
        if round_.hold:
            await self._begin(round_.hold)
        for step in round_.steps:
            await self._step(step)
        await self._converge()
        if hold := self._model.hold:
            self._stage.note(f"resume {hold.unit}")
            self._model.hold = None
            if hold.how == "suspend-in-git":
                self._stage.commit()
            else:
                await self._must_run("resume", hold.unit)

    async def _begin(self, hold: Hold) -> None:
        stage = self._stage
        stage.note(f"{hold.how} {hold.unit} at step {hold.since}")
        self._model.begin(hold)
        if hold.how == "suspend":
            await self._must_run("suspend", hold.unit)
        elif hold.how == "pin":
            source = stage.sync_options() if isinstance(self._driver, Command) else []
            to = f"--to={stage.commit_ids[hold.since]}"
            rollback = await stage.run("rollback", hold.unit, *source, to, "--yes", "--output=json")
            if not rollback.report().get("pinned"):  # the manual lists what is refused
                self._model.hold = None
                self._outcome.events["refused pins"] += 1
                return
        self._outcome.events["pins" if hold.how == "pin" else "suspensions"] += 1

    async def _must_run(self, *arguments: str) -> None:
        if (process := await self._stage.run(*arguments)).status != 0:
            raise ViolationError("convergence", f"{arguments[0]} fails: {process.log()}")

    async def _step(self, step: Step) -> None:
        stage, self._outcome.step = self._stage, step.number
        await self._lift(before=step.number)
        stage.note(f"step {step.number}: {step.change} | {step.fault}")
        self._model.commit(step.state)
        strike = strike_of(stage, step.fault)
        await strike.arm()
        # The next sync is what takes the Lease from a frozen one.
        outlasts = step.fault.how == "past the Lease"
        self._lasting[strike] = step.number + step.fault.steps - 1 + outlasts
        stage.commit()
        await self._driver.play(step, strike, self._lift)
        if strike in self._lasting:
            await strike.conclude()
        for how in ("change a value", "delete"):
            if not strike.has_struck:  # its request never came
                strike = strike_of(stage, replace(step.fault, kind="outside edit", how=how))
                await strike.conclude()
        if strike.has_struck:
            self._outcome.struck[strike.fault.kind] += 1
        stage.raise_violation()

    async def _lift(self, before: float = float("inf")) -> None:
        for strike in [each for each, last in self._lasting.items() if last < before]:
            del self._lasting[strike]
            await strike.lift()

    async def _converge(self, *options: str) -> None:
        stage, invariants = self._stage, self._stage.invariants
        stage.note("lift all faults")
        await self._lift()
        if stage.has_broken_head:
            stage.commit()
        await self._driver.calm_down()
        await self._confirm_deletions()
        await self._driver.catch_up(*options)
        began = stage.mark_busy()
        while wrong := await self._what_is_wrong():
            if stage.is_hopeless(began):
                raise ViolationError(wrong.invariant, f"{wrong.text}; {await self._driver.why_unsettled()}")
            await self._confirm_deletions()
            await stage.pause()
        stage.check_files()
        self._outcome.events["convergences"] += 1
        if not self._model.hold:
            self._model.converged(set(invariants.objects()))
            invariants.meddled.clear()

    async def _what_is_wrong(self) -> ViolationError | None:
        invariants = self._stage.invariants
        if found := invariants.differences(invariants.live):
            return found[0]
        if reason := await self._driver.why_unsettled():
            await asyncio.sleep(0.2)
            return ViolationError("convergence", reason)
        # Only once the watches have told all can the model forget what may have been deleted.
        if (live := await self._stage.read()) != invariants.live:
            return ViolationError("convergence", "the objects keep changing")
        return next(iter(invariants.differences(live)), None)

    async def _confirm_deletions(self) -> None:
        """As an operator would. Under a hold the object may yet be needed."""
        stage, model = self._stage, self._model
        for key, live in stage.invariants.objects().items():
            if not model.hold and live.uid not in stage.confirmed and model.needs_confirmation(key):
                stage.note(f"  confirm the deletion of {key}")
                model.confirmed.add(key)
                stage.confirmed.add(live.uid)
                patch = {"metadata": {"annotations": {"keyhaul.dev/prune": "enabled"}}}
                await stage.apis[key[0]].request("PATCH", path_of(stage.name, key[1]), patch)

    async def _end(self) -> None:
        """With no --prune, what has left Git stays. A last sync shows that none of it was forgotten."""
        stage = self._stage
        await self._driver.stop()
        if not self._model.prunes:
            self._model.prunes = self._model.confirms_all = True
            self._driver = Command(stage)
            await self._converge("--prune", "--allow-mass-prune")
        await self._must_run("history")
        stage.check_files()
