"""Everything that decides what a release installs."""

import hmac
import posixpath
from dataclasses import dataclass
from itertools import chain

import msgspec

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.helm.release import Release, ValuesSource
from keyhaul.helm.sources import Located, Sources
from keyhaul.helm.values import merge_values
from keyhaul.model import Object, ObjectId
from keyhaul.render.charts.chart import Chart
from keyhaul.render.ciphertext import is_ciphertext
from keyhaul.render.context import Context
from keyhaul.render.discretion import discreetly
from keyhaul.render.lookup import Lookup
from keyhaul.render.problems import NotHonouredError
from keyhaul.render.tracing import Trace
from keyhaul.source.url import GitUrl
from keyhaul.yamlio.objects import leaves, scalar_text
from keyhaul.yamlio.tree import decode


@dataclass(frozen=True, repr=False)
class Inputs:
    chart: Chart
    values: Object
    post_renderers: tuple[Object, ...]
    trace: Trace

    def digest(self, key: bytes, namespace: str) -> str:
        parts = msgspec.json.encode(
            [self.chart.digest, self.values, self.post_renderers, namespace], order="sorted"
        )
        return hmac.digest(key, parts, "sha256")[:16].hex()

    def holds_ciphertext(self) -> bool:
        texts = (data.decode("latin-1") for data in self.chart.members.values())
        values = (value for _, value in leaves(self.values) if isinstance(value, str))
        return any(map(is_ciphertext, chain(texts, values)))


def gather_inputs(context: Context, lookup: Lookup, release: Release) -> Inputs:
    """Starts no helm process."""
    with discreetly(release.manifest, context.files.redactor):
        return _gather(context, lookup, release)


def _gather(context: Context, lookup: Lookup, release: Release) -> Inputs:
    trace = Trace()
    trace.add_manifest(release.manifest)
    sources = Sources(context, lookup, trace)
    located = sources.locate(release.chart)
    texts = []
    for source in release.values_from:
        if (data := _read(context, lookup, located, source, trace)) is not None:
            texts.append((source, decode(data)))
            if source.target_path and source.kind == "Secret":  # parsing it as --set does can split it
                parsed = [
                    scalar_text(value)
                    for _, value in leaves(merge_values({}, texts[-1:]))
                    if value is not None
                ]
                trace.add_texts(parsed, context.files.redactor)
    if ignored := release.not_honoured + sources.not_honoured:
        context.warnings.append(release.blame(NotHonouredError(f"not honoured: {', '.join(ignored)}")))
    return Inputs(located.chart, merge_values(release.values, texts), release.post_renderers, trace)


def _read(
    context: Context, lookup: Lookup, located: Located, source: ValuesSource, trace: Trace
) -> bytes | None:
    if source.kind == "URL":
        try:
            return context.plaintext_of(str(GitUrl(source.name)), context.download(source.name), trace)
        except KeyhaulError:
            if source.optional:
                return None
            raise
    if source.kind == "ChartFile":
        data = located.read(posixpath.join(located.folder, source.name))
        missing = InputError(f"the chart has no file {source.name}")
    else:
        holder = ObjectId("", source.kind, source.namespace, source.name)
        entries = lookup.data(holder, trace)
        data = (entries or {}).get(source.key)
        missing = (
            lookup.missing(holder) if entries is None else InputError(f"{holder} has no key {source.key}")
        )
    if data is None and not source.optional:
        raise missing
    return data
