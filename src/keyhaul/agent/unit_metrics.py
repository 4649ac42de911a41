"""One series for each unit, so that an alert can name it and go to its team."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from keyhaul.state.report import WORST_FIRST, UnitResult

MOST_UNITS = 2000


class UnitMetrics(Collector):
    def __init__(self) -> None:
        self.units: Sequence[UnitResult] = ()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # Prometheus gives each series the label `namespace`, that of the agent's pod.
        labels = ["unit", "unit_namespace", "cluster", "state"]
        states = GaugeMetricFamily("keyhaul_unit_state", "1 for the present state of a unit.", labels=labels)
        for unit in sorted(self.units, key=lambda each: WORST_FIRST.index(each.state))[:MOST_UNITS]:
            namespace = declared[1] if (declared := unit.declared_as) else ""
            states.add_metric([unit.name, namespace, unit.cluster or "", unit.state.value], 1)
        if states.samples:
            yield states
