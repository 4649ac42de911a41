"""What a chart would emit, for a render that has no cluster to ask."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.helm.carrier import Emission, in_namespace, split
from keyhaul.dialects.helm.emitting import may_emit, names_one
from keyhaul.dialects.helm.units import read_release
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, dig
from keyhaul.source.snapshot import Kind, Snapshot


def has_emitting_templates(context: Context, manifest: Manifest) -> bool:
    """In the synced repository. It fetches and decrypts nothing."""
    path, snapshot = str(dig(manifest.body, "spec", "chart", "spec", "chart")), context.synced.snapshot
    with suppress(KeyhaulError):
        folder = context.synced.resolve(posixpath.normpath(path.lstrip("/") + "/templates"))
        return any(names_one(snapshot.content(each)) for each in _files_below(snapshot, folder))
    return False


def is_in_synced(context: Context, manifest: Manifest) -> bool:
    """Whether the synced repository has the folder that the release names as its chart."""
    chart = dig(manifest.body, "spec", "chart", "spec")
    if dig(chart, "sourceRef", "kind") == "GitRepository":
        with suppress(KeyhaulError):
            path = posixpath.normpath(str(dig(chart, "chart")).lstrip("/") + "/Chart.yaml")
            return context.synced.snapshot.kind(context.synced.resolve(path)) is Kind.FILE
    return False


def _files_below(snapshot: Snapshot, folder: str) -> Iterator[str]:
    for name, kind in snapshot.listing(folder).items() if snapshot.kind(folder) is Kind.FOLDER else ():
        if kind is Kind.FILE:
            yield f"{folder}/{name}"
        elif kind is Kind.FOLDER:
            yield from _files_below(snapshot, f"{folder}/{name}")


def foreseen(context: Context, lookup: Lookup, manifest: Manifest, namespace: str) -> Emission | None:
    from keyhaul.dialects.helm.inputs import gather_inputs
    from keyhaul.dialects.helm.template import template_release

    release = read_release(manifest, namespace)
    if not may_emit(gather_inputs(context, lookup, release)):
        return None
    objects, holders = (
        [in_namespace(each, release.target_namespace) for each in part]
        for part in split(template_release(context, lookup, release, with_commit=False))
    )
    return Emission("", objects, holders) if objects else None
