"""Where a release's chart comes from."""

from dataclasses import dataclass
from typing import Any

from keyhaul.build.schema import NamedObject, Spec
from keyhaul.build.sources.spec import Verification
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError
from keyhaul.model import Object, ObjectId
from keyhaul.source.remote import Use

SOURCE_GROUP = "source.toolkit.fluxcd.io"


@dataclass(frozen=True, repr=False)
class ChartSource:
    source: ObjectId | Object
    """A Flux source object, or one that stands for what helm-operator writes inline."""
    chart: str = ""
    version: str = ""
    values_files: tuple[str, ...] = ()
    ignore_missing_values_files: bool = False
    use: Use | None = None
    """How the chart itself wants its source polled."""
    verify: Verification | None = None
    goes_by_version: bool = False
    """A change to a chart in Git counts only with a new version."""
    goes_by_revision: bool = False
    """A chart in Git has the commit in its version."""


class ChartSpec(Spec, frozen=True):
    chart: str
    source_ref: NamedObject
    version: str = ""
    values_file: str = ""
    values_files: tuple[str, ...] = ()
    ignore_missing_values_files: bool = False
    reconcile_strategy: str = ""
    interval: Any = None
    verify: Verification | None = None

    def source(self, namespace: str) -> ChartSource:
        if self.verify is not None and self.source_ref.kind != "HelmRepository":
            raise InputError(
                "a chart's verify works only with a HelmRepository of the type oci",
                hint="for a chart in Git, set verify on its GitRepository instead",
            )
        files = (*filter(None, [self.values_file]), *self.values_files)
        return ChartSource(
            source_id(self.source_ref, namespace),
            self.chart,
            self.version,
            files,
            self.ignore_missing_values_files,
            Use(self.chart, parse_duration(str(self.interval))),
            self.verify,
            self.reconcile_strategy == "ChartVersion",
            self.reconcile_strategy == "Revision",
        )


class HelmChartSpec(ChartSpec, frozen=True):
    suspend: bool = False


def source_id(reference: NamedObject, namespace: str) -> ObjectId:
    return ObjectId(SOURCE_GROUP, reference.kind, reference.namespace or namespace, reference.name)
