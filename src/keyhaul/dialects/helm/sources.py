"""Finds a release's chart through Flux's source objects."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace

from keyhaul.build.charts.chart import Chart, document
from keyhaul.build.charts.folder import read_chart
from keyhaul.build.charts.remote import chart_from, fetch_archive
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.redaction import redacting
from keyhaul.build.schema import read_spec
from keyhaul.build.sources.flux import FluxSource, open_source, source_root
from keyhaul.build.sources.local import local_by_name, local_by_url
from keyhaul.build.sources.oci import pull_layer, server_of
from keyhaul.build.sources.signers import note_stand_in, signers_of
from keyhaul.build.sources.spec import SourceObject, use_of
from keyhaul.dialects.helm.chart_source import ChartSource, HelmChartSpec
from keyhaul.dialects.helm.release import CHART_FOLDERS
from keyhaul.dialects.helm.suffix import Suffix
from keyhaul.dialects.helm.values import merge_maps, parse_values
from keyhaul.errors import InputError
from keyhaul.masking.feed import Feed
from keyhaul.model import Object, ObjectId, dig
from keyhaul.source.archive import MemorySnapshot
from keyhaul.source.chart_cache import Layer
from keyhaul.source.registry import CHART_LAYER
from keyhaul.source.remote import Use
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.signatures.signers import Signers
from keyhaul.source.snapshot import Kind, Origin
from keyhaul.source.versions import is_exact
from keyhaul.yamlio.objects import dump_values
from keyhaul.yamlio.tree import decode


@dataclass(frozen=True)
class Located:
    chart: Chart
    read: Callable[[str], bytes | None]
    """A file by its path from the root of the source."""
    folder: str = ""
    """The chart's, from that root."""


