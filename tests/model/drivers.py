"""The two ways in which keyhaul is run: `sync` after each commit, or two agents."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tests.model.faults import Strike
from tests.model.history import Step
from tests.model.invariants import ViolationError
from tests.model.processes import Process
from tests.model.stage import Stage

_WEBHOOK_SECRET = "0123456789abcdef" * 2
_LEASE_SECONDS = 18
"""A successor has taken over by then."""
Lift = Callable[[], Awaitable[None]]


class Command:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    async def play(self, step: Step, strike: Strike, lift: Lift) -> None:
        """A frozen sync stays so, and the next step's has to wait for its Lease."""
        stage = self._stage
        sync = await stage.start("sync", *stage.sync_options(), "--output=json")

        def is_waiting():
            return stage.is_quiet(4 if stage.invariants.holder is sync else _LEASE_SECONDS)

        await stage.until(lambda: not sync.is_alive or sync.is_frozen or is_waiting(), "a sync is busy")
        if sync.is_alive and not sync.is_frozen:  # it waits for what a fault withholds
            await strike.conclude()
            await lift()
        if not sync.is_frozen:
            await stage.finish(sync)
        is_alone = not any(each.is_alive for each in stage.processes)
        if sync.status == 0 and is_alone and not stage.invariants.meddled and not self._has_overlapped():
            for each in stage.invariants.differences(await stage.read(), only_declared=True):
                raise ViolationError("no false success", f"{sync.name} exited with 0, but {each}")

    def _has_overlapped(self) -> bool:
        """A sync that froze before it had the Lease may have brought an older commit since."""
        return self._stage.invariants.holder is not self._stage.processes[-1]

    async def calm_down(self) -> None:
        stage = self._stage
        for each in [each for each in stage.processes if each.is_alive]:
            await stage.finish(each)
        await stage.until(
            lambda: not any(each.is_going for each in stage.invariants.live.values()), "a deletion"
        )

    async def catch_up(self, *options: str) -> None:
        """One sync must do, unless the machine was so busy that it lost its Lease."""
        stage = self._stage
        for _ in range(5):
            sync = await stage.run("sync", *stage.sync_options(), *options, "--output=json")
            if not re.search("lost the Lease|no longer holds the Lease", sync.out.read_text() + sync.log()):
                break
        if sync.status != 0 and not stage.model.hold:
            raise ViolationError(
                "convergence", f"{sync.name} fails with no fault: {sync.report().get('errors')}"
            )

    async def why_unsettled(self) -> str | None:
        return None

    async def stop(self) -> None:
        pass


class Agents:
    """Their interval never comes and nobody triggers them, so that neither can hide a missed event."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._agents: dict[str, Process | None] = {"first": None, "second": None}

    async def _replace_the_dead(self) -> None:
        stage = self._stage
        (secret := stage.folder / "webhook").exists() or secret.write_text(_WEBHOOK_SECRET)
        options = ["--listen=127.0.0.1:0", "--log-format=json", f"--webhook-secret-file={secret}"]
        options += ["--git-poll-interval=20s", "--sync-interval=1h"]
        for machine, agent in self._agents.items():
            if agent and agent.status is not None and not agent.was_killed:
                raise ViolationError("no crash", f"{agent.name} has ended by itself: {agent.log()[-600:]}")
            if not agent or agent.was_killed:
                self._agents[machine] = await stage.start(
                    "run", *stage.sync_options(), *options, machine=machine
                )

    async def _ask(self, agent: Process | None, request: str) -> bytes | None:
        listening = agent and re.search(r'"address": ?"127.0.0.1:(\d+)"', agent.log())
        if not listening or not agent.is_alive:
            return None
        headers = f"Host: localhost\r\nAuthorization: Bearer {_WEBHOOK_SECRET}\r\nContent-Length: 0"
        with suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", int(listening[1]))
            try:
                writer.write(f"{request} HTTP/1.0\r\n{headers}\r\n\r\n".encode())
                async with asyncio.timeout(5 if request.startswith("GET") else 0.5):  # it may be frozen
                    return (await reader.read()).partition(b"\r\n\r\n")[2]
            finally:
                writer.close()
        return None

    async def catch_up(self) -> None:
        """A new leader fetches by itself."""
        await self._replace_the_dead()
        await self._ask(self._stage.invariants.holder, "POST /webhook")

    async def play(self, step: Step, strike: Strike, lift: Lift) -> None:
        stage, head = self._stage, self._stage.repository.head
        stage.mark_busy()
        if not step.lingers and step.fault.kind in ("outside edit", "cut watches"):
            await self._replace_the_dead()
            return  # it strikes at once, and the agents learn of this commit together with the next
        await self.catch_up()

        def is_done():
            has_passed = any(head in each.log()[-4000:] for each in self._agents.values())
            return has_passed or stage.is_quiet(1.5) or (strike.has_struck and not step.lingers)

        await stage.until(is_done, "the agents are busy")
        await strike.conclude()
        await self._replace_the_dead()
        if strike.has_struck and "Lease" in step.fault.how:
            await self._await_successor()

    async def _await_successor(self) -> None:
        stage, former = self._stage, self._stage.invariants.holder
        if not former.is_alive or former.is_frozen:  # an outage of the hub may leave it with none
            await stage.until(
                lambda: stage.invariants.holder is not former or stage.is_quiet(_LEASE_SECONDS), "no leader"
            )

    async def calm_down(self) -> None:
        pass

    async def why_unsettled(self) -> str | None:
        stage = self._stage
        if not (answer := await self._ask(stage.invariants.holder, "GET /api/status")):
            return "no leader answers"
        status = json.loads(answer)
        stage.invariants.check_text("the agent's status", status)
        is_synced = status["state"] == "synced" and status["syncedRevision"] == status["revision"]
        is_at_head = status["role"] == "leader" and stage.repository.head in (status["revision"] or "")
        if is_at_head and not status["syncing"] and (is_synced or stage.model.hold):
            return None
        units = [(each["name"], each["state"], each.get("reason")) for each in status["units"]]
        fields = {name: status[name] for name in ("role", "state", "syncing", "revision", "errors")}
        return f"the agent says {fields}, {[each for each in units if each[1] != 'synced']}"

    async def stop(self) -> None:
        """The standby first, or it would take over."""
        for agent in sorted(self._agents.values(), key=lambda each: each is self._stage.invariants.holder):
            await self._stage.until(
                lambda agent=agent: "listening" in agent.log(), "an agent does not listen"
            )
            agent.stop()
            await self._stage.finish(agent)
            if agent.status != 0:
                raise ViolationError("no crash", f"{agent.name} exits with {agent.status} on SIGTERM")
