"""Tells of each pass: on the status page, in the metrics, the log and Events, and by notification."""

from keyhaul.agent import log
from keyhaul.agent.events import Events
from keyhaul.agent.metrics import Metrics
from keyhaul.agent.notify import Notifier
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.status import AgentStatus, PassResult
from keyhaul.kube.client import Client
from keyhaul.state.report import Report


class Sinks:
    """It outlasts a lost Lease, so that a recovery is told even then."""

    def __init__(self, settings: AgentSettings) -> None:
        self.status, self.metrics = AgentStatus.at_start(settings), Metrics()
        self._events = Events(settings.sync.name)
        self._notifier = Notifier(settings.sync.name, settings.notify)

    async def passed(self, client: Client, result: PassResult) -> None:
        self.status.record(result)
        self.metrics.observe(result)
        log.passed(result)
        if not result.report.dry_run:
            with log.if_it_fails("recording Events"):
                await self._events.passed(client, result)
        with log.if_it_fails("notifying"):
            await self._notifier.tell(result)

    async def interrupted(self, client: Client, report: Report) -> None:
        """Such a pass has no result, but may have written objects."""
        self.metrics.count_writes(report)
        log.interrupted(report)
        if not report.dry_run:
            with log.if_it_fails("recording Events"):
                await self._events.changed(client, report)

    def another_leads(self) -> None:
        """That one tells of what follows."""
        self.status.errors = []
        self._events.forget()
        self._notifier.forget()
