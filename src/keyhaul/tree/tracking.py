"""Reads from the synced paths which branch the cluster tracks. A folder or pinned commit stands for it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.flux.generated import sync_objects
from keyhaul.dialects.flux.installation import may_install_flux
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET, KUSTOMIZATION, is_for_another_cluster
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId, dig
from keyhaul.source.refs import BRANCHES, COMMIT, HEAD
from keyhaul.source.url import GitUrl

_GIT_REPOSITORY = (SOURCE_GROUP, "GitRepository")
_FLUX_INSTANCE = ("fluxcd.controlplane.io", "FluxInstance")
_BOOTSTRAP = ObjectId(*_GIT_REPOSITORY, "flux-system", "flux-system")


def tracked_branch(rendered: Rendered, namespace: str) -> str | None:
    """Its full name. Empty if the cluster is pinned to a tag, and None if nothing tells."""
    context, repository = rendered.context, rendered.context.synced.snapshot.repository
    if repository is None or repository.ref:
        return None
    objects = {each.placed(namespace): each for each in rendered.manifests}
    for ref in _bootstraps(rendered, objects, namespace):
        if ref is not None and "${" not in ref:
            return ref
    named = {ref for each in objects.values() for ref in _named_refs(context, each)}
    return next((branch for branch in repository.likely_branches if branch in named), None)


def _bootstraps(
    rendered: Rendered, objects: dict[ObjectId, Manifest], namespace: str
) -> Iterator[str | None]:
    """The refs of whatever would have a controller read the very paths that are synced."""
    context = rendered.context
    if _BOOTSTRAP in objects:
        yield _flux_ref(objects[_BOOTSTRAP])
    paths = {_resolved(context, unit.name) for unit in rendered.units} - {None}
    for object_id, manifest in objects.items():
        spec = manifest.body.get("spec")
        if object_id.type == _FLUX_INSTANCE or (is_release(object_id) and may_install_flux(manifest)):
            yield _generated_ref(rendered, manifest, namespace)
        elif object_id.type == KUSTOMIZATION and not is_for_another_cluster(manifest):
            where = str(dig(spec, "sourceRef", "namespace") or object_id.namespace or namespace)
            source = objects.get(ObjectId(*_GIT_REPOSITORY, where, str(dig(spec, "sourceRef", "name"))))
            if source and _resolved(context, dig(spec, "path") or ".") in paths:
                yield from _named_refs(context, source)
        elif object_id.type == APPLICATION and not is_for_another_cluster(manifest):
            for each in _argo_sources(spec):
                if _resolved(context, dig(each, "path")) in paths and names_synced(
                    context, dig(each, "repoURL")
                ):
                    yield _argo_ref(dig(each, "targetRevision"))


def _generated_ref(rendered: Rendered, installer: Manifest, namespace: str) -> str | None:
    with suppress(KeyhaulError):  # its unit reports it
        made = sync_objects(installer, namespace, Lookup(rendered.manifests, namespace, rendered.redactor))
        if made and made.source.id.type == _GIT_REPOSITORY:
            is_own = installer.id.type == _FLUX_INSTANCE or made.source.id == _BOOTSTRAP
            return (
                _flux_ref(made.source) if is_own else next(_named_refs(rendered.context, made.source), None)
            )
    return None


def _named_refs(context: Context, manifest: Manifest) -> Iterator[str | None]:
    """The refs of the synced repository that one object names."""
    spec = manifest.body.get("spec")
    if manifest.id.type == _GIT_REPOSITORY and names_synced(context, dig(spec, "url")):
        yield _flux_ref(manifest)
    elif manifest.id.kind == "HelmRelease" and names_synced(context, dig(spec, "chart", "git")):
        yield _as_branch(dig(spec, "chart", "ref"))
    elif manifest.id.type in (APPLICATION, APPLICATION_SET):
        for source in _argo_sources(dig(spec, "template", "spec") or spec):
            if names_synced(context, dig(source, "repoURL")):
                yield _as_branch(dig(source, "targetRevision"))


def _flux_ref(source: Manifest) -> str | None:
    ref = dig(source.body, "spec", "ref")
    if dig(ref, "name"):
        return _as_branch(ref["name"])
    if dig(ref, "tag") or dig(ref, "semver"):
        return ""
    return _as_branch(dig(ref, "branch"))


def _argo_sources(spec: Any) -> list[Any]:
    sources = dig(spec, "sources")
    return sources if sources and isinstance(sources, list) else [dig(spec, "source")]


def _argo_ref(written: Any) -> str | None:
    """Argo CD does not say whether a name is a tag, but `SyncedRepository` takes no tag for a branch."""
    if written in (None, "", HEAD):
        return HEAD
    return None if COMMIT.fullmatch(str(written)) else _as_branch(written)


def _as_branch(name: Any) -> str | None:
    if not name or not isinstance(name, str):
        return None
    if name.startswith("refs/"):
        return name if name.startswith(BRANCHES) else ""
    return BRANCHES + name


def names_synced(context: Context, url: Any) -> bool:
    if isinstance(url, str):
        from keyhaul.build.sources.synced import SyncedRepository

        with suppress(KeyhaulError):  # its unit reports a bad URL
            return SyncedRepository.at(context, GitUrl(url)) is not None
    return False


def _resolved(context: Context, path: Any) -> str | None:
    if path and isinstance(path, str):
        with suppress(KeyhaulError):
            return context.synced.resolve(path.lstrip("/"))
    return None
