"""Prometheus metrics. Those named `flux_*` have fluxd's types, labels and buckets, for its dashboards."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from keyhaul import __version__
from keyhaul.agent.cluster_metrics import ClusterMetrics
from keyhaul.agent.status import PassResult
from keyhaul.agent.summary import written
from keyhaul.agent.unit_metrics import UnitMetrics
from keyhaul.secrets.keys.calls import calls_made
from keyhaul.state.report import WRITES, Action, Health, Report, UnitState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FLUXD_BUCKETS = (0.5, 5, 10, 20, 30, 40, 50, 60, 75, 90, 120, 240)
_STAGE_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_APPLIED = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.UNCHANGED)


class _KeyServiceCalls(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        calls = CounterMetricFamily(
            "keyhaul_key_service_calls", "Calls to key services.", labels=["provider", "result"]
        )
        for labels, count in sorted(calls_made().items()):
            calls.add_metric(labels, count)
        yield calls


class Metrics:
    """Only the series of units and of clusters come from the repository, and each has a bound."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        # The state of the sync. A standby's would be stale, and keep an alert firing.
        self._leaders_only = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(_KeyServiceCalls())
        self._seconds = self._histogram(
            "flux_daemon_sync_duration_seconds", "Time that a pass took.", "success", _FLUXD_BUCKETS
        )
        self._stages = self._histogram(
            "keyhaul_stage_duration_seconds", "Time in each stage of a pass.", "stage", _STAGE_BUCKETS
        )
        self._manifests = self._gauge(
            "flux_daemon_sync_manifests", "Objects that the last pass synced, or failed to.", "success"
        )
        # With no series until the first fetch, so that a start does not look like an outage.
        self._git_ready = Gauge("flux_git_ready", "Whether the last fetch succeeded.", registry=None)
        self._last_success = Gauge(
            "keyhaul_last_success_timestamp_seconds", "When a pass last succeeded.", registry=None
        )
        self._shown: set[Gauge] = set()
        self._units = self._gauge("keyhaul_units", "Units in each state.", "state")
        self._healths = self._gauge("keyhaul_objects", "Objects in each health.", "health")
        self._clusters, self._each_unit = ClusterMetrics(), UnitMetrics()
        self._leaders_only.register(self._each_unit)
        self._leaders_only.register(self._clusters)
        self._errors = self._gauge("keyhaul_errors", "Errors of the last pass.")
        self._files = self._gauge("keyhaul_decrypted_files", "Encrypted files in use.")
        self._leader = Gauge("keyhaul_leader", "Whether this replica syncs.", registry=self._registry)
        self._writes = self._counter("keyhaul_object_writes", "Objects written.", "action")
        self.webhooks = self._counter("keyhaul_webhooks", "Webhook requests.", "result")
        self.notifications = self._counter("keyhaul_notifications", "Messages to Providers.", "result")
        self.image_commits = Counter(
            "keyhaul_image_commits", "Image updates pushed.", registry=self._registry
        )
        self.image_errors = self._gauge("keyhaul_image_errors", "Present failures of image automation.")
        Gauge("keyhaul_build_info", "Always 1.", ["version"], registry=self._registry).labels(
            __version__
        ).set(1)
        for success in ("true", "false"):  # rate() misses the first event of a series that appears with it
            self._seconds.labels(success)
        for action in WRITES:
            self._writes.labels(action.value)

    def observe(self, result: PassResult) -> None:
        report = result.report
        self._seconds.labels(str(report.ok).lower()).observe(result.summary.seconds)
        for stage, seconds in report.stages.items():
            self._stages.labels(stage).observe(seconds)
        self._errors.set(len(report.errors))
        self.count_writes(report)
        if result.is_success:
            self._show(self._last_success).set_to_current_time()
        if report.units or report.ok:  # a pass that ended early says nothing new of them
            self._count(report)

    def count_writes(self, report: Report) -> None:
        for each in () if report.dry_run else written(report):
            self._writes.labels(each.action.value).inc()

    def count_units(self, report: Report) -> None:
        states = Tally(each.state for each in report.units)
        for state in UnitState if states else ():
            self._units.labels(state.value).set(states[state])
        if states:
            self._clusters.follow(report)
            self._each_unit.units = report.units
        if isinstance(report.object_health, list):
            healths = Tally(each.health for each in report.object_health)
            for health in Health:
                self._healths.labels(health.value).set(healths[health])

    def fetched(self, ok: bool) -> None:
        self._show(self._git_ready).set(ok)

    def text(self, *, is_leader: bool) -> bytes:
        self._leader.set(is_leader)
        return generate_latest(self._registry) + (generate_latest(self._leaders_only) if is_leader else b"")

    def _count(self, report: Report) -> None:
        actions = Tally(each.action for each in report.objects)
        states = Tally(each.state for each in report.units)
        self._manifests.labels("true").set(sum(actions[action] for action in _APPLIED))
        # A unit that cannot be rendered has no objects to fail, but must raise the same alert.
        self._manifests.labels("false").set(max(actions[Action.FAILED], states[UnitState.FAILED]))
        self._files.set(len(report.decrypted))
        self.count_units(report)

    def _show(self, gauge: Gauge) -> Gauge:
        if gauge not in self._shown:
            self._shown.add(gauge)
            self._leaders_only.register(gauge)
        return gauge

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, registry=self._leaders_only)

    def _counter(self, name: str, meaning: str, label: str) -> Counter:
        return Counter(name, meaning, [label], registry=self._registry)

    def _histogram(self, name: str, meaning: str, label: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(name, meaning, [label], buckets=buckets, registry=self._registry)