class ChartSources:
    def __init__(self, context: Context, lookup: Lookup, feed: Feed) -> None:
        if feed.gives_decoys:  # the true run has given the warnings
            context = context.with_settings()
            context.warnings = []
        self._context = context
        self._lookup = lookup
        self._feed = feed
        self.not_honoured: list[str] = []
        self.suspended: ObjectId | None = None
        self.goes_by_version = False
        self.suffix: Suffix | None = None

    def locate(self, wanted: ChartSource) -> Located:
        """As in Flux, valuesFiles take the place of the chart's values.yaml."""
        source = wanted.source
        if isinstance(source, ObjectId) and source.kind == "HelmChart":
            written = self._find(source).get("spec")
            spec, unknown = read_spec(written, HelmChartSpec, "HelmChart")
            self.suspended = source if spec.suspend else None
            self.not_honoured += [f"{path} of its HelmChart" for path in unknown]
            if spec.source_ref.kind == "HelmChart":
                raise InputError("a HelmChart cannot come from another")
            if spec.source_ref.namespace not in ("", source.namespace):
                raise InputError(f"the source of {source} must be in the HelmChart's own namespace")
            return self.locate(replace(spec.source(source.namespace), use=use_of(str(source), written)))
        located = self._from_source(wanted)
        if not wanted.values_files:
            return located
        values: Object = {}
        for path in wanted.values_files:
            if (data := located.read(path)) is None and not wanted.ignore_missing_values_files:
                raise InputError(f"the values file {path} does not exist in the chart's source")
            values = merge_maps(values, parse_values(decode(data or b"")))
        return replace(
            located, chart=Chart.of(located.chart.members | {"values.yaml": dump_values(values).encode()})
        )

    def _find(self, source: ObjectId) -> Object:
        if (body := self._lookup.find(source)) is None:
            raise self._lookup.missing(source)
        return body

    def _from_source(self, wanted: ChartSource) -> Located:
        source = wanted.source
        if not isinstance(source, ObjectId):
            return self._from_object(wanted, source, str(dig(source, "metadata", "namespace")))
        if source.kind in CHART_FOLDERS:
            use = wanted.use or Use(str(source))
            opened = open_source(self._context, self._lookup, source, use, self._as_files)
            self.not_honoured += opened.not_honoured
            self.suspended, self.goes_by_version = (
                self.suspended or opened.suspended or opened.suspended_include,
                wanted.goes_by_version,
            )
            if source.kind == "ExternalArtifact":
                self.suffix = Suffix.of(opened.chart_revision, is_commit=True)
                return self._in_folder(opened.root, wanted.chart or _only_chart(opened.root, source))
            if opened.root.follow(wanted.chart).kind is None:
                raise InputError(
                    f"{opened.root.follow(wanted.chart)} is not a chart: {source} has no such folder",
                    hint="as in Flux, it lacks what its .sourceignore and spec.ignore match",
                )
            if wanted.goes_by_revision:
                self.suffix = Suffix.of(opened.root.files.snapshot.origin.revision, is_commit=True)
            return self._in_folder(opened.root, wanted.chart)
        if source.kind not in ("HelmRepository", "OCIRepository"):
            raise InputError(f"charts from a {source.kind or 'source with no kind'} are not supported")
        if source.kind == "OCIRepository" and (local := local_by_name(self._context, source)):
            if body := self._lookup.find(source):
                note_stand_in(self._context, SourceObject.read(body, source.namespace))
            return self._in_folder(local, "")
        return self._from_object(wanted, self._find(source), source.namespace)

    def _as_files(self, source: ObjectId) -> FluxSource:
        """A HelmChart, unpacked as its archive would be."""
        own = ChartSources(self._context, self._lookup, self._feed)
        chart = own.locate(ChartSource(source)).chart
        name = str(document(chart.members, "Chart.yaml").get("name")).replace("/", "-").lstrip(".") or "chart"
        members = tuple((f"{name}/{path}", data) for path, data in chart.members.items())
        root = Place(self._context.open(_in_memory, str(source), members), "", str(source))
        return FluxSource(root, None, own.not_honoured, suspended_include=own.suspended)

    def _from_object(self, wanted: ChartSource, body: Object, namespace: str) -> Located:
        source = SourceObject.read(body, namespace).for_chart(wanted.use)
        self.not_honoured += source.not_honoured
        # Flux still takes the version that a release names from the index that it has.
        if source.spec.suspend and not (source.kind == "HelmRepository" and is_exact(wanted.version)):
            self.suspended = self.suspended or source.id
        if source.kind == "GitRepository":
            return self._in_folder(source_root(self._context, self._lookup, source), wanted.chart)
        if source.kind == "OCIRepository" and (local := local_by_url(self._context, source.spec.url)):
            note_stand_in(self._context, source)
            return self._in_folder(local, "")
        if source.kind == "HelmRepository":
            signers = self._signers(wanted, source)
            with (
                redacting(self._lookup.rendered.get(source.id), self._context.files.redactor),
                source.fetching(),
            ):
                server = server_of(self._context, self._lookup, source)
                as_flux = isinstance(wanted.source, ObjectId)  # helm-operator left the choice to helm
                archive = fetch_archive(
                    self._context, server, wanted.chart, wanted.version, source.use, signers, as_flux=as_flux
                )
        else:
            with source.fetching():
                archive = pull_layer(self._context, self._lookup, source, CHART_LAYER)
            if isinstance(archive, Layer):
                self.suffix = Suffix.of(archive.manifest, is_commit=False)
        chart = chart_from(archive)
        return Located(chart, lambda path: self._from_archive(chart, path))

    def _signers(self, wanted: ChartSource, repository: SourceObject) -> Signers | None:
        """Flux makes a release's HelmChart in the namespace of its source, so the keys are there too."""
        if repository.spec.verify is not None:
            raise SignatureError(
                f"{repository.id} has spec.verify, which is no field of a HelmRepository",
                hint="move it to the HelmRelease's spec.chart.spec, or to the HelmChart",
            )
        if wanted.verify is not None and not repository.spec.url.startswith("oci://"):
            raise SignatureError(
                f"the chart {wanted.chart} requires a signature, and {repository.id} is no OCI registry",
                hint="take the chart from a HelmRepository of the type oci, or remove its verify",
            )
        by = f"the chart {wanted.chart}"
        return signers_of(self._context, self._lookup, wanted.verify, repository.id.namespace, by)

    def _from_archive(self, chart: Chart, path: str) -> bytes | None:
        if (data := chart.members.get(posixpath.normpath(path))) is None:
            return None
        return self._context.plaintext_of(path, data, self._feed)

    def _in_folder(self, root: Place, path: str) -> Located:
        def read(file: str) -> bytes | None:
            return place.read(self._feed) if (place := root.follow(file)).kind is Kind.FILE else None

        folder = root.follow(path)
        return Located(read_chart(self._context, folder, self._feed), read, folder.path)


def _only_chart(root: Place, source: ObjectId) -> str:
    """As in a chart's archive, it is in a folder of any name."""
    if root.follow("Chart.yaml").kind:
        return ""
    found = [name for name in root.files.listing("") if root.follow(f"{name}/Chart.yaml").kind]
    if len(found) != 1:
        raise InputError(
            f"{source} holds {len(found) or 'no'} charts", hint="copy one chart into it, as @artifact/NAME/"
        )
    return found[0]


def _in_memory(_: Context, name: str, members: tuple[tuple[str, bytes], ...]) -> MemorySnapshot:
    return MemorySnapshot(members, Origin(name, name, ""))
