"""One series for each unit, so that an alert can name it and go to its team."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from keyhaul.state.report import WORST_FIRST, Health, UnitResult

MOST_UNITS = 2000
_LABELS = ["unit", "unit_namespace", "cluster"]
"""Prometheus gives each series the label `namespace`, that of the agent's pod."""


class UnitMetrics(Collector):
    def __init__(self) -> None:
        self.units: Sequence[UnitResult] = ()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        states = GaugeMetricFamily(
            "keyhaul_unit_state", "1 for the present state of a unit.", labels=[*_LABELS, "state"]
        )
        for unit in sorted(self.units, key=lambda each: WORST_FIRST.index(each.state))[:MOST_UNITS]:
            states.add_metric([*_labels_of(unit), unit.state.value], 1)
        healths = GaugeMetricFamily(
            "keyhaul_unit_health", "1 for the present health of a unit.", labels=[*_LABELS, "health"]
        )
        judged = [(health, unit) for health in Health for unit in self.units if unit.health is health]
        for health, unit in judged[:MOST_UNITS]:
            healths.add_metric([*_labels_of(unit), health.value], 1)
        pins = GaugeMetricFamily(
            "keyhaul_unit_pinned", "1 while `rollback` holds a unit.", labels=[*_LABELS, "revision"]
        )
        for unit in [each for each in self.units if each.pinned_to][:MOST_UNITS]:
            pins.add_metric([*_labels_of(unit), str(unit.pinned_to)], 1)
        yield from (each for each in (states, healths, pins) if each.samples)


def _labels_of(unit: UnitResult) -> list[str]:
    return [unit.name, declared[1] if (declared := unit.declared_as) else "", unit.cluster or ""]
