"""Where the statuses go: the status page, the metrics, the log, Events and notifications."""

from collections.abc import Callable, Sequence

from keyhaul.agent import log
from keyhaul.agent.alerts.hub import LAST_SECONDS, WARNING, Hub
from keyhaul.agent.events import Events
from keyhaul.agent.metrics import Metrics
from keyhaul.agent.notify import Notifier
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.status import AgentStatus, PassResult
from keyhaul.agent.unit_events import UnitEvents
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.problems import Problem
from keyhaul.state.history import Entry
from keyhaul.state.report import Report, UnitState, timestamp


class Sinks:
    """It outlasts a lost Lease, so that a recovery is told even then."""

    def __init__(self, settings: AgentSettings) -> None:
        self.status, self.metrics = AgentStatus.at_start(settings), Metrics()
        self._events = Events(settings.sync.name)
        self.unit_events = UnitEvents()
        self._notifier = Notifier(settings.sync.name, settings.notify)
        self.alerts = Hub(settings.sync, self.metrics, self._warn)
        self._alerts_warnings: list[Problem] = []
        self._images_problems: list[Problem] = []
        self.on_warnings: Callable[[Sequence[Problem]], None] = lambda _warnings: None
        """Told of them all when some have changed between two passes."""
        self._broken: set[str] = set()
        """The units that failed, and have neither been synced since nor left."""
        self.has_told_outage = False
        self.history: Sequence[Entry] = ()
        """Newest first, while this one leads. It is replaced, and never edited."""
        self.unsaved_history: Sequence[Entry] = ()
        """What its last turn as the leader could not store."""

    async def passed(self, client: Client, result: PassResult) -> None:
        report = result.report
        self.status.record(result)
        self.status.warnings = self.warnings_with(report)
        self.metrics.observe(result)
        log.passed(result)
        if report.units:
            self._broken = {
                each.name
                for each in report.units
                if each.state in (UnitState.FAILED, UnitState.BLOCKED)
                or (each.name in self._broken and each.state not in (UnitState.SYNCED, UnitState.OUT_OF_SYNC))
            }
        # To suspend a broken unit mends nothing.
        is_verdict = not report.ok or not self._broken
        if not report.dry_run:
            with log.if_it_fails("recording Events"):
                self.unit_events.hear(client, report)
                await self._events.changed(client, report)
                if is_verdict:
                    await self._events.judged(client, report)
        self.has_told_outage = False
        with log.if_it_fails("notifying"):
            if is_verdict:
                self._notifier.tell(report, result.summary.started_at)
            else:
                self._notifier.deliver()

    def warnings_with(self, report: Report) -> list[Problem]:
        own = (each for each in report.warnings if each.code != WARNING)
        return [*own, *self._alerts_warnings, *self._images_problems]

    async def close(self) -> None:
        await self._notifier.close(LAST_SECONDS)

    def _warn(self, warnings: list[Problem]) -> None:
        """A delivery ends after its pass, so these are in no report."""
        self._alerts_warnings = warnings
        self.status.warnings = [*(each for each in self.status.warnings if each.code != WARNING), *warnings]
        self.on_warnings(self.status.warnings)

    def images_failed(self, problems: list[Problem]) -> None:
        """They are warnings of the sync, which carries on."""
        others = (each for each in self.status.warnings if each not in self._images_problems)
        self.status.warnings, self._images_problems = [*others, *problems], problems
        self.metrics.image_errors.set(len(problems))
        self.on_warnings(self.status.warnings)

    def progressed(self, report: Report, *, is_under_way: bool) -> None:
        self.status.follow(report, is_under_way=is_under_way)
        self.metrics.count_units(report)

    async def interrupted(self, client: Client, report: Report) -> None:
        """Such a pass has no result, but may have written objects."""
        self.progressed(report, is_under_way=True)
        self.metrics.count_writes(report)
        log.interrupted(report)
        with log.if_it_fails("recording Events"):
            self.unit_events.hear(client, report)
            await self._events.changed(client, report)

    def cannot_lead(self, error: KeyhaulError, *, is_passing: bool) -> None:
        """The cluster can keep no word of this, so only a notification reaches anyone.

        It `is_passing` if it may be no more than a Lease that another replica has taken.
        """
        self.status.state, self.status.errors = "failed", [Problem.of(error)]
        log.problem("cannot lead", error)
        if not (is_passing or self.has_told_outage):  # once, since the wording changes as a server goes down
            self.has_told_outage = True
            self._notify(self.status.errors)
        else:
            with log.if_it_fails("notifying"):
                self._notifier.deliver()

    def another_leads(self, *, is_synced: bool) -> None:
        """That one tells of what follows, but knows nothing of an outage that only this one had."""
        if self.has_told_outage and is_synced:
            self._notify([])
        self.status.errors, self.has_told_outage, self._broken = [], False, set()
        self.status.state = "pending" if self.status.state == "failed" else self.status.state
        self._events.forget()
        self._notifier.forget()

    def _notify(self, errors: list[Problem]) -> None:
        status = self.status
        report = Report(
            ok=not errors,
            name=status.name,
            source=status.source,
            revision=status.revision,
            dry_run=status.dry_run,
            errors=errors,
        )
        with log.if_it_fails("notifying"):
            self._notifier.tell(report, timestamp())
