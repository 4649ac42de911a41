"""The series of the other clusters."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from keyhaul.state.clusters import OtherCluster, other_clusters
from keyhaul.state.report import Report, UnitState

MOST_CLUSTERS = 1000


class ClusterMetrics(Collector):
    """Eight series for each cluster, which go when it does."""

    def __init__(self) -> None:
        self._clusters: list[tuple[OtherCluster, bool]] = []

    def follow(self, report: Report) -> None:
        links = {each.name: each.is_connected for each in report.other_clusters or ()}
        found = other_clusters(report.units, report.errors, links)[:MOST_CLUSTERS]
        self._clusters = [(each, links.get(each.name, False)) for each in found]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        label = ["cluster"]
        connected = GaugeMetricFamily(
            "keyhaul_cluster_connected", "Whether it is being synced.", labels=label
        )
        errors = GaugeMetricFamily("keyhaul_cluster_errors", "Errors on it.", labels=label)
        units = GaugeMetricFamily(
            "keyhaul_cluster_units", "Its units in each state.", labels=[*label, "state"]
        )
        for cluster, is_connected in self._clusters:
            connected.add_metric([cluster.name], is_connected)
            errors.add_metric([cluster.name], cluster.errors)
            for state in UnitState:
                units.add_metric([cluster.name, state.value], cluster.units.get(state, 0))
        yield from (each for each in (connected, errors, units) if each.samples)
