"""What a standby can tell of the leader's work: the Lease, and what the leader has stored."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import UNSET, structs

from keyhaul.agent.pulse import SILENT_SECONDS, Doubt
from keyhaul.errors import KeyhaulError, StateError
from keyhaul.kube.client import Client
from keyhaul.model import Object, dig
from keyhaul.problems import Problem, storable
from keyhaul.programs.threads import in_thread
from keyhaul.redact import MASK
from keyhaul.state.health import stored_health
from keyhaul.state.history import Entry
from keyhaul.state.history_store import read_history
from keyhaul.state.inventory import Inventory, Outcome
from keyhaul.state.lease import is_agent
from keyhaul.state.notes import Notes
from keyhaul.state.report import ObjectHealth, timestamp
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store

_FRESH_SECONDS = 2.0
_HISTORY_SECONDS = 15.0
_READ_SECONDS = 20.0
_PATIENCE_SECONDS = 2.0
"""Less than the browser's, which would otherwise blame the agent."""
_WITHHELD = "a standby withholds the text, since it may name a secret folder; `keyhaul status` has it"


class Stored(NamedTuple):
    outcome: Outcome | None = None
    is_running: bool = False
    changed_at: str = ""
    health: Sequence[ObjectHealth] = ()
    notes: Notes | None = None
    """None unless an agent holds the Lease, since no command keeps them up."""


class Standby:
    """It reads only when the page is asked for, and all who look share one read."""

    def __init__(self, client: Client, name: SyncName) -> None:
        self._client, self._name, self._store = client, name, Store(client, name)
        self.holder = ""
        self.stored = Stored()
        self.history: Sequence[Entry] = ()
        self.read_at: str | None = None
        self._renewal: object = None
        self._seen = self._renewed = time.monotonic()
        self._tried = self._history_due = -math.inf
        self._reading: asyncio.Task[None] | None = None
        self._failure = ""
        self._is_loaded = False

    def saw(self, lease: Object | None) -> None:
        self._seen, self.holder = time.monotonic(), storable(str(dig(lease, "spec", "holderIdentity") or ""))
        if (renewal := dig(lease, "spec", "renewTime")) != self._renewal:
            self._renewal, self._renewed = renewal, self._seen

    @property
    def leader(self) -> str:
        """The holder's host, which in a cluster is its pod."""
        host = self.holder.removeprefix("agent_").rsplit("_", 2)[0]
        return host if is_agent(self.holder) else f"a command on {host}"

    def doubts(self) -> Iterator[Doubt]:
        if time.monotonic() - self._seen > SILENT_SECONDS:
            yield Doubt("cluster")
        elif self._seen - self._renewed > SILENT_SECONDS:
            yield Doubt("leader", self.leader)
        if self._failure or self._reading:
            yield Doubt("store", self._failure or "the cluster is slow to answer")

    async def refresh(self) -> None:
        if not self._reading and time.monotonic() - self._tried > _FRESH_SECONDS:
            self._reading = asyncio.create_task(self._read())
        if reading := self._reading:
            await asyncio.wait([reading], timeout=_PATIENCE_SECONDS)
            if reading.done() and not reading.cancelled():
                reading.result()

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _read(self) -> None:
        try:
            async with asyncio.timeout(_READ_SECONDS):
                await self._read_news()
            self._failure, self.read_at = "", timestamp()
        except KeyhaulError as error:
            self._failure = storable(error.message)
        except TimeoutError:
            self._failure = "the cluster did not answer"
        finally:
            self._reading, self._tried = None, time.monotonic()

    async def _read_news(self) -> None:
        is_new = not self._is_loaded or await self._store.is_overtaken()
        if is_new:
            self._is_loaded = False  # a load that fails has noted the version all the same
            inventory = await self._store.load()
            self.stored = await in_thread(lambda: _shown(inventory, self.holder)) if inventory else Stored()
            self._is_loaded = True
        if is_new or time.monotonic() > self._history_due:
            with suppress(StateError):  # the leader starts a new one
                self.history = await read_history(self._client, self._name)
            # An entry is written after the statuses, so the next look asks again.
            self._history_due = time.monotonic() + (0 if is_new else _HISTORY_SECONDS)


def _shown(inventory: Inventory, holder: str) -> Stored:
    """Only an agent's render knows which folders' names are secrets."""
    stored = Stored(
        inventory.latest,
        inventory.outcome is None,
        inventory.changed_at,
        stored_health(inventory),
        inventory.notes if is_agent(holder) else None,
    )
    return stored if inventory.has_public_paths and is_agent(holder) else _without_files(stored)


def _without_files(stored: Stored) -> Stored:
    def bare(error: Problem) -> Problem:
        return structs.replace(error, message=_WITHHELD, details=(), hint=None, file=None, line=None)

    outcome = stored.outcome and structs.replace(
        stored.outcome,
        errors=tuple(map(bare, stored.outcome.errors)),
        units=tuple(structs.replace(each, reason=None, health_reason=UNSET) for each in stored.outcome.units),
        lingering=tuple(structs.replace(each, file=MASK, reason=None) for each in stored.outcome.lingering),
    )
    health = [structs.replace(each, file=MASK) for each in stored.health]
    return stored._replace(outcome=outcome, health=health)
