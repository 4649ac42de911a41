"""Everything that decides what a release installs."""

import copy
import hmac
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import Any

import msgspec

from keyhaul.build.charts.chart import Chart
from keyhaul.build.choices import Choices, Result
from keyhaul.build.ciphertext import is_ciphertext
from keyhaul.build.context import Context
from keyhaul.build.lockdown import Standing
from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import NotHonouredError
from keyhaul.build.redaction import redacting
from keyhaul.build.shield import shielded
from keyhaul.build.tasks import remembered
from keyhaul.dialects.helm.integers import marked, unmarked
from keyhaul.dialects.helm.release import Release, ValuesSource
from keyhaul.dialects.helm.sources import ChartSources, Located
from keyhaul.dialects.helm.suffix import Suffix, number_of, version_of, with_version
from keyhaul.dialects.helm.units import read_release
from keyhaul.dialects.helm.values import merge_values
from keyhaul.errors import InputError, KeyhaulError, KeyPath
from keyhaul.masking.decoys import at, decoy, decoy_text
from keyhaul.masking.feed import Feed
from keyhaul.model import Object, ObjectId
from keyhaul.source.url import GitUrl
from keyhaul.yamlio.objects import leaves
from keyhaul.yamlio.scalars import go_prints_in_full
from keyhaul.yamlio.tree import decode

_GIVEN_TO_HELM = at("spec.values", "spec.postRenderers", "spec.commonMetadata")


@dataclass(frozen=True, repr=False)
class Inputs:
    chart: Chart
    values: Object
    post_renderers: tuple[Object, ...]
    has_secrets: bool = False
    lacks_a_file: bool = False
    decoy: "Inputs | None" = None
    """The same with decoys for its secrets. None if it has none, or if they cannot be gathered so."""
    integers: tuple[tuple[KeyPath, int], ...] = ()
    """Those of the values that the chart is to get as integers, and not as floats."""
    suspended_source: ObjectId | None = None
    goes_by_version: bool = False
    suffix: Suffix | None = None
    """Not yet in the chart's version, and no part of the digest: a new one alone makes no revision."""

    @classmethod
    def of(cls, chart: Chart, merged: Object, post_renderers: tuple[Object, ...] = ()) -> "Inputs":
        values, integers = unmarked(merged)
        return cls(chart, values, post_renderers, integers=integers)

    @property
    def public(self) -> "Inputs":
        """What a witness is made from."""
        if self.has_secrets and self.decoy is None:
            raise InputError("its secrets say where its other inputs are")
        return self.decoy or self

    def versioned(self, version: str) -> "Inputs":
        decoy = self.decoy and self.decoy.versioned(version)
        return replace(self, chart=with_version(self.chart, version), decoy=decoy)

    def with_suffix(self) -> "Inputs":
        if self.suffix and (number := number_of(version_of(self.chart))):
            return self.versioned(f"{number}+{self.suffix.text}")
        return self

    def secret_values(self) -> Iterator[tuple[KeyPath, Any]]:
        public = dict(leaves(self.decoy.values)) if self.decoy else {}
        found = leaves(self.values) if self.has_secrets else ()
        return ((path, value) for path, value in found if path not in public or public[path] != value)

    def digest(self, key: bytes, namespace: str) -> str:
        parts = [self.chart.digest, self.values, self.post_renderers, namespace]
        # An integer that a chart prints like the float is no reason for a new revision.
        parts += sorted(repr(path) for path, number in self.integers if not go_prints_in_full(number))
        return hmac.digest(key, msgspec.json.encode(parts, order="sorted"), "sha256")[:16].hex()

    def holds_ciphertext(self) -> bool:
        texts = (data.decode("latin-1") for data in self.chart.members.values())
        values = (value for _, value in leaves(self.values) if isinstance(value, str))
        return any(map(is_ciphertext, chain(texts, values)))


def with_decoy(gather: Callable[[Feed], Inputs]) -> Inputs:
    inputs = gather(feed := Feed())
    if not feed.secrets:
        return inputs
    inputs = replace(inputs, has_secrets=True, lacks_a_file=feed.lacks_a_file)
    with suppress(KeyhaulError):
        return replace(inputs, decoy=gather(Feed(gives_decoys=True)))
    return inputs


