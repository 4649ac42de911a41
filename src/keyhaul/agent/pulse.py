"""What the leader has reason to doubt at this moment, although its last report may be good."""

import asyncio
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from keyhaul.agent.poller import Poller
from keyhaul.agent.sources import SourcePoller
from keyhaul.agent.status import Trigger
from keyhaul.engine.session import Session
from keyhaul.kube.client import Client
from keyhaul.problems import storable
from keyhaul.state import lease

if TYPE_CHECKING:
    from keyhaul.engine.fleet import Fleet

SILENT_SECONDS = 5.0
"""Two renewals of a Lease have been missed."""
SLOW_FETCH_SECONDS = 10.0

DoubtKind = Literal[
    "cluster", "spoke", "leader", "store", "fetch-failed", "fetch-slow", "commit", "announced", "input"
]


class Doubt(NamedTuple):
    kind: DoubtKind
    subject: str = ""


class Pulse:
    """It sends no request: the renewals of the Leases show which clusters answer."""

    def __init__(self, client: Client, poller: Poller, session: Session) -> None:
        self._client, self._poller, self._session = client, poller, session
        self._news: set[asyncio.Task[Any]] = set()

    def note_pass(self, trigger: Trigger) -> None:
        """Called in the task of the pass."""
        if trigger in ("commit", "input") and (task := asyncio.current_task()):
            self._news.add(task)
            task.add_done_callback(self._news.discard)

    def doubts(self, revision: str | None, sources: SourcePoller) -> Iterator[Doubt]:
        """`revision` is the one that the status is of. The gravest come first."""
        poller, fleet = self._poller, cast("Fleet | None", self._session.fleet)
        if _is_silent(self._client):
            yield Doubt("cluster")
        for name, link in fleet.links.items() if fleet else ():
            if not link.result.is_connected or (link.place and _is_silent(link.place[0])):
                yield Doubt("spoke", storable(name))
        if poller.latest and poller.latest.error:
            yield Doubt("fetch-failed")
        elif max(poller.busy_seconds, sources.busy_seconds) > SLOW_FETCH_SECONDS:
            yield Doubt("fetch-slow")
        if (fetched := poller.latest and poller.latest.revision) and revision not in (None, fetched):
            yield Doubt("commit", fetched)
        elif poller.is_announced or sources.is_announced:
            yield Doubt("announced")
        elif self._news:
            yield Doubt("input")


def _is_silent(client: Client) -> bool:
    if (until := client.cluster.writable_until) == math.inf:  # a dry run holds no Lease
        return False
    return asyncio.get_running_loop().time() - (until - lease.GIVE_UP_SECONDS) > SILENT_SECONDS
