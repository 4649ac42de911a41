"""Fetches the charts that must be signed, as a sync would."""

from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.lookup import Lookup
from keyhaul.build.parallel import in_parallel
from keyhaul.build.problems import MissingObjectError
from keyhaul.build.redaction import redacting
from keyhaul.build.sources.signed import cannot_verify
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.sources import ChartSources
from keyhaul.dialects.helm.units import ReleaseUnit, release_units
from keyhaul.errors import KeyhaulError
from keyhaul.masking.feed import Feed
from keyhaul.model import ObjectId, dig
from keyhaul.review.check.findings import Finding
from keyhaul.review.check.renders.problems import Problems


class SignedCharts(Problems):
    def findings(self, namespace: str) -> Iterator[Finding]:
        rendered = self._rendered
        lookup = Lookup((), namespace, rendered.redactor)
        for each in rendered.units:
            lookup.add(each.manifests, each.policy.namespace or namespace)
        units = [
            unit
            for unit in release_units(rendered.units, namespace)
            if _must_be_signed(unit, rendered.surroundings(unit.name, lookup)[1])
        ]
        outcomes = in_parallel(lambda unit: self._fetch(unit, lookup), units)
        for unit, (errors, warnings) in zip(units, outcomes, strict=True):
            for error in errors:
                yield from self._error(unit.blame(error), self._units[unit.parent], unit.declared_by)
            for warning in warnings:
                yield from self._warning(unit.blame(warning))

    def _fetch(self, unit: ReleaseUnit, lookup: Lookup) -> tuple[list[KeyhaulError], list[KeyhaulError]]:
        """Its errors and its warnings."""
        assert unit.release
        context, lookup = self._rendered.surroundings(unit.name, lookup)
        context = context.with_settings()
        context.warnings = []
        try:
            with redacting(unit.declared_by, self._rendered.redactor):
                ChartSources(context, lookup, Feed()).locate(unit.release.chart)
        except MissingObjectError as error:  # the cluster may have it
            cannot_verify(context, "its chart", error.message, "commit it; until then only a cluster has it")
        except KeyhaulError as error:
            return [error], context.warnings
        return [], context.warnings


def _must_be_signed(unit: ReleaseUnit, lookup: Lookup) -> bool:
    if not unit.release or unit.release.is_paused:
        return False
    chart = unit.release.chart
    waiting, seen = [chart.source] if isinstance(chart.source, ObjectId) else [], set()
    while waiting:
        if (source := waiting.pop()) in seen:
            continue
        seen.add(source)
        spec = dig(lookup.find(source), "spec")
        if dig(spec, "verify") is not None:
            return True
        named = [(dig(spec, "sourceRef", "kind"), dig(spec, "sourceRef", "name"))]
        with suppress(TypeError):
            named += [(source.kind, dig(each, "repository", "name")) for each in dig(spec, "include")]
        waiting += [
            ObjectId(SOURCE_GROUP, str(kind), source.namespace, str(name)) for kind, name in named if kind
        ]
    return chart.verify is not None