def gather_inputs(context: Context, lookup: Lookup, release: Release) -> Inputs:
    """Starts no helm process. The agent gets the very same inputs until something changes that they read."""

    def gather(own: Context, found: Lookup) -> Inputs:
        with redacting(release.manifest, own.files.redactor):
            return with_decoy(partial(_gather, own.noting(set()).under(standing), found, release))

    standing = _standing(context, release)
    lookup = copy.copy(shielded(lookup, standing, context.tenants_objects))
    lookup.cluster = lookup.cluster and cache(lookup.cluster)
    with context.synced.opener.keyring.in_use():
        return remembered(("inputs", release.id), (release.manifest, standing), context, lookup, gather)


def locate_chart(context: Context, lookup: Lookup, release: Release) -> Located:
    """With the keys and Secrets that the release may use."""
    standing = _standing(context, release)
    lookup = shielded(lookup, standing, context.tenants_objects)
    return ChartSources(context.noting(set()).under(standing), lookup, Feed()).locate(release.chart)


def _standing(context: Context, release: Release) -> Standing:
    standing = context.standings.get((release.id, release.manifest.file), Standing())
    standing.check()
    return standing


def _gather(context: Context, lookup: Lookup, release: Release, feed: Feed) -> Inputs:
    manifest = release.manifest
    if (body := feed.fields(manifest.body, manifest.mask, _GIVEN_TO_HELM)) is not manifest.body:
        release = read_release(replace(manifest, body=body), release.id.namespace)
    sources = ChartSources(context, lookup, feed)
    located = sources.locate(release.chart)
    read = ((source, _read(context, lookup, located, source, feed)) for source in release.values_from)
    texts = [(_with_secrecy(lookup, source), decode(data)) for source, data in read if data is not None]
    if (ignored := release.not_honoured + sources.not_honoured) and not feed.gives_decoys:
        context.warnings.append(release.blame(NotHonouredError(f"not honoured: {', '.join(ignored)}")))
    inline = marked(release.values, {path[2:]: number for path, number in manifest.integers})
    values = merge_values(inline, texts, _choices(release, Result.ALTERED if feed.gives_decoys else None))
    for source, _ in texts:
        holder = lookup.rendered.get(_holder(source))
        found = holder.integers if holder and not source.target_path else ()
        values = marked(values, {path[2:]: number for path, number in found if path[1] == source.key})
    inputs = Inputs.of(located.chart, values, release.post_renderers)
    return replace(
        inputs,
        suspended_source=sources.suspended,
        goes_by_version=sources.goes_by_version,
        suffix=sources.suffix,
    )


def check_target_paths(lookup: Lookup, release: Release) -> None:
    """Raises what `gather_inputs` would for those that `lookup` has. Needs no chart."""
    for source in (each for each in release.values_from if each.target_path):
        entries = lookup.data(_holder(source)) or {}
        if source.key in entries:
            text = decode(entries[source.key])
            merge_values({}, [(_with_secrecy(lookup, source), text)], _choices(release))


def _choices(release: Release, otherwise: Result | None = None) -> Choices:
    return Choices((release.manifest.body,), "the HelmRelease", otherwise)


def _holder(source: ValuesSource) -> ObjectId:
    return ObjectId("", source.kind, source.namespace, source.name)


def _with_secrecy(lookup: Lookup, source: ValuesSource) -> ValuesSource:
    return source._replace(is_secret=lookup.is_secret(_holder(source), source.key))


def _read(
    context: Context, lookup: Lookup, located: Located, source: ValuesSource, feed: Feed
) -> bytes | None:
    if source.kind == "URL":
        try:
            return context.plaintext_of(str(GitUrl(source.name)), context.download(source.name), feed)
        except KeyhaulError:
            if source.optional:
                return None
            raise
    if source.kind == "ChartFile":
        data = located.read(posixpath.join(located.folder, source.name))
        missing = InputError(f"the chart has no file {source.name}")
    else:
        holder = _holder(source)
        entries = lookup.data(holder)
        data = (entries or {}).get(source.key)
        if data and lookup.is_secret(holder, source.key):
            text = decode(data)
            data = feed.either(data, (decoy(text) if source.target_path else decoy_text(text)).encode())
        missing = (
            lookup.missing(holder) if entries is None else InputError(f"{holder} has no key {source.key}")
        )
    if data is None and not source.optional:
        raise missing
    return data
