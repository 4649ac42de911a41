"""Which source objects stand for what is being synced, although they name no synced Git revision."""

import posixpath
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.sources.spec import SourceObject
from keyhaul.errors import InputError
from keyhaul.model import Manifest, ObjectId, dig
from keyhaul.source.snapshot import Kind

OCI_BOOTSTRAP = ObjectId("source.toolkit.fluxcd.io", "OCIRepository", "flux-system", "flux-system")
MAKES_THE_SYNCED = "Flux's installer makes it, for the path that is synced"
"""As `Manifest.unsent`, which no repository can set."""
_KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")


def made_sources(context: Context) -> dict[ObjectId, Manifest]:
    """Those that the tree's installers of Flux generate, as far as it has been followed."""
    return context.once(made_sources, dict[ObjectId, Manifest])


def made_source(context: Context, source_id: ObjectId) -> Manifest | None:
    return made_sources(context).get(source_id)


def synced_artifact(context: Context) -> tuple[str, str, str] | None:
    """Its address, its tag or range, and its digest, if SOURCE is an OCI artifact."""
    snapshot = context.synced.snapshot
    if not snapshot.origin.location.startswith("oci://"):
        return None
    from keyhaul.source.pulled import PulledSnapshot

    assert isinstance(snapshot, PulledSnapshot)
    return snapshot.origin.location, snapshot.remote.versions or snapshot.remote.tag, str(snapshot.version)


def names_synced_artifact(context: Context, source: SourceObject) -> bool:
    if source.kind != "OCIRepository" or not context.ask(_is_at, source.spec.url):
        return False
    ref = source.spec.ref
    wanted = ref.digest or ref.semver or ref.tag or "latest"
    is_whole = not (ref.semver_filter or source.spec.layer_selector.media_type)
    return source.id == OCI_BOOTSTRAP or (is_whole and context.ask(_is_named, wanted))


def _is_at(context: Context, url: str) -> bool:
    synced = synced_artifact(context)
    return synced is not None and synced[0].lower() == url.rstrip("/").lower()


def _is_named(context: Context, ref: str) -> bool:
    return ref in (synced_artifact(context) or ())[1:]


def is_left_by_installer(context: Context, lookup: Lookup, source_id: ObjectId, live: object) -> bool:
    """Whether the Flux Operator made this live object, to sync a folder that SOURCE has too."""
    if not lookup.cluster or not dig(live, "metadata", "labels", "fluxcd.controlplane.io/name"):
        return False
    root = lookup.cluster(ObjectId(*_KUSTOMIZATION, source_id.namespace, source_id.name))
    path = posixpath.normpath(str(dig(root, "spec", "path") or ".")).lstrip("/")
    with suppress(InputError):
        return path not in ("", ".") and context.synced.kind(context.synced.resolve(path)) is Kind.FOLDER
    return False
